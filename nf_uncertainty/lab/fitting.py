"""A fit that prints nothing and writes nothing."""

import logging
import warnings
from copy import deepcopy
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning

from nf_uncertainty.arrays import Array
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.datamodules.base import BatchSize
from nf_uncertainty.errors import InputError, require_one_of
from nf_uncertainty.models import BUILT_IN, UncertaintyModel
from nf_uncertainty.seeding import seeded


def fit_copy(
    model: UncertaintyModel | str,
    x: Array,
    y: Array,
    seed: int = 0,
    batch_size: BatchSize = "auto",
    **trainer: Any,
) -> UncertaintyModel:
    """A copy of an untrained model, or a built-in one by name, fitted on these rows.

    Args:
        trainer: Settings of the `Trainer`. By default it uses the CPU.
    """
    if isinstance(model, str):
        require_one_of(tuple(BUILT_IN), model=model)
    elif model.fitted:
        raise InputError("the model is already trained: give a new one")
    log = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with seeded(seed), warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            copy = BUILT_IN[model]() if isinstance(model, str) else deepcopy(model)
            trainer = {"accelerator": "cpu", "devices": 1, "barebones": True, **trainer}
            Trainer(**trainer).fit(copy, ArrayDataModule(x, y, batch_size=batch_size))
    finally:
        log.setLevel(level)
    copy.trainer = None
    return copy
