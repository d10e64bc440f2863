"""The training rows that a fit knows: all of them, or a sample of a stream."""

import math
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler, IterableDataset

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Form, Rows, as_rows
from nf_uncertainty.training.hold_out import Hash
from nf_uncertainty.training.preparation import require_enough, require_room

WHOLE_ROWS, MAX_NUMBERS = 2**16, 2**24
"""A data set within both is read whole before training."""
PREVIEW_ROWS, PREVIEW_BATCHES = 2048, 100
SAMPLE_ROWS, LEAST_SAMPLE_ROWS = 2**14, 256


@dataclass
class TrainingRows:
    """All training rows."""

    rows: Rows
    forms: tuple[Form, Form]

    @property
    def count(self) -> int:
        return len(self.rows.x)


@dataclass
class Stream(TrainingRows):
    """A sample of the rows that have gone by: those with the lowest hashes, each once.

    It is even over the stream, however often and in whatever order the rows come.

    Args:
        length: The number of rows, if the loader's data set tells it.
    """

    length: int | None = None
    _waiting: list[Rows] = field(default_factory=list)

    def __post_init__(self) -> None:
        numbers = sum(part[0].numel() for part in self.rows)
        self._size = max(LEAST_SAMPLE_ROWS, min(SAMPLE_ROWS, MAX_NUMBERS // numbers))
        self._keys, self._waiting_rows = torch.empty(0, dtype=torch.int64), 0
        preview, self.rows = self.rows, self.rows.take(slice(0))
        self._merge([preview])

    @property
    def count(self) -> int:
        if self.length is not None or len(self._keys) < self._size:
            return self.length or len(self._keys)
        # The lowest k of n hashes fill a share k / n of their range.
        return round(self._size / (int(self._keys[-1]) / 2**64 + 0.5))

    def note(self, batch: Rows) -> None:
        # A copy, since a loader may fill the same tensors again.
        self._waiting.append(Rows(*(part.detach().clone() for part in batch)))
        self._waiting_rows += len(batch.x)
        if self._waiting_rows >= self._size / 4:
            self._take_in()

    def refresh(self, trainer: Trainer) -> None:
        """Bring `rows` up to date, with what all ranks have seen."""
        self._take_in()
        self._merge(ranks.everyone(trainer, self.rows.to(torch.device("cpu"))))

    def _take_in(self) -> None:
        if self._waiting:
            self._merge([as_rows(*_joined(self._waiting), self.forms, "the loader's ")])
        self._waiting, self._waiting_rows = [], 0

    def _merge(self, parts: Sequence[Rows]) -> None:
        new = _joined(parts).to(self.rows.x.device)
        fresh = _mixed(Hash(new.x, 2)(new.x) + Hash(new.y, 3)(new.y)).cpu()
        keys, order = torch.cat([self._keys, fresh]).sort()
        first = torch.cat([torch.tensor([True]), keys[1:] != keys[:-1]])
        self._keys = keys[first][: self._size]
        self.rows = self.rows.joined(new).take(order[first][: self._size].to(new.x.device))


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
    shards, ends = zip(*ranks.everyone(trainer, (_joined(batches), ended)), strict=True)
    apart = isinstance(getattr(loader, "sampler", None), DistributedSampler)
    given = _joined(shards) if apart else shards[0]
    rows, forms = as_rows(*given), forms_of(given)
    return TrainingRows(rows, forms) if all(ends) else Stream(rows, forms, length)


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


def _joined(parts: Sequence[Rows]) -> Rows:
    try:
        return Rows(*(torch.cat(side) for side in zip(*parts, strict=True)))
    except RuntimeError as error:
        raise InputError(f"the rows of all batches must have one shape: {error}") from None


def _mixed(keys: Tensor) -> Tensor:
    """Hashes of values on a grid lie on a grid too, which would bias `count`."""
    return (keys ^ (keys >> 29)) * 0x2545F4914F6CDD1D
