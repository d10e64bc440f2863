"""Lightning callbacks."""

from nf_uncertainty.callbacks.active_learning import ActiveLearning
from nf_uncertainty.callbacks.figures import Figures

__all__ = ["ActiveLearning", "Figures"]
