"""When to take large steps, when small ones, and when to stop."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

WARM_UP = 10
FIRST_CYCLE = 200
PATIENT_UNTIL = 800
LAST_CYCLE = 12800
MIN_GAIN = 0.003
MIN_EVIDENCE = 1.5
HELD_SHARE = 0.15
MAX_HELD = 4096
MIN_DISTINCT = 8


@dataclass
class Cycle:
    """A stretch of optimizer steps over which the learning rate falls to 0."""

    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length

    def rate(self, step: int) -> float:
        """The share of the full learning rate to use at `step`."""
        done = min(step - self.start, self.length)
        return min(1, (done + 1) / WARM_UP) * (1 + math.cos(math.pi * done / self.length)) / 2


@dataclass
class Search(Cycle):
    """The cycles of a fit that stops by itself.

    Cycles double in length for as long as they lower the loss on held-out rows. The best weights
    then get one short, final cycle on all rows, so that no label is wasted.
    """

    seed: int = 0
    final: bool = False
    best_loss: float = math.inf
    best_length: int = FIRST_CYCLE
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def begin(cls, step: int, limit: float, seed: int, fixed: int | None) -> "Search":
        """Plan the first cycle. It is the only one if steps are `fixed` or `limit` is near."""
        if fixed is None and step + 3 * FIRST_CYCLE <= limit:
            return cls(step, FIRST_CYCLE, seed)
        return cls(step, int(max(1, min(fixed or math.inf, limit - step))), seed, final=True)

    def advance(self, loss: float, rows: int, weights: dict[str, Tensor], limit: float) -> None:
        """End a cycle with this mean `loss` on held-out `rows`; plan the next within `limit`."""
        # On a few rows, a longer fit often wins by luck.
        improved = loss < self.best_loss - max(MIN_GAIN, MIN_EVIDENCE / rows)
        if improved or not self.best_weights:
            self.best_loss, self.best_length = loss, self.length
            self.best_weights = {name: value.detach().clone() for name, value in weights.items()}
        self.start, self.length = self.end, 2 * self.length
        promising = (improved or self.length <= PATIENT_UNTIL) and self.length <= LAST_CYCLE
        if not promising or self.start + 1.5 * self.length > limit:
            self.final = True
            self.length = int(max(1, min(self.best_length // 2, limit - self.start)))


class HoldOut:
    """Sets rows aside by a hash of their inputs.

    That finds them again in any loader's batches, and keeps repeats of an input together.
    """

    def __init__(self, x: Tensor, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.factors = (2 * torch.randint(2**62, x.shape[1:], generator=generator) + 1).to(x.device)
        keys = self._keys(x).unique()
        self.possible = len(keys) >= MIN_DISTINCT
        self.threshold = keys[min(round(HELD_SHARE * len(keys)), MAX_HELD, len(keys) - 1)]

    def __call__(self, x: Tensor) -> Tensor:
        """Whether each row of `x` is held out."""
        return self._keys(x) < self.threshold

    def _keys(self, x: Tensor) -> Tensor:
        bits = x.double().contiguous().view(torch.int64)
        return ((bits ^ (bits >> 31)) * self.factors).sum(1)
