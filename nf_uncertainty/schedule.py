"""When to take large steps, when small ones, and when to stop."""

import math
from dataclasses import dataclass, field

from torch import Tensor

WARM_UP = 10
FIRST_CYCLE = 200
PATIENT_UNTIL = 800
LAST_CYCLE = 12800
MIN_GAIN = 0.003
MIN_EVIDENCE = 1.5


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
    limit: float = math.inf
    final: bool = False
    best_loss: float = math.inf
    best_length: int = FIRST_CYCLE
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def begin(cls, step: int, limit: float, seed: int, fixed: int | None) -> "Search":
        """Plan the first cycle. It is the only one if steps are `fixed` or `limit` is very near."""
        room = limit - step
        if fixed is None and room >= 3 * WARM_UP:
            return cls(step, int(min(FIRST_CYCLE, room * 2 / 3)), seed, limit)
        return cls(step, int(max(1, min(fixed or math.inf, room))), seed, limit, final=True)

    @property
    def polishing(self) -> bool:
        """Whether this is the last cycle after others."""
        return self.final and self.best_loss < math.inf

    def advance(self, loss: float, rows: int, weights: dict[str, Tensor], limit: float) -> None:
        """End a cycle with this mean `loss` on held-out `rows`; plan the next within `limit`."""
        # On a few rows, a longer fit often wins by luck.
        improved = loss < self.best_loss - max(MIN_GAIN, MIN_EVIDENCE / rows)
        if improved or not self.best_weights:
            self.best_loss, self.best_length = loss, self.length
            self.best_weights = {name: value.detach().clone() for name, value in weights.items()}
        wanted = 2 * self.length
        promising = (improved or wanted <= PATIENT_UNTIL) and wanted <= LAST_CYCLE
        # A third of what is left stays for the final cycle.
        room = limit - self.end
        possible = min(wanted, room * 2 / 3)
        self.final = not promising or possible < self.length
        self.start, self.limit = self.end, limit
        self.length = int(max(1, min(self.best_length // 2, room) if self.final else possible))
