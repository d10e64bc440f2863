"""Single cells: text from a text file, or a typed value from a workbook or Parquet."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Cell = Any
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
# As categories these may mean something: sodium, no additive, the low level of a factor.
MISSING_QUANTITY = {word.casefold() for word in MISSING} | {
    *("-", "--", "–", "—", "?", ".", "none", "n.a.", "n.d.", "nd", "missing", "pending")
}
FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0xFEFF])
WHOLE = re.compile(r"\d+\.0")
COMPOUND = re.compile(r"[A-Z][a-z][A-Z]")
SUMMARIES = "mean", "std", "q05", "q50", "q95", "aleatoric_std", "epistemic_std"
SCORES = "aleatoric", "epistemic"
LISTED = 5


@dataclass(frozen=True)
class Percent:
    """A workbook's cell that holds 0.12 and shows 12%, which is what its CSV would have."""

    share: float

    @property
    def shown(self) -> float:
        return float(f"{100 * self.share:.15g}")

    def __str__(self) -> str:
        return f"{text(self.shown)}%"


def text(cell: Cell) -> str:
    """A cell as text, without what a reader cannot see.

    Example:
        >>> text(3.0), text(" sea  water "), text(None)
        ('3', 'sea water', '')
    """
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(INVISIBLE))
    # The apostrophe that keeps a spreadsheet from running a cell is no part of its text.
    if cell.startswith("'") and cell.startswith(FORMULA_STARTS, 1):
        cell = cell[1:]
    return " ".join(cell.split())


def level(name: str) -> str:
    """One spelling for a category. Case counts only where it may be a formula: Co, CO, c1ccccc1."""
    if WHOLE.fullmatch(name):
        return name.partition(".")[0]
    formula = (len(name) <= 2 and name.lower() != "no") or any(map(str.isdigit, name))
    return name if formula or COMPOUND.fullmatch(name) else name.casefold()


def is_added(name: str, targets: Sequence[str] | None = None) -> bool:
    """Whether `predict` or `suggest` adds a column of this name, for these targets or any."""
    target = ".+" if targets is None else "|".join(map(re.escape, targets))
    ends, scores = "|".join(SUMMARIES), "|".join(SCORES)
    return bool(re.fullmatch(rf"(?i)({scores}|({target})_({ends}|sample_\d+))(_given)*", name))


def listing(items: Sequence[object], most: int = LISTED) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def counted(count: int, noun: str = "row") -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
