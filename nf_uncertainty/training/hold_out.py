"""Training rows that a model sets aside to judge itself by."""

import torch
from torch import Tensor

from nf_uncertainty.runtime.arrays import Rows

SHARE = 0.15
MAX_HELD = 4096
MIN_DISTINCT = 8
FEW_LEVELS = 50
REPEATS = 3
BLOCK = 2**22


class HoldOut:
    """Picks rows by a hash, which finds them again in any loader's batches and in later rounds.

    Repeats of an input stay on one side. The exception is a design of few inputs that are each
    measured many times, where a whole input held out would say nothing about the others.

    Args:
        sample: The rows are a sample of a stream. Then a fixed range of hashes is held out, so
            that a later sample agrees.
        by_target: The inputs may change from pass to pass, so the target alone tells a row.
    """

    def __init__(self, rows: Rows, sample: bool = False, by_target: bool = False) -> None:
        self.hashes = [Hash(part, seed) for seed, part in enumerate(rows)]
        levels = len(self.hashes[0](rows.x).unique())
        repeated = levels < FEW_LEVELS and len(rows.x) >= REPEATS * levels
        self.sides = (1,) if by_target else (0, 1) if repeated else (0,)
        keys = self._keys(rows).unique()
        place = min(round(SHARE * len(keys)), MAX_HELD, len(keys) - 1)
        self.threshold = int((SHARE - 0.5) * 2**64) if sample else keys[place]
        held = self(rows)
        self.held, self.kept = rows.take(held), rows.take(~held)
        self.possible = len(keys) >= MIN_DISTINCT and 0 < len(self.held.x) < len(rows.x)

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
        first, *others = (self.hashes[side](rows[side]) for side in self.sides)
        return sum(others, first)


class Hash:
    """Maps rows `like` these to int64 numbers that look random."""

    def __init__(self, like: Tensor, seed: int) -> None:
        stream = torch.Generator().manual_seed(seed)
        numbers = torch.randint(2**62, [like.shape[1:].numel()], generator=stream)
        self.factors = (2 * numbers + 1).to(like.device)

    def __call__(self, values: Tensor) -> Tensor:
        if values.numel() > BLOCK and len(values) > 1:
            return torch.cat([self(half) for half in values.chunk(2)])
        bits = values.flatten(1).double().contiguous().view(torch.int64)
        return ((bits ^ (bits >> 31)) * self.factors).sum(1)
