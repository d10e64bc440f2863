"""Users' arrays, checked and turned into tables of rows."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nf_uncertainty.errors import InputError

Array = Tensor | ArrayLike


class Rows(NamedTuple):
    """Inputs (B, K) and their targets (B, D)."""

    x: Tensor
    y: Tensor

    def take(self, index: Tensor | slice) -> Rows:
        return Rows(self.x[index], self.y[index])

    def joined(self, other: Rows) -> Rows:
        return Rows(torch.cat([self.x, other.x]), torch.cat([self.y, other.y]))

    def to(self, device: torch.device) -> Rows:
        return Rows(self.x.to(device), self.y.to(device))


def as_tensor(name: str, values: Array) -> Tensor:
    """Return `values` in float32 or float64. Integers become float64, which holds them exactly."""
    if not isinstance(values, Tensor):
        values = _from_numpy(name, values)
    if values.is_mps:
        # That device has no float64.
        values = values.cpu()
    if values.is_complex():
        raise InputError(f"{name} must hold real numbers, got {values.dtype}")
    if values.dtype not in (torch.float32, torch.float64):
        values = values.float() if values.is_floating_point() else values.double()
    return values


def as_table(name: str, values: Array, columns: int | None = None, finite: bool = True) -> Tensor:
    """Return `values` as a (B, columns) tensor of float32 or float64, checked to be `finite`.

    A vector counts as one column.
    """
    values = as_tensor(name, values)
    table = values[:, None] if values.dim() == 1 else values
    if table.dim() != 2 or table.shape[1] == 0 or columns not in (None, table.shape[1]):
        expected = f"(rows, {columns or 'columns'})"
        raise InputError(f"{name} must have shape {expected}, got {tuple(values.shape)}")
    if finite and not table.isfinite().all():
        row, column = (~table.isfinite()).nonzero()[0].tolist()
        found = "NaN" if table[row, column].isnan() else "an infinite value"
        raise InputError(f"{name} has {found} at row {row}, column {column}")
    return table


def as_rows(
    x: Array, y: Array, sizes: tuple[int | None, int | None] = (None, None), of: str = ""
) -> Rows:
    """Check `x` and `y` as `as_table` does, and that they pair up. `of` prefixes their names."""
    rows = Rows(as_table(f"{of}x", x, sizes[0]), as_table(f"{of}y", y, sizes[1]))
    if len(rows.x) != len(rows.y):
        raise InputError(f"{of}x has {len(rows.x)} rows but {of}y has {len(rows.y)}")
    return rows


def _from_numpy(name: str, values: ArrayLike) -> Tensor:
    try:
        array: np.ma.MaskedArray = np.ma.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex values")
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        # The copy also settles byte order, negative strides and read-only memory.
        copy = array.astype(np.float32 if narrow else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None
    return torch.from_numpy(np.asarray(np.ma.filled(copy, np.nan)))
