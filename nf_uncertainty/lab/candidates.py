"""The rows that `suggest` may choose from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.lab.ranges import Range, from_ranges
from nf_uncertainty.networks.warp import Warp
from nf_uncertainty.tables import Dataset, Source, Table, read_table
from nf_uncertainty.tables.cells import Percent, counted, text
from nf_uncertainty.tables.encoding import Values, settings, take


class Candidates(NamedTuple):
    """Distinct settings that are neither measured nor pending.

    Args:
        points, held: Positions of the candidates, and of the rows that are measured or pending.
            Unlike in a model's inputs, categories that have no label yet lie apart here.
        sources: For each coordinate of those, the number of its column.
    """

    table: Table
    values: Values
    points: Tensor
    held: Tensor
    sources: Tensor


def read_like(source: Source, table: Table) -> Table:
    """Another table with some of this one's columns."""
    return read_table(source, [], replace(table.reading, sheet=None), likely=table.names)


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
    on_offer = [c.parse(offered, v) for c, v in zip(encoding.columns, dataset.values, strict=True)]
    known = [np.append(*pair) for pair in zip(dataset.values, on_offer, strict=True)]
    parts += [encoding.parse(_settled(t, dataset, offered, known), known) for t in pending]
    parts.append(on_offer)
    values = [np.concatenate(column) for column in zip(*parts, strict=True)]
    start = len(values[0]) - len(offered)
    first = np.sort(np.unique(settings(values), return_index=True)[1])
    new = first[first >= start]
    if not len(new):
        raise InputError("every candidate's setting is measured or pending: there is nothing new")
    learned = encoding.learn(values)
    points = torch.from_numpy(learned.encode(values))
    (warp := Warp(points.shape[1])).fit(points)
    points = warp(points)
    widths = [
        c.encode(own[:1], None).shape[1] for c, own in zip(learned.columns, values, strict=True)
    ]
    sources = torch.repeat_interleave(torch.tensor(widths))
    found = Candidates(
        offered.take(new - start), take(values, new), points[new.tolist()], points[:start], sources
    )
    passed = f"Passed over {counted(len(offered) - len(new))}: measured, pending or listed twice"
    return found, [passed] if len(new) < len(offered) else []


def _settled(pending: Table, dataset: Dataset, offered: Table, known: Values) -> Table:
    """With numbers read as where they were copied from: a few rows may not show what 1,250 is."""
    cells = pending.cells.copy()
    for column, values in zip(dataset.encoding.columns, known, strict=True):
        if column.kind == "number":
            words = [*dataset.table.words(column.name), *offered.words(column.name)]
            numbers = {
                word: Percent(number / 100) if column.unit == "%" else number
                for word, number in zip(words, values.tolist(), strict=True)
                if not np.isnan(number)
            }
            given = pending.column(column.name)
            read = [numbers.get(text(c), c) if isinstance(c, str) else c for c in given.tolist()]
            cells[given.name] = np.array(read, object)
    return replace(pending, cells=cells)
