"""Choosing which candidates to label."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.metrics.evaluation import Predictor, device_of
from nf_uncertainty.networks.scaling import Scaler
from nf_uncertainty.posterior.geometry import spread_out, squared_distance_to_nearest
from nf_uncertainty.runtime.seeding import turn

Criterion = Literal["epistemic", "aleatoric", "total", "random"]
TIE = 1e-3
OPTIMISM = 1.0
LEAST_RELEVANCE = 0.2
SHORTLIST_SHARE = 0.03


def choose(
    model: Predictor, x: Tensor, count: int, criterion: Criterion, held: Tensor | None = None
) -> Tensor:
    """Positions of the `count` rows of x to label. Given the inputs `held`, a diverse batch.

    The rows may be on any device. The positions are on that of x.
    """
    home, x = x.device, x.to(device_of(model, x))
    if held is not None:
        return diverse(score(model, x, criterion), count, x, held.to(x.device)).to(home)
    rows = _shortlist(model, x, count, criterion)
    disagreement = getattr(model, "disagreement", None) if criterion == "epistemic" else None
    tie_break = None if disagreement is None else lambda tied: disagreement(x[rows[tied]])
    return rows[top(score(model, x[rows], criterion), count, tie_break)].to(home)


def _shortlist(model: Any, x: Tensor, count: int, criterion: Criterion) -> Tensor:
    if criterion == "epistemic" and getattr(model, "shortlist", None):
        return model.shortlist(x, count)
    if criterion in ("aleatoric", "total") and getattr(model, "entropy_shortlist", None):
        return model.entropy_shortlist(x, count, criterion == "total")
    return torch.arange(len(x), device=x.device)


def score(model: Predictor, x: Tensor, criterion: Criterion) -> Tensor:
    if criterion == "random":
        with turn():
            return torch.rand(len(x)).to(x.device)
    total = x.new_zeros(len(x))
    for name in ("aleatoric", "epistemic") if criterion == "total" else (criterion,):
        scores = getattr(model, name)(x.to(device_of(model, x))).to(x.device)
        if scores.shape != total.shape:
            raise InputError(f"{name} must return shape ({len(x)},), got {tuple(scores.shape)}")
        if not scores.isfinite().all():
            raise InputError(f"{name} returned a score that is not finite")
        total = total + scores
    return total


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
