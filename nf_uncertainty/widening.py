"""Making up for what trained members do not know that they do not know."""

import torch
from torch import Tensor, nn

from nf_uncertainty.features import thinned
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
TAILS = 0.2, 0.4, 0.6, 0.8
USUAL_TAILS, FAR_TAILS = 0.4, 0.7


class Widening(nn.Module):
    """Widens members in three ways, all after training and in base space.

    Noise fitted to the training rows is too small, so its variance is multiplied by `noise_gain`.

    Members that share data and weights err together, so their spread understates the error, and
    more so away from the data. A multiple of that spread is added as ignorance. On the data it
    makes the variance between members their sample variance. Identical members get none.

    Training rows hold no surprises, so a refined flow's base gets heavier `tails`.

    Args:
        strength: Multiplies the part that grows with the distance from the data.
    """

    radius: Tensor
    noise_gain: Tensor
    surplus: Tensor
    rows: Tensor
    tails: Tensor | None
    least_gain = 0.0

    def __init__(self, outputs: int, strength: float, refined: bool, gaussian: bool) -> None:
        super().__init__()
        # With several inputs, a new row among the old ones already has a novelty of about 1.
        self.strength, self.usual_novelty = strength, float(refined)
        heavy = refined and not gaussian
        self.register_buffer("tails", torch.tensor(USUAL_TAILS) if heavy else None)
        self.anchors = Stored()
        self.register_buffer("radius", torch.tensor(1.0))
        self.register_buffer("noise_gain", torch.ones(outputs))
        self.register_buffer("surplus", torch.zeros(outputs))
        self.register_buffer("rows", torch.tensor(1.0))

    def fit(self, x: Tensor) -> None:
        """Remember standardised training inputs (B, K), by a few rows that cover them all."""
        rows = thinned(x, MAX_ROWS)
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
        """Set `noise_gain` and `tails` by held-out rows.

        Returns how many times the expected gain that took.
        """
        z, expected = members.flow.to_base(y[None])[0], self._expected_gain()
        base, novelty = members.base.replace(spread=members.spread), self.novelty(x)
        if self.tails is not None:
            # Few rows seldom hold an outlier, so other tails have to earn their place.
            merits = []
            for tails in TAILS:
                self.tails.fill_(tails)
                fit = self._match(base, novelty, z).log_prob(z).mean(0).sum()
                merits.append(fit - ((tails - USUAL_TAILS) / TAILS[0]) ** 2)
            self.tails.fill_(TAILS[int(torch.stack(merits).argmax())])
        self._match(base, novelty, z)
        return float((self.noise_gain / expected).log().mean().exp())

    def calibrated(self, prefix: str) -> dict[str, Tensor]:
        """The entries of the state that `calibrate` sets."""
        found = {"noise_gain": self.noise_gain, "tails": self.tails}
        return {prefix + name: value for name, value in found.items() if value is not None}

    def _match(self, base: Members, novelty: Tensor, z: Tensor) -> Members:
        """Widen `base` until the normal scores of z have a variance of 1."""
        expected = self._expected_gain()
        self.noise_gain.copy_(expected)
        for _ in range(CALIBRATION_STEPS):
            wide = self._widen(base, novelty)
            levels = torch.special.ndtr((wide.flow.to_base(z)[0] - wide.loc) / wide.scale).mean(0)
            squares = torch.special.ndtri(levels).clamp(-MAX_SCORE, MAX_SCORE).square().sum(0)
            gain = (PRIOR_ROWS * expected + self.noise_gain * squares) / (PRIOR_ROWS + len(levels))
            gain = gain.clamp_min(self.least_gain)
            self.noise_gain.copy_(gain.where(self.surplus <= 0, gain.maximum(expected)))
        return self._widen(base, novelty)

    def _expected_gain(self) -> Tensor:
        fitted = FITTED_ROWS * self.anchors.rows.shape[1] ** 0.5
        return (1 + self.surplus / self.rows).clamp_min((1 + fitted / self.rows) ** 2)

    def novelty(self, x: Tensor) -> Tensor:
        """The squared distance (B,) to the data in units of `radius`, levelling off far away."""
        squared = squared_distance_to_nearest(x, self.anchors.rows) / self.radius.square()
        return squared / (1 + squared / MAX_NOVELTY)

    def forward(self, members: Members, x: Tensor) -> Members:
        return self._widen(members, self.novelty(x))

    def _widen(self, members: Members, novelty: Tensor) -> Members:
        noise = members.noise * self.noise_gain.sqrt()
        growth = self.strength * (novelty[:, None] - self.usual_novelty).clamp_min(0)
        tails = self.tails
        if tails is not None:
            # Away from the data, even the size of the error is uncertain.
            tails = tails + (FAR_TAILS - tails).clamp_min(0) * growth / (growth + 4)
        ignorance = members.ignorance
        if len(members) > 1:
            added = (1 / len(members) + growth * self.noise_gain) * members.spread
            ignorance = added if ignorance is None else ignorance + added
        elif ignorance is None:
            # One member cannot tell ignorance from noise, but it should not be sure either.
            far = (growth / MAX_NOVELTY).square() * members.spread
            noise = (noise.square() * (1 + LONE_GROWTH * growth) + far).sqrt()
        return members.replace(noise=noise, ignorance=ignorance, spread=members.spread, tails=tails)
