"""Telling the ratio 10:40 from the time 10:40."""

import re
from collections.abc import Sequence
from datetime import time, timedelta

from nf_uncertainty.tables.cells import Cell, text
from nf_uncertainty.tables.dates import ZONED_TIME
from nf_uncertainty.tables.table import Table

RATIO = re.compile(r"\d+(:\d+)+")
RATIO_NAME = re.compile(r"(?<![a-z])(ratio|dilution|[vw]/[vw])", re.IGNORECASE)
TIME_NAME = re.compile(
    r"time|duration|clock|(?<![a-z])(hours?|hrs?|h+|min|minutes|mm:ss|start|end)(?![a-z\d])",
    re.IGNORECASE,
)
PADDED = re.compile(r"(?<!\d)0\d")
MOST_RATIOS = 20


def is_time(cell: Cell) -> bool:
    return isinstance(cell, time | timedelta) or bool(ZONED_TIME.fullmatch(text(cell)))


def are_ratios(table: Table, name: str, sample: Sequence[Cell]) -> bool:
    """What could be either is taken for ratios: as categories they put no false order on rows."""
    named, timed = RATIO_NAME.search(name), TIME_NAME.search(name)
    if named and not timed:
        made = table.column(name).map(lambda cell: isinstance(cell, time | timedelta))
        problem = "is a ratio that the spreadsheet made a time: format the column as text"
        table.refuse(name, made, f"{problem}, and type it again")
    written = set(map(text, sample))
    ratios = {text(c) for c in sample if isinstance(c, str) and RATIO.fullmatch(text(c))}
    if 2 * len(ratios) <= len(written):
        return False
    if named or not all(map(is_time, ratios)):
        return True
    shares = all(sum(map(int, ratio.split(":"))) == 100 for ratio in ratios)
    clock = any(map(PADDED.search, ratios)) or any(map(is_time, written - ratios))
    return not timed and (shares or not (clock or len(ratios) > MOST_RATIOS))
