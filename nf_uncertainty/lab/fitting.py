"""A fit that prints nothing and writes nothing."""

from copy import deepcopy
from typing import Any

from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.datamodules.base import BatchSize
from nf_uncertainty.errors import InputError, require_one_of
from nf_uncertainty.models import BUILT_IN, UncertaintyModel
from nf_uncertainty.networks.bounds import Limits
from nf_uncertainty.runtime.arrays import Array
from nf_uncertainty.runtime.seeding import seeded
from nf_uncertainty.training.quiet import own_trainer


def fit_copy(
    model: UncertaintyModel | str,
    x: Array,
    y: Array,
    seed: int = 0,
    batch_size: BatchSize = "auto",
    bounds: Limits | None = None,
    **trainer: Any,
) -> UncertaintyModel:
    """A copy of an untrained model, or a built-in one by name, fitted on these rows.

    Args:
        bounds: Take the place of the model's own.
        trainer: Settings of the `Trainer`. By default it uses the CPU.
    """
    if isinstance(model, str):
        require_one_of(tuple(BUILT_IN), model=model)
    elif model.fitted:
        raise InputError("the model is already trained: give a new one")
    with own_trainer(**trainer) as own, seeded(seed, device=own.strategy.root_device):
        copy = BUILT_IN[model]() if isinstance(model, str) else deepcopy(model)
        copy.bounds = bounds or copy.bounds
        own.fit(copy, ArrayDataModule(x, y, batch_size=batch_size))
    copy.trainer = None
    return copy
