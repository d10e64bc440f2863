"""What is read off the training rows to give a network an easier job."""

import torch
from torch import Tensor, nn

MAX_ROWS = 2048
CLOSER = 0.8
MIN_WIDTH = 0.02


class Trend(nn.Module):
    """Which targets stay close to the input in their own column, as a next state does.

    Learning only the difference is far more precise, and remains right far from the training
    rows.
    """

    used: Tensor
    fitted: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("used", torch.zeros(outputs, dtype=torch.bool))
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Choose from rows in the user's units."""
        self.used.copy_(near_own_input(x, y))
        self.fitted.fill_(True)

    def suits(self, x: Tensor, y: Tensor) -> bool:
        """Whether it is fitted, and does no harm on these rows."""
        if not self.used.any():
            return bool(self.fitted)
        alone, change, _ = _deviations(x, y)
        return bool((change <= alone)[self.used].all())

    def forward(self, x: Tensor) -> Tensor | float:
        """The part (B, D) of the targets that x (B, K) gives away."""
        return x[:, : len(self.used)] * self.used if x.shape[1] > len(self.used) else 0.0


class Pieces(nn.Module):
    """Smooth ramps between the quantiles of each input, after Gorishniy et al. (2022).

    With them a network easily learns a threshold in one input, such as a joint's limit.
    """

    knots: Tensor

    def __init__(self, inputs: int, count: int, height: float) -> None:
        super().__init__()
        self.height = height
        self.register_buffer("knots", torch.linspace(-2, 2, count + 1).repeat(inputs, 1))

    def fit(self, x: Tensor) -> None:
        levels = torch.linspace(0, 1, self.knots.shape[1]).to(x)
        # Of the distinct values, or a column with one usual value would get ramps without width.
        self.knots.copy_(torch.stack([each.unique().quantile(levels) for each in thinned(x).T]))

    def forward(self, x: Tensor) -> Tensor:
        """Map standardised x (..., B, K) to (..., B, K × count) numbers within ± `height`."""
        low, high = self.knots[:, :-1], self.knots[:, 1:]
        ramps = (2 * x[..., None] - (low + high)) / (high - low).clamp_min(MIN_WIDTH)
        return ramps.tanh().flatten(-2) * self.height


def near_own_input(x: Tensor, y: Tensor) -> Tensor:
    """Which targets (D,) stay close to the same column of x.

    It is looked for only in data shaped like (state, action) and a state of several values, since
    any rising curve resembles its input for a while.
    """
    if not x.shape[1] > y.shape[1] > 1:
        return y.new_zeros(y.shape[1], dtype=torch.bool)
    alone, change, steeper = _deviations(x, y)
    # A target that grows much faster than the input is only correlated with it.
    return (change < CLOSER * alone) & (change < steeper)


def thinned(rows: Tensor, limit: int = MAX_ROWS) -> Tensor:
    """At most `limit` of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // limit)]


def _deviations(x: Tensor, y: Tensor) -> list[Tensor]:
    """How widely each target is spread, less 0, 1 and 2 times its own column of x."""
    x, y = thinned(x)[:, : y.shape[1]].double(), thinned(y).double()
    rests = (y - times * x for times in range(3))
    return [(rest - rest.median(0).values).abs().mean(0) for rest in rests]
