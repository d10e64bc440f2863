"""What a model needs from its `Trainer`."""

import torch
from lightning import Trainer
from torch import nn

from nf_uncertainty import checkpoints
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.runtime.chunks import keep_freed_memory
from nf_uncertainty.runtime.precision import require_fine
from nf_uncertainty.runtime.seeding import reseed
from nf_uncertainty.training import guard

MIN_ROWS = 2


def prepare(trainer: Trainer) -> None:
    """Refuse what would give a wrong fit or none, and set up safe checkpoints."""
    guard.attach(trainer)
    _require_precision(trainer)
    checkpoints.keep_last(trainer)
    keep_freed_memory()
    if trainer.state.fn != "fit":
        return
    require_count(1, accumulate_grad_batches=trainer.accumulate_grad_batches)
    if trainer.global_step and (
        trainer.global_step == trainer.max_steps or trainer.current_epoch == trainer.max_epochs
    ):
        raise InputError(
            "this Trainer has reached its limit and would train nothing: make a new one"
        )


def require_room(model: nn.Module, rows: int, outputs: int) -> None:
    """Let a model that has a limit on its rows refuse before any work."""
    if callable(check := getattr(model, "require_room", None)):
        check(rows, outputs)


def reseed_epoch(trainer: Trainer, seed: int) -> None:
    """Give the coming epoch a random stream that differs by rank, and that a resume finds again."""
    rank = [trainer.global_rank] if trainer.global_rank else []
    reseed(seed, trainer.global_step, *rank, device=trainer.lightning_module.device)
    loop = trainer.fit_loop
    if loop.is_resuming and trainer.current_epoch and loop._data_fetcher is not None:
        # Starting a `DataLoader` draws from the stream. Only on a resume has Lightning done so yet.
        iter(loop._data_fetcher)


def require_enough(count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(f"training needs at least {MIN_ROWS} rows, got {count}")


def _require_precision(trainer: Trainer) -> None:
    """Refuse to train in fewer than 32 bits."""
    if trainer.precision not in ("32-true", "64-true"):
        raise InputError(f"precision={trainer.precision} is too coarse for densities: use 32 or 64")
    if trainer.state.fn == "fit" and torch.is_autocast_enabled(trainer.strategy.root_device.type):
        raise InputError("torch.autocast is too coarse for densities: call fit outside it")
    require_fine(trainer.lightning_module)
    if trainer.precision == "64-true":
        # Lightning converts the model only after it has rounded a checkpoint's weights into it.
        trainer.lightning_module.double()
