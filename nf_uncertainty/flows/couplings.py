"""The learned, nonlinear part of a flow: modules that turn inputs into a `Bijection`."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, nn

from nf_uncertainty.distributions.bijections import Bijection, Chain, Mapped
from nf_uncertainty.errors import InputError
from nf_uncertainty.flows.splines import Spline
from nf_uncertainty.networks.mlp import MemberMLP, soft_bound

NetworkFactory = Callable[[int, int], MemberMLP]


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
        self.members = members
        # Scoring in base space never needs the knots. Gradients need them now, while they are on.
        self.spline = cache(make)
        if torch.is_grad_enabled():
            self.spline()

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


class TransformFlow(nn.Module):
    """A user's conditional nflows transform, as one shared map or a copy for each member."""

    def __init__(self, transform: nn.Module, copies: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.transforms = nn.ModuleList(deepcopy(transform) for _ in range(copies))
        self.outputs = outputs
        try:
            probe = deepcopy(transform).cpu().float().eval()
            probe(torch.zeros(2, outputs), torch.zeros(2, inputs))
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"the transform must take {outputs} features and {inputs} context features: {error}"
            ) from error

    def forward(self, x: Tensor) -> Bijection:
        return _Flattened(list(self.transforms), x, self.outputs)


@dataclass
class _Flattened(Bijection):
    """nflows transforms take one row of context for each point."""

    transforms: Sequence[nn.Module]
    context: Tensor
    outputs: int

    @property
    def shared(self) -> bool:
        return len(self.transforms) == 1

    @property
    def elementwise(self) -> bool:
        return self.outputs == 1

    def to_base(self, y: Tensor) -> Mapped:
        return self._apply("forward", y)

    def from_base(self, z: Tensor) -> Mapped:
        y, log_det = self._apply("inverse", z)
        return y, -log_det

    def _apply(self, direction: str, values: Tensor) -> Mapped:
        parts = [values]
        if not self.shared:
            parts = values.expand(*values.shape[:-3], len(self.transforms), -1, -1).split(1, -3)
        mapped, log_dets = [], []
        for transform, part in zip(self.transforms, parts, strict=True):
            context = self.context.expand(*part.shape[:-1], -1).flatten(0, -2)
            result, log_det = getattr(transform, direction)(part.flatten(0, -2), context)
            mapped.append(result.reshape(part.shape))
            log_dets.append(log_det.reshape(part.shape[:-1]))
        return torch.cat(mapped, -3), torch.cat(log_dets, -2)
