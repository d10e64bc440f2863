"""All input columns together: what a checkpoint needs in order to read new rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nf_uncertainty.errors import InputError
from nf_uncertainty.tables.checks import refuse_code
from nf_uncertainty.tables.columns import STAND_INS, Column
from nf_uncertainty.tables.table import Table

MAX_INPUTS = 2000
KEY = "table_encoding"
Values = list[np.ndarray]
"""The parsed cells of each input column."""


def take(values: Values, rows: np.ndarray | slice) -> Values:
    return [column[rows] for column in values]


def settings(values: Values) -> np.ndarray:
    """A number for each row, which rows with the same inputs share."""
    codes = []
    for column in values:
        if column.dtype != object:
            # A spreadsheet keeps fewer digits than a float has.
            fraction, exponent = np.frexp(column)
            column = np.ldexp(fraction.round(13), exponent)
        codes.append(np.unique(column, return_inverse=True)[1])
    return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True)
class Encoding:
    """Maps a table's rows to a model's inputs. Columns of complete numbers pass unchanged."""

    columns: Sequence[Column]
    targets: Sequence[str]
    na_values: Sequence[str] = ()
    check_codes: bool = True

    @classmethod
    def of_arrays(cls, inputs: Sequence[str], outputs: Sequence[str]) -> Encoding:
        return cls([Column(name) for name in inputs], outputs)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Encoding:
        columns = [Column(**column) for column in plain["columns"]]
        return cls(columns, plain["targets"], plain["na_values"], plain["check_codes"])

    def plain(self) -> dict[str, Any]:
        """As built-in values, which load without unpickling a class."""
        return asdict(self)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_names(self) -> list[str]:
        """A name for each of the model's inputs. A column of complete numbers keeps its own."""
        return [name for column in self.columns for name in column.input_names]

    def learn(self, values: Values) -> Encoding:
        columns = [column.learn(own) for column, own in zip(self.columns, values, strict=True)]
        if (width := sum(len(column.levels) + 1 for column in columns)) > MAX_INPUTS:
            raise InputError(
                f"the columns and their categories come to {width} inputs, and the limit is "
                f"{MAX_INPUTS}: choose some with `inputs`"
            )
        return replace(self, columns=columns)

    def parse(self, table: Table, known: Values | None = None) -> Values:
        """The cells of new rows, checked beside the `known` values, or else the stand-ins."""
        usual: Sequence[np.ndarray | None] = known or [None] * len(self.columns)
        values = [c.parse(table, own) for c, own in zip(self.columns, usual, strict=True)]
        self.check(table, values, known)
        return values

    def check(self, table: Table, values: Values, known: Values | None = None) -> None:
        for place, column in enumerate(self.columns):
            if column.kind == "number" and self.check_codes:
                usual = known[place] if known else column.stand_ins
                refuse_code(table, column.name, values[place], usual)

    def missing(self, values: Values) -> np.ndarray:
        """Which cells (B, columns) are missing."""
        return np.column_stack([c.missing(v) for c, v in zip(self.columns, values, strict=True)])

    def unfamiliar(self, values: Values) -> np.ndarray:
        """Which cells (B, columns) hold what no training row did: a new category, or nothing."""
        return np.column_stack([c.unfamiliar(v) for c, v in zip(self.columns, values, strict=True)])

    def encode(self, values: Values, stand_in: int | None = None) -> np.ndarray:
        """Model inputs (B, K). `stand_in` is one of `STAND_INS` ways to fill unfamiliar cells."""
        parts = []
        for place, (column, own) in enumerate(zip(self.columns, values, strict=True)):
            # Each column goes through its stand-ins in another order, so that they vary apart.
            turn = None if stand_in is None else (stand_in * 2**place + place) % STAND_INS
            parts.append(column.encode(own, turn))
        return np.hstack(parts)
