"""Swing the real Pendulum up by planning in a model that has seen only random actions."""

import gymnasium as gym
import torch
from lightning import Trainer, seed_everything

from nf_uncertainty import NflowsBase
from nf_uncertainty.datamodules import ReplayBufferDataModule
from nf_uncertainty.datamodules.policies import mean_return
from nf_uncertainty.dynamics import rollout

HORIZON, PLANS, ELITE = 20, 100, 8


def cost(states: torch.Tensor, torques: torch.Tensor) -> torch.Tensor:
    """Pendulum-v1's own cost."""
    cos, sin, speed = states.unbind(-1)
    return torch.atan2(sin, cos).square() + 0.1 * speed.square() + 0.001 * torques[..., 0].square()


class Planner:
    """At each step, tries variations of its last plan and keeps the mean of the best."""

    def __init__(self, model: NflowsBase) -> None:
        self.model, self.plan = model, torch.zeros(HORIZON, 1, 1)

    @torch.no_grad()
    def __call__(self, state):
        # A push must last several steps to matter.
        changes = torch.randn(HORIZON // 4, PLANS, 1).repeat_interleave(4, 0)
        plans = (self.plan + changes * torch.linspace(0, 3, PLANS)[:, None]).clamp(-2, 2)
        paths = rollout(self.model, state, plans, particles=2, uncertainty=False)
        costs = cost(paths.states[1:], paths.actions).sum(0).mean(0)
        best = plans[:, costs.argsort()[:ELITE]].mean(1, keepdim=True)
        self.plan = torch.cat([best[1:], best[-1:]])
        return best[0, 0].numpy()


seed_everything(0, verbose=False)
data = ReplayBufferDataModule("Pendulum-v1", n_train=2000, pool_size=0, test_size=50)
model = NflowsBase()
Trainer(max_steps=600, barebones=True, accelerator="cpu").fit(model, data)

env = gym.make("Pendulum-v1")
env.action_space.seed(0)
print(f"Return at random: {mean_return(env, lambda _: env.action_space.sample(), 1):.0f}")
print(f"Return with planning: {mean_return(env, Planner(model), 1):.0f}")
