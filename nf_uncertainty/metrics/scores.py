"""The paper's metrics, and a few that stay valid where they fail, as torchmetrics.

Each is a mean over rows, so its value does not depend on how the rows are batched.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric

from nf_uncertainty.errors import InputError


def rmse(errors: Tensor, dim: int | None = None) -> Tensor:
    return errors.square().mean(dim).sqrt()


def covered(y: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Whether each target lies in its interval, ends included."""
    return (low <= y) & (y <= high)


class RowMean(Metric):
    """The float64 mean of the values that `update` adds. It is NaN if there are none."""

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def add(self, values: Tensor) -> None:
        self.total += values.double().sum().to(self.device)
        self.count += values.numel()

    def compute(self) -> Tensor:
        return self.total / self.count


class LogLikelihood(RowMean):
    """The mean log density; given the targets' `ranges`, as if they were scaled to [0, 1]."""

    higher_is_better = True

    def update(self, log_prob: Tensor, ranges: Tensor | None = None) -> None:
        self.add(log_prob if ranges is None else log_prob + ranges.log().sum().to(log_prob))


class SampleError(RowMean):
    """The mean of |sample - y|, which the paper's Table 3 calls RMSE."""

    higher_is_better = False

    def update(self, samples: Tensor, y: Tensor) -> None:
        """Add model samples (S, B, D) and targets (B, D)."""
        self.add((samples - y).abs().mean(0))


class RMSE(RowMean):
    """The root mean squared error of the predictive mean, estimated from samples."""

    higher_is_better = False
    noise: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("noise", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, samples: Tensor, y: Tensor) -> None:
        """Add model samples (S, B, D) and targets (B, D)."""
        errors = (samples - y).double()
        mean = errors.mean(0)
        # The samples' own noise would add variance / S.
        noise = (errors - mean).square().mean(0) / (len(samples) - 1)
        self.noise += noise.sum().to(self.device)
        self.add(mean.square())

    def compute(self) -> Tensor:
        # Samples too wide to show their mean must not pass for a perfect one.
        return ((self.total - self.noise).maximum(self.total / 2) / self.count).sqrt()


class Coverage(RowMean):
    """How often a target lies in the central interval of its samples that should hold `level`."""

    def __init__(self, level: float = 0.9) -> None:
        super().__init__()
        self.tail = (1 - level) / 2

    def update(self, samples: Tensor, y: Tensor) -> None:
        """Add model samples (S, B, D) and targets (B, D)."""
        rank = math.floor(self.tail * (len(samples) + 1) + 1e-9)
        if rank < 1:
            needed = math.ceil(1 / self.tail - 1 - 1e-9)
            raise InputError(f"this interval needs {needed} samples, got {len(samples)}")
        low, high = (samples.topk(rank, 0, largest).values[-1] for largest in (False, True))
        self.add(covered(y, low, high))


class NearestNeighbourKL(RowMean):
    """KL(true ‖ model) from samples: D mean log(ν / ρ) + log(m / (n - 1)).

    ρ is the distance from one of the n true samples to the next, and ν that to the nearest of the
    m model samples (Wang, Kulkarni and Verdú, 2009). A row whose true samples repeat has no
    finite estimate and is left out; `count` tells how many rows remain.
    """

    higher_is_better = False

    def update(self, samples: Tensor, true: Tensor) -> None:
        """Add model samples (m, B, D) and true samples (n, B, D)."""
        resolution = torch.finfo(samples.dtype).eps / 4
        model, truth = _by_row(samples), _by_row(true)
        rho, nu = _nearest_1d(truth, model) if true.shape[-1] == 1 else _nearest(truth, model)
        # Two samples that round to one number are still a rounding error apart.
        nu = nu.where(nu > 0, resolution * truth.abs().amax((1, 2))[:, None])
        estimates = true.shape[-1] * (nu / rho).log().mean(1)
        self.add(estimates[(rho > 0).all(1)] + math.log(len(samples) / (len(true) - 1)))


class QuadratureKL(RowMean):
    """KL(true ‖ model) from both log densities at the true distribution's quadrature points."""

    higher_is_better = False

    def update(self, log_prob: Tensor, true_log_prob: Tensor, weights: Tensor) -> None:
        """Add log densities (points, B) and weights (points, 1) that sum to 1."""
        self.add((weights * (true_log_prob - log_prob)).sum(0))


class EnergyDistance(RowMean):
    """2 E|X - Y| - E|X - X'| - E|Y - Y'|, unbiased. It is valid for point masses too."""

    higher_is_better = False

    def update(self, samples: Tensor, true: Tensor) -> None:
        """Add model samples (m, B, D) and true samples (n, B, D)."""
        model, truth = _by_row(samples), _by_row(true)
        m, n = len(samples), len(true)
        sums = _distance_sums_1d if true.shape[-1] == 1 else _distance_sums
        across, within_model, within_truth = sums(model, truth)
        self.add(
            2 * (across / (m * n) - within_model / (m * (m - 1)) - within_truth / (n * (n - 1)))
        )


def _by_row(samples: Tensor) -> Tensor:
    return samples.detach().cpu().double().transpose(0, 1).contiguous()


def _sorted(points: Tensor) -> Tensor:
    """Sort (B, S, 1) into (B, S). numpy's vectorised sort is many times faster than torch's."""
    values = points[..., 0].numpy().copy()
    values.sort(1)
    return torch.from_numpy(values)


def _nearest_1d(truth: Tensor, model: Tensor) -> tuple[Tensor, Tensor]:
    truth, model = _sorted(truth), F.pad(_sorted(model), (1, 1), value=math.inf)
    gaps = F.pad(truth.diff(dim=1), (1, 1), value=math.inf)
    place = torch.searchsorted(model[:, 1:-1].contiguous(), truth)
    below, above = model.gather(1, place) - truth, model.gather(1, place + 1) - truth
    return torch.minimum(gaps[:, :-1], gaps[:, 1:]), torch.minimum(below.abs(), above.abs())


def _nearest(truth: Tensor, model: Tensor) -> tuple[Tensor, Tensor]:
    from scipy.spatial import KDTree

    rho, nu = torch.empty(2, *truth.shape[:2], dtype=torch.float64)
    for row, (true, sampled) in enumerate(zip(truth, model, strict=True)):
        rho[row] = torch.from_numpy(KDTree(true.numpy()).query(true.numpy(), [2])[0][:, 0])
        # No tree prunes for points that lie far from all others. Products find the nearest
        # quickly but round its distance, so that is taken again.
        a, b = true - true[0], sampled - true[0]
        nearest = torch.addmm(b.square().sum(1), a, b.T, alpha=-2).numpy().argmin(1)
        nu[row] = (a - b[nearest]).norm(dim=1)
    return rho, nu


def _distance_sums(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """For each row of (B, S, D), the sums of distances from a to b, within a and within b."""
    # With few dimensions, these are ten times faster than torch's.
    from scipy.spatial.distance import cdist, pdist

    pairs = zip(a.numpy(), b.numpy(), strict=True)
    sums = [(cdist(p, q).sum(), pdist(p).sum(), pdist(q).sum()) for p, q in pairs]
    return a.new_tensor(sums).view(-1, 3).unbind(1)


def _distance_sums_1d(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    def within(points: Tensor) -> Tensor:
        pairs = torch.arange(1, points.shape[1], dtype=points.dtype)
        return _sorted(points).diff(dim=1) @ (pairs * (points.shape[1] - pairs))

    in_a, in_b = within(a), within(b)
    return within(torch.cat([a, b], 1)) - in_a - in_b, in_a, in_b
