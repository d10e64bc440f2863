"""`Members`, their `Mixture`, and the estimators of its information and quantiles."""

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.distributions.mixture import Mixture, Prediction

__all__ = ["Members", "Mixture", "Prediction"]
