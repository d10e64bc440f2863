"""How much the data calls for holding a network back."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from nf_uncertainty.training.recording import recording_step

MAX_INPUT_FACTOR = 50.0
USUAL_BOOST, MAX_BOOST = 4.0, 30.0
TOLERATED_EXCESS = 1.5
SPARSITY, MAX_SCARCITY = 0.05, 9
PLENTY = 1000
JITTER = 0.4
PIECE_JITTER, PIECE_JITTER_ROWS = 4.0, 5000
USUAL_ERROR = 0.16
MIN_CAUTION, MAX_CAUTION = 0.01, 1.5


@dataclass(frozen=True)
class RegulariserSettings:
    """The part of a recipe that holds a network back.

    Args:
        lasso, jitter, dither: Whether each is used.
        max_decay, least_boost: Limits on the weight decay, and on the `boost`.
        compound: The decay that a network asks for multiplies that of many inputs. Otherwise the
            larger one holds.
        cautious: Whether `caution` follows the held-out errors.
        blur_rows: On this many rows the blur is twice the usual.
        max_blur: Its limit. The scale grows to hold the blur, so one near the whole scale would
            grow without end.
    """

    lasso: bool = True
    jitter: bool = False
    dither: bool = True
    max_decay: float = 20.0
    least_boost: float = 2.0
    compound: bool = True
    cautious: bool = False
    blur_rows: int = 300
    max_blur: float | None = 0.4


@dataclass
class Regulariser:
    """Weight decay, the lasso, jitter, blur and dither. Like a prior, most fade with more rows.

    More inputs give a network more ways to learn its rows by heart. So with several, the decay
    grows with their number.

    Args:
        base: The decay for 200 rows of one input.
        boost: Follows the overfitting seen on held-out rows.
        caution: Follows the size of their errors. What keeps a network from fitting large noise
            would keep it from ever fitting a nearly exact target.
        rows, inputs: How many training rows there are, and features in each.
        step: The step (D,) of the grid that the targets are spread over, if there is one.
    """

    base: float
    settings: RegulariserSettings = field(default_factory=RegulariserSettings)
    boost: float = USUAL_BOOST
    caution: float = 1.0
    rows: int = 1
    inputs: int = 1
    step: Tensor | None = None

    def note(self, y: Tensor, rows: int) -> None:
        """Adapt to so many training `rows`, of which y has the targets or a sample."""
        step = recording_step(y) if self.settings.dither else torch.zeros(1)
        self.rows, self.step = rows, step if step.any() else None

    def decay(self, strength: float) -> float:
        """The decay of weights that ask for `strength` times the usual; 0 asks for none."""
        decay = self.base * (200 / max(self.rows, 10)) ** 1.2
        if strength and self.inputs > 1:
            factor = min(self.inputs**1.5, MAX_INPUT_FACTOR)
            joint = strength * factor if self.settings.compound else max(strength, factor)
            strength = self.boost * joint
        return min(decay * strength * self.caution, self.settings.max_decay)

    def lasso(self) -> float:
        return SPARSITY * (min(PLENTY / self.rows, MAX_SCARCITY) * self.caution) ** 0.5

    def jitter(self) -> tuple[float, float]:
        """The noise on hidden units, relative to their values, and that on `Pieces`."""
        fading = min(PLENTY / self.rows, 1) ** 0.25 * (self.boost / USUAL_BOOST) ** 0.5
        hidden = JITTER * min(self.caution**1.5 * fading, 1)
        # With many rows, decay and lasso have faded, and no longer keep needless pieces unused.
        return hidden, hidden * PIECE_JITTER * min(self.rows / PIECE_JITTER_ROWS, 1)

    def blur(self, scale: Tensor, strength: float) -> Tensor:
        """Noise (B, D) to add to the targets, given the members' scales (M, B, D)."""
        typical, rows = scale.detach().log().mean((0, 1)).exp(), max(self.rows, 10)
        strength *= 1 + self.settings.blur_rows / max(rows, 100)
        strength = min(strength, (self.settings.max_blur or math.inf) * rows)
        return torch.randn_like(scale[0]) * (typical * strength / rows)

    def respond(self, excess: float, errors: Tensor) -> None:
        """Follow up on held-out rows.

        Args:
            excess: How many times noisier they were than expected.
            errors: Their residuals, in standard units.
        """
        change = min(max(excess / TOLERATED_EXCESS, 0.5), 9) ** 0.5
        self.boost = min(max(self.boost * change, self.settings.least_boost), MAX_BOOST)
        if self.settings.cautious:
            typical = float((errors.abs() + 1e-5).log().mean().exp())
            self.caution = min(max(typical / USUAL_ERROR, MIN_CAUTION), MAX_CAUTION)
