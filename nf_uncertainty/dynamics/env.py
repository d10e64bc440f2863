"""A learned model as a Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from nf_uncertainty.dynamics.rollouts import sizes_of
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.models import UncertaintyModel
from nf_uncertainty.runtime.arrays import Array, as_table

OfTransition = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


class LearnedEnv(gym.Env[np.ndarray, np.ndarray]):
    """Each episode follows one particle of `rollout`. A step's info has its `epistemic` term.

    Args:
        action_space: Actions are clipped to it.
        reward: A function of (state, action, next state).
        starts: States (N, D) to draw from, or a function of a numpy `Generator` that gives one.
        terminated: A function like `reward`. Without it no episode terminates.
        observation_space: States are clipped to it. By default it has no bounds.
        max_steps: Truncate episodes after this many steps.
    """

    action_space: Box
    observation_space: Box

    def __init__(
        self,
        model: UncertaintyModel,
        action_space: Box,
        reward: OfTransition,
        starts: Array | Callable[[np.random.Generator], Any],
        terminated: OfTransition | None = None,
        observation_space: Box | None = None,
        max_steps: int | None = None,
    ) -> None:
        require_count(1, max_steps=max_steps)
        size, action_size = sizes_of(model)
        self.action_space = action_space
        self.observation_space = observation_space or Box(-np.inf, np.inf, (size,), np.float64)
        for space, length in (self.observation_space, size), (action_space, action_size):
            if not isinstance(space, Box) or space.shape != (length,):
                raise InputError(f"the model needs a Box of shape ({length},) in place of {space}")
        if not callable(starts):
            table = as_table("starts", starts, size).detach().cpu().numpy()
            starts = partial(_one_of, table)
        self.model, self.starts, self.max_steps = model, starts, max_steps
        self.reward, self.terminated = reward, terminated
        self._state: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._member = int(self.np_random.integers(self.model.member_count))
        self._shift, self._steps = self._normal(), 0
        self._state = _within(self.observation_space, "a start state", self.starts(self.np_random))
        return self._state.copy(), {"member": self._member}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gym.error.ResetNeeded("call reset before step")
        state, action = self._state, _within(self.action_space, "an action", action)
        x = np.concatenate([state, action])[None]
        with torch.no_grad():
            mixture = self.model(x)
            y = mixture.draw(torch.tensor([self._member]), self._shift, self._normal())
            info = {"member": self._member, "epistemic": float(mixture.epistemic())}
        self._state = _within(self.observation_space, "a state", y[0].cpu())
        self._steps += 1
        transition = state, action, self._state.copy()
        over = self.terminated is not None and bool(self.terminated(*transition))
        truncated = self.max_steps is not None and self._steps >= self.max_steps
        return transition[2], float(self.reward(*transition)), over, truncated, info

    def _normal(self) -> torch.Tensor:
        return torch.from_numpy(self.np_random.standard_normal((1, *self.observation_space.shape)))


def _one_of(table: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return generator.choice(table)


def _within(space: Box, name: str, values: Any) -> np.ndarray:
    vector = np.asarray(values)
    if vector.shape != space.shape:
        raise InputError(f"{name} must have shape {space.shape}, got {vector.shape}")
    return vector.clip(space.low, space.high).astype(space.dtype)
