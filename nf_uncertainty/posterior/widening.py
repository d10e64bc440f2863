"""Making up for what trained members do not know that they do not know."""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.models.recipes import Recipe
from nf_uncertainty.networks.features import thinned
from nf_uncertainty.networks.mlp import Stored
from nf_uncertainty.posterior.geometry import spread_out, squared_distance_to_nearest

ANCHORS = 256
MAX_ROWS = 8192
MIN_RADIUS = 0.05
MAX_NOVELTY = 400.0
LONE_GROWTH = 0.05
MAX_SCORE = 4.0
CALIBRATION_STEPS = 6
TAILS = 0.2, 0.4, 0.6, 0.8
SHARED, SHARED_GROWTH, SLIGHT_SPREAD = 0.5, 0.3, 1e-6
FAR_TAILS = 0.7
FLOOR_ROWS, ERROR_GROWTH, MAX_NOISE_GROWTH = 100, 0.4, 2.0


class Prior(NamedTuple):
    """What is expected before any held-out row is seen.

    Args:
        fitted: Times √inputs, how many rows a fit uses up. This gives the expected gain.
        rows: How many held-out rows that expectation is worth.
        tails, tails_reach: The usual tails, and how far from them costs one nat.
    """

    fitted: float
    rows: int
    tails: float
    tails_reach: float


PRIOR, TABULAR_PRIOR = Prior(12, 10, 0.4, 0.2), Prior(4, 4, 0.6, 0.12)


class Widening(nn.Module):
    """Widens members in three ways, all after training and in base space.

    Noise fitted to the training rows is too small, so its variance is multiplied by `noise_gain`.
    Under the tabular recipe, `shared_share` of that rise counts as an error common to all members.
    It is a half, as in least squares: p numbers fitted to N rows leave 1 - p/N of the noise
    variance, and err by 1 + p/N of it on new rows.

    Members that share data and weights err together, so their spread understates the error, and
    more so away from the data. A multiple of that spread is added as ignorance. On the data it
    makes the variance between members their sample variance. Identical members get none.

    Training rows hold no surprises, so a refined flow's base gets heavier `tails`. Gaussians must
    stay Gaussians, and get more ignorance from their mean squared `error` instead.

    Args:
        strength: Multiplies the part that grows with the distance from the data.
    """

    radius: Tensor
    noise_gain: Tensor
    surplus: Tensor
    rows: Tensor
    tails: Tensor | None
    error: Tensor | None
    shared_share: Tensor | None
    least_gain = 0.0

    def __init__(self, outputs: int, strength: float, recipe: Recipe, gaussian: bool) -> None:
        super().__init__()
        # With several inputs, a new row among the old ones already has a novelty of about 1.
        self.strength, self.usual_novelty = strength, float(recipe.refined)
        self.prior = TABULAR_PRIOR if recipe.tabular else PRIOR
        heavy, floored = recipe.refined and not gaussian, recipe.refined and gaussian
        self.register_buffer("tails", torch.tensor(self.prior.tails) if heavy else None)
        self.register_buffer("error", torch.zeros(outputs) if floored else None)
        self.register_buffer("shared_share", torch.tensor(SHARED) if recipe.tabular else None)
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

    def calibrate(self, members: Members, x: Tensor, y: Tensor, seen: Tensor | None) -> float:
        """Set `noise_gain` and `tails` by held-out rows.

        New rows fit worse than training rows, whatever a lucky few may show. So the gain stays
        above that of the rows `seen`, if given, and else above `least_gain`.

        Returns how many times the expected gain that took.
        """
        z, expected = members.flow.to_base(y[None])[0], self._expected_gain()
        base, novelty = members.base.replace(spread=members.spread), self.novelty(x)
        least = self.least_gain if seen is None else seen * self._prior_gain()
        if self.tails is not None:
            # Few rows seldom hold an outlier, so other tails have to earn their place.
            merits = []
            for tails in TAILS:
                self.tails.fill_(tails)
                fit = self._match(base, novelty, z, least).log_prob(z).mean(0).sum()
                merits.append(fit - ((tails - self.prior.tails) / self.prior.tails_reach) ** 2)
            self.tails.fill_(TAILS[int(torch.stack(merits).argmax())])
        self._match(base, novelty, z, least)
        return float((self.noise_gain / expected).log().mean().exp())

    def gain_on(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        """The gain (D,) that these training rows would ask for."""
        probe, base = deepcopy(self), members.base.replace(spread=members.spread)
        # An earlier fit's gain is no part of it, or each further fit would multiply by it again.
        probe.surplus.zero_()
        probe._match(base, torch.zeros_like(x[:, 0]), members.flow.to_base(y[None])[0], 0.0)
        return probe.noise_gain

    def calibrated(self, prefix: str) -> dict[str, Tensor]:
        """The entries of the state that held-out rows set."""
        found = {"noise_gain": self.noise_gain, "tails": self.tails, "error": self.error}
        return {prefix + name: value for name, value in found.items() if value is not None}

    def _match(self, base: Members, novelty: Tensor, z: Tensor, least: Tensor | float) -> Members:
        """Widen `base` until the normal scores of z have a variance of 1."""
        expected = self._expected_gain()
        self.noise_gain.copy_(expected)
        for _ in range(CALIBRATION_STEPS):
            wide = self._widen(base, novelty)
            levels = torch.special.ndtr((wide.flow.to_base(z)[0] - wide.loc) / wide.scale).mean(0)
            squares = torch.special.ndtri(levels).clamp(-MAX_SCORE, MAX_SCORE).square().sum(0)
            weight = self.prior.rows
            gain = (weight * expected + self.noise_gain * squares) / (weight + len(levels))
            gain = gain.clamp_min(least)
            self.noise_gain.copy_(gain.where(self.surplus <= 0, gain.maximum(expected)))
        return self._widen(base, novelty)

    def _prior_gain(self) -> Tensor:
        fitted = self.prior.fitted * self.anchors.rows.shape[1] ** 0.5
        return (1 + fitted / self.rows) ** 2

    def _expected_gain(self) -> Tensor:
        return (1 + self.surplus / self.rows).clamp_min(self._prior_gain())

    def novelty(self, x: Tensor) -> Tensor:
        """The squared distance (B,) to the data in units of `radius`, levelling off far away."""
        squared = squared_distance_to_nearest(x, self.anchors.rows) / self.radius.square()
        return squared / (1 + squared / MAX_NOVELTY)

    def forward(self, members: Members, x: Tensor) -> Members:
        novelty = self.novelty(x)
        members = self._widen(members, novelty)
        if self.error is None or len(members) == 1:
            return members
        return members.with_ignorance(self._guarded(members, novelty, self.error))

    def _guarded(self, members: Members, novelty: Tensor, error: Tensor) -> Tensor:
        """The ignorance that allows for a jump, which may also happen where no row shows it.

        One member gets a floor. A floor under all would blur what the rows do show.
        """
        assert members.ignorance is not None
        variance = members.noise.square()
        common = error * _differing(members.spread, variance[0])
        first = variance[:1].maximum(common / (1 + self.rows / FLOOR_ROWS))
        floored = torch.cat([first, variance[1:]])
        ignorance = members.ignorance + (floored - variance)
        if self.shared_share is not None:
            return ignorance
        # Away from the data, members that share weights can agree and all be wrong.
        # The limit keeps them sharp in the gaps between rows that they fit exactly.
        step = (ERROR_GROWTH * common).minimum(MAX_NOISE_GROWTH * floored)
        return ignorance + self._growth(novelty) * step

    def _growth(self, novelty: Tensor) -> Tensor:
        return self.strength * (novelty[:, None] - self.usual_novelty).clamp_min(0)

    def _rise(self, variance: Tensor, spread: Tensor) -> Tensor:
        """The part of the raised `variance` that training rows cannot have shown."""
        gain = self.noise_gain.maximum(self._expected_gain())
        return variance * (1 - 1 / gain) * _differing(spread, variance)

    def _widen(self, members: Members, novelty: Tensor) -> Members:
        noise = members.noise * self.noise_gain.sqrt()
        growth, tails = self._growth(novelty), self.tails
        if tails is not None:
            # Away from the data, even the size of the error is uncertain.
            tails = tails + (FAR_TAILS - tails).clamp_min(0) * growth / (growth + 4)
        ignorance = members.ignorance
        if len(members) > 1:
            added = (1 / len(members) + growth * self.noise_gain) * members.spread
            if self.shared_share is not None:
                shared = self.shared_share * self._rise(noise.square(), members.spread)
                noise = (noise.square() - shared).sqrt()
                added = added + (1 + SHARED_GROWTH * growth) * shared
            ignorance = added if ignorance is None else ignorance + added
        elif ignorance is None:
            # One member cannot tell ignorance from noise, but it should not be sure either.
            far = (growth / MAX_NOVELTY).square() * members.spread
            noise = (noise.square() * (1 + LONE_GROWTH * growth) + far).sqrt()
        return members.replace(noise=noise, ignorance=ignorance, spread=members.spread, tails=tails)


def _differing(spread: Tensor, variance: Tensor) -> Tensor:
    """1, or 0 for identical members: they were made so, and stand for one known distribution."""
    return spread / (spread + SLIGHT_SPREAD * variance)
