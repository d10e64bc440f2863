"""Writing a table in the format that its name asks for, with text that stays text."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

from nf_uncertainty.errors import InputError
from nf_uncertainty.files import atomic, refuse_overwrite
from nf_uncertainty.tables.cells import FORMULA_STARTS, Cell, Percent, text
from nf_uncertainty.tables.formats import PARQUET
from nf_uncertainty.tables.numbers import is_quantity, usual_mark
from nf_uncertainty.tables.table import Table

TEXT = {".csv", ".tsv", ".txt"}
MAX_SHEET_ROWS = 2**20
FIRST_SHEET_YEAR = 1900
PARQUET_ROWS = 20_000
# Not 007, which is a label, nor what has more digits than a spreadsheet keeps.
PLAIN_NUMBERS = {
    mark: re.compile(rf"(?P<number>-?(0|[1-9]\d{{0,14}})([{mark}]\d+)?)(?P<percent> ?%)?")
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


def check_output(path: str | Path, *inputs: str | Path | None) -> None:
    """Refuse, before any work is done, to write an unknown format or over one of `inputs`."""
    path = Path(path)
    refuse_overwrite(path, *inputs)
    if path.is_dir() or path.suffix.lower() not in {*TEXT, *PARQUET, ".xlsx"}:
        raise InputError(f"{path} must be a file ending in .csv, .tsv, .xlsx or .parquet")


def extended(header: Row, added: Sequence[str]) -> list[Cell]:
    """The header with columns added. A given column that has one of their names is renamed."""
    taken, names = {*added, *map(text, header)}, list(header)
    for place, name in enumerate(map(text, header)):
        while text(names[place]) in added or (names[place] != header[place] and name in taken):
            names[place] = name = f"{name}_given"
    return [*names, *added]


def write_table(
    path: str | Path, header: Row, rows: Iterable[Row], dialect: Dialect | None = None
) -> int:
    """Write `rows` as they come, and count them. If they raise an error, `path` stays as it was."""
    decimal, delimiter, encoding = dialect or Dialect()
    check_output(path)
    counter = count()
    rows = (row for row, _ in zip(rows, counter, strict=False))
    suffix = Path(path).suffix.lower()
    with atomic(path) as draft:
        if suffix in TEXT:
            with draft.open("w", newline="", encoding=encoding) as file:
                writer = csv.writer(file, delimiter=delimiter if suffix == ".csv" else "\t")
                writer.writerows([_shown(c, decimal) for c in row] for row in chain([header], rows))
        elif suffix in PARQUET:
            _parquet(draft, header, rows)
        else:
            _workbook(draft, header, rows, decimal)
    return next(counter)


def _shown(cell: Cell, decimal: str) -> Cell:
    """A cell for a text file. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, float | Percent):
        return str(cell).replace(".", decimal)
    if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS):
        return cell if len(text(cell)) < 2 or is_quantity(text(cell)) else f"'{cell}"
    return cell


def _workbook(path: Path, header: Row, rows: Iterator[Row], decimal: str) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "remove_timezone": True, "nan_inf_to_errors": True}
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(header) - 1, 18)
        styles = {"date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss"}
        formats = {kind: book.add_format({"num_format": style}) for kind, style in styles.items()}
        clock = book.add_format({"num_format": "[h]:mm:ss"})
        percent = [book.add_format({"num_format": style}) for style in ("0%", "0.0##%")]
        for number, row in enumerate(chain([header], rows)):
            if number == MAX_SHEET_ROWS:
                raise InputError(f"a sheet holds {MAX_SHEET_ROWS:,} rows: write .csv or .parquet")
            for place, cell in enumerate(row):
                if isinstance(cell, date) and cell.year < FIRST_SHEET_YEAR:
                    sheet.write_string(number, place, str(cell))
                elif isinstance(cell, float) and math.isnan(cell):
                    continue
                elif isinstance(cell, date | time | timedelta):
                    sheet.write_datetime(
                        number, place, cell, formats.get(type(cell).__name__, clock)
                    )
                elif isinstance(cell, int | float):
                    sheet.write(number, place, cell)
                elif number and (
                    match := PLAIN_NUMBERS[decimal].fullmatch(text(_shown(cell, decimal)))
                ):
                    value = float(match["number"].replace(",", "."))
                    style = percent[not value.is_integer()] if match["percent"] else None
                    sheet.write_number(number, place, value / 100 if style else value, style)
                elif cell not in ("", None):
                    sheet.write_string(number, place, str(cell))


def _parquet(path: Path, header: Row, rows: Iterator[Row]) -> None:
    """A column keeps the type that it has in the first rows, or is text if it has several."""
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    def type_of(cells: Row) -> arrow.DataType:
        typed = {type(cell) for cell in cells if cell not in ("", None)}
        if len(typed) != 1 or Percent in typed:
            return arrow.string()
        return arrow.array([c for c in cells if c != ""]).type

    def as_array(cells: Row, kind: arrow.DataType) -> arrow.Array:
        if kind == arrow.string():
            return arrow.array([c if c is None else str(c) for c in cells], kind)
        return arrow.array([None if cell == "" else cell for cell in cells], kind)

    batches = iter(lambda: list(zip(*islice(rows, PARQUET_ROWS), strict=True)), [])
    first = next(batches)
    schema = arrow.schema(zip(map(text, header), map(type_of, first), strict=True))
    try:
        with ParquetWriter(path, schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(
                    arrow.record_batch(
                        list(map(as_array, batch, schema.types, strict=False)), schema=schema
                    )
                )
    except arrow.ArrowException as error:
        raise InputError(f"a column changes its type, so write .csv instead: {error}") from None
