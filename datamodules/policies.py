"""Soft actor-critic policies: training one needs Stable-Baselines3, running one only torch."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from nf_uncertainty.datamodules import envs
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import atomic

ACTORS = Path(__file__).parent / "actors"
UNITS = 256
STRETCH = 10_000
EPISODES = 10
Policy = Callable[[np.ndarray], np.ndarray]


def load_policy(env_id: str, path: str | Path | None = None) -> Policy:
    """The deterministic action of the shipped actor for `env_id`, or of the one at `path`."""
    env: Any = envs.make(env_id)
    file = ACTORS / f"{env_id}.pt" if path is None else Path(path)
    if not file.is_file():
        raise InputError(f"no actor at {file}: train one with `nf-uncertainty policy {env_id}`")
    low, high = env.action_space.low, env.action_space.high
    with torch.device("meta"):
        first, last = nn.Linear(env.observation_space.shape[0], UNITS), nn.Linear(UNITS, len(low))
        actor = nn.Sequential(first, nn.ReLU(), nn.Linear(UNITS, UNITS), nn.ReLU(), last)
    try:
        actor.load_state_dict(torch.load(file, weights_only=True), assign=True)
    except Exception as error:  # The unpickler fails in a dozen ways on foreign bytes.
        raise InputError(f"{file} is not an actor for {env_id}") from error

    @torch.no_grad()
    def act(observation: np.ndarray) -> np.ndarray:
        squashed = actor(torch.as_tensor(observation, dtype=torch.float32)).tanh().numpy()
        return low + (squashed + 1) / 2 * (high - low)

    return act


def choose_policy(env_id: str, choice: str | Path | Policy | None) -> Policy | None:
    """The policy that a data module's `policy` stands for. `None` is the random one."""
    envs.make(env_id).close()
    if choice == "random" or (choice is None and not (ACTORS / f"{env_id}.pt").is_file()):
        return None
    return choice if callable(choice) else load_policy(env_id, choice)


def mean_return(env: gym.Env, policy: Policy, episodes: int = EPISODES) -> float:
    """The mean return of the episodes that start from the seeds 0, 1, 2, ..."""
    envs.require_single(env)
    total = 0.0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def train_policy(
    env_id: str, path: str | Path, steps: int, goal: float = math.inf, seed: int = 100
) -> Iterator[tuple[int, float]]:
    """Train SAC without action noise, and yield its steps and return every 10,000 steps.

    The best actor so far is kept at `path`. Training ends early once a return passes `goal`.
    """
    try:
        from stable_baselines3 import SAC
        from stable_baselines3.common.evaluation import evaluate_policy
        from stable_baselines3.common.monitor import Monitor
    except ImportError as error:
        raise InputError("training a policy needs the `sac` extra: pip install '.[sac]'") from error
    agent = SAC(
        "MlpPolicy",
        envs.make(env_id),
        learning_starts=5000 if steps > 50_000 else 100,
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        seed=seed,
        device="cpu",
    )
    judge: Any = Monitor(envs.make(env_id))
    judge.reset(seed=seed + 1)
    best = -math.inf
    while agent.num_timesteps < steps and best <= goal:
        agent.learn(min(STRETCH, steps - agent.num_timesteps), reset_num_timesteps=False)
        score = float(np.mean(evaluate_policy(agent, judge, EPISODES)[0]))
        if score > best:
            best = score
            with atomic(path) as draft:
                torch.save(
                    nn.Sequential(*agent.actor.latent_pi, agent.actor.mu).state_dict(), draft
                )
        yield agent.num_timesteps, score
