"""Users' arrays and DataFrames, checked and turned into rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nf_uncertainty.errors import InputError

Array = Tensor | ArrayLike
THINNED_ROWS = 2048


class Rows(NamedTuple):
    """Inputs (B, K), or (B, ...) for an encoder, and their targets (B, D)."""

    x: Tensor
    y: Tensor

    def take(self, index: Tensor | slice) -> Rows:
        return Rows(self.x[index], self.y[index])

    def joined(self, other: Rows) -> Rows:
        return Rows(torch.cat([self.x, other.x]), torch.cat([self.y, other.y]))

    def to(self, device: torch.device) -> Rows:
        return Rows(self.x.to(device), self.y.to(device))


@dataclass(frozen=True)
class Form:
    """What the inputs or the targets of a data set look like, which later ones must match.

    Args:
        shape: That of one row.
        names: The columns' names, if they have any.
        integers: Whether they came as signed integers, such as tokens.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    integers: bool = False

    @classmethod
    def of(cls, values: Any, rows: Tensor) -> Form:
        """The form of a user's `values`, which have been read as `rows`."""
        if isinstance(values, Tensor):
            integers = values.dtype.is_signed and not values.is_floating_point()
        else:
            integers = np.asarray(values).dtype.kind == "i"
        names = _names(values)
        distinct = names and len(set(names)) == len(names)
        return cls(tuple(rows.shape[1:]), names if distinct else None, integers)

    def read(self, name: str, values: Any, finite: bool = True) -> Tensor:
        """Return `values` as rows of this form. A DataFrame's columns are picked by name."""
        if self.names and hasattr(values, "columns") and (given := _names(values)):
            values = values[[values.columns[place] for place in self._places(name, given)]]
        if len(self.shape) == 1:
            return as_table(name, values, self.shape[0], finite)
        rows = as_inputs(name, values)
        if rows.shape[1:] != self.shape:
            expected = ", ".join(map(str, ("rows", *self.shape)))
            raise InputError(f"{name} must have shape ({expected}), got {tuple(rows.shape)}")
        return rows

    def arranged(self, name: str, rows: Tensor, given: Form) -> Tensor:
        """Rows of the `given` form, with their columns in this one's order."""
        differ = self.names and given.names and self.names != given.names
        return rows[:, self._places(name, given.names or ())] if differ else rows

    def _places(self, name: str, given: tuple[str, ...]) -> list[int]:
        for column in self.names or ():
            if given.count(column) != 1:
                raise InputError(f"{name} needs one column named {column!r}; it has {given}")
        return [given.index(column) for column in self.names or ()]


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
        narrow = values.is_floating_point() or _pixels(values.dim(), values.dtype.itemsize)
        values = values.float() if narrow else values.double()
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
    # A compiled graph cannot depend on the values.
    if finite and not torch.compiler.is_compiling() and not table.isfinite().all():
        row, column = (~table.isfinite()).nonzero()[0].tolist()
        found = "NaN" if table[row, column].isnan() else "an infinite value"
        raise InputError(f"{name} has {found} at row {row}, column {column}")
    return table


def as_inputs(name: str, values: Array) -> Tensor:
    """As `as_table`, but a row may have any shape."""
    rows = as_tensor(name, values)
    if rows.dim() <= 2:
        return as_table(name, rows)
    as_table(name, rows.flatten(1))
    return rows


def as_rows(x: Array, y: Array, forms: tuple[Form, Form] | None = None, of: str = "") -> Rows:
    """Check `x` and `y`, against their `forms` if given. `of` prefixes their names."""
    if forms:
        rows = Rows(forms[0].read(f"{of}x", x), forms[1].read(f"{of}y", y))
    else:
        rows = Rows(as_inputs(f"{of}x", x), as_table(f"{of}y", y))
    if rows.x.shape[0] != rows.y.shape[0]:
        raise InputError(f"{of}x has {len(rows.x)} rows but {of}y has {len(rows.y)}")
    return rows


def thinned(rows: Tensor, limit: int = THINNED_ROWS) -> Tensor:
    """At most `limit` of the rows, evenly spaced."""
    return rows[:: -(-len(rows) // limit)]


def _pixels(dimensions: int, size: int) -> bool:
    """Whether these are images of short integers, which float32 holds in half the memory."""
    return dimensions > 2 and size <= 2


def _names(values: Any) -> tuple[str, ...] | None:
    """Those of a DataFrame's columns, or of a Series. Numbers from 0 up are only positions."""
    names = list(getattr(values, "columns", [getattr(values, "name", None)]))
    unnamed = isinstance(values, Tensor) or names in ([None], list(range(len(names))))
    return None if unnamed else tuple(map(str, names))


def _from_numpy(name: str, values: ArrayLike) -> Tensor:
    try:
        array: np.ma.MaskedArray = np.ma.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex values")
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        narrow |= _pixels(array.ndim, array.dtype.itemsize)
        # The copy also settles byte order, negative strides and read-only memory.
        copy = array.astype(np.float32 if narrow else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None
    return torch.from_numpy(np.asarray(np.ma.filled(copy, np.nan)))
