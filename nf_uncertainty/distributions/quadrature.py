"""Fixed points for expectations under a standard normal.

Every row gets the same points, so a result depends on neither the call nor the batch.
"""

import torch
from torch import Tensor

from nf_uncertainty.runtime.modules import remembered

ROUGH = 6
"""Points per member to tell promising candidates from the rest."""
COARSE = 48
"""Points per member for the epistemic term, whose cost grows with the square of the members."""
FINE = 256
"""Points per member for moments."""

STRETCH = 1.4


def for_entropy(members: int) -> int:
    """Points per member for entropies, where a gap between two modes is a narrow spike."""
    return max(FINE, 2 * (1280 // members))


def for_rough_entropy(members: int) -> int:
    """Points per member to tell the candidates of high entropy from the rest."""
    return max(ROUGH, 2 * (40 // members))


def for_information(members: int) -> int:
    """Points per member for the epistemic term. Many members share the work between them."""
    return min(COARSE, max(8, 2 * (480 // members)))


def rule(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Points (count, M, 1, D) and weights (count, M, 1) for members shaped `like` (M, B, D).

    Each member gets other points, so that the errors of similar members cancel in their mean.
    """
    points, weights = _rule(count, len(like), like.shape[-1])
    return points.to(like, copy=True), weights.to(like, copy=True)


@remembered
def _rule(count: int, members: int, outputs: int) -> tuple[Tensor, Tensor]:
    if outputs == 1:
        # Quantiles of a wider normal reach the tails, which equal weights would cut off.
        levels = (torch.arange(count * members, dtype=torch.float64) + 0.5) / (count * members)
        wide = torch.special.ndtri(levels).view(count, members, 1)
        return STRETCH * wide[..., None], (wide.square() * (1 - STRETCH**2) / 2).softmax(0)
    engine = torch.quasirandom.SobolEngine(outputs, scramble=True, seed=0)
    levels = engine.draw(count // 2 * members, dtype=torch.float64).clamp(1e-9, 1 - 1e-9)
    half = torch.special.ndtri(levels).view(members, -1, 1, outputs).transpose(0, 1)
    # Mirrored and rescaled, the points have exactly the normal's mean and variance.
    points = torch.cat([half, -half]) / half.square().mean(0).sqrt()
    return points, torch.full(points.shape[:-1], 1 / len(points), dtype=torch.float64)
