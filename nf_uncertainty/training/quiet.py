"""The `Trainer` of a fit that we start ourselves, which its caller should not notice."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.plugins.environments import LightningEnvironment

from nf_uncertainty.runtime import seeding, threads
from nf_uncertainty.training import guard

LOGS = logging.getLogger("lightning.pytorch"), logging.getLogger("lightning.fabric")


def quiet_lightning() -> None:
    """Leave out Lightning's advice, which is about its Python interface."""
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
    for log in LOGS:
        log.setLevel(logging.WARNING)


@contextmanager
def own_trainer(**settings: Any) -> Iterator[Trainer]:
    """A `Trainer` for one block. It prints and writes nothing, and is alone on one device.

    Other threads' blocks wait for this one, since they share the random stream and the logs.

    Args:
        settings: Those of the `Trainer`. By default it uses the CPU.
    """
    threads.settle()
    own: dict[str, Any] = {
        "accelerator": "cpu",
        "devices": 1,
        "barebones": True,
        # From a cluster's variables, Lightning would take a job's tasks for ranks of this fit.
        "plugins": LightningEnvironment(),
        # Under Slurm it would also resume from any hpc_ckpt_*.ckpt that it finds in this folder.
        "default_root_dir": os.devnull,
    }
    with seeding.turn(), _quietly(), _interruptible(), torch.enable_grad():
        trainer = Trainer(**own | settings)
        guard.leave_mps(trainer)
        yield trainer


@contextmanager
def _quietly() -> Iterator[None]:
    # `catch_warnings` swaps the list, and another thread's could swap ours back in for good.
    filters: Any = warnings.filters
    before, levels = list(filters), [log.level for log in LOGS]
    try:
        quiet_lightning()
        yield
    finally:
        filters[:] = before
        for log, level in zip(LOGS, levels, strict=True):
            log.setLevel(level)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Lightning answers Ctrl-C with `SystemExit`, and may go on ignoring the signal."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if not isinstance(interrupt := error.__context__, KeyboardInterrupt):
            raise
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
        raise interrupt from None
