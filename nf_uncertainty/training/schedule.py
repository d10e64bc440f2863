"""When to take large steps, when small ones, and when to stop."""

import math
from dataclasses import dataclass, field

from torch import Tensor

WARM_UP = 10
LEAST_FINAL = 100
PATIENT_UNTIL = 800
LAST_CYCLE = 12800
MIN_GAIN = 0.003
MIN_EVIDENCE = 1.5
PRICED_ROWS = 500


@dataclass(frozen=True)
class Pace:
    """The part of a recipe that says how fast to train, and for how long.

    Args:
        lr: The highest learning rate.
        soap: Use `Soap` instead of AdamW.
        memorises: The networks learn rows by heart if they see them for long, and never get over
            it. `Course` and active learning then take care.
        first_cycle, step_price: The first length and the `price` of a `Search`.
        first_steps, round_steps: The steps of active learning's first round, and of a later one.
        many_outputs: From so many outputs on, both halve: a step costs more, and the mean overfits
            sooner.
        hold_out: With several inputs, hold rows out in those rounds too.
    """

    lr: float = 0.004
    soap: bool = True
    memorises: bool = True
    first_cycle: int = 200
    step_price: float = 0.0
    first_steps: int = 2000
    round_steps: int = 100
    many_outputs: int | None = 8
    hold_out: bool = True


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
        best_weights: All that is needed to go back to the best cycle's end. In the final cycle,
            only the posterior's notes on it.
    """

    seed: int = 0
    limit: float = math.inf
    final: bool = False
    price: float = 0.0
    best_loss: float = math.inf
    best_length: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def begin(cls, step: int, limit: float, seed: int, fixed: int | None, pace: Pace) -> Search:
        """Plan the first cycle. It is the only one if steps are `fixed` or `limit` is very near."""
        room = limit - step
        if fixed is None and room >= 3 * WARM_UP:
            first = int(min(pace.first_cycle, room * 2 / 3))
            return cls(step, first, seed, limit, price=pace.step_price)
        return cls(step, int(max(1, min(fixed or math.inf, room))), seed, limit, final=True)

    @property
    def polishing(self) -> bool:
        """Whether this is the last cycle after others."""
        return self.final and self.best_loss < math.inf

    def repeat(self, limit: float) -> bool:
        """Forget all cycles and plan this one again, if `limit` leaves room for it and a last."""
        if self.final or limit - self.end < 1.5 * self.length:
            return False
        self.start, self.best_loss, self.best_weights = self.end, math.inf, {}
        return True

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
