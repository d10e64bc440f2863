"""Putting an environment back into a state, to see what else could have come next."""

import sys
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from nf_uncertainty.metrics.evaluation import TRUTH_INPUTS, TRUTH_SAMPLES

CHECKED_STEPS = 5


def snapshot(env: gym.Env) -> np.ndarray:
    """MuJoCo's physical state, or the `state` that simple environments keep. It may be empty."""
    core: Any = env.unwrapped
    if _is_mujoco(core):
        return np.concatenate([core.data.qpos, core.data.qvel, core.data.act])
    state = getattr(core, "state", None)
    return np.array(state if isinstance(state, np.ndarray) else (), np.float64)


def next_state(env: gym.Env, state: np.ndarray, action: np.ndarray) -> np.ndarray:
    """The observation, in float64, after one step from a `snapshot`."""
    core: Any = env.unwrapped
    if _is_mujoco(core):
        core.data.act[:] = state[core.model.nq + core.model.nv :]
        core.set_state(*np.split(state, [core.model.nq, core.model.nq + core.model.nv])[:2])
        # Otherwise the contact solver would start from the previous sample's answer.
        core.data.qacc_warmstart[:] = 0
    else:
        core.state = state.copy()
    observation = env.step(action)[0]
    if isinstance(core, PendulumEnv):
        # Its float32 observations would repeat by rounding alone.
        angle, speed = core.state
        return np.array([np.cos(angle), np.sin(angle), speed])
    return np.array(observation, np.float64)


def can_rewind(env: gym.Env) -> bool:
    """Whether a `snapshot` holds all that the next observation depends on."""
    env.reset(seed=0)
    env.action_space.seed(0)
    if snapshot(env).size == 0:
        return False
    steps = []
    for _ in range(CHECKED_STEPS):
        before = snapshot(env), env.action_space.sample(), env.np_random.bit_generator.state
        observation, _, terminated, truncated, _ = env.step(before[1])
        steps.append((*before, np.array(observation)))
        if terminated or truncated:
            env.reset()
    for state, action, stream, observation in steps:
        env.np_random.bit_generator.state = stream
        again = next_state(env, state, action)
        if again.shape != observation.shape or not np.allclose(again, observation, 1e-4, 1e-4):
            return False
    return True


def true_samples(
    env: gym.Env, starts: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The positions (B,) of some (snapshot, action) `starts`, and next states (S, B, D) of each.

    They are the first 50, and then as many as it takes to have 50 whose samples never repeat.
    """
    found: dict[int, list[np.ndarray]] = {}
    distinct = 0
    for position, (state, action) in enumerate(starts):
        samples: list[np.ndarray] = []
        required, seen = position < TRUTH_INPUTS, set[bytes]()
        while len(samples) < TRUTH_SAMPLES and (required or len(seen) == len(samples)):
            samples.append(next_state(env, state, action))
            seen.add(samples[-1].tobytes())
        distinct += len(seen) == TRUTH_SAMPLES
        if required or len(seen) == TRUTH_SAMPLES:
            found[position] = samples
        if distinct == TRUTH_INPUTS:
            break
    return np.array(list(found)), np.array(list(found.values())).swapaxes(0, 1)


def _is_mujoco(core: Any) -> bool:
    # No environment can be one before that module is loaded, and loading it needs mujoco.
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(core, module.MujocoEnv)
