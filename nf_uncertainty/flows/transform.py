"""A user's nflows transform in the place of the splines."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nf_uncertainty.distributions.bijections import Bijection, Mapped
from nf_uncertainty.errors import InputError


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
