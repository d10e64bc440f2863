"""Choosing which candidates to label."""

from nf_uncertainty.acquisition.criteria import (
    Criterion,
    choose,
    diverse,
    informative,
    promising,
    score,
    top,
)

__all__ = ["Criterion", "choose", "diverse", "informative", "promising", "score", "top"]
