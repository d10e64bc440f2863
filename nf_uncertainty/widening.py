"""Making up for what trained members do not know that they do not know."""

import torch
from torch import Tensor, nn

from nf_uncertainty.geometry import spread_out, squared_distance_to_nearest
from nf_uncertainty.members import Members
from nf_uncertainty.nn import Stored

ANCHORS = 256
MAX_ROWS = 8192
MIN_RADIUS = 0.05
MAX_NOVELTY = 400.0
FITTED_ROWS = 12
PRIOR_ROWS = 10
LONE_GROWTH = 0.05
MAX_SCORE = 4.0
CALIBRATION_STEPS = 6


class Widening(nn.Module):
    """Widens members in two ways, both after training and in base space.

    Noise fitted to the training rows is too small, so its variance is multiplied by `noise_gain`.

    Members that share data and weights err together, so their spread understates the error, and
    more so away from the data. A multiple of that spread is added as ignorance. On the data it
    makes the variance between members their sample variance. Identical members get none.

    Args:
        strength: Multiplies the part that grows with the distance from the data.
    """

    radius: Tensor
    noise_gain: Tensor
    surplus: Tensor
    rows: Tensor

    def __init__(self, outputs: int, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.anchors = Stored()
        self.register_buffer("radius", torch.tensor(1.0))
        self.register_buffer("noise_gain", torch.ones(outputs))
        self.register_buffer("surplus", torch.zeros(outputs))
        self.register_buffer("rows", torch.tensor(1.0))

    def fit(self, x: Tensor) -> None:
        """Remember standardised training inputs (B, K), by a few rows that cover them all."""
        rows = x[:: -(-len(x) // MAX_ROWS)]
        far = torch.full_like(rows[:, 0], torch.inf)
        anchors = rows if len(rows) <= ANCHORS else rows[spread_out(rows, ANCHORS, far)]
        self.anchors.set(anchors)
        # In many dimensions every new row is far from the old ones, so the radius follows how
        # far a training row is from the nearest anchor other than itself.
        distances = torch.cdist(rows, anchors, compute_mode="donot_use_mm_for_euclid_dist")
        usual = distances.where(distances > 0, torch.inf).amin(1).median()
        self.radius.copy_(usual.nan_to_num(posinf=0).clamp_min(MIN_RADIUS))
        self.rows.fill_(len(x))
        self.noise_gain.copy_(self._expected_gain())

    def keep_gain(self) -> None:
        """Before more training: rows that these weights have seen cannot show how sure to be."""
        self.surplus.copy_((self.noise_gain - 1) * self.rows)

    def calibrate(self, members: Members, x: Tensor, y: Tensor) -> float:
        """Set `noise_gain` so that the normal scores of held-out rows have a variance of 1.

        Returns how many times the expected gain that took.
        """
        z, expected = members.flow.to_base(y[None])[0], self._expected_gain()
        self.noise_gain.copy_(expected)
        for _ in range(CALIBRATION_STEPS):
            levels = torch.special.ndtr((z - members.loc) / self(members, x).scale).mean(0)
            squares = torch.special.ndtri(levels).clamp(-MAX_SCORE, MAX_SCORE).square().sum(0)
            gain = (PRIOR_ROWS * expected + self.noise_gain * squares) / (PRIOR_ROWS + len(y))
            self.noise_gain.copy_(gain.where(self.surplus <= 0, gain.maximum(expected)))
        return float((self.noise_gain / expected).log().mean().exp())

    def _expected_gain(self) -> Tensor:
        fitted = FITTED_ROWS * self.anchors.rows.shape[1] ** 0.5
        return (1 + self.surplus / self.rows).clamp_min((1 + fitted / self.rows) ** 2)

    def novelty(self, x: Tensor) -> Tensor:
        """The squared distance (B,) to the data in units of `radius`, levelling off far away."""
        squared = squared_distance_to_nearest(x, self.anchors.rows) / self.radius.square()
        return squared / (1 + squared / MAX_NOVELTY)

    def forward(self, members: Members, x: Tensor) -> Members:
        noise = members.noise * self.noise_gain.sqrt()
        growth = self.strength * self.novelty(x)[:, None]
        ignorance = members.ignorance
        if len(members) > 1:
            added = (1 / len(members) + growth * self.noise_gain) * members.spread
            ignorance = added if ignorance is None else ignorance + added
        elif ignorance is None:
            # One member cannot tell ignorance from noise, but it should not be sure either.
            far = (growth / MAX_NOVELTY).square() * members.spread
            noise = (noise.square() * (1 + LONE_GROWTH * growth) + far).sqrt()
        return Members(
            members.loc, noise, members.flow.steps, ignorance=ignorance, spread=members.spread
        )
