"""Normalizing-flow ensembles that tell noise from ignorance.

Tensor shapes share one legend: `M` members, `S` samples, `B` rows, `K` inputs, `D` outputs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nf_uncertainty.models import (
        GP,
        PNE,
        DeepEnsemble,
        MCDropout,
        Nflows,
        NflowsBase,
        NflowsOut,
        load,
    )

__all__ = ["GP", "PNE", "DeepEnsemble", "MCDropout", "Nflows", "NflowsBase", "NflowsOut", "load"]


def __getattr__(name: str) -> Any:
    # Lightning takes seconds to import, which `nf-uncertainty --help` should not wait for.
    if name in __all__:
        return getattr(import_module("nf_uncertainty.models"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
