"""What trained members do not know, and its calibration on held-out rows."""

from nf_uncertainty.posterior.base import Evidence, Posterior
from nf_uncertainty.posterior.settings import WideningSettings
from nf_uncertainty.posterior.widening import Widening

__all__ = ["Evidence", "Posterior", "Widening", "WideningSettings"]
