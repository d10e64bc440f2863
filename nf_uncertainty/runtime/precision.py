"""Densities need float32 at least, and the user's units need float64."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import torch
from torch import Tensor, nn

from nf_uncertainty.errors import InputError

DEVICE_TYPES = "cpu", "cuda"


def without_autocast[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` ignore its caller's `torch.autocast`."""

    @wraps(function)
    def exact(*args: P.args, **kwargs: P.kwargs) -> T:
        for device_type in DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                with torch.autocast(device_type, enabled=False):
                    return exact(*args, **kwargs)
        return function(*args, **kwargs)

    return exact


def require_fine(model: Any) -> None:
    # Lightning's `dtype` does not follow `bfloat16()`, and a GP's weights do not follow `half()`.
    for dtype in model.dtype, next(model.parameters(), model).dtype:
        if dtype not in (torch.float32, torch.float64):
            raise InputError(f"{dtype} is too coarse for densities: use float32 or float64")


class KeepsFloat64(nn.Module):
    """A module whose float64 tensors stay so under `float()` and `to(dtype)`."""

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        def convert(values: Tensor) -> Tensor:
            converted = fn(values)
            narrowed = values.dtype == torch.float64 != converted.dtype
            return values.to(converted.device) if narrowed else converted

        return super()._apply(convert, *args, **kwargs)
