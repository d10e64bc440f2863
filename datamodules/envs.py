"""The stochastic environments of the paper. Importing this registers `WetChicken-v0`."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, flatdim, flatten_space, unflatten

from nf_uncertainty.errors import InputError, require_at_least

SIZE = 5.0
MAX_VALUES = 512
# Berry and Meger, appendix A.4. The weights are printed rounded, and sum to 0.999.
WEIGHTS = np.array([62, 128, 177, 1, 32, 273, 62, 33, 67, 22, 142]) / 999
MEANS = np.array([508, -2059, 1355, -675, 504, 358, -332, -647, 2029, -294, 868]) / 1000
DEVIATIONS = np.array([274, 276, 67, 131, 28, 8, 24, 2, 8, 83, 574]) / 1000


class WetChicken(gym.Env[np.ndarray, np.ndarray]):
    """A canoe at (x, y) on a 5 × 5 river that ends in a waterfall at y = 5.

    The drift 0.6 x grows across the river, and the turbulence 3.5 - 0.6 x shrinks. A canoe that
    goes over the edge starts again at (0, 0). The reward is y - 5 of the state reached.
    """

    def __init__(self) -> None:
        self.observation_space = Box(0, SIZE, (2,), np.float64)
        self.action_space = Box(-1, 1, (2,), np.float32)
        self.state = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(0, SIZE, 2)
        return self.state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        drift = 3 * self.state[0] / SIZE
        current = drift - 1 + (3.5 - drift) * self.np_random.uniform(-1, 1)
        moved = self.state + np.clip(action, -1, 1) + (0, current)
        self.state = np.zeros(2) if moved[1] > SIZE else moved.clip(0, SIZE)
        return self.state.copy(), float(self.state[1] - SIZE), False, False, {}


class ActionNoise(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Adds `weight` × (2 sigmoid(u) - 1) to an action, with u from a mixture of 11 Gaussians.

    One draw serves all dimensions, and the sum is clipped to the action's bounds.
    """

    def __init__(self, env: gym.Env, weight: float = 0.2) -> None:
        require_single(env)
        gym.utils.RecordConstructorArgs.__init__(self, weight=weight)
        gym.ActionWrapper.__init__(self, env)
        require_at_least(0, weight=weight)
        if not isinstance(env.action_space, Box):
            raise InputError(f"action noise needs a Box action space, got {env.action_space}")
        self.weight, self.bounds = weight, (env.action_space.low, env.action_space.high)

    def action(self, action: np.ndarray) -> np.ndarray:
        part = self.np_random.choice(len(WEIGHTS), p=WEIGHTS)
        noise = np.tanh(self.np_random.normal(MEANS[part], DEVIATIONS[part]) / 2)
        return np.clip(action + self.weight * noise, *self.bounds)


def require_single(env: object) -> None:
    # Stable-Baselines3's vector environments are no subclass of Gymnasium's.
    if hasattr(env, "num_envs"):
        raise InputError(
            "this takes a single environment, not a vector environment. "
            "TransitionDataModule reads what you record from one"
        )


def make(env_id: str) -> gym.Env:
    """The environment of that name, with its `Box` observations and actions as vectors."""
    require_single(env_id)
    if isinstance(env_id, gym.Env):
        raise InputError("env_id must be the name of an environment: see gymnasium.register")
    try:
        env = gym.make(env_id)
    # A TypeError says that the name stands for something else, such as a vector environment.
    except (gym.error.Error, ImportError, TypeError) as error:
        raise InputError(f"cannot make {env_id}: {error}") from error
    seen, done = env.observation_space, env.action_space
    for name, space in ("observation", seen), ("action", done):
        if not isinstance(space, Box):
            raise InputError(f"{env_id} must have a Box as its {name} space, but has {space}")
        if (size := flatdim(space)) > MAX_VALUES:
            raise InputError(f"{env_id}'s {name} has {size} values; the limit is {MAX_VALUES}")
    if len(seen.shape or ()) != 1:
        env = gym.wrappers.FlattenObservation(env)
    if len(done.shape or ()) != 1:
        env = gym.wrappers.TransformAction(env, partial(unflatten, done), flatten_space(done))
    return env


gym.register("WetChicken-v0", f"{__name__}:WetChicken", max_episode_steps=200)
