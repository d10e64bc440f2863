"""The members of an ensemble, as one batched distribution."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from nf_uncertainty.distributions import quadrature
from nf_uncertainty.distributions.bijections import Bijection, Chain, Tails, Units
from nf_uncertainty.runtime.precision import without_autocast
from nf_uncertainty.runtime.seeding import turn

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


def spread(offsets: Tensor, unit: Tensor) -> Tensor:
    """The sample variance (B, D) of the members' centres, from their `offsets` in base units.

    One member has none, and gets the variance of all targets instead: that is one `unit` squared.
    """
    if len(offsets) == 1:
        return unit[0].square()
    return offsets.square().sum(0) / (len(offsets) - 1)


class Members(Distribution):
    """M distributions for each of B rows: a diagonal Gaussian base, sent through a flow.

    The batch shape is (M, B) and the event shape (D,).

    Args:
        loc: Means of the base (M, B, D).
        noise: Its standard deviations without ignorance; broadcasts to `loc`.
        flow: Maps from the targets to the base. Without any, the members are Gaussians.
        ignorance: Variance of an unknown shift of the base. It counts as epistemic.
        tails: How heavy (B, 1) the base's tails are made, by one more map before `flow`.
        spread: See `spread`. Only members that do not differ by `loc` need to give it.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        noise: Tensor,
        flow: Sequence[Bijection] = (),
        *,
        ignorance: Tensor | None = None,
        spread: Tensor | None = None,
        tails: Tensor | None = None,
    ) -> None:
        self.loc, self.noise = loc, noise.expand_as(loc)
        self.steps, self.ignorance, self._spread, self.tails = tuple(flow), ignorance, spread, tails
        self.scale = self.noise if ignorance is None else (self.noise.square() + ignorance).sqrt()
        super().__init__(loc.shape[:2], loc.shape[2:], validate_args=False)

    @cached_property
    def flow(self) -> Chain:
        if self.tails is None:
            return Chain(*self.steps)
        # Measured in the width of the whole base, or the tails would blow up a widened one.
        width = (self.scale.square() + self.loc.square()).mean(0, keepdim=True).sqrt()
        return Chain(*self.steps, Tails(width / self.tails))

    def replace(self, **changes: Any) -> Members:
        """A copy with other values for some of the constructor's arguments."""
        own: dict[str, Any] = {"loc": self.loc, "noise": self.noise, "flow": self.steps}
        own |= {"ignorance": self.ignorance, "spread": self._spread, "tails": self.tails}
        return Members(**own | changes)

    def __len__(self) -> int:
        return len(self.loc)

    @property
    def spread(self) -> Tensor:
        if self._spread is not None:
            return self._spread
        return spread(self.loc - self.loc.mean(0), torch.ones_like(self.loc))

    @property
    def gaussian(self) -> bool:
        return all(isinstance(step, Units) for step in self.flow.steps)

    @property
    def base(self) -> Members:
        """The same members without their flow."""
        return self.replace(flow=(), tails=None)

    def with_ignorance(self, ignorance: Tensor | None) -> Members:
        return self.replace(ignorance=ignorance)

    def in_units(self, units: Units) -> Members:
        return self.replace(flow=(units, *self.steps))

    @without_autocast
    def log_prob(self, value: Tensor) -> Tensor:
        """Log densities (..., M, B) of targets (B, D), or (..., M, B, D) where M may be 1."""
        z, log_det = self.flow.to_base(value if value.dim() > 2 else value[None])
        normalizer = self.scale.log().sum(-1) + self.loc.shape[-1] * HALF_LOG_TAU
        squares = ((z - self.loc) / self.scale).square()
        # Summing over an axis of one is far slower than dropping it.
        squares = squares.squeeze(-1) if squares.shape[-1] == 1 else squares.sum(-1)
        return torch.add(log_det - normalizer, squares, alpha=-0.5)

    @without_autocast
    def at(self, normal: Tensor) -> Tensor:
        """The targets (..., M, B, D) that standard normal values stand for."""
        return self.flow.from_base(self.loc.addcmul(self.scale, normal))[0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with turn():
            normal = self.loc.new_empty(*sample_shape, *self.loc.shape).normal_()
        return self.at(normal)

    def nodes(self) -> Tensor:
        """The targets (points, M, B, D) that quadrature looks at."""
        return self.at(quadrature.rule(quadrature.FINE, self.loc)[0])

    @without_autocast
    def moments(
        self, nodes: Tensor | None = None, limits: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each member's mean and variance (M, B, D): closed forms, or quadrature under a flow.

        Args:
            nodes: The `nodes` of members in standard units, if they are at hand.
            limits: The lowest and highest values (2, B, D), to which such members are clipped.
        """
        steps = self.flow.steps
        if steps and isinstance(units := steps[0], Units):
            mean, variance = self.replace(flow=self.steps[1:]).moments()
            return units.from_base(mean)[0], (variance * units.scale.square()).to(units.outer)
        if not steps and limits is None:
            return self.loc, self.scale.square()
        values = self.nodes() if nodes is None else nodes
        values = values if limits is None else values.clamp(*limits)
        weights = quadrature.rule(quadrature.FINE, self.loc)[1][..., None]
        mean = (weights * values).sum(0)
        return mean, (weights * (values - mean).square()).sum(0)

    @property
    def mean(self) -> Tensor:
        return self.moments()[0]

    @property
    def variance(self) -> Tensor:
        return self.moments()[1]

    def base_entropy(self) -> Tensor:
        """½ log det(2πeΣ) of each member's base (M, B)."""
        return self.scale.log().sum(-1) + self.loc.shape[-1] * (HALF_LOG_TAU + 0.5)

    @without_autocast
    def entropy(self, points: int | None = None) -> Tensor:
        """Each member's entropy (M, B): the base's, less the expected log |det dz/dy|."""
        if self.gaussian:
            return self.base_entropy() - self.flow.from_base(self.loc)[1]
        normal, weights = quadrature.rule(points or quadrature.for_entropy(len(self)), self.loc)
        _, log_det = self.flow.from_base(self.loc.addcmul(self.scale, normal))
        return self.base_entropy() - (weights * log_det).sum(0)
