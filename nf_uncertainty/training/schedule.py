"""When to take large steps, when small ones, and when to stop."""

import math
from dataclasses import dataclass, field

from torch import Tensor

from nf_uncertainty.models.recipes import Recipe

WARM_UP = 10
FIRST_CYCLE, FIRST_TABULAR_CYCLE = 200, 50
LEAST_FINAL = 100
PATIENT_UNTIL = 800
LAST_CYCLE = 12800
MIN_GAIN = 0.003
MIN_EVIDENCE = 1.5
STEP_PRICE, PRICED_ROWS = 5e-5, 500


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

    Args:
        price: The gain in nats that a cycle must bring, for each step of the next one.
    """

    seed: int = 0
    limit: float = math.inf
    final: bool = False
    price: float = 0.0
    best_loss: float = math.inf
    best_length: int = FIRST_CYCLE
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def begin(cls, step: int, limit: float, seed: int, fixed: int | None, recipe: Recipe) -> Search:
        """Plan the first cycle. It is the only one if steps are `fixed` or `limit` is very near."""
        room = limit - step
        if fixed is None and room >= 3 * WARM_UP:
            # Short cycles soon show how noisy a table is, which its regulariser has to know.
            first, price = (FIRST_TABULAR_CYCLE, STEP_PRICE) if recipe.tabular else (FIRST_CYCLE, 0)
            return cls(step, int(min(first, room * 2 / 3)), seed, limit, price=price)
        return cls(step, int(max(1, min(fixed or math.inf, room))), seed, limit, final=True)

    @property
    def polishing(self) -> bool:
        """Whether this is the last cycle after others."""
        return self.final and self.best_loss < math.inf

    def advance(self, loss: float, rows: int, weights: dict[str, Tensor], limit: float) -> None:
        """End a cycle with this mean `loss` on held-out `rows`; plan the next within `limit`."""
        # On a few rows, a longer fit often wins by luck.
        improved = loss < self.best_loss - max(MIN_GAIN, MIN_EVIDENCE / rows)
        gain, wanted = self.best_loss - loss, 2 * self.length
        if improved or not self.best_weights:
            self.best_loss, self.best_length = loss, self.length
            self.best_weights = {name: value.detach().clone() for name, value in weights.items()}
        # Whoever has more rows expects a longer fit.
        worth = improved and gain > self.price * wanted / max(1, rows / PRICED_ROWS) ** 0.5
        promising = (worth or wanted <= PATIENT_UNTIL) and wanted <= LAST_CYCLE
        # A third of what is left stays for the final cycle.
        room = limit - self.end
        possible = min(wanted, room * 2 / 3)
        self.final = not promising or possible < self.length
        self.start, self.limit = self.end, limit
        last = min(max(self.best_length // 2, LEAST_FINAL), room)
        self.length = int(max(1, last if self.final else possible))
