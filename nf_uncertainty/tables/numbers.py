"""Numbers as people write them: 1234.5, 1.234,5, 1 234,5 or 12 %. pandas reads the digits."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from nf_uncertainty.tables.cells import Cell, Percent, text
from nf_uncertainty.tables.table import Table

# Only these count without a space, because 316L and 3a are names.
UNIT = (
    r"[%‰€$£¥]|[°º][CF]?|[mµμun][lL]|[kcmµμun]?(?:g|m|M|mol|s|V|W)"
    r"|[kMG]?(?:Pa|Hz)|m?bar|h|min|rpm|ppm"
)
QUANTITY = re.compile(
    r"([$€£¥]?) ?[<>≤≥~]? ?[+-]?[.,]*\d(?:[\d.,]|[ '’]\d{3})*(?:[eE][+-]?\d+)?"
    rf"( ?(?:{UNIT})| minutes| seconds| [^\W\d]\S{{0,5}})?"
)
"""What is meant as a number, even if it is none: <0.1, 12 mg."""
# Numbers of one shape show the same mark, and a large file has few shapes.
SHAPE = str.maketrans("23456789", "11111111")
PLAIN_TYPES = "string", "floating", "integer", "mixed-integer-float"


def shared_unit(words: Iterable[str]) -> str:
    """The unit or currency that all of these carry, if they do."""
    matches = map(QUANTITY.fullmatch, words)
    units = {(match[1] or match[2] or "").strip() if match else "" for match in matches}
    return units.pop() if len(units) == 1 else ""


def readings(words: pd.Series) -> pd.DataFrame:
    """The values under each decimal mark, or NaN.

    Example:
        >>> readings(pd.Series(["2,5", "1,234"])).to_dict("list")
        {'.': [nan, 1234.0], ',': [2.5, 1.234]}
    """
    found = {}
    for mark, other in ".,", ",.":
        gap = f"[{other} '’]"
        grouped = words.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({gap}\d{{3}})+([{mark}]\d*)?")
        digits = words.mask(grouped, words.str.replace(gap, "", regex=True))
        digits = digits.mask(digits.str.contains(other, regex=False)).str.replace(mark, ".")
        found[mark] = pd.to_numeric(digits, errors="coerce")
    return pd.DataFrame(found, dtype=float)


def parse_numbers(
    table: Table, name: str, unit: str = "", usual: Sequence | np.ndarray = (), hint: str = ""
) -> np.ndarray:
    """A column as float64, with NaN for what is missing.

    Args:
        usual: Values that it has elsewhere, which show whether 0.5 and 0.5% are on one scale.
        hint: Ends the message about a cell that is no number.
    """
    values, marked = _plain(table, table.column(name)), np.zeros(len(table), bool)
    if values is None:
        values, marked = _written(table, name, unit, hint)
    table.refuse(name, np.isinf(values), "is not a finite number")
    if table.reading.na_values:
        codes = readings(pd.Series(list(map(text, table.reading.na_values)), dtype=str))
        values[np.isin(values, codes["."].fillna(codes[","]))] = np.nan
    _refuse_other_scale(table, name, values, marked != (unit == "%"), usual, unit)
    return values


def usual_mark(table: Table) -> str:
    """The decimal mark of a table as a whole."""
    marks = _file_marks(table)
    # Spreadsheets part cells by semicolons where the comma is taken.
    unshown = "," if table.delimiter == ";" else "."
    return table.reading.decimal or (min(marks) if len(marks) == 1 else unshown)


def _plain(table: Table, cells: pd.Series) -> np.ndarray | None:
    """The fast way, for a column of nothing but numbers as a program writes them."""
    as_written = table.delimiter == "," and table.reading.decimal != ","
    if as_written and pd.api.types.infer_dtype(cells) in PLAIN_TYPES:
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, True, np.nan)
        if not any(map(text, cells[np.isnan(values)].tolist())):
            return values
    return None


def _written(table: Table, name: str, unit: str, hint: str) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which of them have a % sign."""
    words, unit = table.words(name), text(unit)
    missing, marked = table.is_missing(words), words.str.endswith("%")
    bare = words.str.removeprefix(unit).str.removesuffix(unit or "%").str.strip()
    stored = np.array([_stored(cell, unit) for cell in table.column(name).tolist()])
    typed = ~np.isnan(stored)
    found = readings(bare.mask(missing | typed))
    advice = f"is not a number. Correct it, or name it in `na_values`{hint}"
    table.refuse(name, found.isna().all(axis=1) & ~missing & ~typed, advice)
    values = found[_decimal_mark(table, name, found)].fillna(found.max(axis=1))
    # In a column without a unit, as after a fit on fractions, 12% is 0.12.
    values = values.mask(marked & (not unit), values / 100)
    return np.where(typed, stored, values), marked.to_numpy()


def _stored(cell: Cell, unit: str) -> float:
    """The number in a cell that is no text."""
    if isinstance(cell, Percent):
        return cell.shown if unit == "%" else np.nan if unit else cell.share
    is_number = isinstance(cell, int | float | np.number | Decimal) and not isinstance(cell, bool)
    return float(cell) if is_number else np.nan


def _marks(found: pd.DataFrame) -> set[str]:
    """The decimal marks of those cells that can be read in one way only."""
    return set(found[found.count(axis=1) == 1].dropna(axis=1, how="all"))


def _file_marks(table: Table) -> set[str]:
    if "marks" not in table.habits:
        cells = table.cells.select_dtypes(exclude="number").to_numpy().ravel()
        written = {cell.translate(SHAPE) for cell in cells if isinstance(cell, str)}
        words = pd.Series([text(cell).removesuffix("%").strip() for cell in written], dtype=str)
        table.habits["marks"] = _marks(readings(words))
    return table.habits["marks"]


def _decimal_mark(table: Table, name: str, found: pd.DataFrame) -> str:
    """What 1,234 or 1.234 means: as the user says, as in its column, or as in the whole file."""
    shown = table.habits.setdefault(f"marks of {name}", set())
    shown |= _marks(found)
    doubtful = (found["."] - found[","]).abs() > 0
    if table.reading.decimal or not doubtful.any():
        return table.reading.decimal or "."
    as_point, as_comma = found[doubtful].iloc[0]
    has_point = abs(as_point) < abs(as_comma)
    # Where commas part the cells, a point is the decimal mark unless its own column says not.
    if not shown and not (has_point and table.delimiter == ","):
        shown = _file_marks(table)
    if len(shown) != 1 and not (has_point and table.delimiter != ";"):
        problem = f"could mean {as_point:g} or {as_comma:g}: give `decimal` as '.' or ','"
        table.refuse(name, doubtful, problem)
    return next(iter(shown)) if len(shown) == 1 else "."


def _refuse_other_scale(
    table: Table,
    name: str,
    values: np.ndarray,
    odd: np.ndarray,
    usual: Sequence | np.ndarray,
    unit: str,
) -> None:
    """Refuse cells that lack their column's % sign, or add one, if 100 times more fits as well."""
    sizes = np.nan_to_num(np.abs(values))
    if not (size := sizes[odd].max(initial=0)):
        return
    others = np.concatenate([np.abs(usual), sizes[~odd]])
    logs, own = np.log(others[others > 0]), np.log([size, 100 * size])
    as_is, larger = np.abs(own - own.clip(logs.min(), logs.max())) if len(logs) else (0, 0)
    problem = f"may be off by a factor of 100: write it {'with' if unit else 'without'} a % sign"
    table.refuse(name, odd & (sizes == size) & (larger <= as_is), f"{problem}, as in other rows")
