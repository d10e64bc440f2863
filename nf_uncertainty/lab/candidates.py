"""The rows that `suggest` may choose from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.lab.ranges import Range, from_ranges
from nf_uncertainty.tables import Dataset, Table, read_table
from nf_uncertainty.tables.cells import Cell, Percent, counted, text
from nf_uncertainty.tables.encoding import Values, settings, take


class Candidates(NamedTuple):
    """Distinct settings that are neither measured nor pending.

    Args:
        points, held: Positions of the candidates, and of the rows that are measured or pending.
            Unlike in a model's inputs, categories that have no label yet lie apart here.
        sources: For each coordinate of those, the number of its column.
    """

    header: list[Cell]
    rows: list[list[Cell]]
    values: Values
    points: Tensor
    held: Tensor
    sources: Tensor


def read_like(path: str | Path, table: Table) -> Table:
    """Another file with some of this table's columns."""
    return read_table(path, [], replace(table.reading, sheet=None), likely=table.names)


def offer(
    dataset: Dataset, file: Table | None, ranges: Mapping[str, Range] | None, seed: int
) -> tuple[Table, list[str]]:
    """The rows of `file` or `ranges`, or else the unlabelled ones, and remarks for the user.

    An input that no candidate has, such as the day of the run, is left out of `dataset`.
    """
    table = dataset.table
    named = table if file is None else file
    if ranges is not None:
        named = replace(table, header=list(ranges))
    for column in dataset.encoding.columns:
        if column.kind in ("date", "time") and not named.matches(column.name):
            dataset.leave_out(column.name, "not given for the candidates")
        elif file is not None and not file.matches(column.name):
            raise InputError(
                f"{file.source} has no column {column.name!r}: add it, or name it in `ignore`"
            )
    if ranges is not None:
        return from_ranges(dataset, ranges, seed)
    offered = table.take(dataset.unlabelled) if file is None else file
    if not len(offered):
        raise InputError(
            f"{table.source} has no unlabelled rows to choose from: add rows with an empty "
            "target, or give `candidates` or `ranges`"
        )
    gaps = dataset.encoding.missing(dataset.encoding.parse(offered, dataset.values))
    complete = ~dataset.encoding.missing(take(dataset.values, dataset.labelled)).any(0)
    for name, missing in zip(dataset.encoding.names, gaps.T, strict=True):
        if missing.all():
            dataset.leave_out(name, "not given for the candidates")
    # The model knows least about such rows, but nobody could run them.
    vague = gaps[:, complete & ~gaps.all(0)].sum(1) > 0
    remark = f"lack an input which all labelled rows have: {offered.mention(vague)}"
    if vague.all():
        raise InputError(f"{offered.source}: all candidates {remark}")
    return offered.take(~vague), [f"Passed over candidates that {remark}"] if vague.any() else []


def unmeasured(
    dataset: Dataset, offered: Table, pending: Sequence[Table]
) -> tuple[Candidates, list[str]]:
    """Pass over the settings that are measured, under way or offered twice."""
    encoding = dataset.encoding
    parts = [take(dataset.values, ~dataset.unlabelled & ~dataset.blank)]
    # `offer` has checked a file for codes, and a range holds none.
    on_offer = [column.parse(offered) for column in encoding.columns]
    known = list(map(np.append, dataset.values, on_offer, strict=True))
    parts += [*(encoding.parse(_settled(t, dataset, offered), known) for t in pending), on_offer]
    values = [np.concatenate(column) for column in zip(*parts, strict=True)]
    start = len(values[0]) - len(offered)
    first = np.sort(np.unique(settings(values), return_index=True)[1])
    new = first[first >= start]
    if not len(new):
        raise InputError("every candidate's setting is measured or pending: there is nothing new")
    learned = encoding.learn(values)
    points = torch.from_numpy(learned.encode(values))
    widths = [
        c.encode(own[:1], None).shape[1] for c, own in zip(learned.columns, values, strict=True)
    ]
    sources = torch.repeat_interleave(torch.tensor(widths))
    rows = [offered.rows[row - start] for row in new]
    found = Candidates(
        offered.header, rows, take(values, new), points[new], points[:start], sources
    )
    passed = f"Passed over {counted(len(offered) - len(new))}: measured, pending or listed twice"
    return found, [passed] if len(new) < len(offered) else []


def _settled(pending: Table, dataset: Dataset, offered: Table) -> Table:
    """With numbers read as where they were copied from: a few rows may not show what 1,250 is."""
    rows = [list(row) for row in pending.rows]
    for column, values in zip(dataset.encoding.columns, dataset.values, strict=True):
        if column.kind == "number":
            cells = dataset.table.column(column.name) + offered.column(column.name)
            numbers = values.tolist() + column.parse(offered).tolist()
            if column.unit == "%":
                numbers = [n if np.isnan(n) else Percent(n / 100) for n in numbers]
            known = dict(zip(map(text, cells), numbers, strict=True))
            place = pending.position(column.name)
            for row in rows:
                if isinstance(row[place], str):
                    row[place] = known.get(text(row[place]), row[place])
    return replace(pending, rows=rows)
