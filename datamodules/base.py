"""A training set that grows from a pool of candidates."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning import LightningDataModule
from torch import Tensor

from nf_uncertainty.errors import InputError, LabelError, require_count
from nf_uncertainty.metrics.evaluation import Truth
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.seeding import new_seed, seeded

MIN_STEPS = 100
VAL_SIZE = 500
EVALUATION_BATCH = 4096
BatchSize = int | Literal["auto"] | None


@dataclass
class Splits:
    """All rows of a task.

    Args:
        train: The rows that are labelled at the start.
        pool: Candidate inputs (N, K). A candidate's number is its row here.
        pool_y: Their targets, hidden until they are acquired.
        taken: Numbers of pool rows that are not on offer, because `train` holds them.
    """

    train: Rows
    pool: Tensor | None = None
    pool_y: Tensor | None = None
    taken: Tensor | None = None
    val: Rows | None = None
    test: Rows | None = None
    truth: Truth | None = None


class PoolDataModule(LightningDataModule, ABC):
    """The base of all our data modules. A subclass defines `make_splits`.

    Args:
        batch_size: Rows in a training step, drawn with replacement. `None` takes all. `auto`
            takes 128, 256 above 2048 rows, and 512 above 16,384.
        seed: Fixes the splits. By default it follows `seed_everything`.

    Attributes:
        labelled: The training rows so far, those of the start first.
        acquired: The pool numbers of the rows added since, in order.
        failed: The pool numbers of the rows whose label was not finite.
    """

    splits: Splits
    labelled: Rows
    acquired: Tensor
    failed: Tensor

    def __init__(self, batch_size: BatchSize = "auto", seed: int | None = None) -> None:
        super().__init__()
        if batch_size != "auto":
            require_count(1, batch_size=batch_size)
        require_count(0, seed=seed)
        self.batch_size, self.seed = batch_size, seed
        self.steps: int | None = None

    @abstractmethod
    def make_splits(self) -> Splits:
        """Read or draw the rows. torch's random stream is seeded for this call."""

    def label(self, numbers: Tensor) -> Tensor:
        """The targets (n, D) of these pool rows."""
        assert self.splits.pool_y is not None
        return self.splits.pool_y[numbers]

    def setup(self, stage: str | None = None) -> None:
        if not hasattr(self, "splits"):
            self._start(ranks.first(self.trainer, new_seed()) if self.seed is None else self.seed)
        ranks.require_same(
            self.trainer,
            (self._fingerprint, self.acquired.tolist()),
            "the processes hold different rows: each runs your script, so seed what makes the data",
        )

    @property
    def truth(self) -> Truth | None:
        return self.splits.truth

    @property
    def rows_per_step(self) -> int | None:
        if self.batch_size != "auto":
            return self.batch_size
        # A step's fixed cost is that of about 400 rows, but few rows need a small batch's noise.
        rows = len(self.labelled.x)
        return 128 if rows <= 2048 else 256 if rows <= 16384 else 512

    @property
    def unlabelled(self) -> Tensor:
        """The numbers of the pool rows that are still on offer."""
        free = torch.ones(
            0 if self.splits.pool is None else len(self.splits.pool), dtype=torch.bool
        )
        free[self.acquired] = free[self.failed] = False
        if self.splits.taken is not None:
            free[self.splits.taken] = False
        return free.nonzero()[:, 0]

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """The numbers and inputs of up to `count` random unlabelled rows."""
        assert self.splits.pool is not None
        free = self.unlabelled
        numbers = free[torch.randperm(len(free))[:count]]
        return numbers, self.splits.pool[numbers]

    def acquire(self, numbers: Tensor, y: Tensor | None = None) -> None:
        """Label these pool rows, unless their labels `y` are given, and add them to the rest.

        Raises:
            LabelError: Some labels are not finite. Those rows leave the pool; the rest are added.
        """
        assert self.splits.pool is not None
        y = self.label(numbers) if y is None else y
        good = y.isfinite().all(1)
        self._add(numbers[good], y[good])
        if not good.all():
            self.failed = torch.cat([self.failed, numbers[~good]])
            x = self.splits.pool[numbers[~good][0]].tolist()
            raise LabelError(
                f"{int((~good).sum())} of {len(y)} labels are NaN or infinite, the first at x={x}. "
                "The others are kept, and resuming goes on without those rows"
            )

    def train_dataloader(self) -> Batches:
        steps = self.steps
        if steps is None:
            rows = len(self.labelled.x)
            steps = max(MIN_STEPS, rows // (self.rows_per_step or rows))
        return Batches(self, steps)

    def val_dataloader(self) -> Iterable[Rows]:
        if self.splits.val is None and self._fitting:
            # Lightning warns about a loader of length 0, but not about one without a length.
            return iter(())
        return self._blocks("val")

    def test_dataloader(self) -> Blocks:
        return self._blocks("test")

    def predict_dataloader(self) -> Blocks:
        """The test rows, or the training rows if there are none."""
        return Blocks(self.splits.test or self.labelled)

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "fingerprint": self._fingerprint,
            "acquired": self.acquired,
            "failed": self.failed,
            "acquired_y": self.labelled.y[len(self.splits.train.y) :].clone(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        given_seed, before = self.seed, dict(vars(self))
        self._start(state_dict["seed"])
        if self._fingerprint == state_dict["fingerprint"]:
            self.failed = state_dict["failed"].cpu()
            if len(state_dict["acquired"]):
                self._add(state_dict["acquired"].cpu(), state_dict["acquired_y"].cpu())
        elif self._fitting:
            raise InputError(
                "the checkpoint's run had other data: resume with the same rows and settings"
            )
        elif "splits" in before and given_seed == state_dict["seed"]:
            vars(self).update(before)
        elif given_seed is not None:
            self._start(given_seed)

    @property
    def _fitting(self) -> bool:
        return self.trainer is not None and self.trainer.state.fn == "fit"

    def _start(self, seed: int) -> None:
        self.seed = int(seed)
        # A subclass or a policy may wait for threads that sample or fit.
        with seeded(self.seed, alone=False):
            self.splits = self.make_splits()
        self.labelled, self.acquired = self.splits.train, torch.empty(0, dtype=torch.int64)
        self.failed, self._fingerprint = self.acquired, self.fingerprint()

    def fingerprint(self) -> str:
        """Tells whether a checkpoint's pool numbers refer to these rows."""
        digest = hashlib.sha256()
        for values in *self.splits.train, self.splits.pool:
            if values is not None:
                digest.update(values.contiguous().numpy().data)
        return digest.hexdigest()

    def _add(self, numbers: Tensor, y: Tensor) -> None:
        assert self.splits.pool is not None
        self.labelled = self.labelled.joined(Rows(self.splits.pool[numbers], y))
        self.acquired = torch.cat([self.acquired, numbers])

    def _blocks(self, split: str) -> Blocks:
        rows = getattr(self.splits, split)
        if rows is None:
            raise InputError(f"{type(self).__name__} has no {split} rows: give it {split}=")
        return Blocks(rows)


class Batches:
    """`steps` random batches of the rows that are labelled when the first one is asked for.

    A `DataLoader` would gather each batch row by row, which costs more than the step itself.
    """

    def __init__(self, data: PoolDataModule, steps: int) -> None:
        self.data, self.steps = data, steps

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        x, y = self.data.labelled
        for _ in range(self.steps):
            if self.data.rows_per_step is None:
                yield x, y
            else:
                rows = torch.randint(len(x), (self.data.rows_per_step,))
                yield x.index_select(0, rows), y.index_select(0, rows)


class Blocks:
    """All `rows` in order, in large batches."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.starts = rows, range(0, len(rows.x), EVALUATION_BATCH)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Rows]:
        return (self.rows.take(slice(start, start + EVALUATION_BATCH)) for start in self.starts)
