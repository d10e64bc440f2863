"""Training rows that a model sets aside to judge itself by."""

import torch
from torch import Tensor

from nf_uncertainty.runtime.arrays import Rows

SHARE = 0.15
MAX_HELD = 4096
MIN_DISTINCT = 8
FEW_LEVELS = 50
REPEATS = 3


class HoldOut:
    """Picks rows by a hash, which finds them again in any loader's batches and in later rounds.

    Repeats of an input stay on one side. The exception is a design of few inputs that are each
    measured many times, where a whole input held out would say nothing about the others.
    """

    def __init__(self, rows: Rows) -> None:
        self.factors = [_odd_numbers(part, seed) for seed, part in enumerate(rows)]
        levels = len(_hash(rows.x, self.factors[0]).unique())
        self.by_target = levels < FEW_LEVELS and len(rows.x) >= REPEATS * levels
        keys = self._keys(rows).unique()
        self.possible = len(keys) >= MIN_DISTINCT
        self.threshold = keys[min(round(SHARE * len(keys)), MAX_HELD, len(keys) - 1)]
        held = self(rows)
        self.held, self.kept = rows.take(held), rows.take(~held)

    def __call__(self, rows: Rows) -> Tensor:
        """Whether each row is held out."""
        return self._keys(rows) < self.threshold

    def hidden(self, rows: Rows, members: int) -> Tensor:
        """Whether (M, B) a member must not see a row: it is held out, or is of its own fold.

        Members that all see the same rows for long come to agree, right or wrong.
        """
        keys = self._keys(rows)
        own = (keys >> 20) % members == torch.arange(members, device=keys.device)[:, None]
        return (keys < self.threshold) | (own & (members > 1))

    def _keys(self, rows: Rows) -> Tensor:
        keys = _hash(rows.x, self.factors[0])
        return keys + _hash(rows.y, self.factors[1]) if self.by_target else keys


def _odd_numbers(like: Tensor, seed: int) -> Tensor:
    numbers = torch.randint(2**62, like.shape[1:], generator=torch.Generator().manual_seed(seed))
    return (2 * numbers + 1).to(like.device)


def _hash(values: Tensor, factors: Tensor) -> Tensor:
    bits = values.double().contiguous().view(torch.int64)
    return ((bits ^ (bits >> 31)) * factors).sum(1)
