"""Rows of cells that remember where they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nf_uncertainty.errors import InputError, require_one_of
from nf_uncertainty.tables.cells import MISSING_QUANTITY, Cell, counted, listing, spelled, text

Names = str | int | float | Sequence[str | int | float] | None


def as_names(names: Names) -> list[str]:
    """One name or several, as a list. YAML hands over a name such as 2024 as a number."""
    listed = [names] if isinstance(names, str | int | float) else [] if names is None else names
    return list(dict.fromkeys(map(spelled, listed)))


@dataclass
class Reading:
    """What a file may leave open.

    Args:
        na_values: Codes for a missing value, such as -200.
        sheet: The workbook's sheet. By default the one that has the columns.
        decimal: The decimal mark, "." or ",", for numbers like 1,234.
        day_first: Whether 01/02/2024 is in February.
        not_missing: Words such as NA that name a category.
    """

    na_values: Sequence[str] = ()
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    not_missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.na_values, self.not_missing = as_names(self.na_values), as_names(self.not_missing)
        if self.decimal is not None:
            require_one_of((".", ","), decimal=self.decimal)
        if both := set(self.na_values) & set(self.not_missing):
            raise InputError(f"{min(both)!r} is in both `na_values` and `not_missing`: choose one")


@dataclass
class Table:
    """A header and some or all of the rows under it, as given.

    Args:
        cells: Its columns are positions in `header`, and its index is each row's line.
        line: The word for that number. In a DataFrame it is the row, counted from 0.
        needs_bom: It comes from a program that may not take UTF-8 without a byte-order mark.
        uncomputed: For a column's position, the cells with a formula but no value, by line.
        habits: How the file writes each column's numbers and dates. Its blocks share them.
        notes: What the user should know of how it was read.
    """

    source: str
    header: list[Cell] = field(default_factory=list)
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    reading: Reading = field(default_factory=Reading)
    line: str = "line"
    delimiter: str = ","
    needs_bom: bool = False
    uncomputed: Mapping[int, Mapping[int, str]] = field(default_factory=dict)
    habits: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def names(self) -> list[str]:
        return [spelled(cell) for cell in self.header]

    @property
    def lines(self) -> np.ndarray:
        return self.cells.index.to_numpy()

    def matches(self, name: str) -> list[int]:
        """The positions of the columns called `name`, in another case if there is none in this."""
        if name in self.names:
            return [place for place, own in enumerate(self.names) if own == name]
        folded = text(name).casefold()
        return [place for place, own in enumerate(self.names) if text(own).casefold() == folded]

    def position(self, name: str) -> int:
        places = self.matches(name)
        if not places:
            names = listing([repr(own) for own in self.names if own], 30)
            raise InputError(f"{self.source} has no column {name!r}; it has {names}")
        if len(places) > 1:
            numbers = listing([place + 1 for place in places])
            raise InputError(
                f"{self.source}: columns {numbers} are all called {name!r}: rename one"
            )
        return places[0]

    def column(self, name: str) -> pd.Series:
        place = self.position(name)
        for line, address in self.uncomputed.get(place, {}).items():
            if line in self.cells.index:
                raise InputError(
                    f"{self.source}, column {name!r}: cell {address} has a formula but no stored "
                    "value. Recalculate and save the workbook in a spreadsheet program"
                )
        return self.cells[place]

    def words(self, name: str) -> pd.Series:
        """The column's cells as `text`."""
        return pd.Series(list(map(text, self.column(name).tolist())), self.cells.index, dtype=str)

    def is_missing(self, words: pd.Series) -> pd.Series:
        """Which `words` stand for no number, date or time."""
        return words.str.lower().isin(MISSING_QUANTITY) | words.isin(self.reading.na_values)

    def take(self, chosen: np.ndarray | slice) -> Table:
        """The rows that a mask, a slice or positions choose."""
        return replace(self, cells=self.cells.iloc[chosen])

    def refuse(self, name: str, faulty: np.ndarray | pd.Series, problem: str) -> None:
        """Point at the first cell of column `name` that is `faulty`, if there is one."""
        for row in np.flatnonzero(faulty)[:1]:
            place = f"{self.source}, {self.line} {self.lines[row]}, column {name!r}"
            raise InputError(f"{place}: {spelled(self.column(name).iloc[row])[:40]!r} {problem}")

    def mention(self, chosen: np.ndarray) -> str:
        """How many rows are `chosen`, and their lines."""
        lines = self.lines[chosen].tolist()
        return f"{counted(len(lines))} ({self.line}{'s' * (len(lines) != 1)} {listing(lines)})"
