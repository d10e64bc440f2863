"""Candidates that fill a range of values in each column."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import torch
from torch.quasirandom import SobolEngine

from nf_uncertainty.errors import InputError
from nf_uncertainty.lab.spans import as_seen, settle_results, spans_decades
from nf_uncertainty.tables import Dataset, Table
from nf_uncertainty.tables.cells import Cell, listing, spelled, text
from nf_uncertainty.tables.columns import Column
from nf_uncertainty.tables.numbers import usual_mark

CANDIDATES = 4096
DIGITS = 3
Range = str | tuple[float, ...] | list[Cell]
"""`"low:high"`, `"low:high:step"` or `"a,b,c"`; or the first two as a tuple, the last as a list."""


def from_ranges(
    dataset: Dataset, ranges: Mapping[str, Range], seed: int
) -> tuple[Table, list[str]]:
    """Evenly spread rows under the table's header, and a remark on each input with no range."""
    table = dataset.table
    given = {table.names[table.position(name)]: value for name, value in ranges.items()}
    if len(given) < len(ranges):
        raise InputError("`ranges` names a column twice")
    if unused := [name for name in given if name not in dataset.encoding.names]:
        raise InputError(f"`ranges` has {unused[0]!r}, which is not among the inputs")
    settle_results(dataset)
    columns = dataset.encoding.columns
    engine = SobolEngine(len(columns), scramble=True, seed=seed)
    shares = engine.draw(CANDIDATES, dtype=torch.float64).numpy()
    mark = usual_mark(table)
    cells, remarks = [[""] * CANDIDATES] * len(table.header), []
    for column, values, share in zip(columns, dataset.values, shares.T, strict=True):
        if (wanted := given.get(column.name)) is None:
            wanted, far = as_seen(column, values)
            shown = listing(wanted) if isinstance(wanted, list) else ":".join(map(text, wanted))
            remark = f"{column.name!r} has no range, so it takes the table's: {shown}"
            if far.any():
                odd = listing(list(map(text, np.unique(values[far]))))
                remark += f". That leaves out the far-off {odd}: check {table.mention(far)}"
            remarks.append(remark)
        elif isinstance(wanted, str):
            wanted = _parse(column, wanted)
        if isinstance(wanted, tuple):
            whole = column.kind == "number" and not np.nan_to_num(values % 1).any()
            steps = _steps(column, wanted, whole)
            by_ratio = len(wanted) == 2 and 0 <= wanted[0] < wanted[1] and spans_decades(values)
            wanted = _ratios(wanted, values[values > 0].min(), whole) if by_ratio else steps
        if not wanted:
            raise InputError(f"the range of {column.name!r} has no values")
        if column.unit:
            # As in the table, into which these rows will be pasted.
            wanted = [_with_unit(value, column.unit, mark) for value in wanted]
        cells[table.position(column.name)] = [wanted[i] for i in (share * len(wanted)).astype(int)]
    rows = pd.DataFrame(list(dict.fromkeys(zip(*cells, strict=True))), dtype=object)
    reading = replace(table.reading, decimal=mark)
    offered = replace(table, source="`ranges`", cells=rows, reading=reading, line="row")
    return replace(offered, uncomputed={}, habits={}, notes=()), remarks


def _with_unit(value: Cell, unit: str, mark: str) -> Cell:
    if isinstance(value, str):
        return value
    return text(value).replace(".", mark) + " " * (unit != "%") + unit


def _parse(column: Column, written: str) -> tuple[float, ...] | list[Cell]:
    bounds, listed = (
        re.split(r":|\.\.", written),
        list(filter(None, map(spelled, written.split(",")))),
    )
    if column.kind != "number":
        return listed
    parts = bounds if len(bounds) > 1 else listed
    try:
        numbers = [float(part.replace(column.unit, "").replace(",", ".")) for part in parts]
    except ValueError:
        raise InputError(
            f"the range of {column.name!r} must be low:high or numbers, got {written}"
        ) from None
    return tuple(numbers) if len(bounds) > 1 else [int(n) if n.is_integer() else n for n in numbers]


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


def _ratios(bounds: Sequence[float], smallest: float, whole: bool) -> list[Cell]:
    """Values of two digits that are even on a log scale. From 0, the next is the `smallest`."""
    low, high = map(float, bounds)
    between = np.geomspace(low or min(smallest, high / 10), high, CANDIDATES // 8)
    values = [low, *(min(max(float(f"{value:.2g}"), low), high) for value in between), high]
    return [
        round(value) if whole and low.is_integer() and high.is_integer() else value
        for value in values
    ]
