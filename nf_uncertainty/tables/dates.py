"""Dates as days since 1970, and times of day as hours."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain

import numpy as np
from dateutil import parser

from nf_uncertainty.tables.cells import Cell, text
from nf_uncertainty.tables.numbers import is_missing
from nf_uncertainty.tables.table import Table

MONTH = rf"({'|'.join(chain(*parser.parserinfo.MONTHS))})\.?"
MONTH_YEAR = re.compile(rf"{MONTH}-\d\d", re.IGNORECASE)
CLOCK = r"([T ]\d\d?:\d\d.*)?"
YEAR_LAST = re.compile(rf"(\d\d?)([./-])(\d\d?)\2(\d\d|\d{{4}}){CLOCK}")
PLAIN_DATE = re.compile(
    rf"(\d{{4}}([./-])\d\d?\2\d\d?|\d{{4}}-(0\d|1[012])|(\d\d?[ .-]*)?{MONTH}[ -]\d\d(\d\d)?"
    rf"|{MONTH} \d\d?,? \d{{4}}){CLOCK}",
    re.IGNORECASE,
)
TIME = re.compile(r"(\d\d?)(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([AaPp][Mm])?")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_date(cell: Cell) -> bool:
    written = text(cell)
    if match := YEAR_LAST.fullmatch(written):
        low, high = sorted([int(match[1]), int(match[3])])
        return 1 <= low <= 12 and high <= 31
    return isinstance(cell, date) or bool(PLAIN_DATE.fullmatch(written))


def is_time(cell: Cell) -> bool:
    return isinstance(cell, time | timedelta) or bool(TIME.fullmatch(text(cell)))


def day_order(table: Table, name: str, usual: bool | None = None) -> bool | None:
    """Whether days come first: as the user says, as the column shows, or as `usual`.

    It is `None` if no cell needs to know.
    """
    known = table.reading.day_first
    known = table.habits.get(f"day first in {name}") if known is None else known
    doubtful = None
    for cell in dict.fromkeys(table.column(name)):
        if not (match := YEAR_LAST.fullmatch(text(cell))):
            continue
        first, second = int(match[1]), int(match[3])
        # Dates with points are not written month first anywhere.
        if max(first, second) > 12 or (match[2] == "." and known is None):
            if known not in (None, second <= 12):
                order = "day" if known else "month"
                raise table.refusal(name, cell, f"does not have the {order} first, as others do")
            known = second <= 12
        elif first != second:
            doubtful = doubtful or cell
    if known is None and doubtful:
        if usual is None:
            problem = "could have the day or the month first: give `day_first` as true or false"
            raise table.refusal(name, doubtful, problem)
        known = usual
    table.habits[f"day first in {name}"] = known
    return known


def parse_dates(table: Table, name: str, usual: bool | None = None) -> np.ndarray:
    day_first = bool(day_order(table, name, usual))

    def days(cell: Cell) -> float:
        written = text(cell)
        if is_missing(written, table):
            return math.nan
        try:
            if not is_date(cell):
                raise ValueError(written)
            # Told that days come first, dateutil would also read 2024-01-02 as February.
            swap = day_first and bool(YEAR_LAST.fullmatch(written))
            # Spreadsheets show January 2024 as Jan-24, in which dateutil sees a day.
            written = f"1-{written}" if MONTH_YEAR.fullmatch(written) else written
            moment = parser.parse(written, default=EPOCH, dayfirst=swap)
            return (moment - EPOCH) / timedelta(days=1)
        except ValueError, OverflowError:
            raise table.refusal(name, cell, "is not a date such as 2024-12-31") from None

    cells = table.column(name)
    known = {cell: days(cell) for cell in dict.fromkeys(cells)}
    return np.array([known[cell] for cell in cells])


def parse_times(table: Table, name: str) -> np.ndarray:
    def hours(cell: Cell) -> float:
        if isinstance(cell, timedelta):
            return cell / timedelta(hours=1)
        if is_missing(text(cell), table):
            return math.nan
        if not (match := TIME.fullmatch(text(cell))):
            raise table.refusal(name, cell, "is not a time such as 18:30")
        hour = int(match[1]) % 12 + 12 * (match[4].lower() == "pm") if match[4] else int(match[1])
        return hour + int(match[2]) / 60 + float(match[3] or 0) / 3600

    return np.array([hours(cell) for cell in table.column(name)])
