"""Limits that a target cannot pass, such as a yield's 0 and 100."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import Rows, thinned
from nf_uncertainty.runtime.precision import KeepsFloat64

Limits = Sequence[Sequence[float | None] | None]
"""For each target, its lowest and highest value. `None` leaves an end, or both, open."""
PILE, NEIGHBOURS, MIN_LEVELS = 4, 3, 8
OVERHANG = 0.1
"""How far beyond its bound a target is put, in its own standard deviations."""


class Bounds(KeepsFloat64):
    """A bounded target is a free one that has been clipped.

    Members describe the free one, so in training a target on a bound is moved to a random place
    beyond it. The share of a prediction that lies beyond is then the chance of the bound itself.

    Args:
        given: The user's limits.
        finds: Also take an extreme value that the rows pile up on for a bound.
    """

    limits: Tensor
    overhang: Tensor

    def __init__(self, outputs: int, given: Limits | None, finds: bool) -> None:
        super().__init__()
        self.given, self.finds = as_limits([None] * outputs if given is None else given), finds
        if self.given.shape[1] != outputs:
            raise InputError(f"bounds needs a pair for each of the {outputs} targets, got {given}")
        self.register_buffer("limits", self.given.clone())
        self.register_buffer("overhang", torch.zeros(outputs, dtype=torch.float64))
        self.any = bool(self.limits.isfinite().any())

    def fit(self, rows: Rows) -> None:
        y, limits = rows.y, self.given.to(rows.y.device)
        if (outside := (y < limits[0].to(y)) | (y > limits[1].to(y))).any():
            row, column = outside.nonzero()[0].tolist()
            low, high = limits[:, column].tolist()
            raise InputError(
                f"a target of {y[row, column]:g} is outside its bounds {low:g}:{high:g}"
            )
        self.limits.copy_(limits.where(limits.isfinite(), _piles(rows)) if self.finds else limits)
        self.overhang.copy_(OVERHANG * y.double().std(0))
        self.any = bool(self.limits.isfinite().any())

    def freed(self, y: Tensor, others: Tensor) -> Tensor:
        """Random targets that would have been clipped to y, and `others` where y is within."""
        if not self.any:
            return others
        low, high = self.limits.to(y)
        side = (y == high).to(y) - (y == low).to(y)
        return others.where(side == 0, y + side * torch.randn_like(y).abs() * self.overhang.to(y))

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self.any = bool(self.limits.isfinite().any())


def as_limits(given: Limits) -> Tensor:
    """The limits as (2, D), with infinite open ends."""
    try:
        pairs = [(None, None) if pair is None else pair for pair in given]
        ends = [[-math.inf if a is None else a, math.inf if b is None else b] for a, b in pairs]
        limits = torch.tensor(ends, dtype=torch.float64).view(-1, 2).T.contiguous()
    except TypeError, ValueError:
        raise InputError(f"bounds must be like [(0, 100), (0, None)], got {given}") from None
    if not (limits[0] < limits[1]).all():
        raise InputError(f"each lower bound must be below its upper one, got {given}")
    return limits


def _piles(rows: Rows) -> Tensor:
    """Each target's extremes (2, D) where many more inputs give them than the next values."""
    x, y = (thinned(part, 2**14).flatten(1).double() for part in rows)
    # A row that is merely listed again says nothing about a bound.
    y = torch.column_stack([y, x.sum(1)]).unique(dim=0)[:, :-1]
    found = as_limits([None] * y.shape[1]).to(y)
    extremes = torch.stack(rows.y.double().aminmax(dim=0))
    for target, column in enumerate(y.T):
        levels, counts = column.unique(return_counts=True)
        for end, (level, own) in enumerate([(levels[0], counts), (levels[-1], counts.flip(0))]):
            # A few levels are a coarse grid, which dithering deals with.
            piled = len(own) >= MIN_LEVELS and own[0] >= PILE * own[1 : 1 + NEIGHBOURS].max()
            # Thinning may have passed over a row beyond the pile.
            if piled and level == extremes[end, target]:
                found[end, target] = level
    return found
