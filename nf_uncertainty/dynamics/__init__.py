"""Using a model of p(next state | state, action) over many steps."""

from nf_uncertainty.dynamics.env import LearnedEnv
from nf_uncertainty.dynamics.rollouts import Rollout, rollout

__all__ = ["LearnedEnv", "Rollout", "rollout"]
