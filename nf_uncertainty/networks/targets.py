"""Between the user's targets and the standard ones that members describe."""

import torch
from torch import Tensor

from nf_uncertainty.networks.bounds import Bounds
from nf_uncertainty.networks.scaling import FAR, Scaler
from nf_uncertainty.runtime.arrays import Rows, thinned
from nf_uncertainty.runtime.precision import KeepsFloat64

CLOSER = 0.8
CHANCE = 0.05


class TargetTransform(KeepsFloat64):
    """Takes a `Trend`, if there is one, from the targets, and scales what is left."""

    def __init__(self, outputs: int, bounds: Bounds, trend: Trend | None = None) -> None:
        super().__init__()
        self.scaler, self.bounds, self.trend = Scaler(outputs), bounds, trend

    @property
    def scale(self) -> Tensor:
        """One standard unit (D,) in the user's units."""
        return self.scaler.scale

    def fit(self, rows: Rows) -> None:
        if self.trend is not None:
            self.trend.fit(*rows)
        self.scaler.fit(rows.y, self._trend(rows.x))

    def suits(self, rows: Rows) -> bool:
        """Whether these targets come out near 0, and of about the right size."""
        return self.scaler.suits(rows.y, self._trend(rows.x))

    def holds(self, rows: Rows) -> bool:
        """Whether it has a trend that still helps on these rows."""
        return self.trend is not None and self.trend.suits(*rows)

    def center(self, x: Tensor) -> Tensor:
        """The targets (D,) or (B, D) that standard ones of 0 stand for."""
        return self.scaler.center + self._trend(x)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.scaler(y if self.trend is None else y - self.trend(x))

    def _trend(self, x: Tensor) -> Tensor | float:
        return 0.0 if self.trend is None else self.trend(x)


class Trend(KeepsFloat64):
    """The input that each target stays close to, as a next state does to its state.

    Learning only the difference is far more precise, and remains right far from the training
    rows.

    Args:
        paired: The data says that target i belongs to input i. Otherwise any input may serve.
    """

    source: Tensor
    used: Tensor
    limits: Tensor
    fitted: Tensor

    def __init__(self, outputs: int, paired: bool = False) -> None:
        super().__init__()
        self.paired = paired
        self.register_buffer("source", torch.zeros(outputs, dtype=torch.int64))
        self.register_buffer("used", torch.zeros(outputs, dtype=torch.bool))
        self.register_buffer("limits", torch.zeros(2, outputs, dtype=torch.float64))
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Choose from rows in the user's units."""
        source, used = near_inputs(x, y, self.paired)
        self.source.copy_(source)
        self.used.copy_(used)
        (own := Scaler(len(source)).to(x.device)).fit(x[:, source])
        self.limits.copy_(torch.stack([own.center - FAR * own.scale, own.center + FAR * own.scale]))
        self.fitted.fill_(True)

    def suits(self, x: Tensor, y: Tensor) -> bool:
        """Whether it is fitted, and does no harm on these rows."""
        if not self.used.any():
            return bool(self.fitted)
        alone, change, _ = _deviations(thinned(x)[:, self.source], thinned(y))
        return bool((change <= alone)[self.used].all())

    def forward(self, x: Tensor) -> Tensor:
        """The part (B, D) of the targets that x (B, K) gives away."""
        return x.index_select(1, self.source).double().clamp(*self.limits.unbind()) * self.used


def near_inputs(x: Tensor, y: Tensor, paired: bool = False) -> tuple[Tensor, Tensor]:
    """The nearest input (D,) of each target, and whether the target stays close to it.

    That is looked for only in data shaped like (state, action) and a state of several values,
    since any rising curve resembles its input for a while.
    """
    (rows, inputs), outputs = x.shape, y.shape[1]
    source = torch.arange(outputs, device=y.device)
    if not inputs > outputs > 1:
        return 0 * source, source < 0
    x, y, closer = thinned(x).double(), thinned(y).double(), CLOSER
    if not paired:
        x, y = x - x.mean(0), y - y.mean(0)
        source = (x.square().sum(0) - 2 * y.T @ x).argmin(1)
        # An unrelated input leaves a share s of a target's spread with a chance of s^(rows - 2).
        closer = min(closer, (CHANCE / (inputs * outputs)) ** (1 / max(rows - 2, 1)))
    alone, change, steeper = _deviations(x[:, source], y)
    # A target that grows much faster than the input is only correlated with it.
    return source, (change < closer * alone) & (change < steeper)


def _deviations(x: Tensor, y: Tensor) -> list[Tensor]:
    """How widely each target is spread, less 0, 1 and 2 times the same column of x."""
    rests = (y.double() - times * x.double() for times in range(3))
    return [(rest - rest.median(0).values).abs().mean(0) for rest in rests]
