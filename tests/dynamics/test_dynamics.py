"""Rollouts and the learned environment, on models whose dynamics are known."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env
from torch.testing import assert_close

from nf_uncertainty.dynamics import LearnedEnv, rollout
from nf_uncertainty.errors import InputError
from nf_uncertainty.models import Members, UncertaintyModel
from nf_uncertainty.models.layout import Layout
from nf_uncertainty.runtime.arrays import Form

ACTIONS = Box(-1, 1, (1,))


class Drifting(UncertaintyModel):
    """Member m adds the action and m to the state."""

    member_count = 3

    def __init__(self, noise=1e-4, ignorance=0.0):
        super().__init__(widening=0, recipe="plain")
        self.noise, self.ignorance = noise, ignorance
        self.assemble(Layout(Form((2,)), Form((1,)), self.recipe, 2))
        self.fitted = True

    def build(self, inputs, outputs):
        pass

    def members(self, x):
        loc = x.sum(1, keepdim=True) + torch.arange(3.0).view(3, 1, 1)
        return Members(loc, torch.tensor(self.noise), ignorance=torch.tensor([[self.ignorance]]))


def test_each_particle_keeps_its_member():
    paths = rollout(Drifting(), [[0.0], [100.0]], torch.full((4, 1), 0.5), particles=6)
    assert paths.members.bincount().tolist() == [2, 2, 2]
    steps = torch.arange(5).view(5, 1, 1)
    expected = torch.tensor([0, 100]) + steps * (0.5 + paths.members[:, None])
    assert_close(paths.states[..., 0], expected, atol=0.01, rtol=0, check_dtype=False)
    assert paths.epistemic.shape == (4, 6, 2)
    assert paths.epistemic.flatten().tolist() == pytest.approx([math.log(3)] * 48, abs=1e-3)
    entropy = math.log(1e-4 * math.sqrt(2 * math.pi * math.e))
    assert paths.aleatoric.flatten().tolist() == pytest.approx([entropy] * 48, abs=1e-3)


@pytest.mark.parametrize(("noise", "ignorance", "std"), [(1.0, 0.0, 3), (1e-4, 1.0, 9)])
def test_noise_adds_up_like_a_random_walk_and_ignorance_like_a_bias(noise, ignorance, std):
    paths = rollout(Drifting(noise, ignorance), [0], torch.zeros(9, 1), None, 3000, False)
    assert float((paths.states[-1, :, 0] - 9 * paths.members).std()) == pytest.approx(std, rel=0.05)


def test_a_policy_sees_each_particles_state():
    paths = rollout(Drifting(), [8.0], lambda states: -states / 2, horizon=3, particles=3)
    assert_close(
        paths.states[-1, :, 0], 1 + 1.75 * paths.members, atol=0.01, rtol=0, check_dtype=False
    )


def test_a_float32_policy_drives_a_model_of_float64_data():
    (model := Drifting()).y_transform.scaler.was_double = True
    assert rollout(model, torch.zeros(1), torch.nn.Linear(1, 1), 3).states.shape == (4, 20, 1)


def test_gradients_match_finite_differences(trained, name):
    model = trained(name, 2)

    def end(plan):
        torch.manual_seed(0)
        return rollout(model, [0.1, -0.2], plan, particles=5, uncertainty=False).states[-1].mean()

    plan = torch.zeros(2, 1, requires_grad=True)
    (gradient,) = torch.autograd.grad(end(plan), plan)
    with torch.no_grad():
        slopes = [(end(step) - end(-step)) / 2e-3 for step in 1e-3 * torch.eye(2)[..., None]]
    assert_close(gradient[:, 0], torch.stack(slopes).float(), atol=0.02, rtol=0.05)


def test_one_step_has_the_models_own_distribution(trained, name):
    model = trained(name, 2)
    with torch.no_grad():
        states = rollout(model, [2.0, -3.0], [[1.0]], None, 8000, False).states[1].float()
    low, high = model.predict([[2.0, -3.0, 1.0]], (0.1, 0.7)).quantiles
    shares = torch.stack([states < low, states < high]).float().mean(1)
    assert_close(shares, torch.tensor([[0.1, 0.1], [0.7, 0.7]]), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("start", "actions", "message"),
    [
        ([0, 0], [[0]], r"start must have shape \(..., 1\)"),
        ([0], [0], "actions must have shape"),
        ([0], lambda states: states, "needs a horizon"),
        (np.zeros((2, 1)), np.zeros((1, 3, 1)), r"batches of \(2,\) and \(3,\)"),
    ],
)
def test_bad_rollouts_are_refused(start, actions, message):
    with pytest.raises(InputError, match=message):
        rollout(Drifting(), start, actions)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_the_learned_environment_passes_gymnasiums_checks(trained):
    env = LearnedEnv(trained("NflowsOut", 2), ACTIONS, lambda s, a, after: after[0], np.eye(2))
    check_env(env, skip_render_check=True)


def test_an_episode_follows_one_member_with_the_users_reward_and_ends():
    def env(**options):
        return LearnedEnv(Drifting(), ACTIONS, lambda s, a, t: (t - s)[0], [[10]], **options)

    ending = env(terminated=lambda s, a, after: after[0] > 12.5, max_steps=2)
    members = set()
    for seed in range(12):
        member = ending.reset(seed=seed)[1]["member"]
        members.add(member)
        for step in 1, 2:
            state, reward, terminated, truncated, info = ending.step(np.array([5.0]))
            assert (state[0], reward) == pytest.approx((10 + step * (1 + member), 1 + member), 1e-3)
            assert (terminated, truncated) == (state[0] > 12.5, step == 2)
            assert info["epistemic"] == pytest.approx(math.log(3), abs=1e-3)
    assert members == {0, 1, 2}
    (bounded := env(observation_space=Box(0, 10.5, (1,)))).reset()
    assert bounded.step(np.ones(1))[0].tolist() == [10.5]
    with pytest.raises(InputError, match=r"Box of shape \(1,\)"):
        env(observation_space=Box(0, 1, (2,)))
