"""Between the user's units and the standard units that networks work in."""

import torch
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.precision import KeepsFloat64

DRIFT = 4.0
FAR = 1e6
"""Beyond this many standard units nothing is known anyway, and squares would overflow."""
MIN_SHARE = 1e-3
"""The least scale of a column that its trend explains, as a share of its own."""


class Scaler(KeepsFloat64):
    """Centres and scales columns in float64, so that a large offset costs no precision."""

    center: Tensor
    scale: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(columns, dtype=torch.float64))
        self.was_double = False

    def fit(self, values: Tensor, less: Tensor | float = 0.0) -> None:
        """Take the statistics of `values` (B, columns) `less` a trend.

        A constant column is only centred.
        """
        whole, center = torch.std_mean(values.double(), 0, correction=0)
        if not whole.isfinite().all():
            raise InputError("a column's values are too large to square: give them in other units")
        varies = whole > torch.finfo(values.dtype).eps * center.abs()
        scale, center = torch.std_mean(values.double() - less, 0, correction=0)
        self.center.copy_(center)
        self.scale.copy_(scale.maximum(MIN_SHARE * whole).where(varies, 1.0))
        self.was_double = values.dtype == torch.float64

    def suits(self, values: Tensor, less: Tensor | float = 0.0) -> bool:
        """Whether `values` come out near 0, and of about the right size."""
        fresh = Scaler(values.shape[1]).to(values.device)
        fresh.fit(values, less)
        ratio = fresh.scale / self.scale
        close = (self(fresh.center).abs() < DRIFT / 2) & (ratio < DRIFT) & (ratio > 1 / DRIFT)
        return bool(close.all() and fresh.was_double == self.was_double)

    def get_extra_state(self) -> Tensor:
        """Not a buffer, since a compiled graph cannot branch on one."""
        return torch.tensor(self.was_double)

    def set_extra_state(self, state: Tensor) -> None:
        self.was_double = bool(state)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.center) / self.scale
