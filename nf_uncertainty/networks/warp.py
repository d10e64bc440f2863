"""A bent scale for inputs whose values a straight one would crowd together."""

from typing import Any

import torch
from torch import Tensor

from nf_uncertainty.runtime.arrays import thinned
from nf_uncertainty.runtime.precision import KeepsFloat64

MIN_GAIN = 1.0
"""In nats: the typical gap between two values must grow e-fold against the column's spread."""
MIN_LEVELS = 4
BULK = 0.1


class Warp(KeepsFloat64):
    """asinh((x - center) / reach): straight within `reach` of the center, a logarithm beyond.

    A column that spans decades gets 0 and its smallest positive value. One with a few far-off
    values gets the middle and the width of its bulk. Any other has a `reach` of 0, and is left.
    """

    center: Tensor
    reach: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(inputs, dtype=torch.float64))
        self.register_buffer("reach", torch.zeros(inputs, dtype=torch.float64))
        self.bends = False

    def fit(self, x: Tensor) -> None:
        rows = torch.cat([thinned(x), *x.aminmax(dim=0, keepdim=True)]).double().sort(0).values
        # Each value counts once, or a column with one usual value would look crowded.
        distinct = torch.cat([torch.ones_like(rows[:1], dtype=torch.bool), rows.diff(dim=0) > 0])
        values = rows.where(distinct, torch.nan)
        low = values.nanquantile(BULK, 0, interpolation="higher")
        high = values.nanquantile(1 - BULK, 0, interpolation="lower")
        smallest = rows.where(rows > 0, torch.inf).amin(0).where(rows[0] >= 0, torch.nan)
        centers = torch.stack([0 * low, (low + high) / 2])
        reaches = torch.stack([smallest, high - low])
        gains = _gain(values, centers[:, None], reaches[:, None]).nan_to_num(0, 0, 0)
        gain, best = gains.max(0, keepdim=True)
        used = (gain[0] > MIN_GAIN) & (distinct.sum(0) >= MIN_LEVELS)
        self.center.copy_(centers.gather(0, best)[0] * used)
        self.reach.copy_(reaches.gather(0, best)[0].where(used, 0))
        self.bends = bool(used.any())

    @property
    def logarithmic(self) -> Tensor:
        """Which columns (K,) span decades."""
        return (self.reach > 0) & (self.center == 0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.bends:
            return x
        bent = self.reach > 0
        return torch.asinh((x - self.center) / self.reach.where(bent, 1)).where(bent, x)

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self.bends = bool(self.reach.any())


def _gain(values: Tensor, center: Tensor, reach: Tensor) -> Tensor:
    """How much likelier, in nats each, the `values` are as Gaussian after the bend than before."""
    bent = torch.asinh((values - center) / reach)
    squeeze = torch.hypot(values - center, reach).log().nanmean(-2)
    return _log_spread(values) - _log_spread(bent) - squeeze


def _log_spread(values: Tensor) -> Tensor:
    return (values - values.nanmean(-2, keepdim=True)).square().nanmean(-2).log() / 2
