"""Numbers that can be read, but are likely codes for a missing value."""

import re
from collections.abc import Sequence

import numpy as np

from nf_uncertainty.tables.cells import text
from nf_uncertainty.tables.table import Table

NINES = re.compile(r"-9{2,}(\.9+)?|9{3,}(\.9+)?")
NEGATIVE_CODE = re.compile(r"-[1-9]0{2,}")
# A design may well have -100 as one of a few levels.
MANY_LEVELS = 9


def refuse_code(
    table: Table, name: str, values: np.ndarray, known: Sequence | np.ndarray = ()
) -> None:
    """Ask about a far-off value such as -999, unless it is among the column's `known` values."""
    distinct = np.unique(np.concatenate([values, known]))
    distinct = distinct[~np.isnan(distinct)]
    ends = [*distinct[:1], *distinct[-1:]]
    # With -999 and 999 in one column, neither may vouch for the other.
    others = distinct[~np.isin(distinct, [end for end in ends if NINES.fullmatch(text(end))])]
    for code in ends:
        if code not in known and _is_code(code, others[others != code]):
            table.refuse(
                name,
                values == code,
                f"looks like a code for a missing value. If so, give `na_values` {text(code)}; "
                "if it is measured, give `check_codes` false",
            )


def _is_code(code: float, rest: np.ndarray) -> bool:
    nines = NINES.fullmatch(text(code)) and len(rest) >= (2 if code < 0 else 3)
    if not (nines or (NEGATIVE_CODE.fullmatch(text(code)) and len(rest) >= MANY_LEVELS)):
        return False
    return np.abs(rest - code).min() > (3 * rest.std() if code < 0 <= rest[0] else 2 * np.ptp(rest))
