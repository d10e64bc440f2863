"""Candidates that fill a range of values in each column."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np
import torch
from torch.quasirandom import SobolEngine

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables import Dataset, Table
from nf_uncertainty.tables.cells import Cell, level, listing, text
from nf_uncertainty.tables.columns import Column

CANDIDATES = 4096
DIGITS = 3
Range = str | tuple[float, ...] | list[Cell]
"""`"low:high"`, `"low:high:step"` or `"a,b,c"`; or the first two as a tuple, the last as a list."""


def from_ranges(
    dataset: Dataset, ranges: Mapping[str, Range], seed: int
) -> tuple[Table, list[str]]:
    """Evenly spread rows under the table's header, and a remark on each input with no range."""
    table, columns = dataset.table, dataset.encoding.columns
    given = {table.names[table.position(name)]: value for name, value in ranges.items()}
    if unused := [name for name in given if name not in dataset.encoding.names]:
        raise InputError(f"`ranges` has {unused[0]!r}, which is not among the inputs")
    engine = SobolEngine(len(columns), scramble=True, seed=seed)
    shares = engine.draw(CANDIDATES, dtype=torch.float64).numpy()
    cells, remarks = [[""] * CANDIDATES] * len(table.header), []
    for column, values, share in zip(columns, dataset.values, shares.T, strict=True):
        known = values[~column.missing(values)]
        if (wanted := given.get(column.name)) is None:
            wanted = _as_seen(table, column, known)
            shown = listing(wanted) if isinstance(wanted, list) else ":".join(map(text, wanted))
            remarks.append(f"{column.name!r} has no range, so it takes the table's: {shown}")
        elif isinstance(wanted, str):
            wanted = _parse(column, wanted)
        if isinstance(wanted, tuple):
            whole = column.kind == "number" and not (known % 1).any()
            wanted = _steps(column, wanted, whole)
        if not wanted:
            raise InputError(f"the range of {column.name!r} has no values")
        cells[table.position(column.name)] = [wanted[i] for i in (share * len(wanted)).astype(int)]
    rows = [list(row) for row in dict.fromkeys(zip(*cells, strict=True))]
    lines = list(range(2, len(rows) + 2))
    return Table("`ranges`", table.header, rows, lines, table.reading), remarks


def _as_seen(table: Table, column: Column, known: np.ndarray) -> tuple[float, ...] | list[Cell]:
    if column.kind != "category":
        return float(known.min()), float(known.max())
    spelling = {level(text(cell)): text(cell) for cell in reversed(table.column(column.name))}
    return [spelling[name] for name in dict.fromkeys(known)]


def _parse(column: Column, written: str) -> tuple[float, ...] | list[Cell]:
    bounds = re.split(r":|\.\.", written)
    if column.kind != "number" or len(bounds) == 1:
        return list(filter(None, map(text, written.split(","))))
    try:
        return tuple(float(bound.replace(",", ".")) for bound in bounds)
    except ValueError:
        raise InputError(f"the range of {column.name!r} must be low:high, got {written}") from None


def _steps(column: Column, bounds: Sequence[float], whole: bool) -> list[Cell]:
    """Values that one can set: whole if all others are, and with no more digits than matter."""
    low, high, step = [*map(float, bounds), math.nan, math.nan][:3]
    finite = all(map(math.isfinite, [*map(float, bounds), high - low]))
    valid = len(bounds) in (2, 3) and finite and low <= high and not step <= 0
    if column.kind != "number" or not valid:
        wanted = "low:high or low:high:step" if column.kind == "number" else "a list of values"
        raise InputError(f"the range of {column.name!r} must be {wanted}, got {tuple(bounds)}")
    if len(bounds) == 2:
        step = 10.0 ** (math.floor(math.log10(high - low or 1)) - DIGITS + 1)
        step = max(step, 1) if whole and low.is_integer() and high.is_integer() else step
    count = math.floor((high - low) / step + 1e-9) + 1
    places = np.linspace(0, count - 1, min(count, CANDIDATES)).round().tolist()
    # In decimals, so that three steps of 0.1 are 0.3.
    values = [float(Decimal(repr(low)) + Decimal(repr(step)) * int(place)) for place in places]
    return [int(value) if value.is_integer() and whole else value for value in values]
