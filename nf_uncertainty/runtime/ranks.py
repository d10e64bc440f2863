"""Keeping the processes of a distributed run in step. With one process, nothing here acts.

All ranks must call each of these functions, and in the same order.
"""

import pickle
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from lightning import Trainer
from torch import nn

from nf_uncertainty.errors import InputError


def first[T](trainer: Trainer | None, value: T) -> T:
    """The first rank's `value`."""
    return value if _alone(trainer) else trainer.strategy.broadcast(value)  # type: ignore[union-attr]


def once[T](trainer: Trainer, function: Callable[[], T]) -> T:
    """Call `function` on the first rank only. Every rank gets its result, or its exception."""
    if _alone(trainer):
        return function()
    if not trainer.is_global_zero:
        nothing: tuple[Any, Exception | None] = None, None
        result, failure = first(trainer, nothing)
        if failure is not None:
            raise failure
        return result
    try:
        result = function()
    except Exception as error:
        # The others would wait for the result until they time out.
        first(trainer, (None, _portable(error)))
        raise
    first(trainer, (result, None))
    return result


def gather[T](value: T, group: Any = None) -> list[T]:
    """Each rank's `value`. Unlike `all_gather`, it takes tensors on the CPU with any backend."""
    values: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group)
    return values


def everyone[T](trainer: Trainer, value: T) -> list[T]:
    """Each rank's `value`, also where there is only one."""
    return [value] if _alone(trainer) else gather(value)


def require_same(trainer: Trainer | None, value: object, message: str) -> None:
    if not _alone(trainer) and any(other != value for other in gather(value)):
        raise InputError(message)


def share_state(trainer: Trainer, module: nn.Module) -> None:
    """Give every rank the first one's weights and buffers, after a change outside a step."""
    if not _alone(trainer):
        for values in *module.parameters(), *module.buffers():
            shared = values.detach().contiguous()
            dist.broadcast(shared, 0)
            values.detach().copy_(shared)


def part(trainer: Trainer) -> None:
    """End the process group, so that the first rank can go on without the others."""
    if not _alone(trainer):
        trainer.strategy.barrier()
        dist.destroy_process_group()


def _alone(trainer: Trainer | None) -> bool:
    return trainer is None or trainer.world_size == 1 or not dist.is_initialized()


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # A user's exception may hold anything.
        return RuntimeError(f"the first rank raised {error!r}")
