"""Many rows in bounded memory."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from nf_uncertainty.runtime.threads import settle, side_by_side

CHUNK = 2**18
"""About this many numbers stay in a CPU's cache."""
GPU_FACTOR = 32


def rows_on(device: torch.device, on_cpu: float) -> int:
    """How many rows to handle at a time. A GPU wants far more than a CPU."""
    return max(1, int(on_cpu * (1 if device.type == "cpu" else GPU_FACTOR)))


def in_chunks[T](
    function: Callable[..., T], tables: Sequence[Tensor], rows: int, threads: bool
) -> list[T]:
    """`function` of each `rows` rows of the `tables`, without gradients.

    Args:
        threads: Whether the chunks may run side by side.
    """
    settle()
    keep_freed_memory()
    chunks = list(zip(*(table.split(rows) for table in tables), strict=True))

    @torch.no_grad()
    def apply(chunk: tuple[Tensor, ...]) -> T:
        return function(*chunk)

    return side_by_side(apply, chunks) if threads else list(map(apply, chunks))


@cache
def keep_freed_memory() -> None:
    """glibc keeps freed memory up to twice the largest block that it has seen freed.

    Without this one, which is never written to, it hands each chunk's memory back, and page
    faults take longer than the arithmetic.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
