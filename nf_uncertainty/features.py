"""What is read off the training rows to give a network an easier job."""

import torch
from torch import Tensor, nn

MAX_ROWS = 2048
CLOSER = 0.8
MIN_WIDTH = 0.02


class Trend(nn.Module):
    """For each target, the input that it stays close to, if there is one.

    A next state stays close to the state. Learning only the difference is far more precise, and
    remains right far from the training rows.
    """

    source: Tensor
    used: Tensor
    fitted: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("source", torch.zeros(outputs, dtype=torch.int64))
        self.register_buffer("used", torch.zeros(outputs, dtype=torch.bool))
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Choose from rows in the user's units."""
        x, y = thinned(x).double(), thinned(y).double()
        for output, target in enumerate(y.split(1, 1)):
            closest, source = _deviation(target - x).min(0)
            # A target that grows much faster than the input is only correlated with it.
            alone, steeper = _deviation(target - x[:, source, None] * x.new_tensor([0, 2]))
            self.source[output], self.used[output] = source, closest < min(CLOSER * alone, steeper)
        self.fitted.fill_(True)

    def forward(self, x: Tensor) -> Tensor:
        """The part (B, D) of the targets that x (B, K) gives away."""
        return x.index_select(1, self.source) * self.used


class Pieces(nn.Module):
    """Ramps between the quantiles of each input (Gorishniy et al., 2022).

    With them a network easily learns a threshold in one input, such as a joint's limit.
    """

    knots: Tensor

    def __init__(self, inputs: int, count: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.linspace(-2, 2, count + 1).repeat(inputs, 1))

    def fit(self, x: Tensor) -> None:
        levels = torch.linspace(0, 1, self.knots.shape[1]).to(x)
        # Of the distinct values, or a column with one usual value would get ramps without width.
        self.knots.copy_(torch.stack([each.unique().quantile(levels) for each in thinned(x).T]))

    def forward(self, x: Tensor) -> Tensor:
        """Map standardised x (..., B, K) to (..., B, K × count) numbers from -1 to 1."""
        low, high = self.knots[:, :-1], self.knots[:, 1:]
        ramps = (2 * x[..., None] - (low + high)) / (high - low).clamp_min(MIN_WIDTH)
        return ramps.clamp(-1, 1).flatten(-2)


def thinned(rows: Tensor, limit: int = MAX_ROWS) -> Tensor:
    """At most `limit` of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // limit)]


def _deviation(columns: Tensor) -> Tensor:
    return (columns - columns.median(0).values).abs().mean(0)
