"""Reading the training rows, from a data module or any loader."""

import math
from collections.abc import Iterator, Sequence, Sized
from typing import Any

from lightning import Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler, IterableDataset

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Form, Rows, as_rows
from nf_uncertainty.runtime.seeding import seeded
from nf_uncertainty.training.hold_out import Hash
from nf_uncertainty.training.preparation import require_enough, require_room
from nf_uncertainty.training.sample import MAX_NUMBERS, Stream, TrainingRows, joined

WHOLE_ROWS = 2**16
"""A data set within this and `MAX_NUMBERS` is read whole before training."""
PREVIEW_ROWS, PREVIEW_BATCHES = 2048, 100
DISTINCT, PROBES = 0.9, 16


def of_data_module(trainer: Trainer) -> TrainingRows | None:
    """The rows of one of our data modules."""
    data = trainer.datamodule  # type: ignore[attr-defined]
    if (rows := getattr(data, "labelled", None)) is None:
        return None
    return TrainingRows(rows, getattr(data, "forms", None) or forms_of(rows))


def read(trainer: Trainer) -> TrainingRows:
    """Those rows, or else what a first look at the training loader shows."""
    data = of_data_module(trainer) or _of_loader(trainer)
    require_enough(len(data.rows.x))
    require_room(trainer.lightning_module, *data.rows.y.shape)
    return data


def forms_of(rows: Rows) -> tuple[Form, Form]:
    return Form.of(rows.x, rows.x), Form.of(rows.y, rows.y)


def as_batch(batch: Any) -> Rows:
    """A loader's (x, y), with vectors as columns."""
    if not isinstance(batch, Sequence) or len(batch) != 2:
        raise InputError("each batch must be a pair (x, y)")
    if not all(isinstance(part, Tensor) for part in batch):
        raise InputError(
            f"a batch must hold tensors, got {[type(part).__name__ for part in batch]}"
        )
    return Rows(*(part[:, None] if part.dim() == 1 else part for part in batch))


def _of_loader(trainer: Trainer) -> TrainingRows:
    loader = trainer.fit_loop._data_source.dataloader()
    if isinstance(loader, Iterator):
        raise InputError("the training loader can be read only once: use an IterableDataset")
    dataset: Any = getattr(loader, "dataset", loader)
    indexed = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
    length = len(dataset) if indexed and dataset is not loader else None
    batches, ended = _first_batches(trainer, loader, indexed and (length or 0) <= WHOLE_ROWS)
    if not batches:
        raise InputError("the training loader gives no batch")
    # Each rank may have shuffled the rows differently, and dropped others.
    shards, ends = zip(*ranks.everyone(trainer, (joined(batches), ended)), strict=True)
    apart = isinstance(getattr(loader, "sampler", None), DistributedSampler)
    given = joined(shards) if apart else shards[0]
    rows, forms = as_rows(*given), forms_of(given)
    augmented = ranks.first(trainer, bool(length) and _varies(dataset))
    # An encoder's inputs may also be changed in other places. Where all rows differ, nothing is
    # lost by allowing for that.
    augmented |= getattr(trainer.lightning_module, "encoded", False) and all(map(_distinct, rows))
    data = TrainingRows(rows, forms, augmented)
    return data if all(ends) else Stream(data, length, trainer.global_rank)


def _varies(dataset: Any) -> bool:
    """Whether the data set gives another input for the same row when asked again."""
    with seeded(0):
        pairs = ((dataset[row], dataset[row]) for row in range(min(len(dataset), PROBES)))
        return any(
            isinstance(one, Sequence) and isinstance(one[0], Tensor) and not one[0].equal(other[0])
            for one, other in pairs
        )


def _distinct(values: Tensor) -> bool:
    return len(Hash(values, 0)(values).unique()) >= DISTINCT * len(values)


def _first_batches(trainer: Trainer, loader: Any, small: bool) -> tuple[list[Rows], bool]:
    """The loader's first batches on the CPU, and whether they are all that it has."""
    model = trainer.lightning_module
    # A model with a limit on its rows keeps them all.
    keeps_all = hasattr(model, "require_room")
    most_rows, most_batches = (WHOLE_ROWS, math.inf) if small else (PREVIEW_ROWS, PREVIEW_BATCHES)
    batches, rows, numbers = list[Rows](), 0, 0
    for x, y in map(as_batch, loader):
        batches.append(Rows(x.detach().to("cpu", copy=True), y.detach().to("cpu", copy=True)))
        rows, numbers = rows + len(x), numbers + x.numel() + y.numel()
        if keeps_all:
            require_room(model, rows, y.shape[1])
        elif rows > most_rows or numbers > MAX_NUMBERS or len(batches) > most_batches:
            return batches, False
    return batches, True
