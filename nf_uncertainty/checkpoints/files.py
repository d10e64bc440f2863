"""Checkpoint files: written whole or not at all, and read without running their code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from nf_uncertainty.checkpoints.migration import migrate
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import atomic


def read(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, in the current format, accepting only plain values."""
    if not Path(path).is_file():
        raise InputError(f"there is no checkpoint file at {path}")
    try:
        _verify(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler fails in a dozen ways on foreign bytes.
        raise InputError(
            f"{path} is not a readable checkpoint: it is cut short, damaged, of another kind, "
            "or holds objects other than tensors"
        ) from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise InputError(f"{path} is not a Lightning checkpoint")
    return migrate(checkpoint)


def _verify(path: str | Path) -> None:
    """Reading an archive's parts compares their checksums, which `torch.load` does not."""
    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            # torch can be told to leave them out.
            if part.CRC:
                archive.read(part)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the temporary folder, from where a move may be a copy."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        # Writing to a file, torch hides a full disk's OSError behind an error of its own.
        torch.save(checkpoint, content := io.BytesIO())
        with atomic(path) as draft:
            draft.write_bytes(content.getbuffer())

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        if weights_only is False or "://" in str(path):
            return super().load_checkpoint(path, weights_only=weights_only is not False)
        checkpoint = read(path)
        if "pytorch-lightning_version" not in checkpoint:
            raise InputError(f"{path} is not a Lightning checkpoint")
        return checkpoint


def keep_last(trainer: Trainer) -> None:
    """Make the trainer's checkpoints safe to resume from, and name its default one `last.ckpt`."""
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()
    for callback in trainer.checkpoint_callbacks:
        if not isinstance(callback, ModelCheckpoint):
            continue
        # Left to itself, it saves after validation, when the epoch's work is not yet over.
        if callback._save_on_train_epoch_end is None:
            callback._save_on_train_epoch_end = True
        folder = Path(trainer.log_dir or ".", "checkpoints").resolve()
        chosen = callback.filename or callback.monitor or callback.save_last
        if (
            not chosen
            and callback.save_top_k == 1
            and Path(callback.dirpath or folder).resolve() == folder
        ):
            callback.filename = "last"
            # Without a logger all runs share one folder, and must not overwrite each other.
            callback._enable_version_counter = not trainer.loggers
