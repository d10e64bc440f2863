"""A user's own spreadsheet."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nf_uncertainty.datamodules.base import BatchSize, PoolDataModule, Splits
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.runtime.arrays import Form, Rows
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import Dataset, Encoding, Reading, read_table, write_table
from nf_uncertainty.tables.dataset import AS_ASKED
from nf_uncertainty.tables.encoding import KEY
from nf_uncertainty.tables.table import as_names
from nf_uncertainty.tables.writing import dialect_of, extended
from nf_uncertainty.training.preparation import require_enough

FOLDS = 5
REPLAY_TEST = 0.2
Names = list[str | int | float] | str | int | float


class TableDataModule(PoolDataModule):
    """A CSV, TSV, Excel or Parquet file, or a DataFrame. A model trains on its labelled rows.

    Args:
        path: The file or the DataFrame.
        targets: The columns to predict.
        inputs: The columns to predict from. By default all but identifiers and free text.
        ignore: Columns to leave out.
        categories: Columns whose values are names, even if they look like numbers.
        na_values: Codes for a missing value, such as -200.
        not_missing: Words such as NA that name a category.
        sheet: The workbook's sheet. By default the one that has the columns.
        decimal: The decimal mark, where the file does not show what 1,234 means.
        day_first: Whether 01/02/2024 is in February, where the column does not show it.
        check_codes: Refuse a value that looks like a code for missing and is not in `na_values`.
        test: A share of the labelled rows to set aside. In a replay it is 0.2 by default.
        folds: How many of 5 folds the `fit` command checks the model on, if there is no `test`.
            By default as many as hold 100 distinct inputs.
        n_train: Replay active learning: start from this many random rows, the rest as the pool.

    Attributes:
        dataset: The parsed table. `dataset.describe()` says which columns are used, and as what.
        encoding: Turns rows into the model's inputs. Checkpoints hold it.
    """

    encoding: Encoding
    _resumed: Encoding | None = None

    def __init__(
        self,
        path: str | Path | pd.DataFrame,
        targets: Names,
        inputs: Names | None = None,
        *,
        ignore: Names | None = None,
        categories: Names | None = None,
        na_values: Names | None = None,
        not_missing: Names | None = None,
        sheet: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        check_codes: bool = True,
        test: float | None = None,
        folds: int | None = None,
        n_train: int | None = None,
        batch_size: BatchSize = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__(batch_size, seed)
        require_count(2, n_train=n_train)
        if folds not in (None, *range(FOLDS + 1)):
            raise InputError(f"folds must be from 0 to {FOLDS}, got {folds}")
        if test is not None and not 0 < test < 1:
            raise InputError(f"test must be a share between 0 and 1, got {test}")
        self.path, self.folds, self.n_train = path, folds, n_train
        self.test = REPLAY_TEST if test is None and n_train else test
        reading = Reading(as_names(na_values), sheet, decimal, day_first, as_names(not_missing))
        table = read_table(path, as_names(targets) + as_names(inputs), reading)
        self.dataset = Dataset(table, targets, inputs, ignore, categories, check_codes)

    def make_splits(self) -> Splits:
        dataset = self.dataset
        held = dataset.lots(int(torch.randint(2**31, ()))) < (self.test or 0)
        kept = dataset.labelled & ~held
        require_enough(int(kept.sum()))
        if self.test and not held.any():
            raise InputError(f"a `test` share of {self.test} comes to no rows at all")
        if self._resumed is None:
            self.encoding, x = dataset.learn(kept)
        else:
            self.encoding = self._resumed
            x = self.encoding.encode([c.parse(dataset.table) for c in self.encoding.columns])
        rows = Rows(torch.from_numpy(x), torch.from_numpy(dataset.y))
        test = rows.take(torch.from_numpy(held)) if self.test else None
        offered = torch.from_numpy(np.flatnonzero(kept))
        if self.n_train is None:
            return Splits(rows.take(offered), test=test)
        if self.n_train > len(offered):
            raise InputError(f"n_train is {self.n_train}, but there are only {len(offered)} rows")
        start = offered[torch.randperm(len(offered))[: self.n_train]]
        taken = torch.cat([start, torch.from_numpy(np.flatnonzero(~kept))])
        return Splits(rows.take(start), rows.x, rows.y, taken, test=test)

    @property
    def forms(self) -> tuple[Form, Form]:
        inputs, targets = tuple(self.encoding.input_names), tuple(self.encoding.targets)
        return Form((len(inputs),), inputs), Form((len(targets),), targets)

    def write_acquired(self, path: Path, rounds: list[int]) -> None:
        """Write the rows acquired last, one for each entry of `rounds`, as the table has them."""
        table, added = self.dataset.table, ["round", "row", "line"]
        rows = self.acquired[-len(rounds) :].numpy()
        numbers = pd.DataFrame(zip(rounds, rows, table.lines[rows], strict=True))
        cells = pd.concat([numbers, table.take(rows).cells.set_axis(numbers.index)], axis=1)
        header = added + extended(table.header, added)[: -len(added)]
        write_table(Output(path, overwrite=True), header, [cells], dialect_of(table))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {KEY: self.encoding.plain()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The checkpoint's weights fit its own encoding, whatever this release would choose."""
        saved, dataset = Encoding.from_plain(state_dict[KEY]), self.dataset
        unasked = {name for name, why in dataset.left_out.items() if why != AS_ASKED}
        if set(saved.names) - unasked == set(dataset.encoding.names):
            self._resumed = saved
        try:
            super().load_state_dict(state_dict)
        finally:
            self._resumed = None
