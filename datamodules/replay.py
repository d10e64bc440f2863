"""Dynamics of a Gymnasium environment: x is (state, action), and y the next state."""

from collections.abc import Callable
from typing import Any

import torch

from nf_uncertainty.datamodules.base import VAL_SIZE, Splits
from nf_uncertainty.datamodules.transitions import DynamicsDataModule
from nf_uncertainty.errors import require_at_least, require_count
from nf_uncertainty.metrics.evaluation import Truth
from nf_uncertainty.runtime.arrays import as_rows
from nf_uncertainty.training.preparation import MIN_ROWS

PAPER_NOISE = 0.2


class ReplayBufferDataModule(DynamicsDataModule):
    """Training rows and a pool from a random policy, and test rows from a trained one.

    Args:
        env_id: An environment with `Box` spaces. Arrays of several axes are flattened.
        policy: What gathers the test rows: an actor's file, a function of the observation, or
            `random`. By default the shipped actor for `env_id`, or random if there is none.
        noise: The weight of the paper's action noise.
        n_train: Rows that are labelled at the start.
        pool_size: Candidates.
        test_size: Test rows.
        buffer_seed: Fixes the episodes. Runs share them, and `seed` picks each run's start.
    """

    def __init__(
        self,
        env_id: str,
        policy: str | Callable[[Any], Any] | None = None,
        noise: float = 0.0,
        n_train: int = 200,
        pool_size: int = 100_000,
        test_size: int = 2000,
        buffer_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        from nf_uncertainty.datamodules.buffers import Buffer
        from nf_uncertainty.datamodules.policies import choose_policy

        super().__init__(**kwargs)
        require_count(MIN_ROWS, n_train=n_train)
        require_count(1, test_size=test_size)
        require_count(0, pool_size=pool_size, buffer_seed=buffer_seed)
        require_at_least(0, noise=noise)
        self.env_id, self.n_train, self.pool_size = env_id, n_train, pool_size
        act, first = choose_policy(env_id, policy), 3 * buffer_seed
        self._buffers = (
            Buffer(env_id, noise, None, n_train + pool_size, first),
            Buffer(env_id, noise, None, VAL_SIZE, first + 1),
            Buffer(env_id, noise, act, test_size, first + 2, with_truth=True),
        )

    def make_splits(self) -> Splits:
        arrays = [buffer.load() for buffer in self._buffers]
        rows, val, test = (as_rows(each["x"], each["y"], of=f"{self.env_id}'s ") for each in arrays)
        truth = None
        if "samples" in arrays[-1]:
            truth = Truth(test.x[arrays[-1]["known"]], torch.from_numpy(arrays[-1]["samples"]))
        start = torch.randperm(len(rows.x))[: self.n_train]
        return Splits(rows.take(start), *rows, start, val, test, truth)


class WetChickenDataModule(ReplayBufferDataModule):
    """A canoe near a waterfall, which it may go over: 2 state values and 2 actions."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(env_id="WetChicken-v0", **kwargs)


class PendulumDataModule(ReplayBufferDataModule):
    """Pendulum-v1 with the paper's action noise: 3 state values and 1 action."""

    def __init__(self, noise: float = PAPER_NOISE, **kwargs: Any) -> None:
        super().__init__(env_id="Pendulum-v1", noise=noise, **kwargs)


class HopperDataModule(ReplayBufferDataModule):
    """Hopper-v5 with the paper's action noise: 11 state values and 3 actions."""

    def __init__(self, noise: float = PAPER_NOISE, **kwargs: Any) -> None:
        super().__init__(env_id="Hopper-v5", noise=noise, **kwargs)
