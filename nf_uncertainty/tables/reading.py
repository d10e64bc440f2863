"""Finding the table in a file or a DataFrame: its sheet, its header and its rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables import formats
from nf_uncertainty.tables.cells import Cell, listing, text
from nf_uncertainty.tables.dates import is_date
from nf_uncertainty.tables.numbers import QUANTITY
from nf_uncertainty.tables.table import Reading, Table

MAX_CELLS = 10_000_000
MAX_COLUMNS = 2000
BLOCK_CELLS = 200_000
HEADER_WITHIN = 50
LONGEST_UNIT = 20
TOTALS = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|std?\.? ?dev)[.:]?")
# A mean is often followed by spreads, extremes and a count.
TOTALS_WITHIN = 8
FOOTNOTE = re.compile(r"[*#†‡`].*|(?i:notes?|sources?) ?:.*|(\S+ ){5}.*")
DASHES = re.compile("[-–—]+")
type Source = str | Path | pd.DataFrame


def read_table(
    source: Source,
    wanted: Sequence[str],
    reading: Reading | None = None,
    likely: Sequence[str] = (),
) -> Table:
    """The whole table whose header names the `wanted` columns, and most of the `likely` ones."""
    blocks, size = [], 0
    for block in read_blocks(source, wanted, reading, likely):
        blocks.append(block)
        if (size := size + block.cells.size) > MAX_CELLS:
            raise InputError(
                f"{block.source} has more than {MAX_CELLS:,} cells, which is the limit"
            )
    table = replace(blocks[0], cells=pd.concat([block.cells for block in blocks]))
    _refuse_totals(table)
    return _without_footnotes(table)


def read_blocks(
    source: Source,
    wanted: Sequence[str],
    reading: Reading | None = None,
    likely: Sequence[str] = (),
) -> Iterator[Table]:
    """That table in blocks of bounded size. Empty rows and a row of units are skipped."""
    reading = reading or Reading()
    table, frames = _open(source, list(filter(None, [*wanted, *likely])), wanted, reading.sheet)
    if len(table.header) > MAX_COLUMNS:
        raise InputError(
            f"{table.source} has {len(table.header)} columns, and the limit is {MAX_COLUMNS}"
        )
    blocks = (replace(table, cells=cells, reading=reading) for cells in frames if len(cells))
    if (first := next(blocks, None)) is None:
        raise InputError(f"{table.source} has no rows under its header")
    if _starts_with_units(first):
        note = f"Not used, because it holds units: {first.line} {first.lines[0]}"
        first = replace(first.take(slice(1, None)), notes=[note])
    yield from chain([first], blocks)


def of_frame(frame: pd.DataFrame) -> Table:
    """Every row of a DataFrame, as it is."""
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    return Table("the DataFrame", list(frame.columns), cells, line="row")


def _open(
    source: Source, names: Sequence[str], wanted: Sequence[str], sheet: str | None
) -> tuple[Table, Iterable[pd.DataFrame]]:
    """A table for its header, which must have the `wanted` names, and the cells under that."""
    rivals: list[str] = []
    frames: Iterable[pd.DataFrame]
    if isinstance(source, pd.DataFrame):
        table = of_frame(source)
        cells, size = table.cells.dropna(how="all"), _block_rows(table)
        frames = (cells.iloc[start : start + size] for start in range(0, len(cells), size))
    elif not isinstance(source, str | Path):
        raise InputError(f"a table must be a file or a DataFrame, got {type(source).__name__}")
    elif not (path := Path(source)).is_file():
        raise InputError(f"there is no file at {path}")
    elif path.suffix.lower() in formats.PARQUET:
        table, frames = _parquet(path)
    else:
        book = path.suffix.lower() in formats.WORKBOOKS
        sheets = formats.workbook_sheets(path, sheet) if book else {"": formats.text_sheet(path)}
        opened = {name: found for name, s in sheets.items() if (found := _headed(*s, names))}
        if not opened:
            raise InputError(f"{path} is empty")
        hits = {name: _hits(headed, names) for name, (headed, _) in opened.items()}
        rivals = [name for name in hits if hits[name] == max(hits.values())]
        table, lines = opened[rivals[0]]
        frames = _frames(table, lines)
    for name in wanted:
        table.position(name)
    if len(rivals) > 1:
        listed = listing(list(map(repr, rivals)))
        raise InputError(f"{source} has the columns on sheets {listed}: choose one with `sheet`")
    return table, frames


def _parquet(path: Path) -> tuple[Table, Iterator[pd.DataFrame]]:
    """Rows are numbered as in a CSV file, whose header is line 1."""

    def numbered(frames: Iterable[pd.DataFrame], line: int = 2) -> Iterator[pd.DataFrame]:
        for frame in frames:
            yield of_frame(frame).cells.set_axis(range(line, line + len(frame))).dropna(how="all")
            line += len(frame)

    frames = formats.parquet_frames(path)
    if (first := next(frames, None)) is None:
        raise InputError(f"{path} has no rows under its header")
    return Table(str(path), list(first.columns)), numbered(chain([first], frames))


def _headed(
    blank: Table, lines: Iterator[formats.Line], wanted: Sequence[str]
) -> formats.Sheet | None:
    """The sheet with its header, and the lines below that."""
    filled = (line for line in lines if any(map(text, line[1])))
    top = list(islice(filled, HEADER_WITHIN))
    if not top:
        return None
    tables = [replace(blank, header=cells) for _, cells in top]
    widths = [sum(map(bool, table.names)) for table in tables]
    # A title or a line of settings may name a column too, but is narrower than the table.
    # So may a row, as with the answer y, but its numbers are no names.
    words = [sum(not _is_value(text(name)) for name in t.names if name) for t in tables]
    ranks = [
        (hits := _hits(table, wanted), hits * named, hits * width, 2 * width > max(widths))
        for table, named, width in zip(tables, words, widths, strict=True)
    ]
    place = ranks.index(max(ranks))
    return tables[place], chain(top[place + 1 :], filled)


def _hits(table: Table, wanted: Sequence[str]) -> int:
    asked, own = ({text(name).casefold() for name in names} for names in (wanted, table.names))
    return len(asked & own)


def _block_rows(table: Table) -> int:
    return max(1, BLOCK_CELLS // max(1, len(table.header)))


def _frames(table: Table, lines: Iterator[formats.Line]) -> Iterator[pd.DataFrame]:
    # A header that comes again is where two files were joined.
    rows = (line for line in lines if line[1] != table.header)
    for block in batched(rows, _block_rows(table), strict=False):
        cells = [_fitted(table, *line) for line in block]
        yield pd.DataFrame(cells, [number for number, _ in block], dtype=object)


def _fitted(table: Table, line: int, cells: list[Cell]) -> list[Cell]:
    """The row at the header's width. People leave off empty cells at the end."""
    width = len(table.header)
    if len(cells) > width and any(map(text, cells[width:])):
        raise InputError(
            f"{table.source}, line {line}: {len(cells)} cells under a header of {width}. "
            f"A cell with {table.delimiter!r} in it needs quotes"
        )
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def _is_value(word: str) -> bool:
    return bool(QUANTITY.fullmatch(word)) or is_date(word)


def _starts_with_units(table: Table) -> bool:
    """Whether the first row has only short words that do not come again, some above numbers."""
    filled = list(filter(None, map(text, table.cells.iloc[0])))
    if len(filled) > 1 and all(map(DASHES.fullmatch, filled)):
        return True
    above_numbers = False
    for _, cells in table.cells.head(HEADER_WITHIN).items():
        top, *below = map(text, cells.tolist())
        if table.is_missing(pd.Series([top], dtype=str))[0]:
            continue
        if _is_value(top) or len(top) > LONGEST_UNIT or top in below:
            return False
        above_numbers |= 2 * sum(map(_is_value, below)) > sum(map(bool, below))
    return above_numbers


def _without_footnotes(table: Table) -> Table:
    """Under a column of text, a remark would be one more category, and be suggested."""
    notes = np.zeros(len(table), bool)
    for place in reversed(range(1, len(table))):
        first, *rest = map(text, table.cells.iloc[place])
        if any(rest) or len(rest) < 2 or not FOOTNOTE.fullmatch(first):
            break
        notes[place] = first not in map(text, table.cells[0].iloc[:place])
    if not notes.any():
        return table
    note = f"Not used, because it is a footnote: {table.mention(notes)}"
    return replace(table.take(~notes), notes=[*table.notes, note])


def _refuse_totals(table: Table) -> None:
    last = table.cells.tail(HEADER_WITHIN)
    first = [next(filter(None, map(text, row)), "") for row in last.itertuples(index=False)]
    for word, line in list(zip(first, last.index, strict=True))[-TOTALS_WITHIN:]:
        if TOTALS.fullmatch(word) and first.count(word) == 1:
            raise InputError(
                f"{table.source}, {table.line} {line}: {word!r} looks like a summary of the rows "
                "above it: delete that row"
            )
