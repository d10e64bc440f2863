"""Small aids for any `nn.Module`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor, nn


class Stored(nn.Module):
    """A buffer, `rows`, whose shape comes from the data or the checkpoint."""

    rows: Tensor

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.register_buffer("rows", torch.empty(0, dtype=dtype))

    def set(self, rows: Tensor) -> None:
        self.rows = rows.detach().to(self.rows, copy=True)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        self.set(state.get(f"{prefix}rows", self.rows))
        super()._load_from_state_dict(state, prefix, *args)


class default[T]:
    """A property that gives way to an assigned value."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> T:
        return self if model is None else self.compute(model)  # type: ignore[return-value]


def remembered[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """As `lru_cache`, but not in a graph, whose placeholder tensors must not outlive it."""
    cached: Any = lru_cache(maxsize=64)(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return (function if torch.compiler.is_compiling() else cached)(*args, **kwargs)

    return call


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode for one block, then give each part its own mode back."""
    training = [part for part in module.modules() if part.training]
    if training:
        module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True
