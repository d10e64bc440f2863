"""Distances between input rows."""

import torch
from torch import Tensor

BLOCK = 2048


def squared_distance_to_nearest(points: Tensor, others: Tensor) -> Tensor:
    """For each of `points` (B, K), the squared distance to the nearest of `others`."""
    partial = [
        torch.addmm(block.square().sum(1, keepdim=True), block, points.T, alpha=-2).amin(0)
        for block in others.split(BLOCK)
    ]
    return (torch.stack(partial).amin(0) + points.square().sum(1)).clamp_min(0)


def spread_out(
    points: Tensor, count: int, squared: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Pick `count` positions one by one, each at the greatest weighted distance from the rest.

    Args:
        squared: Each point's squared distance to the rows that are taken beforehand.
    """
    factor = 1.0 if weights is None else weights.square()
    merit = squared * factor
    picked = []
    for _ in range(min(count, len(points))):
        best = merit.argmax(0, keepdim=True)
        picked.append(best)
        merit = torch.minimum(merit, (points - points[best]).square().sum(1) * factor)
        merit.index_fill_(0, best, -1)
    return torch.cat(picked)
