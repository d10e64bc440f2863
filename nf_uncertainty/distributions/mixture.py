"""The predictive distribution that every model returns."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn import functional as F

from nf_uncertainty.distributions import information
from nf_uncertainty.distributions.bijections import Units
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.distributions.quantiles import quantiles
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime import seeding
from nf_uncertainty.runtime.precision import without_autocast


class Prediction(NamedTuple):
    """Summaries of each output (B, D), with std² = aleatoric_std² + epistemic_std².

    `quantiles` has shape (levels, B, D).
    """

    mean: Tensor
    std: Tensor
    aleatoric_std: Tensor
    epistemic_std: Tensor
    quantiles: Tensor


class Mixture(Distribution):
    """An equal mixture of members, with batch shape (B,) and event shape (D,).

    Args:
        standard: The members, in standard units.
        units: The map from the user's units to those. Without it they are the same.
        bounds: The lowest and highest targets (2, D). Draws, moments and quantiles are clipped to
            them. Densities and entropies are those of the value before it is clipped.

    Example:
        Two members that never overlap leave one bit unknown.

        >>> pair = Mixture(Members(torch.tensor([[[-9.0]], [[9.0]]]), torch.tensor(2.0)))
        >>> pair.aleatoric(), pair.epistemic()
        (tensor([2.1121]), tensor([0.6931]))
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, standard: Members, units: Units | None = None, bounds: Tensor | None = None
    ) -> None:
        loc = standard.loc
        if units is None:
            ones = loc.new_ones(loc.shape[-1], dtype=torch.float64)
            units = Units(0 * ones, ones, loc.dtype, loc.dtype)
        self.standard, self.units, self.bounds = standard, units, bounds
        super().__init__(loc.shape[1:2], loc.shape[2:], validate_args=False)

    @cached_property
    def members(self) -> Members:
        """The members in the user's units, with batch shape (M, B)."""
        return self.standard.in_units(self.units)

    @without_autocast
    def log_prob(self, value: Tensor) -> Tensor:
        """Log densities (..., B) of targets (..., B, D)."""
        value = torch.as_tensor(value, device=self.standard.loc.device)
        if value.dim() < 2 or value.shape[-1:] != self.event_shape:
            expected = f"(..., {self.batch_shape[0]}, {self.event_shape[0]})"
            raise InputError(f"y must have shape {expected}, got {tuple(value.shape)}")
        value = value.expand(*value.shape[:-2], *self.batch_shape, -1)
        log_probs = self.members.log_prob(value.unsqueeze(-3))
        return (log_probs.logsumexp(-2) - math.log(len(self.standard))).to(self.units.outer)

    @without_autocast
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws (*sample_shape, B, D) that carry gradients, each from a random member."""
        members, samples = self.standard, math.prod(sample_shape)
        count, rows, outputs = members.loc.shape
        device = members.loc.device
        if members.flow.shared:
            with seeding.turn():
                chosen = torch.randint(count, (samples, rows, 1), device=device)
                chosen = chosen.expand(-1, -1, outputs)
                loc, scale = members.loc.gather(0, chosen), members.scale.gather(0, chosen)
                normal = torch.randn_like(loc)
            draws = members.flow.from_base(loc.addcmul(scale, normal)[:, None])[0]
        else:
            # All rows share one list of members, each row rotated by a shift of its own. Every
            # member then has to draw only a little more than its share.
            with seeding.turn():
                listed = torch.randint(count, (samples, 1), device=device)
                chosen = (listed + torch.randint(count, (rows,), device=device)) % count
            turn = F.one_hot(listed[:, 0], count).cumsum(0).gather(1, listed) - 1
            # A compiled graph cannot take a size from the draws.
            share = samples if torch.compiler.is_compiling() else int(turn.max()) + 1
            pool = members.rsample((share,)).flatten(0, 1)
            draws = pool.gather(0, (turn * count + chosen)[..., None].expand(-1, -1, outputs))
        return self._targets(draws).reshape(*sample_shape, rows, outputs)

    @without_autocast
    def draw(self, member: Tensor, shift: Tensor, noise: Tensor) -> Tensor:
        """The targets (B, D) of each row's `member` (B,), given two standard normal draws (B, D).

        `shift` says where the member's ignorance has moved its base.
        """
        members = self.standard
        base = members.loc.addcmul(members.noise, noise.to(members.loc))
        if members.ignorance is not None:
            # The root's slope is infinite at 0, which identical members reach.
            base = base.addcmul((members.ignorance + 1e-30).sqrt(), shift.to(base))
        index = member.to(base.device).view(1, -1, 1).expand(1, -1, base.shape[-1])
        if members.flow.shared:
            values = members.flow.from_base(base.gather(0, index))[0]
        else:
            values = members.flow.from_base(base)[0].gather(0, index)
        return self._targets(values[0])

    @without_autocast
    def aleatoric(self) -> Tensor:
        """The members' mean entropy (B,) once the shift that their ignorance makes is known."""
        entropy = self.standard.entropy().mean(0) - information.within_members(self.standard)
        return entropy.to(self.units.outer) - self.units.log_det

    @without_autocast
    def epistemic(self, *, in_base: bool = True, samples: int | None = None) -> Tensor:
        """Total less aleatoric entropy (B,), in nats.

        Args:
            in_base: Compare members that share a flow before that flow, which is cheaper and
                gives the same mutual information.
            samples: Use the paper's Monte Carlo estimator with this many draws.
        """
        members = self.standard
        compared = members.base if in_base and members.flow.shared else members
        if samples is None or len(members) == 1:
            between = information.between_members(compared)
        else:
            between = information.sampled_between_members(compared, samples)
        return (between + information.within_members(members)).to(self.units.outer)

    def entropy(self) -> Tensor:
        return self.aleatoric() + self.epistemic()

    @without_autocast
    def summary(self, levels: Sequence[float] = ()) -> Prediction:
        """The mean, the quantiles at `levels`, and the variance split by its total law."""
        members = self.standard
        # Coupled outputs cost network calls for each point, so moments and quantiles share theirs.
        nodes = None if members.flow.elementwise else members.nodes()
        limits = self._limits()
        means, variances = members.moments(nodes, limits)
        within = noise = variances.mean(0)
        if members.ignorance is not None:
            _, known = members.with_ignorance(None).moments(None, limits)
            noise = torch.minimum(known.mean(0), within)
        mean = means.mean(0)
        # Squared deviations, since a difference of mean squares can round to below 0.
        ignorance = (means - mean).square().mean(0) + (within - noise)
        parts = torch.stack([noise + ignorance, noise, ignorance])
        std, aleatoric, epistemic = (parts.sqrt() * self.units.scale).to(self.units.outer)
        found = self.quantiles(levels, nodes)
        return Prediction(self._targets(mean), std, aleatoric, epistemic, found)

    @without_autocast
    def quantiles(self, levels: Sequence[float], nodes: Tensor | None = None) -> Tensor:
        """Each output's quantiles (levels, B, D)."""
        return self._targets(quantiles(self.standard, levels, nodes))

    @property
    @without_autocast
    def mean(self) -> Tensor:
        return self._targets(self.standard.moments(None, self._limits())[0].mean(0))

    @property
    def variance(self) -> Tensor:
        return self.summary().std.square()

    def _targets(self, standard: Tensor) -> Tensor:
        values = self.units.from_base(standard)[0]
        return values if self.bounds is None else values.clamp(*self.bounds.to(values).unbind())

    def _limits(self) -> Tensor | None:
        """The bounds (2, B or 1, D) in standard units."""
        return None if self.bounds is None else self.units.to_base(self.bounds[:, None])[0]
