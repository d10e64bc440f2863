"""How much the data calls for holding a network back."""

from dataclasses import dataclass

from torch import Tensor

from nf_uncertainty.models.recipes import Recipe

MAX_DECAY, MAX_TABULAR_DECAY = 20.0, 3.0
MAX_INPUT_FACTOR = 50.0
MIN_REFINED_BOOST, USUAL_BOOST, MAX_BOOST = 2.0, 4.0, 30.0
TOLERATED_EXCESS = 1.5
SPARSITY, MAX_SCARCITY = 0.05, 9
PLENTY = 1000
JITTER = 0.4
PIECE_JITTER, PIECE_JITTER_ROWS = 4.0, 5000
USUAL_ERROR = 0.16
MIN_CAUTION, MAX_CAUTION = 0.01, 1.5


@dataclass
class Regulariser:
    """The strengths of weight decay, the lasso and jitter. Like a prior, they fade with more rows.

    More inputs give a network more ways to learn its rows by heart. So with several, the decay
    grows with their number.

    Args:
        base: The decay for 200 rows of one input.
        boost: Follows the overfitting seen on held-out rows.
        caution: Follows the size of their errors, under the tabular recipe. What keeps a network
            from fitting large noise would keep it from ever fitting a nearly exact target.
    """

    base: float
    boost: float = USUAL_BOOST
    caution: float = 1.0

    def decay(self, rows: int, inputs: int, strength: float, recipe: Recipe) -> float:
        """The decay of weights that ask for `strength` times the usual; 0 asks for none."""
        decay = self.base * (200 / max(rows, 10)) ** 1.2
        if strength and inputs > 1:
            factor = min(inputs**1.5, MAX_INPUT_FACTOR)
            strength = self.boost * (strength * factor if recipe.refined else max(strength, factor))
        return min(
            decay * strength * self.caution, MAX_TABULAR_DECAY if recipe.tabular else MAX_DECAY
        )

    def lasso(self, rows: int) -> float:
        return SPARSITY * (min(PLENTY / rows, MAX_SCARCITY) * self.caution) ** 0.5

    def jitter(self, rows: int) -> tuple[float, float]:
        """The noise on hidden units, relative to their values, and that on `Pieces`."""
        fading = min(PLENTY / rows, 1) ** 0.25 * (self.boost / USUAL_BOOST) ** 0.5
        hidden = JITTER * min(self.caution**1.5 * fading, 1)
        # With many rows, decay and lasso have faded, and no longer keep needless pieces unused.
        return hidden, hidden * PIECE_JITTER * min(rows / PIECE_JITTER_ROWS, 1)

    def respond(self, excess: float, errors: Tensor, recipe: Recipe) -> None:
        """Follow up on held-out rows.

        Args:
            excess: How many times noisier they were than expected.
            errors: Their residuals, in standard units.
        """
        change = min(max(excess / TOLERATED_EXCESS, 0.5), 9) ** 0.5
        least = MIN_REFINED_BOOST if recipe.refined else 1
        self.boost = min(max(self.boost * change, least), MAX_BOOST)
        if recipe.tabular:
            typical = float((errors.abs() + 1e-5).log().mean().exp())
            self.caution = min(max(typical / USUAL_ERROR, MIN_CAUTION), MAX_CAUTION)
