"""Transitions gathered in an environment, and their cache on disk."""

import hashlib
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from platformdirs import user_cache_path
from tqdm.auto import tqdm

from nf_uncertainty.datamodules import envs, simulators
from nf_uncertainty.datamodules.policies import Policy
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import as_tensor
from nf_uncertainty.runtime.files import atomic

PROBE_STEPS = 300
Arrays = dict[str, np.ndarray]


@dataclass
class Buffer:
    """`size` transitions, as x = (state, action) and y = the next state.

    Args:
        noise: The weight of the action noise. x holds the action without it.
        policy: `None` acts at random.
        with_truth: Shuffle the rows, and add true samples of the next state for the first ones.
    """

    env_id: str
    noise: float
    policy: Policy | None
    size: int
    seed: int
    with_truth: bool = False

    def load(self) -> Arrays:
        """The buffer from the cache, or newly gathered and saved there."""
        key = self._key()
        if key != self._key():
            # The seed does not fix this environment, so the file would never be found again.
            return self._gather()
        name = "".join(letter if letter.isalnum() else "-" for letter in self.env_id)
        return _cached(cache_folder() / f"{name}-{key}.npz", self._gather)

    def _make_env(self) -> gym.Env:
        env = envs.make(self.env_id)
        return envs.ActionNoise(env, self.noise) if self.noise else env

    def _steps(self, env: gym.Env) -> Iterator[tuple[np.ndarray, ...]]:
        """Each step's state, action, next state and snapshot, without end."""
        env_seed, action_seed = np.random.SeedSequence(self.seed).generate_state(2).tolist()
        env.action_space.seed(action_seed)
        state = np.array(env.reset(seed=env_seed)[0])
        while True:
            action = env.action_space.sample() if self.policy is None else self._act(env, state)
            before = simulators.snapshot(env)
            observation, _, terminated, truncated, _ = env.step(action)
            # Copies, since an environment may hand out one array again and again.
            yield state, np.array(action), np.array(observation), before
            state = np.array(env.reset()[0] if terminated or truncated else observation)

    def _act(self, env: gym.Env, state: np.ndarray) -> np.ndarray:
        assert self.policy is not None
        action = as_tensor("the policy's action", self.policy(state)).detach().cpu().numpy()
        if action.shape != env.action_space.shape:
            expected = env.action_space.shape
            raise InputError(f"the policy's action must have shape {expected}, got {action.shape}")
        return action

    def _gather(self) -> Arrays:
        with self._make_env() as env:
            steps = _bar(islice(self._steps(env), self.size), f"Gathering {self.env_id}", self.size)
            states, actions, y, snapshots = map(np.array, zip(*steps, strict=True))
            arrays = {"x": np.hstack([states, actions], dtype=float), "y": y.astype(float)}
            if self.with_truth:
                # Neighbouring steps are alike, and the first 50 rows should stand for all.
                order = np.random.default_rng(self.seed).permutation(self.size)
                arrays = {name: values[order] for name, values in arrays.items()}
                if simulators.can_rewind(env):
                    env.reset(seed=self.seed)
                    starts = zip(snapshots[order], actions[order], strict=True)
                    bar = _bar(starts, "Sampling true next states")
                    arrays["known"], arrays["samples"] = simulators.true_samples(env, bar)
        return arrays

    def _key(self) -> str:
        """A digest of the settings, and of first steps that show a changed simulator or policy."""
        with self._make_env() as env:
            settings = env.spec and env.spec.max_episode_steps, self.noise, self.size, self.seed
            libraries = version("gymnasium"), version("mujoco")
            digest = hashlib.sha256(repr((settings, self.with_truth, libraries)).encode())
            for step in islice(self._steps(env), min(self.size, PROBE_STEPS)):
                digest.update(np.concatenate(step[:3], dtype=float).tobytes())
        return digest.hexdigest()[:16]


def cache_folder() -> Path:
    return user_cache_path("nf-uncertainty", appauthor=False)


def _bar(items: Iterable[Any], about: str, total: int | None = None) -> Iterable[Any]:
    # `disable=None` keeps it out of log files, such as that of a long benchmark.
    return tqdm(items, about, total, leave=False, delay=0.5, disable=None)


def _cached(path: Path, make: Callable[[], Arrays]) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        arrays = make()
    try:
        with atomic(path) as draft, draft.open("wb") as output:
            np.savez(output, allow_pickle=False, **arrays)
    except OSError as error:
        warnings.warn(f"the buffer is not cached: {error}", stacklevel=1)
    return arrays
