"""From scores to a batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from nf_uncertainty.networks.scaling import Scaler
from nf_uncertainty.posterior.geometry import spread_out, squared_distance_to_nearest

TIE = 1e-3
OPTIMISM = 1.0
LEAST_RELEVANCE = 0.2
SHORTLIST_SHARE = 0.03


def top(scores: Tensor, count: int, tie_break: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Positions of the `count` highest scores, best first.

    Mutual information saturates at log M. If more than `count` scores are within 0.1% of the
    best, `tie_break` gets their positions and scores them again. Without it, ties keep their order.

    Example:
        >>> top(torch.tensor([0.1, 0.7, 0.3]), 2)
        tensor([1, 2])
    """
    order = scores.argsort(descending=True, stable=True)
    best = scores[order[0]]
    tied = order[scores[order] >= best - TIE * best.abs()]
    if tie_break is not None and len(tied) > count:
        order = tied[tie_break(tied).argsort(descending=True, stable=True)]
    return order[:count]


def diverse(scores: Tensor, count: int, candidates: Tensor, held: Tensor) -> Tensor:
    """Positions of a batch that is both high in score and spread out.

    Each pick has the highest score times distance to the nearest row `held` or already picked,
    with scores counted from the lowest and inputs standardised.
    """
    return _spread(scores - scores.min(), count, candidates, held)


def informative(
    doubt: Tensor, relevance: Tensor, count: int, candidates: Tensor, held: Tensor
) -> Tensor:
    """Positions of a batch that should lower the predictions' error most.

    As `diverse`, but by the size of the ignorance rather than its ratio to the noise, and with
    distance counted mostly along the inputs that matter.

    Args:
        doubt: Each candidate's epistemic standard deviation.
        relevance: How much (K,) each input moves the predictions.
    """
    shares = (relevance / relevance.mean()).nan_to_num(1)
    return _spread(doubt, count, candidates, held, shares + LEAST_RELEVANCE)


def _spread(
    weights: Tensor, count: int, candidates: Tensor, held: Tensor, stretch: Tensor | float = 1.0
) -> Tensor:
    scaler = Scaler(candidates.shape[1]).to(candidates.device)
    scaler.fit(torch.cat([candidates, held]))
    points, taken = scaler(candidates) * stretch, scaler(held) * stretch
    squared = squared_distance_to_nearest(points, taken)
    return spread_out(points, count, squared, weights.double() + 1e-12)


def promising(value: Tensor, doubt: Tensor, count: int, candidates: Tensor, held: Tensor) -> Tensor:
    """Positions of a `diverse` batch among the rows whose value may be highest.

    Args:
        value, doubt: Each candidate's predicted mean and its epistemic standard deviation.
    """
    hope = value + OPTIMISM * doubt
    # Over all candidates, distance would outweigh value.
    shortlist = top(hope, max(2 * count, round(SHORTLIST_SHARE * len(hope))))
    return shortlist[diverse(hope[shortlist], count, candidates[shortlist], held)]
