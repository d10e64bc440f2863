"""Invertible maps between targets and a Gaussian base, already conditioned on a batch of inputs.

Values have shape (..., M, B, D), where the members' axis may be 1. Both directions also return
log |det dz/dy|, which broadcasts to (..., M, B).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

Mapped = tuple[Tensor, Tensor]


class Bijection(ABC):
    @property
    @abstractmethod
    def shared(self) -> bool:
        """Whether all members use the same map."""

    @property
    @abstractmethod
    def elementwise(self) -> bool:
        """Whether each output depends on its own base coordinate alone."""

    @abstractmethod
    def to_base(self, y: Tensor) -> Mapped: ...

    @abstractmethod
    def from_base(self, z: Tensor) -> Mapped: ...


class Chain(Bijection):
    """Several maps, listed from the targets to the base. No map at all is the identity."""

    def __init__(self, *steps: Bijection) -> None:
        self.steps = steps

    @property
    def shared(self) -> bool:
        return all(step.shared for step in self.steps)

    @property
    def elementwise(self) -> bool:
        return all(step.elementwise for step in self.steps)

    def to_base(self, y: Tensor) -> Mapped:
        total = y.new_zeros(())
        for step in self.steps:
            y, log_det = step.to_base(y)
            total = total + log_det
        return y, total

    def from_base(self, z: Tensor) -> Mapped:
        total = z.new_zeros(())
        for step in reversed(self.steps):
            z, log_det = step.from_base(z)
            total = total + log_det
        return z, total


@dataclass
class Affine(Bijection):
    """z = U (y - loc) / scale, with `loc` and `scale` (M, B, D).

    `mixing` holds the unit triangular U (M, B, D, D), which takes from each output what the
    earlier ones explain, or if `upper` the later ones. Without it U is the identity. `blur` is
    training noise, added after U so that it leaves tight correlations intact.
    """

    loc: Tensor
    scale: Tensor
    mixing: Tensor | None = None
    blur: Tensor | None = None
    upper: bool = False

    @property
    def shared(self) -> bool:
        return len(self.loc) == 1

    @property
    def elementwise(self) -> bool:
        return self.mixing is None

    def to_base(self, y: Tensor) -> Mapped:
        z = self.whiten(y - self.loc)
        return z if self.blur is None else z.addcdiv(self.blur, self.scale), self._log_det

    def from_base(self, z: Tensor) -> Mapped:
        if self.mixing is None:
            return self.loc.addcmul(z, self.scale), self._log_det
        return self.loc + _times(self._unmixing, z * self.scale), self._log_det

    def whiten(self, offset: Tensor) -> Tensor:
        """Express a difference of targets in base units."""
        return (offset if self.mixing is None else _times(self.mixing, offset)) / self.scale

    @cached_property
    def _log_det(self) -> Tensor:
        return -self.scale.log().sum(-1)

    @cached_property
    def _unmixing(self) -> Tensor:
        assert self.mixing is not None
        eye = torch.eye(self.loc.shape[-1], dtype=self.loc.dtype, device=self.loc.device)
        return torch.linalg.solve_triangular(self.mixing, eye, upper=self.upper, unitriangular=True)


@dataclass
class Tails(Bijection):
    """z = reach × asinh(y / reach), with `reach` (1, B, D).

    It is the identity well within `reach`, and gives a Gaussian base log-normal tails beyond.
    """

    reach: Tensor

    shared = True
    elementwise = True

    def to_base(self, y: Tensor) -> Mapped:
        ratio = y / self.reach
        cosh = torch.hypot(ratio, ratio.new_ones(()))
        return self.reach * torch.asinh(ratio), -cosh.log().sum(-1)

    def from_base(self, z: Tensor) -> Mapped:
        ratio = z / self.reach
        return self.reach * ratio.sinh(), -ratio.cosh().log().sum(-1)


@dataclass
class Units(Bijection):
    """From the user's units, of type `outer`, to standard ones of type `inner`.

    `center` (D,) or (B, D) and `scale` (D,) are float64.
    """

    center: Tensor
    scale: Tensor
    inner: torch.dtype
    outer: torch.dtype

    shared = True
    elementwise = True

    def to_base(self, y: Tensor) -> Mapped:
        return ((y - self.center) / self.scale).to(self.inner), self.log_det

    def from_base(self, z: Tensor) -> Mapped:
        scale, center = self.scale.to(self.outer), self.center.to(self.outer)
        return center.addcmul(z.to(self.outer), scale), self.log_det

    @cached_property
    def log_det(self) -> Tensor:
        return -self.scale.log().sum().to(self.inner)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    # Unlike matmul, einsum does not copy the matrix for every sample.
    return torch.einsum("mbij,...mbj->...mbi", matrix, vector)
