"""Which experiments to run next. The table is the only state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nf_uncertainty import acquisition
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.lab.candidates import Candidates, offer, read_like, unmeasured
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.lab.prediction import TableModel
from nf_uncertainty.lab.ranges import Range
from nf_uncertainty.models import UncertaintyModel
from nf_uncertainty.networks.bounds import Limits, as_limits
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import Dataset, Reading, Source, read_table, write_table
from nf_uncertainty.tables.cells import Cell, Percent, counted, is_empty
from nf_uncertainty.tables.encoding import Values, take
from nf_uncertainty.tables.table import Names, as_names
from nf_uncertainty.tables.writing import (
    as_typed,
    beside,
    check_output,
    dialect_of,
    extended,
    rows_of,
)

MIN_STEPS = 500
STEPS_PER_SETTING = 2
PROBES, MIN_PROBED_ROWS, MAX_PROBED_ROWS = 2048, 4, 128
MAX_BATCH = 1000


@dataclass
class Suggestion:
    """The rows in the order of choice: as given, then `epistemic` and targets' mean and std.

    Args:
        added: How many columns that adds.
        notes: Which rows and columns were used, and what else the user should know.
        decimal: The mark in numbers that are given as text.
    """

    header: list[Cell]
    cells: pd.DataFrame
    added: int
    notes: list[str]
    decimal: str = "."

    @property
    def rows(self) -> list[list[Cell]]:
        return [["" if is_empty(c) else c for c in row] for row in rows_of([self.cells])]

    def to_frame(self) -> pd.DataFrame:
        """The batch, with numbers as numbers. Rows from a DataFrame keep their index and types."""

        def typed(cells: pd.Series) -> pd.Series:
            given = [None if is_empty(cell) else cell for cell in cells]
            numbers = [as_typed(cell, self.decimal) for cell in given]
            if all(number is None or type(number) in (int, float) for number in numbers):
                return pd.to_numeric(pd.Series(numbers, cells.index, dtype=object))
            return pd.Series([str(c) if isinstance(c, Percent) else c for c in given], cells.index)

        columns = [typed(c) if c.dtype == object else c for _, c in self.cells.items()]
        return pd.concat(columns, axis=1).set_axis(self.header, axis=1)


def suggest(
    path: Source,
    targets: Names = None,
    n: int = 10,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    candidates: Source | None = None,
    ranges: Mapping[str, Range] | None = None,
    pending: Source | Sequence[Source] = (),
    maximize: str | None = None,
    minimize: str | None = None,
    inputs: Names = None,
    ignore: Names = None,
    categories: Names = None,
    check_codes: bool = True,
    reading: Reading | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    model: UncertaintyModel | str = "NflowsBase",
    max_steps: int | None = None,
    seed: int = 0,
) -> Suggestion:
    """Fit the labelled rows of a table, and choose a diverse batch of `n` rows to measure.

    The columns are chosen as in `TableDataModule`.

    Args:
        path: A file or a DataFrame, as are `candidates` and `pending`.
        output: A file to write the batch to. An earlier one is kept under a numbered name.
        overwrite: Replace that earlier file instead.
        candidates: Rows to choose from. By default the table's unlabelled rows.
        ranges: Choose from these values instead, such as `{"T": (20, 80), "gas": ["Ar", "N2"]}`.
        pending: Experiments under way, such as an earlier `output`.
        maximize, minimize: A target to search for good values of, instead of learning everywhere.
        bounds: What a target cannot pass, such as `{"yield": (0, 100)}`. `None` is an open end.
        model: A built-in model's name, or an untrained model.
        max_steps: A limit on training. By default it grows with the measured settings.
    """
    require_count(1, n=n, max_steps=max_steps)
    require_count(0, seed=seed)
    if n > MAX_BATCH:
        raise InputError(f"`n` must be at most {MAX_BATCH}, got {n}")
    if candidates is not None and ranges is not None:
        raise InputError("give `candidates` or `ranges`, not both")
    if maximize and minimize:
        raise InputError("give `maximize` or `minimize`, not both")
    pending = [pending] if isinstance(pending, str | Path | pd.DataFrame) else pending
    if output is not None:
        check_output(output, path, candidates, *pending)
    goal, reading = as_names(maximize or minimize), reading or Reading()
    if len(goal) > 1:
        raise InputError(f"one target can be searched for at a time, got {', '.join(goal)}")
    targets = as_names(targets) + goal
    table = read_table(path, targets + as_names(inputs), reading)
    file = None if candidates is None else read_like(candidates, table)
    others, keep = [] if file is None else [file], list(ranges or ())
    dataset = Dataset(table, targets, inputs, ignore, categories, check_codes, keep, others)
    offered, remarks = offer(dataset, file, ranges, seed)
    pool, passed = unmeasured(dataset, offered, [read_like(path, table) for path in pending])
    notes = dataset.describe() + remarks + passed
    if len(pool.table) < n:
        notes.append(f"Only {counted(len(pool.table), 'candidate')} to choose from")

    limits = _limits(dataset, bounds) if bounds else None
    encoding, x = dataset.learn(dataset.labelled)
    x, y = x[dataset.labelled], dataset.y[dataset.labelled]
    steps = max_steps or max(MIN_STEPS, STEPS_PER_SETTING * len(np.unique(x, axis=0)))
    fitted = TableModel(fit_copy(model, x, y, seed, bounds=limits, max_steps=steps), encoding)
    which = dataset.targets.index(table.names[table.position(goal[0])]) if goal else None
    chosen = _choose(fitted, pool, n, which, 1 if maximize else -1).numpy()

    names = ["epistemic", *(f"{t}_{end}" for t in dataset.targets for end in ("mean", "std"))]
    predicted = fitted.columns(take(pool.values, chosen))
    numbers = torch.stack([predicted[name] for name in names], 1).numpy()
    cells = beside(pool.table.take(chosen).cells, numbers)
    origin = None if ranges is not None else path if candidates is None else candidates
    labels = origin.index[cells.index] if isinstance(origin, pd.DataFrame) else range(len(cells))
    # The candidates alone may not show their file's decimal mark.
    dialect = dialect_of(offered if ranges is not None else table if file is None else file)
    header = extended(offered.header, names)
    if output is not None:
        write_table(written := Output(output, overwrite), header, [cells], dialect)
        notes += written.notes
    return Suggestion(header, cells.set_axis(labels), len(names), notes, dialect.decimal)


def _limits(dataset: Dataset, bounds: Mapping[str, Sequence[float | None]]) -> Limits:
    """The `bounds` in the order of the targets, once the table is known to keep them."""
    table = dataset.table
    named = {table.names[table.position(name)]: ends for name, ends in bounds.items()}
    if others := [name for name in named if name not in dataset.targets]:
        raise InputError(f"`bounds` has {others[0]!r}, which is no target: inputs take `ranges`")
    limits = [named.get(name) for name in dataset.targets]
    for name, y, (low, high) in zip(
        dataset.targets, dataset.y.T, as_limits(limits).T.tolist(), strict=True
    ):
        table.refuse(name, (y < low) | (y > high), f"is outside the `bounds` {low:g}:{high:g}")
    return limits


def _choose(fitted: TableModel, pool: Candidates, n: int, goal: int | None, sign: int) -> Tensor:
    """Positions of the batch: where to learn, or where `sign` times target `goal` may be high."""
    model, x = fitted.model, torch.from_numpy(fitted.encoding.encode(pool.values))
    prediction = model.predict(x, ())
    if goal is not None:
        value, doubt = sign * prediction.mean[:, goal], prediction.epistemic_std[:, goal]
        return acquisition.promising(value, doubt, n, pool.points, pool.held)
    # A single flow has no epistemic part.
    doubt = prediction.epistemic_std if prediction.epistemic_std.any() else prediction.std
    doubt = (doubt / model.y_transform.scale).norm(dim=1)
    relevance = _relevance(fitted, pool.values)[pool.sources]
    return acquisition.informative(doubt, relevance, n, pool.points, pool.held)


def _relevance(fitted: TableModel, values: Values) -> Tensor:
    """How far predictions move, for each column, when rows swap their values in it."""
    count = min(max(PROBES // len(values), MIN_PROBED_ROWS), MAX_PROBED_ROWS)
    rows, partners = np.random.default_rng(0).integers(len(values[0]), size=(2, count))
    own, other = take(values, rows), take(values, partners)
    swapped = ([*own[:place], other[place], *own[place + 1 :]] for place in range(len(values)))
    x = np.vstack([fitted.encoding.encode(each) for each in (own, *swapped)])
    means = (
        fitted.model.predict(x, ()).mean.unflatten(0, (-1, count)) / fitted.model.y_transform.scale
    )
    return (means[1:] - means[0]).flatten(1).norm(dim=1)
