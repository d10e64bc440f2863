"""Pictures of models and runs, as matplotlib figures."""

from nf_uncertainty.plots.canvas import save
from nf_uncertainty.plots.figures import (
    acquired,
    comparison,
    draw_fit,
    fit,
    members,
    predicted_against_true,
    rounds,
    true_and_sampled,
)

__all__ = [
    "acquired",
    "comparison",
    "draw_fit",
    "fit",
    "members",
    "predicted_against_true",
    "rounds",
    "save",
    "true_and_sampled",
]
