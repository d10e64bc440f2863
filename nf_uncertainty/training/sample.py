"""The training rows that a fit knows: all of them, or a sample of a stream."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from lightning import Trainer
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Form, Rows, as_rows
from nf_uncertainty.training.hold_out import Hash

SAMPLE_ROWS, LEAST_SAMPLE_ROWS, MAX_NUMBERS = 2**14, 256, 2**24


@dataclass
class TrainingRows:
    """All training rows.

    Args:
        augmented: Whether the loader may change an input from pass to pass.
    """

    rows: Rows
    forms: tuple[Form, Form]
    augmented: bool = False

    @property
    def count(self) -> int:
        return len(self.rows.x)


class Stream(TrainingRows):
    """A random sample of a loader's first pass: each row draws a lot, and the lowest stay.

    Args:
        first: The rows of its first batches.
        length: The number of rows, if the loader's data set tells it.
    """

    def __init__(self, first: TrainingRows, length: int | None = None, rank: int = 0) -> None:
        super().__init__(first.rows.take(slice(0)), first.forms, first.augmented)
        numbers = sum(part[0].numel() for part in first.rows)
        self.size = max(LEAST_SAMPLE_ROWS, min(SAMPLE_ROWS, MAX_NUMBERS // numbers))
        self.length, self.passed = length, False
        self._lots = self._hashes = torch.empty(0, dtype=torch.int64)
        self._waiting, self._random = list[Rows](), torch.Generator().manual_seed(0)
        self._add(first.rows)
        # All ranks have the same first rows. Training is about to go over those again.
        self._random.manual_seed(1 + rank)
        self._waiting_rows = -len(first.rows.x)

    @property
    def count(self) -> int:
        """The length, or else an estimate of how many distinct rows have gone by."""
        if self.length is not None or len(self._hashes) < self.size:
            return self.length or len(self._hashes)
        # The lowest k of n hashes fill a share k / n of their range.
        return round(self.size / (int(self._hashes[-1]) / 2**64 + 0.5))

    def note(self, batch: Rows, last: bool = False) -> None:
        """Take in a training batch, which may be the `last` of its pass."""
        if self.passed:
            return
        self._waiting_rows += len(batch.x)
        if self._waiting_rows > 0:
            # A copy, since a loader may fill the same tensors again.
            self._waiting.append(Rows(*(part.detach().clone() for part in batch)))
        self.passed = last
        if self._waiting_rows >= self.size / 4:
            self._take_in()

    def refresh(self, trainer: Trainer) -> None:
        """Bring `rows` up to date, with what all ranks have seen."""
        self._take_in()
        own = self.rows.to(torch.device("cpu")), self._lots, self._hashes
        for part in ranks.everyone(trainer, own):
            self._merge(*part)

    def _take_in(self) -> None:
        if self._waiting:
            self._add(as_rows(*joined(self._waiting), self.forms, "in the loader's latest rows, "))
            self._waiting, self._waiting_rows = [], 0

    def _add(self, rows: Rows) -> None:
        hashes = (Hash(rows.x, 2)(rows.x) + Hash(rows.y, 3)(rows.y)).cpu()
        # Hashes of values on a grid lie on a grid too, which would bias `count`.
        mixed = (hashes ^ (hashes >> 29)) * 0x2545F4914F6CDD1D
        self._merge(rows, torch.randint(2**62, hashes.shape, generator=self._random), mixed)

    def _merge(self, rows: Rows, lots: Tensor, hashes: Tensor) -> None:
        self._hashes = torch.cat([self._hashes, hashes]).unique()[: self.size]
        lots, order = torch.cat([self._lots, lots]).sort()
        new = torch.cat([torch.tensor([True]), lots.diff() > 0])
        device, self._lots = self.rows.x.device, lots[new][: self.size]
        self.rows = self.rows.joined(rows.to(device)).take(order[new][: self.size].to(device))


def joined(parts: Sequence[Rows]) -> Rows:
    try:
        return Rows(*(torch.cat(side) for side in zip(*parts, strict=True)))
    except RuntimeError as error:
        raise InputError(f"the rows of all batches must have one shape: {error}") from None
