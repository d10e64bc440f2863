"""Single cells: text from a text file, or a typed value from a workbook, Parquet or a DataFrame."""

import re
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

Cell = Any
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
# As categories these may mean something: sodium, no additive, the low level of a factor.
MISSING_QUANTITY = {word.casefold() for word in MISSING} | {
    *("-", "--", "–", "—", "?", ".", "none", "n.a.", "n.d.", "nd", "missing", "pending")
}
FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0xFEFF])
# NFKC would do this too, but it makes 102 of 10².
NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-")}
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
        return f"{spelled(self.shown)}%"


def is_empty(cell: Cell) -> bool:
    return not cell if isinstance(cell, str) else pd.isna(cell) is True


def spelled(cell: Cell) -> str:
    """A cell in the user's spelling, without what a reader cannot see.

    Example:
        >>> spelled(3.0), spelled(" sea  water "), spelled(None)
        ('3', 'sea water', '')
    """
    if not isinstance(cell, str):
        written = "" if is_empty(cell) else str(cell)
        return written.removesuffix(".0") if isinstance(cell, float) else written
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(INVISIBLE))
    # The apostrophe that keeps a spreadsheet from running a cell is no part of its text.
    if cell.startswith("'") and cell.startswith(FORMULA_STARTS, 1):
        cell = cell[1:]
    return " ".join(cell.split())


def text(cell: Cell) -> str:
    """A cell as it is read: `spelled`, with full-width letters and digits as ordinary ones."""
    written = spelled(cell)
    return written if written.isascii() else written.translate(NARROW)


def level(name: str) -> str:
    """One key for all spellings of a category. Case counts only where it may be a formula.

    Example:
        >>> level("Water"), level("ＤＭＡｃ"), level("Co"), level("CO"), level("H₂O")
        ('water', 'dmac', 'Co', 'CO', 'H2O')
    """
    name = unicodedata.normalize("NFKC", text(name))
    if WHOLE.fullmatch(name):
        return name.partition(".")[0]
    formula = (len(name) <= 2 and name.lower() != "no") or any(map(str.isdigit, name))
    return name if formula or COMPOUND.fullmatch(name) else name.casefold()


def level_among(name: str, known: Container[str]) -> str:
    """The `level` of a name, without a mark at its end where that makes it a `known` one.

    Example:
        >>> level_among("Water.", {"water"}), level_among("conc.", {"water"})
        ('water', 'conc.')
    """
    bare = level(text(name).rstrip(".,; "))
    return bare if bare and bare in known else level(name)


def is_added(name: str, targets: Sequence[str]) -> bool:
    """Whether `predict` or `suggest` adds a column of this name for these targets."""
    target, ends, scores = "|".join(map(re.escape, targets)), "|".join(SUMMARIES), "|".join(SCORES)
    return bool(re.fullmatch(rf"(?i)({scores}|({target})_({ends}|sample_\d+))(_given)*", name))


def listing(items: Sequence[object], most: int = LISTED) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def counted(count: int, noun: str = "row") -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
