"""Finding the table in a file: its sheet, its header and its rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables.cells import Cell, listing, text
from nf_uncertainty.tables.formats import Sheet, sheets
from nf_uncertainty.tables.numbers import is_quantity
from nf_uncertainty.tables.table import Reading, Table

MAX_CELLS = 10_000_000
MAX_COLUMNS = 2000
BLOCK_CELLS = 200_000
HEADER_WITHIN = 50
TOTALS = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|std?\.? ?dev)[.:]?")
# A mean is often followed by spreads, extremes and a count.
TOTALS_WITHIN = 8


def read_table(
    path: str | Path,
    wanted: Sequence[str],
    reading: Reading | None = None,
    likely: Sequence[str] = (),
) -> Table:
    """The whole table whose header names the `wanted` columns, and most of the `likely` ones."""
    blocks = read_blocks(path, wanted, reading, likely)
    table = next(blocks)
    for block in blocks:
        table.rows += block.rows
        table.lines += block.lines
        if len(table) * len(table.header) > MAX_CELLS:
            raise InputError(f"{path} has more than {MAX_CELLS:,} cells, which is the limit")
    _refuse_totals(table)
    return table


def read_blocks(
    path: str | Path,
    wanted: Sequence[str],
    reading: Reading | None = None,
    likely: Sequence[str] = (),
) -> Iterator[Table]:
    """That table in blocks of bounded size. Empty rows are skipped."""
    reading, names = reading or Reading(), list(filter(None, [*wanted, *likely]))
    found = [_open(Path(path), s, names, reading) for s in sheets(Path(path), reading.sheet)]
    opened = [entry for entry in found if entry is not None]
    if not opened:
        raise InputError(f"{path} is empty")
    most = max(_hits(table, names) for table, _ in opened)
    best = [entry for entry in opened if _hits(entry[0], names) == most]
    table, sheet = best[0]
    for name in wanted:
        table.position(name)
    if len(best) > 1:
        listed = listing([repr(sheet.name) for _, sheet in best])
        raise InputError(f"{path} has the columns on sheets {listed}: choose one with `sheet`")
    if len(table.header) > MAX_COLUMNS:
        raise InputError(f"{path} has {len(table.header)} columns, and the limit is {MAX_COLUMNS}")
    # A header that comes again is where two files were joined.
    lines = (line for line in sheet.lines if line[1] != table.header)
    size = BLOCK_CELLS // len(table.header)
    block = list(islice(lines, size))
    if not block:
        raise InputError(f"{table.source} has no rows under its header")
    while block:
        rows = [_fitted(table, *line) for line in block]
        yield replace(table, rows=rows, lines=[number for number, _ in block])
        block = list(islice(lines, size))


def _open(
    path: Path, sheet: Sheet, wanted: Sequence[str], reading: Reading
) -> tuple[Table, Sheet] | None:
    """A table of no rows with the sheet's header, and the lines below that."""
    source = f"{path}, sheet {sheet.name!r}" if sheet.name else str(path)
    filled = (line for line in sheet.lines if any(map(text, line[1])))
    top = list(islice(filled, HEADER_WITHIN))
    if not top:
        return None
    blank = Table(source, [], [], [], reading, sheet.delimiter, sheet.needs_bom)
    tables = [replace(blank, header=cells) for _, cells in top]
    widths = [sum(map(bool, table.names)) for table in tables]
    # A title or a line of settings may name a column too, but is narrower than the table.
    # So may a row, as with the answer y, but its numbers are no names.
    words = [sum(not is_quantity(name) for name in table.names if name) for table in tables]
    ranks = [
        (hits := _hits(table, wanted), hits * named, hits * width, 2 * width > max(widths))
        for table, named, width in zip(tables, words, widths, strict=True)
    ]
    place = ranks.index(max(ranks))
    return tables[place], sheet._replace(lines=chain(top[place + 1 :], filled))


def _hits(table: Table, wanted: Sequence[str]) -> int:
    return len({name.casefold() for name in wanted} & {name.casefold() for name in table.names})


def _fitted(table: Table, line: int, cells: list[Cell]) -> list[Cell]:
    """The row at the header's width. People leave off empty cells at the end."""
    width = len(table.header)
    if len(cells) > width and any(map(text, cells[width:])):
        raise InputError(
            f"{table.source}, line {line}: {len(cells)} cells under a header of {width}. "
            f"A cell with {table.delimiter!r} in it needs quotes"
        )
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def _refuse_totals(table: Table) -> None:
    first = [next(filter(None, map(text, row))) for row in table.rows[-HEADER_WITHIN:]]
    for word, line in list(zip(first, table.lines[-len(first) :], strict=True))[-TOTALS_WITHIN:]:
        if TOTALS.fullmatch(word) and first.count(word) == 1:
            raise InputError(
                f"{table.source}, line {line}: {word!r} looks like a summary of the rows "
                "above it: delete that row"
            )
