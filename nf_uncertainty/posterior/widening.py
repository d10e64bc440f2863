"""Making up for what trained members do not know that they do not know."""

from copy import deepcopy

import torch
from torch import Tensor

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.posterior.base import Evidence, Posterior, Seen
from nf_uncertainty.posterior.geometry import spread_out, squared_distance_to_nearest
from nf_uncertainty.posterior.settings import WideningSettings
from nf_uncertainty.runtime.modules import Stored

ANCHORS = 256
MIN_RADIUS = 0.05
MAX_SCORE = 4.0
CALIBRATION_STEPS = 6
TAILS = 0.2, 0.4, 0.6, 0.8


class Widening(Posterior):
    """Widens members in three ways, all after training and in base space.

    Noise fitted to the training rows is too small, so its variance is multiplied by `noise_gain`.
    A `shared_share` of that rise may count as an error common to all members.
    A half is as in least squares: p numbers fitted to N rows leave 1 - p/N of the noise
    variance, and err by 1 + p/N of it on new rows.

    Members that share data and weights err together, so their spread understates the error, and
    more so away from the data. A multiple of that spread is added as ignorance. On the data it
    makes the variance between members their sample variance. Identical members get none.

    Training rows hold no surprises, so a flow's base gets heavier `tails`. Gaussians must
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

    def __init__(
        self, outputs: int, strength: float, settings: WideningSettings, gaussian: bool
    ) -> None:
        super().__init__()
        self.strength, self.settings = strength, settings
        modal = not gaussian and outputs <= settings.least_gain_outputs
        self.least_gain = settings.least_gain if modal else 0.0
        heavy, floored = settings.tails and not gaussian, settings.floor_rows and gaussian
        self.register_buffer("tails", torch.tensor(settings.tails) if heavy else None)
        self.register_buffer("error", torch.zeros(outputs) if floored else None)
        self.anchors = Stored()
        self.register_buffer("radius", torch.tensor(1.0))
        self.register_buffer("noise_gain", torch.ones(outputs))
        self.register_buffer("surplus", torch.zeros(outputs))
        self.register_buffer("rows", torch.tensor(1.0))

    def reopen(self) -> None:
        """Keep the gain: rows that these weights have seen cannot show how sure to be."""
        self.surplus.copy_((self.noise_gain - 1) * self.rows)

    def observe(self, x: Tensor, rows: int) -> None:
        self.locate(x)
        self.rows.fill_(rows)
        self.noise_gain.copy_(self._expected_gain())

    def locate(self, x: Tensor) -> None:
        """Remember the training rows by a few that cover them all."""
        far = torch.full_like(x[:, 0], torch.inf)
        anchors = x if len(x) <= ANCHORS else x[spread_out(x, ANCHORS, far)]
        self.anchors.set(anchors)
        # In many dimensions every new row is far from the old ones, so the radius follows how
        # far a training row is from the nearest anchor other than itself.
        distances = torch.cdist(x, anchors, compute_mode="donot_use_mm_for_euclid_dist")
        usual = distances.where(distances > 0, torch.inf).amin(1).median()
        self.radius.copy_(usual.nan_to_num(posinf=0).clamp_min(MIN_RADIUS))

    def calibrate(self, held: Evidence, seen: Seen) -> float:
        """Set `noise_gain`, `tails` and `error`.

        New rows fit worse than training rows, whatever a lucky few may show. So the gain stays
        above that of the rows `seen`, or else above `least_gain`.
        """
        (members, x, y), settings = held, self.settings
        z, expected = members.flow.to_base(y[None])[0], self._expected_gain()
        base, novelty = members.base.replace(spread=members.spread), self.novelty(x)
        least: Tensor | float = self.least_gain
        if settings.above_seen:
            least = self._gain_on(seen()) * self._prior_gain()
        if self.tails is not None and settings.tails:
            # Few rows seldom hold an outlier, so other tails have to earn their place.
            merits = []
            for tails in TAILS:
                self.tails.fill_(tails)
                fit = self._match(base, novelty, z, least).log_prob(z).mean(0).sum()
                merits.append(fit - ((tails - settings.tails) / settings.tails_reach) ** 2)
            self.tails.fill_(TAILS[int(torch.stack(merits).argmax())])
        self._match(base, novelty, z, least)
        if self.error is not None:
            # The few held-out rows may lack a rare jump that the others show.
            squares = (rows.errors.square().mean(0) for rows in (held, seen()))
            self.error.copy_(torch.maximum(*squares))
        return float((self.noise_gain / expected).log().mean().exp())

    def calibrated(self) -> dict[str, Tensor]:
        found = {"noise_gain": self.noise_gain, "tails": self.tails, "error": self.error}
        return {name: value for name, value in found.items() if value is not None}

    def settle(self, seen: Seen, flattery: float) -> dict[str, Tensor]:
        # A gain that was kept from an earlier fit allows for the flattery already.
        self.noise_gain *= 1 + (self.surplus <= 0) * flattery
        return {"optimism": (self.noise_gain / self._gain_on(seen())).clamp_min(1)}

    def follow(self, seen: Seen, notes: dict[str, Tensor]) -> None:
        """The members' widths have changed, and the gain changes with them."""
        self.noise_gain.copy_(notes["optimism"].to(self.noise_gain) * self._gain_on(seen()))

    def _gain_on(self, rows: Evidence) -> Tensor:
        """The gain (D,) that these training rows would ask for."""
        members, x, y = rows
        probe, base = deepcopy(self), members.base.replace(spread=members.spread)
        # An earlier fit's gain is no part of it, or each further fit would multiply by it again.
        probe.surplus.zero_()
        probe._match(base, torch.zeros_like(x[:, 0]), members.flow.to_base(y[None])[0], 0.0)
        return probe.noise_gain

    def _match(self, base: Members, novelty: Tensor, z: Tensor, least: Tensor | float) -> Members:
        """Widen `base` until the normal scores of z have a variance of 1."""
        expected = self._expected_gain()
        self.noise_gain.copy_(expected)
        for _ in range(CALIBRATION_STEPS):
            wide = self._widen(base, novelty)
            levels = torch.special.ndtr((wide.flow.to_base(z)[0] - wide.loc) / wide.scale).mean(0)
            squares = torch.special.ndtri(levels).clamp(-MAX_SCORE, MAX_SCORE).square().sum(0)
            weight = self.settings.prior_rows
            gain = (weight * expected + self.noise_gain * squares) / (weight + len(levels))
            gain = gain.clamp_min(least)
            self.noise_gain.copy_(gain.where(self.surplus <= 0, gain.maximum(expected)))
        return self._widen(base, novelty)

    def _prior_gain(self) -> Tensor:
        fitted = self.settings.fitted * self.anchors.rows.shape[1] ** 0.5
        return (1 + fitted / self.rows) ** 2

    def _expected_gain(self) -> Tensor:
        return (1 + self.surplus / self.rows).clamp_min(self._prior_gain())

    def novelty(self, x: Tensor) -> Tensor:
        """The squared distance (B,) to the data in units of `radius`, levelling off far away."""
        squared = squared_distance_to_nearest(x, self.anchors.rows) / self.radius.square()
        return squared / (1 + squared / self.settings.max_novelty)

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
        settings = self.settings
        assert members.ignorance is not None
        assert settings.floor_rows is not None
        variance = members.noise.square()
        common = error * self._differing(members.spread, variance[0])
        first = variance[:1].maximum(common / (1 + self.rows / settings.floor_rows))
        floored = torch.cat([first, variance[1:]])
        ignorance = members.ignorance + (floored - variance)
        if not settings.error_growth:
            return ignorance
        # Away from the data, members that share weights can agree and all be wrong.
        # The limit keeps them sharp in the gaps between rows that they fit exactly.
        step = (settings.error_growth * common).minimum(settings.max_noise_growth * floored)
        return ignorance + self._growth(novelty) * step

    def _growth(self, novelty: Tensor) -> Tensor:
        return self.strength * (novelty[:, None] - self.settings.usual_novelty).clamp_min(0)

    def _rise(self, variance: Tensor, spread: Tensor) -> Tensor:
        """The part of the raised `variance` that training rows cannot have shown."""
        gain = self.noise_gain.maximum(self._expected_gain())
        return variance * (1 - 1 / gain) * self._differing(spread, variance)

    def _widen(self, members: Members, novelty: Tensor) -> Members:
        noise, settings = members.noise * self.noise_gain.sqrt(), self.settings
        growth, tails = self._growth(novelty), self.tails
        if tails is not None:
            # Away from the data, even the size of the error is uncertain.
            tails = tails + (settings.far_tails - tails).clamp_min(0) * growth / (growth + 4)
        ignorance = members.ignorance
        if len(members) > 1:
            added = (1 / len(members) + growth * self.noise_gain) * members.spread
            if settings.shared_share:
                shared = settings.shared_share * self._rise(noise.square(), members.spread)
                noise = (noise.square() - shared).sqrt()
                added = added + (1 + settings.shared_growth * growth) * shared
            ignorance = added if ignorance is None else ignorance + added
        elif ignorance is None:
            # One member cannot tell ignorance from noise, but it should not be sure either.
            far = (growth / settings.max_novelty).square() * members.spread
            noise = (noise.square() * (1 + settings.lone_growth * growth) + far).sqrt()
        return members.replace(noise=noise, ignorance=ignorance, spread=members.spread, tails=tails)

    def _differing(self, spread: Tensor, variance: Tensor) -> Tensor:
        """1, or 0 for identical members: they were made so, and stand for a known distribution."""
        return spread / (spread + self.settings.slight_spread * variance)
