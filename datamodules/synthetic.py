"""One-dimensional tasks whose true density is known."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from nf_uncertainty.datamodules.base import VAL_SIZE, PoolDataModule, Splits
from nf_uncertainty.distributions import Mixture
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import require_count
from nf_uncertainty.metrics.evaluation import TRUTH_INPUTS, TRUTH_SAMPLES, Truth
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.preparation import MIN_ROWS


class SyntheticDataModule(PoolDataModule):
    """A task whose targets are an equal mixture of Gaussians, tested on uniform inputs.

    Args:
        n_train: Rows that are labelled at the start.
        pool_size: Candidates, drawn like the training inputs.
        test_size: Test rows.
    """

    test_range: ClassVar[tuple[float, float]]

    def __init__(
        self, n_train: int = 100, pool_size: int = 100_000, test_size: int = 2000, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_count(MIN_ROWS, n_train=n_train)
        require_count(1, pool_size=pool_size, test_size=test_size)
        self.n_train, self.pool_size, self.test_size = n_train, pool_size, test_size

    @abstractmethod
    def inputs(self, count: int) -> Tensor:
        """Draw training inputs (count, 1)."""

    @abstractmethod
    def components(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The means (components, B, 1) and standard deviations of the targets at x (B, 1)."""

    def true_distribution(self, x: Tensor) -> Mixture:
        """p(y | x), in float64."""
        return Mixture(Members(*self.components(x.double())))

    def make_splits(self) -> Splits:
        test = self._with_targets(torch.empty(self.test_size, 1).uniform_(*self.test_range))
        known = test.x[:TRUTH_INPUTS]
        distribution = self.true_distribution(known)
        truth = Truth(known, distribution.sample((TRUTH_SAMPLES,)), distribution)
        val, train, pool = (
            self._with_targets(self.inputs(count))
            for count in (VAL_SIZE, self.n_train, self.pool_size)
        )
        return Splits(train, pool.x, pool.y, val=val, test=test, truth=truth)

    def fingerprint(self) -> str:
        # Not the rows themselves, whose last bits differ from one processor to the next.
        return f"{self.n_train} {self.pool_size} {self.test_size}"

    def _with_targets(self, x: Tensor) -> Rows:
        return Rows(x, self.true_distribution(x).sample().float())


class HeteroDataModule(SyntheticDataModule):
    """y = 7 sin x + 3 z |cos(x / 2)|, with inputs in three clusters (Depeweg et al., 2018)."""

    test_range = (-4.5, 4.5)

    def inputs(self, count: int) -> Tensor:
        cluster = torch.randint(3, (count, 1))
        center, scale = torch.tensor([[-4.0, 0.0, 4.0], [0.4, 0.9, 0.4]])
        return center[cluster] + scale[cluster] * torch.randn(count, 1)

    def components(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return 7 * x.sin()[None], 3 * (x / 2).cos().abs()


class BimodalDataModule(SyntheticDataModule):
    """y = 10 sin x + z or 10 cos x + 20 - x + z, with exponential inputs (Depeweg et al., 2018)."""

    test_range = (0.0, 4.0)

    def inputs(self, count: int) -> Tensor:
        return torch.empty(count, 1).exponential_(2)

    def components(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return torch.stack([10 * x.sin(), 10 * x.cos() + 20 - x]), torch.ones_like(x)


class CubicDataModule(SyntheticDataModule):
    """y = x³ + 3 z, trained on [-4, 4] and tested on [-6, 6] (Lakshminarayanan et al., 2017)."""

    test_range = (-6.0, 6.0)

    def __init__(self, n_train: int = 20, **kwargs: Any) -> None:
        super().__init__(n_train=n_train, **kwargs)

    def inputs(self, count: int) -> Tensor:
        return torch.empty(count, 1).uniform_(-4, 4)

    def components(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[None] ** 3, torch.full_like(x, 3.0)
