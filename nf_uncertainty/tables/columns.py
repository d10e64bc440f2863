"""One column: how its cells are read, and how its values become a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from nf_uncertainty.tables.cells import MISSING, level, level_among
from nf_uncertainty.tables.dates import parse_dates, parse_times
from nf_uncertainty.tables.numbers import parse_numbers
from nf_uncertainty.tables.table import Table

Kind = Literal["number", "date", "time", "category"]
STAND_INS = 9
# In standard deviations: far enough from every training row for a model to widen.
UNSEEN = 6.0


@dataclass(frozen=True)
class Column:
    """The fields from `levels` on are learned from training rows.

    Args:
        unit: What the numbers are written with, such as %.
        day_first: How the training file wrote its dates, if that mattered.
        spellings: The user's own word for each category, by its `level`.
        levels: The categories. A missing one is "".
        stand_ins: Values that span the training rows, in order, for a cell that has none.
        had_gaps: Whether training rows had missing numbers, which an extra input then marks.
    """

    name: str
    kind: Kind = "number"
    unit: str = ""
    day_first: bool | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    levels: Sequence[str] = ()
    stand_ins: Sequence[float | str] = ()
    had_gaps: bool = False

    def parse(self, table: Table, known: np.ndarray | None = None, hint: str = "") -> np.ndarray:
        """Floats with NaN for what is missing, or for categories their levels.

        Args:
            known: Its values in the table that the model is fitted on.
        """
        if self.kind == "number":
            usual = self.stand_ins if known is None else known
            return parse_numbers(table, self.name, self.unit, usual, hint)
        if self.kind == "date":
            return parse_dates(table, self.name, self.day_first)
        if self.kind == "time":
            return parse_times(table, self.name)
        # A word like NA that was once kept as a category stays one.
        kept = {*self.spellings.values(), *table.reading.not_missing} - {""}
        missing = (MISSING - kept) | {*table.reading.na_values}
        words, own = table.words(self.name), {*self.spellings, *self.levels}
        levels = dict.fromkeys(missing, "")
        for word in set(words.unique()) - missing:
            levels[word] = level(word) if level(word) in own else level_among(word, own)
        return words.map(levels).to_numpy(object, copy=True)

    @property
    def input_names(self) -> list[str]:
        if self.kind == "category":
            return [
                *(f"{self.name}={self.spelled(key)}" for key in self.levels),
                f"new {self.name}",
            ]
        name = self.name if self.kind == "number" else f"{self.name} as a number"
        return [name, f"missing {self.name}"] if self.had_gaps else [name]

    def spelled(self, level: str) -> str:
        return self.spellings.get(level, level)

    def missing(self, values: np.ndarray) -> np.ndarray:
        return values == "" if self.kind == "category" else np.isnan(values)

    def learn(self, values: np.ndarray) -> Column:
        known = np.sort(values if self.kind == "category" else values[~np.isnan(values)])
        places = ((np.arange(STAND_INS) + 0.5) / STAND_INS * len(known)).astype(int)
        stand_ins = known[places].tolist() if len(known) else [0.0] * STAND_INS
        if self.kind == "category":
            return replace(self, levels=list(dict.fromkeys(known)), stand_ins=stand_ins)
        return replace(self, stand_ins=stand_ins, had_gaps=len(known) < len(values))

    def unfamiliar(self, values: np.ndarray) -> np.ndarray:
        """Where a value is a new category, or is missing though no training row's was."""
        if self.kind == "category":
            known = set(self.levels)
            return np.array([value not in known for value in values], bool)
        return np.isnan(values) & (not self.had_gaps)

    def encode(self, values: np.ndarray, stand_in: int | None = None) -> np.ndarray:
        """Model inputs (B, any). Unfamiliar values get that stand-in, or else a middling one."""
        unfamiliar = self.unfamiliar(values)
        if stand_in is not None:
            values = np.where(unfamiliar, self.stand_ins[stand_in], values)
        if self.kind == "category":
            chosen = (values[:, None] == np.array(self.levels, object)).astype(float)
            chosen[~chosen.any(1)] = 1 / len(self.levels)
            return np.column_stack([chosen, UNSEEN * unfamiliar])
        gaps = np.isnan(values)
        filled = np.where(gaps, self.stand_ins[STAND_INS // 2], values) if gaps.any() else values
        return np.column_stack([filled, gaps] if self.had_gaps else [filled])
