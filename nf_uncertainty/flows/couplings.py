"""Splines whose knots come from networks, and the couplings that join several outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from nf_uncertainty.distributions.bijections import Bijection, Chain, Mapped
from nf_uncertainty.flows.splines import Spline
from nf_uncertainty.networks.mlp import MemberMLP, soft_bound

NetworkFactory = Callable[[int, int], MemberMLP]


@dataclass(frozen=True)
class FlowSettings:
    """The part of a recipe that lays out and trains a flow.

    Args:
        shifts: Whether couplings also shift and scale.
        later_first: Describe each output given the later ones, and not the earlier ones.
        knot_gain: If set, the knots of a single output come from the head, times this.
        decay: How many times the model's weight decay the splines' networks get. By default
            max(K, D^1.5).
        joint_outputs: With more outputs, splines learn only what the affine map leaves.
        gaussian_rows: Of N rows' loss, a share of this / (this + N) is that without splines.
    """

    shifts: bool = False
    later_first: bool = True
    knot_gain: float | None = None
    decay: float | None = None
    joint_outputs: int | None = 2
    gaussian_rows: int = 0


class SplineFlow(nn.Module):
    """Conditional splines. With several outputs, each layer is a pair of couplings.

    A coupling moves half of the outputs given x and the other half, so both directions take one
    network call per coupling whatever the number of outputs.

    Args:
        network: Makes a network from its numbers of inputs and outputs.
        affine: Whether couplings also shift and scale.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        network: NetworkFactory,
        spline: type[Spline],
        bins: int,
        bound: float,
        layers: int,
        affine: bool,
    ) -> None:
        super().__init__()
        self.spline, self.bins, self.bound, self.affine = spline, bins, bound, affine
        count = spline.parameter_count(bins)
        if outputs == 1:
            self.networks = nn.ModuleList(network(inputs, count) for _ in range(layers))
        else:
            first, second = outputs // 2, outputs - outputs // 2
            self.networks = nn.ModuleList(
                network(inputs + given, moved * (count + 2 * affine))
                for given, moved in [(first, second), (second, first)] * layers
            )
        self.coupled = outputs > 1

    def forward(self, x: Tensor) -> Bijection:
        context = soft_bound(x).mT
        networks = cast(Sequence[MemberMLP], self.networks)
        if self.coupled:
            return Chain(*(_Coupling(self, net, context, i % 2) for i, net in enumerate(networks)))
        return Chain(
            *(Elementwise(partial(self._spline_at, net, context), net.members) for net in networks)
        )

    def _spline_at(self, network: MemberMLP, context: Tensor) -> Spline:
        return self.make_spline(network(context))

    def make_spline(self, raw: Tensor) -> Spline:
        return self.spline(raw, self.bins, self.bound)


class Elementwise(Bijection):
    """The spline of a single output."""

    elementwise = True

    def __init__(self, make: Callable[[], Spline], members: int) -> None:
        self.make, self.members = make, members
        # Scoring in base space never needs the knots. Gradients need them now, while they are on.
        self._spline = make() if torch.is_grad_enabled() else None

    def spline(self) -> Spline:
        if self._spline is None:
            self._spline = self.make()
        return self._spline

    @property
    def shared(self) -> bool:
        return self.members == 1

    def to_base(self, y: Tensor) -> Mapped:
        z, log_det = self.spline().forward(y.squeeze(-1))
        return z.unsqueeze(-1), log_det

    def from_base(self, z: Tensor) -> Mapped:
        y, log_det = self.spline().inverse(z.squeeze(-1))
        return y.unsqueeze(-1), log_det


@dataclass
class _Coupling(Bijection):
    """Bends one half of the outputs: the first if `flipped`, else the second."""

    flow: SplineFlow
    network: MemberMLP
    context: Tensor
    flipped: int

    elementwise = False

    @property
    def shared(self) -> bool:
        return self.network.members == 1

    def to_base(self, y: Tensor) -> Mapped:
        given, moved, shift, log_scale, spline = self._condition(y)
        if shift is None or log_scale is None:
            return self._join(y, given, *spline.forward(moved))
        moved, log_det = spline.forward((moved - shift) * torch.exp(-log_scale))
        return self._join(y, given, moved, log_det - log_scale)

    def from_base(self, z: Tensor) -> Mapped:
        given, moved, shift, log_scale, spline = self._condition(z)
        moved, log_det = spline.inverse(moved)
        if shift is None or log_scale is None:
            return self._join(z, given, moved, log_det)
        return self._join(z, given, shift.addcmul(moved, log_scale.exp()), log_det - log_scale)

    def _condition(
        self, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Spline]:
        """Lay `values` out as (M, D, points), and find the map of the moved half."""
        members, outputs = self.network.members, values.shape[-1]
        if self.shared:
            columns = values.movedim(-1, 0).reshape(1, outputs, -1)
        else:
            values = values.expand(*values.shape[:-3], members, -1, -1)
            columns = values.movedim((-3, -1), (0, 1)).reshape(members, outputs, -1)
        halves = columns.split([outputs // 2, outputs - outputs // 2], 1)
        given, moved = halves[::-1] if self.flipped else halves
        repeats = columns.shape[-1] // max(values.shape[-2], 1)
        context = self.context.expand(members, -1, -1).repeat(1, 1, repeats)
        raw = self.network(torch.cat([context, soft_bound(given)], 1))
        raw = raw.unflatten(1, (moved.shape[1], -1))
        if not self.flow.affine:
            return given, moved, None, None, self.flow.make_spline(raw)
        shift, log_scale, knots = raw.split([1, 1, raw.shape[2] - 2], 2)
        log_scale = 4 * torch.tanh(log_scale.squeeze(2) / 4)
        return given, moved, shift.squeeze(2), log_scale, self.flow.make_spline(knots)

    def _join(self, like: Tensor, given: Tensor, moved: Tensor, log_det: Tensor) -> Mapped:
        """Undo the layout of `_condition`."""
        columns = torch.cat([moved, given] if self.flipped else [given, moved], 1)
        log_det = log_det.sum(1)
        *lead, rows, outputs = like.shape
        if self.shared:
            return columns.view(outputs, *lead, rows).movedim(0, -1), log_det.view(*lead, rows)
        members, samples = len(columns), lead[:-1]
        return (
            columns.view(members, outputs, *samples, rows).movedim((0, 1), (-3, -1)),
            log_det.view(members, *samples, rows).movedim(0, -2),
        )
