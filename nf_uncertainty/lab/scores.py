"""How good predictive distributions are on rows that they have not seen.

RMSE and coverage are those of the mean and the quantiles that `predict` writes. `metrics` estimates
the same two from samples, which is cheap enough for every round of a run.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from nf_uncertainty.distributions import Mixture
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.metrics.scores import covered, rmse
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.seeding import seeded

SAMPLES = 512
STEP_POINTS = 64
BLOCK_CELLS = 128
Predictive = Callable[[Tensor], Mixture]


class Scores(NamedTuple):
    """Values for each row (B,), and from `y` on for each row and target (B, D).

    Args:
        step_nll: -log of the mean density over the recording step around y. Unlike `nll`, it
            gains nothing from spikes at the values that get written down.
        level: The share of the prediction that lies below y.
    """

    nll: Tensor
    step_nll: Tensor
    y: Tensor
    mean: Tensor
    low: Tensor
    high: Tensor
    level: Tensor
    crps: Tensor

    @classmethod
    def join(cls, parts: Sequence[Scores]) -> Scores:
        return cls(*(torch.cat(field) for field in zip(*parts, strict=True)))

    @property
    def covered(self) -> Tensor:
        """Whether (B, D) y lies in the 90% interval."""
        return covered(self.y, self.low, self.high)

    def summary(self) -> dict[str, Tensor]:
        """The two likelihoods over all targets, and the other metrics for each (D,)."""
        return {
            "nll": self.nll.mean(),
            "step_nll": self.step_nll.mean(),
            "crps": self.crps.mean(0),
            "rmse": rmse(self.mean - self.y, 0),
            "coverage": self.covered.double().mean(0),
        }


def score(predictive: Predictive, rows: Rows, step: Tensor) -> Scores:
    """Score a model, or any function from x to a `Mixture`, given each target's recording step."""
    size = math.ceil(BLOCK_CELLS / len(step))
    blocks = zip(rows.x.split(size), rows.y.double().split(size), strict=True)
    # The middles of equal parts of the step, in each target.
    offsets = SobolEngine(len(step)).draw(STEP_POINTS, dtype=torch.float64) + 0.5 / STEP_POINTS
    offsets = (offsets[:, None] - 0.5) * step
    with torch.no_grad(), seeded(0):
        return Scores.join([_score_block(predictive(x), y, offsets) for x, y in blocks])


def gaussian(mean: Tensor, std: Tensor) -> Mixture:
    """Independent normal distributions with these means (B, D)."""
    return Mixture(Members(mean[None], std.expand_as(mean)[None]))


def baseline(train_y: Tensor) -> Predictive:
    """Ignores the inputs: a normal distribution for each target, fitted to the training rows."""
    std, mean = torch.std_mean(train_y.double(), 0)
    return lambda x: gaussian(mean.expand(len(x), -1), std.where(std > 0, 1.0))


def _score_block(predicted: Mixture, y: Tensor, offsets: Tensor) -> Scores:
    summary = predicted.summary((0.05, 0.95))
    errors = (predicted.sample(torch.Size([SAMPLES])) - y).sort(0).values
    # E|X - X'| / 2 without bias, from the order of the samples.
    weights = (2 * torch.arange(SAMPLES) - SAMPLES + 1).double() / (SAMPLES * (SAMPLES - 1))
    crps = errors.abs().mean(0) - torch.tensordot(weights, errors, 1)
    step_nll = math.log(len(offsets)) - predicted.log_prob(y + offsets).logsumexp(0)
    level = (errors < 0).double().mean(0)
    low, high = summary.quantiles
    return Scores(-predicted.log_prob(y), step_nll, y, summary.mean, low, high, level, crps)
