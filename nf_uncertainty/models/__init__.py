"""The models, the classes to build more from, and `load`."""

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.models.ensemble import Ensemble
from nf_uncertainty.models.flow import Nflows, NflowsBase, NflowsOut
from nf_uncertainty.models.gaussian import PNE, DeepEnsemble, MCDropout
from nf_uncertainty.models.gp import GP
from nf_uncertainty.models.loading import BUILT_IN, load
from nf_uncertainty.models.recipes import RECIPES, Recipe

__all__ = [
    "BUILT_IN",
    "GP",
    "PNE",
    "RECIPES",
    "DeepEnsemble",
    "Ensemble",
    "MCDropout",
    "Members",
    "Nflows",
    "NflowsBase",
    "NflowsOut",
    "Recipe",
    "UncertaintyModel",
    "load",
]
