"""Scoring candidates, and choosing which to label."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from nf_uncertainty.acquisition.batches import diverse, top
from nf_uncertainty.errors import InputError
from nf_uncertainty.metrics.evaluation import Predictor, device_of
from nf_uncertainty.runtime.arrays import as_tensor
from nf_uncertainty.runtime.seeding import turn

Criterion = Literal["epistemic", "aleatoric", "total", "random"]
Score = Callable[..., Any]
"""A user's criterion: from the model and candidates x (B, ...) to scores (B,), the best highest."""


def choose(
    model: Predictor,
    x: Tensor,
    count: int,
    criterion: Criterion | Score,
    held: Tensor | None = None,
) -> Tensor:
    """Positions of the `count` rows of x to label. Given the inputs `held`, a diverse batch.

    The rows may be on any device. The positions are on that of x.
    """
    home, x = x.device, x.to(device_of(model, x))
    if held is not None:
        points = (_points(model, rows) for rows in (x, held.to(x.device)))
        return diverse(score(model, x, criterion), count, *points).to(home)
    rows = _shortlist(model, x, count, criterion)
    disagreement = getattr(model, "disagreement", None) if criterion == "epistemic" else None
    tie_break = None if disagreement is None else lambda tied: disagreement(x[rows[tied]])
    return rows[top(score(model, x[rows], criterion), count, tie_break)].to(home)


def _points(model: Any, x: Tensor) -> Tensor:
    """The rows where distances between them mean something."""
    return model.features(x) if getattr(model, "encoded", False) else x.flatten(1)


def _shortlist(model: Any, x: Tensor, count: int, criterion: Criterion | Score) -> Tensor:
    if criterion == "epistemic" and getattr(model, "shortlist", None):
        return model.shortlist(x, count)
    if criterion in ("aleatoric", "total") and getattr(model, "entropy_shortlist", None):
        return model.entropy_shortlist(x, count, criterion == "total")
    return torch.arange(len(x), device=x.device)


def score(model: Predictor, x: Tensor, criterion: Criterion | Score) -> Tensor:
    if criterion == "random":
        with turn():
            return torch.rand(len(x)).to(x.device)
    rows = x.to(device_of(model, x))
    if callable(criterion):
        return _checked("the criterion", criterion(model, rows), x)
    names = ("aleatoric", "epistemic") if criterion == "total" else (criterion,)
    return torch.stack([_checked(name, getattr(model, name)(rows), x) for name in names]).sum(0)


def _checked(name: str, values: Any, x: Tensor) -> Tensor:
    scores = as_tensor(f"{name}'s result", values).to(x.device)
    if scores.shape != x.shape[:1]:
        raise InputError(f"{name} must return shape ({len(x)},), got {tuple(scores.shape)}")
    if not scores.isfinite().all():
        raise InputError(f"{name} returned a score that is not finite")
    return scores
