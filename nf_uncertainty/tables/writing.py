"""Writing a table in the format that its name asks for. Given cells come out as they went in."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import Output, refuse_overwrite
from nf_uncertainty.tables.cells import FORMULA_STARTS, Cell, Percent, is_empty, spelled, text
from nf_uncertainty.tables.formats import PARQUET
from nf_uncertainty.tables.numbers import QUANTITY, usual_mark
from nf_uncertainty.tables.table import Table

TEXT = {".csv", ".tsv", ".txt"}
MAX_SHEET_ROWS = 2**20
MAX_SHEET_TEXT = 32_767
SHEET_DIGITS = 15
# Excel counts a 29 February 1900.
FIRST_SHEET_DAY = 1900, 3, 1
# Not 007, which is a label, nor what has more digits than a spreadsheet keeps.
PLAIN_NUMBERS = {
    mark: re.compile(rf"(-?(?:0|[1-9]\d{{0,14}})(?:[{mark}]\d+)?(?:(?<=.{{3}})e[+-]\d\d)?)( ?%)?")
    for mark in ".,"
}
Row = Sequence[Cell]


class Dialect(NamedTuple):
    """How a spreadsheet writes CSV, and so how it expects it.

    Args:
        decimal: The mark in numbers that are given as text, and for those that become text.
    """

    decimal: str = "."
    delimiter: str = ","
    encoding: str = "utf-8"


def dialect_of(table: Table) -> Dialect:
    decimal = usual_mark(table)
    own = table.delimiter in ",;"
    delimiter = table.delimiter if own else ";" if decimal == "," else ","
    return Dialect(decimal, delimiter, "utf-8-sig" if table.needs_bom else "utf-8")


def check_output(path: str | Path, *inputs: object) -> None:
    """Refuse, before any work is done, to write an unknown format or over one of `inputs`."""
    path = Path(path)
    refuse_overwrite(path, *inputs)
    if path.is_dir() or path.suffix.lower() not in {*TEXT, *PARQUET, ".xlsx"}:
        raise InputError(f"{path} must be a file ending in .csv, .tsv, .xlsx or .parquet")


def extended(header: Row, added: Sequence[str]) -> list[Cell]:
    """The header with columns added. A given column that has one of their names is renamed."""
    taken, names = {*added, *map(spelled, header)}, list(header)
    for place, name in enumerate(map(spelled, header)):
        while spelled(names[place]) in added or (names[place] != header[place] and name in taken):
            names[place] = name = f"{name}_given"
    return [*names, *added]


def beside(cells: pd.DataFrame, numbers: np.ndarray) -> pd.DataFrame:
    """The cells with more columns at their right."""
    return pd.concat([cells, pd.DataFrame(numbers, cells.index)], axis=1, ignore_index=True)


def as_typed(cell: Cell, decimal: str) -> Cell:
    """Text as the number or percentage that it spells, if that loses none of its digits.

    Example:
        >>> [as_typed(cell, ",") for cell in ("2,5", "007", "0,1234567890123456789")]
        [2.5, '007', '0,1234567890123456789']
    """
    if not isinstance(cell, str) or not (match := PLAIN_NUMBERS[decimal].fullmatch(text(cell))):
        return cell
    exact = Decimal(match[1].replace(",", "."))
    if Decimal(repr(float(exact))) != exact:
        return cell
    if match[2]:
        return Percent(float(exact / 100))
    return int(exact) if match[1].lstrip("-").isdigit() else float(exact)


def write_table(
    output: Output, header: Row, blocks: Iterable[pd.DataFrame], dialect: Dialect | None = None
) -> None:
    """Write `blocks` as they come. If they raise an error, the output stays as it was."""
    decimal, delimiter, encoding = dialect or Dialect()
    check_output(output.path)
    suffix = output.path.suffix.lower()
    with output.draft() as draft:
        if suffix in TEXT:
            with draft.open("w", newline="", encoding=encoding) as file:
                writer = csv.writer(file, delimiter=delimiter if suffix == ".csv" else "\t")
                rows = chain([header], rows_of(blocks))
                writer.writerows([_shown(cell, decimal) for cell in row] for row in rows)
        elif suffix in PARQUET:
            _parquet(draft, list(map(spelled, header)), blocks)
        else:
            _workbook(draft, header, rows_of(blocks), decimal)


def rows_of(blocks: Iterable[pd.DataFrame]) -> Iterator[Row]:
    for block in blocks:
        yield from zip(*(cells.tolist() for _, cells in block.items()), strict=True)


def _shown(cell: Cell, decimal: str) -> Cell:
    """A cell for a text file. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str):
        risky = cell.lstrip(" ").startswith(FORMULA_STARTS)
        return (
            f"'{cell}" if risky and text(cell)[1:] and not QUANTITY.fullmatch(text(cell)) else cell
        )
    if isinstance(cell, float | Decimal | Percent):
        return str(cell).replace(".", decimal) if cell == cell else ""
    return "" if is_empty(cell) else cell


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and a float may need 17."""

    def __format__(self, style: str) -> str:
        return repr(float(self)).upper()


def _fits_sheet(cell: Cell) -> bool:
    """Whether a sheet has a type that holds it. Its times have no zone, and end at milliseconds."""
    if isinstance(cell, date | time | timedelta):
        fine = getattr(cell, "microsecond", getattr(cell, "microseconds", 0)) % 1000
        fine += getattr(cell, "nanosecond", getattr(cell, "nanoseconds", 0))
        early = isinstance(cell, date) and (cell.year, cell.month, cell.day) < FIRST_SHEET_DAY
        return not (fine or early or getattr(cell, "tzinfo", None))
    if isinstance(cell, int):
        return abs(cell) < 10**SHEET_DIGITS
    return isinstance(cell, Percent) or (isinstance(cell, float) and math.isfinite(cell))


def _workbook(path: Path, header: Row, rows: Iterator[Row], decimal: str) -> None:
    import xlsxwriter

    def write(number: int, place: int, cell: Cell) -> None:
        if not _fits_sheet(cell):
            if len(written := str(cell)) > MAX_SHEET_TEXT:
                raise InputError(
                    f"column {spelled(header[place])!r} has a text of {len(written):,} characters, "
                    f"and a sheet's cell holds {MAX_SHEET_TEXT:,}: write .csv or .parquet"
                )
            sheet.write_string(number, place, written)
        elif isinstance(cell, Percent):
            style = formats["0%" if cell.shown.is_integer() else "0.0#############%"]
            sheet.write_number(number, place, _AllDigits(cell.share), style)
        elif isinstance(cell, date | time | timedelta):
            day = "yyyy-mm-dd hh:mm:ss" if isinstance(cell, datetime) else "yyyy-mm-dd"
            sheet.write_datetime(
                number, place, cell, formats[day if isinstance(cell, date) else "[h]:mm:ss"]
            )
        else:
            sheet.write(number, place, _AllDigits(cell) if isinstance(cell, float) else cell)

    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(header) - 1, 18)
        styles = "0%", "0.0#############%", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "[h]:mm:ss"
        formats = {style: book.add_format({"num_format": style}) for style in styles}
        for number, row in enumerate(chain([header], rows)):
            if number == MAX_SHEET_ROWS:
                raise InputError(f"a sheet holds {MAX_SHEET_ROWS:,} rows: write .csv or .parquet")
            for place, cell in enumerate(row):
                if isinstance(cell, Decimal):
                    cell = _shown(cell, decimal)
                if not is_empty(cell):
                    write(number, place, as_typed(cell, decimal) if number else cell)


def _parquet(path: Path, names: list[str], blocks: Iterable[pd.DataFrame]) -> None:
    """A column keeps the type that it has in the first block, or is text if it has several."""
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    def as_array(name: str, cells: pd.Series, kind: Any = None) -> Any:
        if cells.dtype == object:
            types = {type(cell) for cell in cells if not is_empty(cell)}
            # A workbook's numbers are all floats, though whole ones may be read as int.
            numbers = types <= {int, float} and all(map(_fits_sheet, cells.dropna()))
            single = len(types) == 1 and not types & {int, str, Percent}
            if kind == arrow.string() or not (types and (numbers or single)):
                cells = cells.map(str, na_action="ignore").astype(object)
            elif numbers:
                cells = cells.astype(float)
        try:
            array = arrow.array(cells, from_pandas=True)
            wanted = kind or (arrow.string() if array.type == arrow.null() else array.type)
            if array.type != wanted and array.null_count < len(array):
                raise TypeError(f"it has {array.type} after {wanted}")
            return array.cast(wanted)
        except (TypeError, arrow.ArrowException) as error:
            raise InputError(
                f"column {name!r} has no single type, so write .csv: {error}"
            ) from None

    def as_batch(block: pd.DataFrame, kinds: Sequence[Any]) -> Any:
        columns = [cells for _, cells in block.items()]
        return arrow.table(list(map(as_array, names, columns, kinds, strict=True)), names)

    rest = iter(blocks)
    first = as_batch(next(rest), [None] * len(names))
    with ParquetWriter(path, first.schema) as writer:
        writer.write(first)
        for block in rest:
            writer.write(as_batch(block, first.schema.types))
