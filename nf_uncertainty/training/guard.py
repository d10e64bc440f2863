"""Makes a run that goes wrong end cleanly. Our models add it to their `Trainer` themselves."""

import os
import signal
import threading
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn

from nf_uncertainty.errors import DivergedError, InputError

MAX_UNCHECKED = 1000


def attach(trainer: Trainer) -> None:
    leave_mps(trainer)
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if not any(isinstance(callback, Guard) for callback in callbacks):
        # A new list, since Lightning may be going through the old one.
        trainer.callbacks = [Guard(), *callbacks]  # type: ignore[attr-defined]


def require_finite(model: nn.Module) -> None:
    # A buffer may be infinite on purpose, as a bound.
    if not all(parameter.isfinite().all() for parameter in model.parameters()) or any(
        buffer.isnan().any() for buffer in model.buffers()
    ):
        raise DivergedError("the weights are no longer finite")


class Guard(Callback):
    """Keeps NaN out of checkpoints, gives SIGTERM its exit status, and tidies after a refusal."""

    def __init__(self) -> None:
        self._losses: list[Tensor] = []
        self._worked = False

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._losses.clear()
        resumed = trainer._checkpoint_connector._loaded_checkpoint
        if resumed and "optimizer_states" not in resumed:
            raise InputError("the checkpoint holds only weights: load it, then fit")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1 and threading.current_thread() is threading.main_thread():
            # Lightning's handler broadcasts, which the other ranks take for whatever they were
            # waiting for. It puts the original handler back when the fit ends.
            signal.signal(signal.SIGTERM, partial(_end_ranks, trainer))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self._worked = True
        if isinstance(outputs, dict) and isinstance(outputs.get("loss"), Tensor):
            # Looking at each loss would make a GPU wait at every step.
            self._losses.append(outputs["loss"].detach())
        last = trainer.is_last_batch or trainer.global_step == trainer.max_steps
        if last or len(self._losses) >= MAX_UNCHECKED:
            self._check(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._losses:
            self._check(trainer, pl_module)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._losses:
            self._check(trainer, pl_module)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._worked = True
        # Lightning looks for the signal only in the training loop.
        if trainer.received_sigterm:
            raise SIGTERMException

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if isinstance(exception, SIGTERMException):
            # Lightning would exit with 0, as if the run had finished.
            exception.code = 128 + signal.SIGTERM
        elif isinstance(exception, Exception) and not self._worked and trainer.is_global_zero:
            for logger in trainer.loggers:
                if isinstance(logger, TensorBoardLogger):
                    _remove_unused(logger)

    def _check(self, trainer: Trainer, model: LightningModule) -> None:
        losses = [loss.ravel() for loss in self._losses]
        lost = bool(losses and torch.cat(losses).isnan().any())
        if trainer.strategy.reduce_boolean_decision(lost, all=False):
            raise DivergedError("the loss is NaN")
        require_finite(model)
        self._losses.clear()


def leave_mps(trainer: Trainer) -> None:
    """Move a trainer from Apple's GPU, which `Trainer()` picks by itself, to the CPU."""
    if trainer.strategy.root_device.type == "mps":
        rank_zero_warn("Apple's MPS has no float64, which nf-uncertainty needs: using the CPU.")
        trainer.strategy.accelerator = CPUAccelerator()
        trainer.strategy._root_device = torch.device("cpu")  # type: ignore[attr-defined]


def _end_ranks(trainer: Trainer, *_: Any) -> None:
    if trainer.strategy.launcher is not None:
        trainer.strategy.launcher.kill(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


def _remove_unused(logger: TensorBoardLogger) -> None:
    """Remove the folder that Lightning made before any check, if it holds nothing else."""
    with suppress(OSError):
        files = list(Path(logger.log_dir).iterdir())
        names = [file.name for file in files if file.name != logger.NAME_HPARAMS_FILE]
        if len(names) == 1 and fnmatch(names[0], f"events.out.*.{os.getpid()}.*"):
            logger.experiment.close()
            for file in files:
                file.unlink()
            Path(logger.log_dir).rmdir()
