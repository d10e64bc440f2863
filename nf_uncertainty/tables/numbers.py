"""Numbers as people write them: 1234.5, 1.234,5, 1 234,5 or 12 %."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np

from nf_uncertainty.tables.cells import MISSING_QUANTITY, Cell, Percent, is_added, text
from nf_uncertainty.tables.table import Table

STYLES = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
# Only these count without a space, because 316L and 3a are names.
UNIT = (
    r"[%‰€$£¥]|[°º][CF]?|[mµμun][lL]|[kcmµμun]?(?:g|m|M|mol|s|V|W)"
    r"|[kMG]?(?:Pa|Hz)|m?bar|h|min|rpm|ppm"
)
QUANTITY = re.compile(
    r"([$€£¥]?) ?[<>≤≥~]? ?[+−-]?[\d.,]*\d(?:[eE][+-]?\d+)?"
    rf"( ?(?:{UNIT})| minutes| seconds| [^\W\d]\S{{0,5}})?"
)
NOT_PLAIN = re.compile(r"[^\d.eE+-]")


def readings(written: str) -> dict[str, float]:
    """The value under each decimal mark that gives one.

    Example:
        >>> readings("2,5"), readings("1,234")
        ({',': 2.5}, {'.': 1234.0, ',': 1.234})
    """
    written = written.replace("−", "-")
    return {
        mark: float(re.sub(rf"[^\deE+{mark}-]", "", written).replace(",", "."))
        for mark, style in STYLES.items()
        if style.fullmatch(written)
    }


def is_quantity(written: str) -> bool:
    """Whether this is meant as a number, even if it is none: <0.1, 12 mg."""
    return bool(readings(written) or QUANTITY.fullmatch(written))


def shared_unit(written: Sequence[str]) -> str:
    """The unit or currency that all of these carry, if they do."""
    matches = map(QUANTITY.fullmatch, written)
    units = {(match[1] or match[2] or "").strip() if match else "" for match in matches}
    return units.pop() if len(units) == 1 else ""


def is_missing(written: str, table: Table) -> bool:
    return written.casefold() in MISSING_QUANTITY or written in table.reading.na_values


def parse_numbers(table: Table, name: str, unit: str = "", hint: str = "") -> np.ndarray:
    """A column as float64, with NaN for what is missing. `hint` ends the message about text."""
    cells = table.column(name)
    values = _plain(table, cells)
    if values is None:
        values = _one_by_one(table, name, cells, unit, hint)
    if np.isinf(values).any():
        raise table.refusal(name, cells[np.isinf(values).argmax()], "is not a finite number")
    for code in filter(None, map(readings, table.reading.na_values)):
        values[values == code.get(".", code.get(","))] = np.nan
    return values


def usual_mark(table: Table) -> str:
    """The decimal mark of a table as a whole."""
    # Most large files have no comma in a cell, and need no closer look.
    plain = table.delimiter != ";" and not any(
        "," in c for row in table.rows for c in row if isinstance(c, str)
    )
    marks = set() if plain else _file_marks(table)
    # Spreadsheets part cells by semicolons where the comma is taken.
    unshown = "," if table.delimiter == ";" else "."
    return table.reading.decimal or (min(marks) if len(marks) == 1 else unshown)


def _plain(table: Table, cells: list[Cell]) -> np.ndarray | None:
    """The fast way, for a column of nothing but numbers as a program writes them."""
    if table.delimiter == "," and table.reading.decimal != ",":
        with suppress(TypeError, ValueError):
            if set(map(type, cells)) <= {float, int} or not NOT_PLAIN.search("".join(cells)):
                return np.array(cells, dtype=np.float64)
    return None


def _one_by_one(table: Table, name: str, cells: list[Cell], unit: str, hint: str) -> np.ndarray:
    known: dict[str, dict[str, float]] = {}
    # Where the column has no unit, as in a fit on fractions, 12% is what the workbook holds.
    cells = [(c.shown if unit == "%" else c.share) if isinstance(c, Percent) else c for c in cells]
    for cell in cells:
        if type(cell) in (float, int) or str(cell) in known:
            continue
        written = text(cell)
        bare = written.removeprefix(unit).removesuffix(unit).strip()
        known[str(cell)] = {"": math.nan} if is_missing(written, table) else readings(bare)
        if not known[str(cell)]:
            advice = f"is not a number. Correct it, or name it in `na_values`{hint}"
            raise table.refusal(name, cell, advice)
    shown = table.habits.setdefault(f"marks of {name}", set())
    shown |= _marks(known.values())
    doubtful = [cell for cell, values in known.items() if len(set(values.values())) > 1]
    mark = _decimal_mark(table, name, shown, doubtful[0]) if doubtful else "."
    chosen = {cell: values.get(mark, next(iter(values.values()))) for cell, values in known.items()}
    return np.array([c if type(c) in (float, int) else chosen[str(c)] for c in cells], np.float64)


def _marks(cells: Iterable[dict[str, float]]) -> set[str]:
    """The decimal marks of those cells that can be read in one way only."""
    return {mark for values in cells if len(values) == 1 for mark in values if mark}


def _file_marks(table: Table, added: bool = False) -> set[str]:
    """The marks that the given columns show, or those that we added."""
    key = "added marks" if added else "marks"
    if key not in table.habits:
        wanted = [is_added(name) == added for name in table.names]
        written = {c for row in table.rows for c in compress(row, wanted) if isinstance(c, str)}
        table.habits[key] = _marks(
            readings(text(cell).removesuffix("%").strip()) for cell in written
        )
    return table.habits[key]


def _decimal_mark(table: Table, name: str, shown: set[str], doubtful: str) -> str:
    """What 1,234 or 1.234 means: as the user says, as in its column, or as in the whole file."""
    if table.reading.decimal:
        return table.reading.decimal
    # Where commas part the cells, a point is the decimal mark unless its own column says not.
    if not shown and not ("." in doubtful and table.delimiter == ","):
        # Release 0.2 added decimal points to rows with commas, so those tell nothing of a comma.
        misleading = {"."} if "," in doubtful else set()
        shown = _file_marks(table) or _file_marks(table, added=True) - misleading
    if len(shown) == 1:
        return next(iter(shown))
    if "." in doubtful and table.delimiter != ";":
        return "."
    meanings = " or ".join(f"{value:g}" for value in readings(text(doubtful)).values())
    problem = f"could mean {meanings or 'two numbers'}: give `decimal` as '.' or ','"
    raise table.refusal(name, doubtful, problem)
