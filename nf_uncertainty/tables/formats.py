"""The rows of a text file, a workbook or a Parquet file, before any is known as the header."""

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables.cells import Cell, Percent, listing

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
# Offered every code page, the detector takes a short Western file for a Chinese one.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
DELIMITERS = [",", ";", "\t", "|"]
NO_DELIMITER = "\x1f"
ENCODING_BYTES = 2**26
DIALECT_LINES = 100
MAX_WORKBOOK_BYTES = 2**26
PERCENT_WITHIN = 1000
# What a number format shows as it stands: 0"%" does not multiply by 100.
LITERAL = re.compile(r'"[^"]*"|[\\_].')
Line = tuple[int, list[Cell]]


class Sheet(NamedTuple):
    """Rows with their line numbers. Only a workbook's sheets have a name. See `Table`."""

    lines: Iterator[Line]
    name: str = ""
    delimiter: str = ","
    needs_bom: bool = False


def sheets(path: Path, wanted: str | None) -> list[Sheet]:
    if not path.is_file():
        raise InputError(f"there is no file at {path}")
    if path.suffix.lower() in WORKBOOKS:
        return _workbook(path, wanted)
    return [Sheet(_parquet(path)) if path.suffix.lower() in PARQUET else _text(path)]


def _encoding(path: Path) -> tuple[str, bool]:
    """The encoding, and whether it is anything but bare UTF-8."""
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        head = file.read(ENCODING_BYTES)
    whole_lines = head if len(head) < ENCODING_BYTES else head.rpartition(b"\n")[0]
    match = from_bytes(whole_lines, threshold=1, cp_isolation=ENCODINGS).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not readable text: save it as CSV in UTF-8, or as .xlsx")
    return match.encoding, match.bom or match.encoding != "utf_8"


def _text(path: Path) -> Sheet:
    from clevercsv import Detector

    encoding, needs_bom = _encoding(path)

    def lines() -> Iterator[str]:
        with path.open(encoding=encoding, newline="") as file:
            yield from chain([file.readline().removeprefix("\ufeff")], file)

    def records() -> Iterator[Line]:
        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {start}: a quote is out of place ({error})") from None
        except UnicodeError:
            raise InputError(f"{path} is not all in one encoding: save it as UTF-8") from None

    sample = "".join(islice(filter(str.strip, lines()), DIALECT_LINES))
    dialect = Detector().detect(sample, delimiters=DELIMITERS)
    delimiter = "," if dialect is None else dialect.delimiter or NO_DELIMITER
    return Sheet(records(), delimiter=delimiter, needs_bom=needs_bom)


def _workbook(path: Path, wanted: str | None) -> list[Sheet]:
    import python_calamine as calamine

    def rows(sheet: Any) -> Iterator[Line]:
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for top, left in _percent_cells(path, sheet.name) if styled and cells else ():
            cells[top][left] = Percent(cells[top][left])
        # A cell that is merged down over several rows holds for each of them.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
            for row in cells[top + 1 : bottom + 1] if left < len(cells[0]) else ():
                row[left] = cells[top][left]
        for line, row in enumerate(cells, 1):
            yield line, [c.value if isinstance(c, calamine.CellError) else c for c in row]

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is over {MAX_WORKBOOK_BYTES >> 20} MB: save it as CSV or Parquet")
    merges, styled = path.suffix.lower() != ".ods", path.suffix.lower() in {".xlsx", ".xlsm"}
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            if wanted not in (None, *book.sheet_names):
                names = listing(list(map(repr, book.sheet_names)), 30)
                raise InputError(f"{path} has no sheet {wanted!r}; it has {names}")
            return [
                Sheet(
                    rows(book.get_sheet_by_name(name, load_merged_cells=merges)),
                    name,
                    needs_bom=True,
                )
                for name in book.sheet_names
                if wanted in (None, name)
            ]
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None


def _percent_cells(path: Path, name: str) -> list[tuple[int, int]]:
    """Where a sheet shows numbers as percentages. calamine is far faster, but reads no formats."""
    found: list[tuple[int, int]] = []
    with warnings.catch_warnings(action="ignore"), closing(_styled(path)) as book:
        for sheet in (sheet for sheet in book.worksheets if sheet.title == name):
            sheet.reset_dimensions()
            for number, row in enumerate(sheet.rows):
                if number >= PERCENT_WITHIN and not found:
                    break
                found += [
                    (cell.row - 1, cell.column - 1)
                    for cell in row
                    if type(cell.value) in (int, float)
                    and "%" in LITERAL.sub("", cell.number_format)
                ]
    return found


def _styled(path: Path) -> Any:
    from openpyxl import load_workbook

    try:
        return load_workbook(path, read_only=True, data_only=True)
    except (KeyError, TypeError, ValueError, SyntaxError, IndexError) as error:
        raise InputError(f"{path} has unreadable formats: save it again, or as CSV") from error


def _parquet(path: Path) -> Iterator[Line]:
    """Rows are numbered as in a CSV file, whose header is line 1."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            yield 1, file.schema_arrow.names
            batches = file.iter_batches(4096)
            columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
            rows = chain.from_iterable(zip(*batch, strict=True) for batch in columns)
            yield from enumerate(map(list, rows), 2)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
