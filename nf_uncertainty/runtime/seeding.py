"""Random streams that depend on a run's seed and position, never on what ran before."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import RLock

import numpy as np
import torch

_lock = RLock()


def turn() -> AbstractContextManager[object]:
    """To be held while drawing. All threads share torch's streams, and one may have seeded them."""
    return nullcontext() if torch.compiler.is_compiling() else _lock


def new_seed() -> int:
    """Draw a seed from torch's global stream, so that `seed_everything` governs it."""
    with turn():
        return int(torch.randint(2**31, ()))


def reseed(*key: int, device: torch.device | None = None) -> None:
    """Start torch's global streams, on the CPU and `device`, at the place that `key` names."""
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    with turn():
        torch.default_generator.manual_seed(seed)
        if device is not None and device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device is not None and device.type != "cpu":
            torch.manual_seed(seed)


@contextmanager
def seeded(*key: int, device: torch.device | None = None, alone: bool = True) -> Iterator[None]:
    """`reseed` for one block, after which the global streams go on where they were.

    Args:
        alone: Hold the `turn`. A block that may wait for other threads' draws must not.
    """
    gpus = [device] if device and device.type == "cuda" else []
    with turn() if alone else nullcontext(), torch.random.fork_rng(gpus):
        reseed(*key, device=device)
        yield


def _renew_lock() -> None:
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    # The thread that holds the turn does not live on in a fork.
    os.register_at_fork(after_in_child=_renew_lock)
