"""Quantiles of each output under an equal mixture of members."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nf_uncertainty.distributions import quadrature
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError

HALVINGS = 26
POINTS = 2048
POINTS_PER_TAIL, NODES_PER_TAIL = 4, 48


def quantiles(members: Members, levels: Sequence[float], nodes: Tensor | None = None) -> Tensor:
    """The quantiles (levels, B, D): by bisection where the CDF is known, else from fixed points.

    Those are the given `nodes`, if enough of them lie in the tails.
    """
    if not all(0 < level < 1 for level in levels):
        raise InputError(f"quantiles must lie strictly between 0 and 1, got {tuple(levels)}")
    if len(levels) == 0:
        return members.loc[:0]
    if members.flow.elementwise:
        return _bisect(members, levels)
    tail = min(min(levels), 1 - max(levels))
    if tail * POINTS < POINTS_PER_TAIL:
        raise InputError(
            f"a tail of {tail:.2g} needs {math.ceil(POINTS_PER_TAIL / tail)} points, and flows "
            f"with several outputs use {POINTS}: take it from `sample` instead"
        )
    if nodes is None or tail * len(nodes) * len(members) < NODES_PER_TAIL:
        nodes = members.at(
            quadrature.rule(2 * math.ceil(POINTS / len(members) / 2), members.loc)[0]
        )
    values = nodes.flatten(0, 1).sort(0).values
    return values[[int(level * len(values)) for level in levels]]


def _bisect(members: Members, levels: Sequence[float]) -> Tensor:
    wanted = torch.tensor(levels, dtype=torch.float64).view(-1, 1, 1, 1)
    # Upper levels are solved in the upper tail, where float32 still resolves them.
    side = torch.where(wanted > 0.5, -1.0, 1.0).to(members.loc)
    tail = torch.minimum(wanted, 1 - wanted).to(members.loc)
    # A user's transform may be decreasing.
    one = torch.ones_like(members.loc)
    facing = side * torch.sign(members.at(one) - members.at(-one))
    low, high = members.at(facing * torch.special.ndtri(tail)).aminmax(dim=1, keepdim=True)
    middle, reach = (low + high) / 2, (high - low) / 2
    for _ in range(HALVINGS):
        normal = (members.flow.to_base(middle)[0] - members.loc) / members.scale
        mass = torch.erfc(-facing * normal / math.sqrt(2)).mean(1, keepdim=True) / 2
        reach = reach / 2
        middle = middle + side * torch.sign(tail - mass) * reach
    return middle.squeeze(1)
