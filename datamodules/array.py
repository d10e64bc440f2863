"""A user's own arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nf_uncertainty.datamodules.base import BatchSize, PoolDataModule, Splits
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.runtime.arrays import Array, Form, Rows, as_rows
from nf_uncertainty.runtime.splits import draw_lots
from nf_uncertainty.training.preparation import require_enough

BOX_POOL = 100_000


class ArrayDataModule(PoolDataModule):
    """Inputs `x` (N, K) and targets `y` (N, D), as tensors, arrays or DataFrames.

    A vector is one column. For a model with an encoder, a row of x may have any shape. The names
    of a DataFrame's columns hold for all other rows, and for the model that is fitted on them.

    Args:
        pool: Candidates for active learning: inputs that `oracle` labels, or a tuple
            `(x, y)` whose targets stay hidden until they are acquired.
        oracle: Labels a batch of inputs, which it gets in the form that `pool` has: tensor or
            array, vector or table. Without a pool, candidates are uniform in the range of `x`.
        n_train: Replay active learning: start from this many random rows, the rest as the pool.
        val: Validation rows, as a tuple `(x, y)` or a share of the rows to set aside.
        test: Test rows, likewise.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        pool: Any = None,
        oracle: Callable[[Any], Array] | None = None,
        *,
        n_train: int | None = None,
        val: Any = None,
        test: Any = None,
        batch_size: BatchSize = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__(batch_size, seed)
        self.rows = _detached(as_rows(x, y))
        self.forms = Form.of(x, self.rows.x), Form.of(y, self.rows.y)
        require_enough(len(self.rows.x) if n_train is None else n_train)
        require_count(1, n_train=n_train)
        if oracle is not None and not callable(oracle):
            raise InputError("oracle must be a function; give known labels as pool=(x, y)")
        self.oracle, self.n_train = oracle, n_train
        self.val, self.test = self._held("val", val), self._held("test", test)
        self.pool, self.pool_y = None, None
        if n_train is not None and (pool is not None or oracle is not None):
            raise InputError("n_train makes the other rows the pool, so it takes no pool or oracle")
        if pool is not None and oracle is not None:
            if isinstance(pool, tuple):
                raise InputError("with an oracle, pool must be an array of inputs, not a tuple")
            self.pool = self.forms[0].read("pool", pool).detach().cpu()
        elif pool is not None:
            if not isinstance(pool, tuple) or len(pool) != 2:
                raise InputError("a pool needs labels: give oracle=, or pool=(x, y)")
            self.pool, self.pool_y = self._pair("pool", pool)
        form = x if pool is None or oracle is None else pool
        self._wants_tensor = isinstance(form, Tensor)
        self._wants_vector = np.ndim(form) == 1

    def make_splits(self) -> Splits:
        x = self.rows.x
        # Repeats of one input get one lot, and so stay on one side of a split.
        shares = [share if isinstance(share, float) else 0.0 for share in (self.test, self.val)]
        lot = torch.ones(len(x))
        if any(shares):
            lot = draw_lots(x.unique(dim=0, return_inverse=True)[1], torch.randperm)
        side = torch.bucketize(lot, torch.tensor(shares).cumsum(0))
        test = self._set_aside("test", self.test, side == 0)
        val = self._set_aside("val", self.val, side == 1)
        kept = (side == 2).nonzero()[:, 0]
        if self.n_train is None:
            require_enough(len(kept))
            return Splits(self.rows.take(kept), self._candidates(), self.pool_y, val=val, test=test)
        if self.n_train > len(kept):
            raise InputError(f"n_train is {self.n_train}, but there are only {len(kept)} rows")
        start = kept[torch.randperm(len(kept))[: self.n_train]]
        taken = torch.cat([start, (side < 2).nonzero()[:, 0]])
        return Splits(self.rows.take(start), x, self.rows.y, taken, val, test)

    def label(self, numbers: Tensor) -> Tensor:
        if self.oracle is None:
            return super().label(numbers)
        assert self.splits.pool is not None
        x = self.splits.pool[numbers]
        x = x[:, 0] if self._wants_vector else x
        answer = self.oracle(x if self._wants_tensor else x.numpy())
        y = self.forms[1].read("the oracle's answer", answer, finite=False)
        if len(y) != len(numbers):
            raise InputError(f"the oracle was given {len(numbers)} rows and labelled {len(y)}")
        return y.detach().cpu()

    def _candidates(self) -> Tensor | None:
        if self.pool is not None or self.oracle is None:
            return self.pool
        if self.rows.x.dim() > 2:
            raise InputError("rows of that shape have no range to draw from: give a pool")
        low, high = self.rows.x.aminmax(dim=0)
        return low + (high - low) * torch.rand(BOX_POOL, len(low), dtype=low.dtype)

    def _pair(self, name: str, pair: tuple[Array, Array]) -> Rows:
        return _detached(as_rows(*pair, self.forms, of=f"{name} "))

    def _held(self, name: str, given: Any) -> Rows | float | None:
        if given is None or (isinstance(given, float) and 0 < given < 1):
            return given
        if not isinstance(given, tuple) or len(given) != 2:
            raise InputError(f"{name} must be a tuple (x, y), or a share between 0 and 1")
        return self._pair(name, given)

    def _set_aside(self, name: str, given: Rows | float | None, chosen: Tensor) -> Rows | None:
        rows = self.rows.take(chosen) if isinstance(given, float) else given
        if rows is not None and len(rows.x) == 0:
            raise InputError(f"{name} comes to no rows at all")
        return rows


def _detached(rows: Rows) -> Rows:
    return Rows(rows.x.detach().cpu(), rows.y.detach().cpu())
