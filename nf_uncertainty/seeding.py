"""Random streams that depend on a run's seed and position, never on what ran before."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def new_seed() -> int:
    """Draw a seed from torch's global stream, so that `seed_everything` governs it."""
    return int(torch.randint(2**31, ()))


def reseed(*key: int, device: torch.device | None = None) -> None:
    """Start torch's global streams, on the CPU and `device`, at the place that `key` names."""
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    if device is None or device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


@contextmanager
def seeded(*key: int, device: torch.device | None = None) -> Iterator[None]:
    """`reseed` for one block, after which the global streams go on where they were."""
    with torch.random.fork_rng([device] if device and device.type == "cuda" else []):
        reseed(*key, device=device)
        yield
