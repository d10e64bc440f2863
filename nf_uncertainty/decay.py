"""How much weight decay the data calls for."""

from dataclasses import dataclass

MAX_DECAY = 20.0
MAX_INPUT_FACTOR = 50.0
MIN_REFINED_BOOST, MAX_BOOST = 2.0, 30.0
TOLERATED_EXCESS = 1.5


@dataclass
class WeightDecay:
    """Like a prior, it fades with more rows.

    More inputs give a network more ways to learn its rows by heart. So with several, the decay
    grows with their number, and with a `boost` that follows the overfitting seen on held-out rows.

    Args:
        base: The decay for 200 rows of one input.
    """

    base: float
    boost: float = 4.0

    def __call__(self, rows: int, inputs: int, strength: float, refined: bool) -> float:
        """The decay of weights that ask for `strength` times the usual; 0 asks for none."""
        decay = self.base * (200 / max(rows, 10)) ** 1.2
        if strength and inputs > 1:
            factor = min(inputs**1.5, MAX_INPUT_FACTOR)
            strength = self.boost * (strength * factor if refined else max(strength, factor))
        return min(decay * strength, MAX_DECAY)

    def respond(self, excess: float, refined: bool) -> None:
        """Follow up on held-out rows that were `excess` times noisier than expected."""
        change = min(max(excess / TOLERATED_EXCESS, 0.5), 9) ** 0.5
        self.boost = min(max(self.boost * change, MIN_REFINED_BOOST if refined else 1), MAX_BOOST)
