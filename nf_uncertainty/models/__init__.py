"""The models, the classes to build more from, and `load`."""

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.models.ensemble import Ensemble
from nf_uncertainty.models.flow import Nflows, NflowsBase, NflowsOut
from nf_uncertainty.models.gaussian import PNE, DeepEnsemble, MCDropout
from nf_uncertainty.models.gp import GP
from nf_uncertainty.models.loading import BUILT_IN, load

__all__ = [
    "BUILT_IN",
    "GP",
    "PNE",
    "DeepEnsemble",
    "Ensemble",
    "MCDropout",
    "Members",
    "Nflows",
    "NflowsBase",
    "NflowsOut",
    "UncertaintyModel",
    "load",
]
