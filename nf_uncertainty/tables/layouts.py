"""What a sheet shows beyond its stored values: percentages, merged cells and formulas.

calamine reads the values of all formats fast, but none of this, apart from Excel's merges.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables.cells import Cell, Percent

# What a number format shows as it stands: 0"%" does not multiply by 100.
LITERAL = re.compile(r'"[^"]*"|[\\_].')
TABLE, OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{n}:1.0}}" for n in ("table", "office"))
Place = tuple[int, int]


class Mark(NamedTuple):
    """Holds for the cells of one column in `rows`. A program `zeroed` what it did not compute."""

    kind: Literal["percent", "merged", "formula", "zeroed"]
    rows: range
    column: int


def restore(
    rows: list[list[Cell]], path: Path, name: str, merges: Sequence[tuple[Place, Place]]
) -> dict[int, dict[int, str]]:
    """Change `rows` to what sheet `name` shows. Return its formulas that have no value."""
    readers = {".xlsx": _xlsx, ".xlsm": _xlsx, ".xls": _xls, ".ods": _ods}
    reader, uncomputed = readers.get(path.suffix.lower()), defaultdict[int, dict[int, str]](dict)
    try:
        marks = list(reader(path, name)) if reader and rows else []
    except Exception as error:  # These libraries fail in a dozen ways on a file that is odd.
        raise InputError(f"{path} has unreadable formats: save it again, or as CSV") from error
    marks += [Mark("merged", range(top, bottom + 1), left) for (top, left), (bottom, _) in merges]
    for kind, span, column in marks:
        for number in range(span.start, min(span.stop, len(rows))):
            if column >= len(row := rows[number]):
                continue
            if kind == "merged":
                row[column] = rows[span.start][column]
            elif kind == "percent":
                is_number = type(row[column]) in (int, float)
                row[column] = Percent(row[column]) if is_number else row[column]
            elif row[column] is None or (kind == "zeroed" and row[column] == 0):
                row[column], uncomputed[column][number + 1] = None, _address(number, column)
    return uncomputed


def _address(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column + 1)}{row + 1}"


def _shows_percent(number_format: str) -> bool:
    return "%" in number_format and "%" in LITERAL.sub("", number_format)


def _xlsx(path: Path, name: str) -> Iterator[Mark]:
    def has(pattern: bytes, ending: str = ".xml") -> bool:
        parts = (part for part in archive.namelist() if part.endswith(ending))
        return any(re.search(pattern, archive.read(part)) for part in parts)

    with ZipFile(path) as archive:
        # openpyxl is slow, and most workbooks have neither a percentage nor a formula.
        if not (has(rb"%|numFmtId=.(9|10)\D", "styles.xml") or has(rb"[<:]f[\s>/]")):
            return
        # openpyxl's own `calculation` has this set even where the file does not.
        stale = has(rb'fullCalcOnLoad="(1|true)"', "workbook.xml")
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, True)) as book:
        book[name].reset_dimensions()
        for top, row in enumerate(book[name].rows):
            for left, cell in enumerate(row):
                if cell.data_type == "f":
                    yield Mark("zeroed" if stale else "formula", range(top, top + 1), left)
                if cell.value is not None and _shows_percent(cell.number_format):
                    yield Mark("percent", range(top, top + 1), left)


def _xls(path: Path, name: str) -> Iterator[Mark]:
    from io import StringIO

    import xlrd

    with xlrd.open_workbook(path, StringIO(), formatting_info=True, on_demand=True) as book:
        styles = [
            _shows_percent(book.format_map[xf.format_key].format_str or "") for xf in book.xf_list
        ]
        for top, row in enumerate(book.sheet_by_name(name)):
            for left, cell in enumerate(row):
                if styles[cell.xf_index]:
                    yield Mark("percent", range(top, top + 1), left)


def _ods(path: Path, name: str) -> Iterator[Mark]:
    with ZipFile(path) as archive, archive.open("content.xml") as content:
        tables = ElementTree.parse(content).iter(f"{TABLE}table")
    top = 0
    for row in next(t for t in tables if t.get(f"{TABLE}name") == name).iter(f"{TABLE}table-row"):
        rows, left = range(top, top + int(row.get(f"{TABLE}number-rows-repeated", 1))), 0
        for cell in row:
            right = left + int(cell.get(f"{TABLE}number-columns-repeated", 1))
            if (kind := cell.get(f"{OFFICE}value-type")) == "percentage":
                yield from (Mark("percent", rows, column) for column in range(left, right))
            # A formula whose result is empty text has no type either, but a paragraph.
            elif kind is None and f"{TABLE}formula" in cell.attrib and not len(cell):
                yield Mark("formula", rows, left)
            if (span := int(cell.get(f"{TABLE}number-rows-spanned", 1))) > 1:
                yield Mark("merged", range(top, top + span), left)
            left = right
        top = rows.stop
