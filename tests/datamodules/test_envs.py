import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy import special, stats

from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import envs
from nf_uncertainty.datamodules.policies import load_policy, mean_return
from nf_uncertainty.errors import InputError


def test_wet_chicken_passes_gymnasiums_checks():
    check_env(gym.make("WetChicken-v0").unwrapped, skip_render_check=True)


def next_states(state, action):
    env = envs.WetChicken()
    env.reset(seed=0)
    results = []
    for _ in range(4000):
        env.state = np.array(state)
        results.append(env.step(np.array(action))[0])
    return np.array(results)


def test_wet_chicken_drifts_or_falls():
    """From x = 2.5 the drift is 1.5 and the turbulence 2, so y lands in [2.5, 6.5]."""
    states = next_states([2.5, 3.5], [0.25, 0.5])
    fell = (states == 0).all(1)
    assert fell.mean() == pytest.approx(1.5 / 4, abs=0.02)
    assert (states[~fell, 0] == 2.75).all()
    assert stats.kstest(states[~fell, 1], "uniform", (2.5, 2.5)).statistic < 0.03


def test_wet_chicken_stays_in_the_river():
    """From the origin, y would land in [-4.5, 2.5]."""
    states = next_states([0.0, 0.0], [-1.0, 0.0])
    assert (states[:, 0] == 0).all()
    assert (states[:, 1] == 0).mean() == pytest.approx(4.5 / 7, abs=0.02)


def test_action_noise_is_one_clipped_draw_from_the_mixture():
    env = envs.ActionNoise(gym.make("WetChicken-v0"))
    env.reset(seed=0)
    actions = np.array([env.action(np.array([0.0, 0.95])) for _ in range(5000)])
    assert actions[:, 1] == pytest.approx(np.minimum(actions[:, 0] + 0.95, 1))
    u = special.logit((actions[:, :1] / 0.2 + 1) / 2)
    levels = stats.norm.cdf(u, envs.MEANS, envs.DEVIATIONS) @ envs.WEIGHTS
    assert stats.kstest(levels, "uniform").statistic < 0.025


@pytest.mark.parametrize(("env_id", "least"), [("Pendulum-v1", -250), ("Hopper-v5", 1500)])
def test_shipped_actors_earn_their_returns(env_id, least):
    assert mean_return(envs.make(env_id), load_policy(env_id)) > least


def test_the_wet_chicken_actor_beats_random_paddling():
    env = envs.make("WetChicken-v0")
    env.action_space.seed(0)
    random = mean_return(env, lambda _: env.action_space.sample())
    assert mean_return(env, load_policy("WetChicken-v0")) > random + 100


def test_a_trained_actor_acts_as_stable_baselines_does(monkeypatch):
    from stable_baselines3 import SAC

    agents, learn = [], SAC.learn
    monkeypatch.setattr(SAC, "learn", lambda *a, **k: agents.append(learn(*a, **k)))
    main(["policy", "Pendulum-v1", "--steps", "120"])
    state = np.array([0.6, 0.8, -3.0], np.float32)
    expected = agents[0].predict(state, deterministic=True)[0]
    assert load_policy("Pendulum-v1", "Pendulum-v1.pt")(state) == pytest.approx(expected, abs=1e-5)


def test_bad_environments_and_actors_are_refused():
    torch.save({}, "empty.pt")
    for arguments, message in [
        (["Nope-v0"], "cannot make Nope-v0"),
        (["CartPole-v1"], "Box as its action"),
        (["MountainCarContinuous-v0"], "train one with"),
        (["Pendulum-v1", "empty.pt"], "not an actor for Pendulum-v1"),
    ]:
        with pytest.raises(InputError, match=message):
            load_policy(*arguments)
