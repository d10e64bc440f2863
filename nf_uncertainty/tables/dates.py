"""Dates as days since 1970, and times of day as hours. pandas reads the dates."""

import re
from datetime import date, timedelta
from itertools import chain

import numpy as np
import pandas as pd
from dateutil.parser import parserinfo

from nf_uncertainty.tables.table import Table

# pandas finds a date in much else, such as 3a and 1-2, so these say what counts as one.
MONTH = rf"(?i:{'|'.join(chain(*parserinfo.MONTHS))})\.?"
CLOCK = r"(?:[T ]\d\d?:\d\d.*)?"
YEAR_LAST = rf"([0-3]?\d)[./-]([0-3]?\d)[./-](?:\d\d|\d{{4}}){CLOCK}"
DATE = re.compile(
    rf"{YEAR_LAST}|(?:\d{{4}}[./-]\d\d?[./-]\d\d?|\d{{4}}-(?:0\d|1[012])"
    rf"|(?:\d\d?[ .-]*)?{MONTH}[ -]\d\d(?:\d\d)?|{MONTH} \d\d?,? \d{{4}}){CLOCK}"
)
TIME = r"(\d\d?)(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([AaPp][Mm])?"
ZONED_TIME = re.compile(rf"{TIME}(?: ?(?:UTC|GMT|Z|[+-]\d).*)?")
YEARS_AHEAD = 10


def is_date(word: str) -> bool:
    match = DATE.fullmatch(word)
    return bool(match and (match[1] is None or 1 <= min(int(match[1]), int(match[2])) <= 12))


def day_order(table: Table, name: str, usual: bool | None = None) -> bool | None:
    """Whether days come first: as the user says, as the column shows, or as `usual`.

    It is `None` if no cell needs to know.
    """
    words, key = table.words(name), f"day first in {name}"
    known = table.habits.get(key) if table.reading.day_first is None else table.reading.day_first
    first, second = words.str.extract(f"^{YEAR_LAST}$").astype(float).to_numpy().T
    late = np.fmax(first, second) > 12
    # Dates with points are not written month first anywhere.
    telling = late | words.str.match(r"\d\d?\.\d\d?\.").to_numpy()
    if known is None and telling.any():
        known = bool(second[telling.argmax()] <= 12)
    order = "day" if known else "month"
    table.refuse(name, late & ((second <= 12) != known), f"does not have the {order} first")
    if known is None and (doubtful := np.abs(first - second) > 0).any():
        problem = "could have the day or the month first: give `day_first` as true or false"
        table.refuse(name, doubtful & (usual is None), problem)
        known = usual
    table.habits[key] = known
    return known


def parse_dates(table: Table, name: str, usual: bool | None = None) -> np.ndarray:
    words = table.words(name)
    missing = table.is_missing(words)
    dates = words.where(words.map(is_date) & ~missing)
    if day_order(table, name, usual):
        # pandas' own `dayfirst` would also read 2024-01-02 as February.
        dates = dates.str.replace(r"^(\d\d?)[./-](\d\d?)[./-]", r"\2/\1/", regex=True)
    # Spreadsheets show January 2024 as Jan-24. And pandas takes UTC+3 for three hours behind.
    dates = dates.str.replace(rf"^({MONTH})[ -](\d\d)$", r"1-\1-\2", regex=True)
    dates = dates.str.replace(r"(?:UTC|GMT) ?([+-])", r"\1", regex=True)
    moments = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    problem = "is not a date such as 2024-12-31 or 2024-12-31 18:30+01:00"
    table.refuse(name, moments.isna() & ~missing, problem)
    # Experiments lie in the past or soon ahead, so 68 is 1968.
    short = ~words.str.match(r"[^:]*\d{4}")
    ahead = short & (moments.dt.year > date.today().year + YEARS_AHEAD)
    moments = moments.mask(ahead, moments - pd.DateOffset(years=100))
    return ((moments - pd.Timestamp(0, unit="us", tz="UTC")) / timedelta(days=1)).to_numpy(float)


def parse_times(table: Table, name: str) -> np.ndarray:
    """pandas reads neither 18.30.00 nor a duration such as 30:15."""
    words = table.words(name)
    parts = words.mask(missing := table.is_missing(words)).str.extract(f"^{TIME}$")
    hour, minute, second = (parts[place].astype(float) for place in range(3))
    hour = hour.mask(parts[3].notna(), hour % 12 + 12 * (parts[3].str.lower() == "pm"))
    spans = [
        c / timedelta(hours=1) if isinstance(c, timedelta) else np.nan for c in table.column(name)
    ]
    hours = np.where(np.isnan(spans), hour + minute / 60 + second.fillna(0) / 3600, spans)
    table.refuse(name, np.isnan(hours) & ~missing, "is not a time such as 18:30")
    return hours
