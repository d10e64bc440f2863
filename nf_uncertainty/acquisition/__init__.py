"""Choosing which candidates to label."""

from nf_uncertainty.acquisition.batches import diverse, informative, promising, top
from nf_uncertainty.acquisition.criteria import Criterion, Score, choose, score

__all__ = ["Criterion", "Score", "choose", "diverse", "informative", "promising", "score", "top"]
