"""The rows of a text file, a workbook or a Parquet file, before any is known as the header."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables.cells import Cell, listing
from nf_uncertainty.tables.layouts import restore
from nf_uncertainty.tables.table import Table

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
# Offered every code page, the detector takes a short Western file for another.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
DELIMITERS = [",", ";", "\t", "|"]
NO_DELIMITER = "\x1f"
ENCODING_BYTES = 2**26
DIALECT_LINES = 100
MAX_WORKBOOK_BYTES = 2**26
PARQUET_ROWS = 4096
Line = tuple[int, list[Cell]]
Sheet = tuple[Table, Iterator[Line]]
"""A table that has no header or cells yet, and its rows with their line numbers."""


def text_sheet(path: Path) -> Sheet:
    import chardet
    from clevercsv import Detector

    with path.open("rb") as file:
        encoding = chardet.detect(
            file.read(ENCODING_BYTES),
            max_bytes=ENCODING_BYTES,
            include_encodings=ENCODINGS,
            no_match_encoding=None,
        )["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not readable text: save it as CSV in UTF-8, or as .xlsx")

    def lines() -> Iterator[str]:
        try:
            with path.open(encoding=encoding, newline="") as file:
                for number, line in enumerate(file, 1):
                    if "\0" in line:
                        raise InputError(f"{path}, line {number} has a NUL byte: save it again")
                    yield line
        except UnicodeError:
            raise InputError(f"{path} is not all in one encoding: save it as UTF-8") from None

    def records() -> Iterator[Line]:
        # Unlike `read_csv`, this takes rows of any width and knows their lines.
        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {start}: a quote is out of place ({error})") from None

    sample = "".join(islice(filter(str.strip, lines()), DIALECT_LINES))
    dialect = Detector().detect(sample, delimiters=DELIMITERS)
    delimiter = "," if dialect is None else dialect.delimiter or NO_DELIMITER
    return Table(str(path), delimiter=delimiter, needs_bom=encoding != "utf-8"), records()


def workbook_sheets(path: Path, wanted: str | None) -> dict[str, Sheet]:
    """`read_excel` would drop error cells such as #DIV/0!, and knows no merged ones."""
    import python_calamine as calamine

    def sheet(name: str) -> Sheet:
        merges = path.suffix.lower() != ".ods"
        found = book.get_sheet_by_name(name, load_merged_cells=merges)
        rows: list[list[Cell]] = [
            [cell.value if isinstance(cell, calamine.CellError) else cell for cell in row]
            for row in found.to_python(False, preserve_errors=True, empty_as_none=True)
        ]
        uncomputed = restore(rows, path, name, found.merged_cell_ranges if merges else [])
        table = Table(f"{path}, sheet {name!r}", needs_bom=True, uncomputed=uncomputed)
        return table, enumerate(rows, 1)

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is over {MAX_WORKBOOK_BYTES >> 20} MB: save it as CSV or Parquet")
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            if wanted not in (None, *book.sheet_names):
                names = listing(list(map(repr, book.sheet_names)), 30)
                raise InputError(f"{path} has no sheet {wanted!r}; it has {names}")
            return {name: sheet(name) for name in book.sheet_names if wanted in (None, name)}
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None


def parquet_frames(path: Path) -> Iterator[pd.DataFrame]:
    """Arrow's types keep every digit, so that cells can be written again as they were."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            for batch in file.iter_batches(PARQUET_ROWS):
                yield batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
