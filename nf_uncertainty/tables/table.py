"""Rows of cells that remember where they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from nf_uncertainty.errors import InputError, require_one_of
from nf_uncertainty.tables.cells import Cell, counted, listing, text

Names = str | int | float | Sequence[str | int | float] | None


def as_names(names: Names) -> list[str]:
    """One name or several, as a list. YAML hands over a name such as 2024 as a number."""
    listed = [names] if isinstance(names, str | int | float) else [] if names is None else names
    return list(dict.fromkeys(map(text, listed)))


@dataclass
class Reading:
    """What a file may leave open.

    Args:
        na_values: Codes for a missing value, such as -200.
        sheet: The workbook's sheet. By default the one that has the columns.
        decimal: The decimal mark, "." or ",", for numbers like 1,234.
        day_first: Whether 01/02/2024 is in February.
    """

    na_values: Sequence[str] = ()
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        self.na_values = as_names(self.na_values)
        if self.decimal is not None:
            require_one_of((".", ","), decimal=self.decimal)


@dataclass
class Table:
    """A file's header and some or all of its rows, as given.

    Args:
        lines: Each row's line in the file.
        needs_bom: It comes from a program that may not take UTF-8 without a byte-order mark.
        habits: How the file writes each column's numbers and dates. Its blocks share them.
    """

    source: str
    header: list[Cell]
    rows: list[list[Cell]]
    lines: list[int]
    reading: Reading = field(default_factory=Reading)
    delimiter: str = ","
    needs_bom: bool = False
    habits: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return [text(cell) for cell in self.header]

    def matches(self, name: str) -> list[int]:
        """The positions of the columns called `name`, in another case if there is none in this."""
        exact = [place for place, own in enumerate(self.names) if own == name]
        return exact or [p for p, own in enumerate(self.names) if own.casefold() == name.casefold()]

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

    def column(self, name: str) -> list[Cell]:
        place = self.position(name)
        return [row[place] for row in self.rows]

    def take(self, chosen: np.ndarray) -> Table:
        """The rows where the mask `chosen` holds."""
        rows, lines = list(compress(self.rows, chosen)), list(compress(self.lines, chosen))
        return replace(self, rows=rows, lines=lines)

    def refusal(self, name: str, cell: Cell, problem: str) -> InputError:
        """An error that points at the first place where column `name` holds `cell`."""
        line = self.lines[self.column(name).index(cell)]
        shown = text(cell)[:40]
        return InputError(f"{self.source}, line {line}, column {name!r}: {shown!r} {problem}")

    def mention(self, chosen: np.ndarray) -> str:
        """How many rows are `chosen`, and their lines."""
        lines = self.take(chosen).lines
        return f"{counted(len(lines))} (line{'s' * (len(lines) != 1)} {listing(lines)})"
