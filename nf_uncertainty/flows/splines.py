"""Monotone splines with linear tails (Durkan et al., 2019, "Neural" and "Cubic-Spline Flows").

nflows has both kinds, and the tests compare with its values. These broadcast one set of knots
over many samples, and stay finite where its cubic inverse and out-of-range batches fail.

Within a bin, a spline is a curve f from [0, 1] onto [0, 1] with slopes `a` and `b` at its ends.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from nf_uncertainty.runtime.modules import remembered

MIN_BIN = 1e-3
MAX_LOG_SLOPE = 7.0


class Spline(ABC):
    """An increasing map from y to z that takes [-bound, bound] onto itself.

    Args:
        raw: Unconstrained parameters (..., P, B), with P from `parameter_count`. Zeros give
            the identity.
    """

    def __init__(self, raw: Tensor, bins: int, bound: float) -> None:
        logits, free = raw.split([2 * bins, raw.shape[-2] - 2 * bins], -2)
        shares = logits.unflatten(-2, (2, bins)).softmax(-2)
        sizes = shares * (2 * bound * (1 - MIN_BIN * bins)) + 2 * bound * MIN_BIN
        edges = F.pad(sizes.cumsum(-2), (0, 0, 1, 0)) - bound
        slopes = self._slopes(free.clamp(-MAX_LOG_SLOPE, MAX_LOG_SLOPE), sizes)
        # (..., 3, bins + 1, B): y, z and dz/dy at each knot.
        self.knots = torch.cat([edges, slopes.unsqueeze(-3)], -3)
        # Places in the flattened knots: each spline's first, and a bin's six numbers from there.
        *lead, _, rows = raw.shape
        starts = torch.arange(math.prod(lead), device=raw.device) * (3 * (bins + 1) * rows)
        self._first = starts.view(*lead, 1) + torch.arange(rows, device=raw.device)
        self._corners = _corners(bins, rows, raw.device)

    def forward(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Map y (..., B) to z and log dz/dy."""
        y0, z0, width, height, slope, a, b = self._bin(y, 0)
        position = (y - y0) / width
        inside = position.clamp(0, 1)
        f, df = self._curve(inside, a, b)
        return z0.addcmul(height, f.addcmul(position - inside, df)), (df * slope).log()

    def inverse(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Map z (..., B) to y and log dz/dy."""
        y0, z0, width, height, slope, a, b = self._bin(z, 1)
        level = (z - z0) / height
        inside = level.clamp(0, 1)
        position = self._solve(inside, a, b)
        _, df = self._curve(position, a, b)
        return y0.addcmul(width, position.addcdiv(level - inside, df)), (df * slope).log()

    def _bin(self, values: Tensor, axis: int) -> tuple[Tensor, ...]:
        """The bin of each value: its corner, sides, mean slope, and `a` and `b`."""
        inner, values = self.knots.detach()[..., axis, 1:-1, :], values.detach().unsqueeze(-2)
        # Comparing as floats and indexing a flat table are the paths that torch vectorises.
        below = (values - inner).ge_(0).sum(-2).long()
        index = torch.add(self._first, below, alpha=self.knots.shape[-1]).flatten()
        corners = self.knots.flatten().index_select(0, (self._corners + index).flatten())
        y0, y1, z0, z1, d0, d1 = corners.view(6, *below.shape).unbind()
        width, height = y1 - y0, z1 - z0
        slope = height / width
        return y0, z0, width, height, slope, d0 / slope, d1 / slope

    @staticmethod
    @abstractmethod
    def parameter_count(bins: int) -> int: ...

    @abstractmethod
    def _slopes(self, free: Tensor, sizes: Tensor) -> Tensor:
        """dz/dy at the knots, from the remaining parameters and the bins' sides."""

    @abstractmethod
    def _curve(self, t: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """f(t) and f'(t)."""

    @abstractmethod
    def _solve(self, f: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The t at which the curve reaches `f`."""


class RationalQuadratic(Spline):
    """f(t) = (t² + a t (1 - t)) / (1 + (a + b - 2) t (1 - t)), with a free slope at each knot."""

    @staticmethod
    def parameter_count(bins: int) -> int:
        return 3 * bins + 1

    def _slopes(self, free: Tensor, sizes: Tensor) -> Tensor:
        return free.exp()

    def _curve(self, t: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        # Sums of positive terms only, so that rounding cannot make a slope negative.
        s = 1 - t
        rise, fall = t.addcmul(a, s), s.addcmul(b, t)
        below = t * rise
        whole = below.addcmul(s, fall)
        return below / whole, (s * rise).addcmul(t, fall) / (whole * whole)

    def _solve(self, f: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # The quadratic in t / (1 - t), whose discriminant is a sum of squares.
        rest = 1 - f
        half = (a * rest).addcmul(b, f, value=-1) / 2
        return f / (f + (half + (half * half).addcmul(f, rest).sqrt()))


class Cubic(Spline):
    """The paper's spline: cubic pieces, kept monotone by Steffen's (1990) slopes."""

    @staticmethod
    def parameter_count(bins: int) -> int:
        return 2 * bins + 2

    def _slopes(self, free: Tensor, sizes: Tensor) -> Tensor:
        widths, heights = sizes.unbind(-3)
        slopes = heights / widths
        left, right = slopes[..., :-1, :], slopes[..., 1:, :]
        parabola = left.lerp(
            right, widths[..., :-1, :] / (widths[..., :-1, :] + widths[..., 1:, :])
        )
        inner = torch.minimum(2 * torch.minimum(left, right), parabola)
        first, last = (3 * torch.sigmoid(free - math.log(2))).split(1, -2)
        return torch.cat([first * slopes[..., :1, :], inner, last * slopes[..., -1:, :]], -2)

    def _curve(self, t: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        s = 1 - t
        f = t * (a * s * s + t * (t + (3 - b) * s))
        return f, a * s * s + t * (b * t + 2 * (3 - a - b) * s)

    def _solve(self, f: Tensor, a: Tensor, b: Tensor) -> Tensor:
        with torch.no_grad():
            t = torch.full_like(f, 0.5)
            for halving in range(2, 18):
                t += torch.sign(f - self._curve(t, a, b)[0]) * 0.5**halving
        # One Newton step gains the remaining digits and carries the gradients.
        reached, df = self._curve(t, a, b)
        return (t + (f - reached) / df.detach()).clamp(0, 1)


@remembered
def _corners(bins: int, rows: int, device: torch.device) -> Tensor:
    places = [[(part * (bins + 1) + end)] for part in range(3) for end in range(2)]
    return torch.tensor(places, device=device) * rows


SPLINES: dict[str, type[Spline]] = {"rational_quadratic": RationalQuadratic, "cubic": Cubic}
