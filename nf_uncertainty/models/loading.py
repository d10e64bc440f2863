"""From a checkpoint back to a model."""

import inspect
from pathlib import Path
from typing import Any

from torch import nn

from nf_uncertainty import checkpoints
from nf_uncertainty.errors import InputError
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.models.flow import Nflows, NflowsBase, NflowsOut
from nf_uncertainty.models.gaussian import PNE, DeepEnsemble, MCDropout
from nf_uncertainty.models.gp import GP
from nf_uncertainty.runtime.seeding import seeded

BUILT_IN: dict[str, type[UncertaintyModel]] = {
    cls.__name__: cls for cls in (NflowsBase, NflowsOut, Nflows, PNE, MCDropout, GP, DeepEnsemble)
}


def load(
    path: str | Path,
    cls: type[UncertaintyModel] | None = None,
    transform: nn.Module | None = None,
    encoder: nn.Module | None = None,
) -> UncertaintyModel:
    """The model in a checkpoint, on the CPU and ready to predict.

    Nothing that the file names is imported or run.

    Args:
        cls: The model's class, if it is your own.
        transform: A transform like the one that the model was trained with, if it was your own.
        encoder: Likewise. The weights of both come from the checkpoint.
    """
    checkpoint = checkpoints.read(path)
    header = checkpoints.header(checkpoint)
    if cls is None:
        cls = BUILT_IN.get(header["class"]) if header["built_in"] else None
        if cls is None:
            raise InputError(f"{path} holds your own class {header['class']}: pass it as cls=")
    settings: dict[str, Any] = dict(checkpoint["hyper_parameters"])
    code = {"transform": transform, "encoder": encoder}
    settings |= {name: module for name, module in code.items() if module is not None}
    accepted = inspect.signature(cls).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        settings = {name: value for name, value in settings.items() if name in accepted}
    try:
        # Building draws first weights, which should not move the caller's random stream.
        with seeded(0):
            model = cls(**settings)
            if header["double"]:
                model.double()
            model.on_load_checkpoint(checkpoint)
            model.load_state_dict(checkpoint["state_dict"])
    except (TypeError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} does not fit a {cls.__name__}: {error}") from error
    return model.eval()
