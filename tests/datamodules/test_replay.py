"""Buffers from environments, their cache, and users' own transitions."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from nf_uncertainty import PNE, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import (
    PendulumDataModule,
    ReplayBufferDataModule,
    TransitionDataModule,
    WetChickenDataModule,
    buffers,
    envs,
    simulators,
)
from nf_uncertainty.errors import InputError
from nf_uncertainty.metrics.evaluation import evaluate

SMALL = {"n_train": 20, "pool_size": 30, "test_size": 5}
LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


class Counter(gym.Env):
    """Counts up from 0 in one array that it hands out again and again."""

    observation_space, action_space = Box(0, np.inf, (1,), np.float64), Box(-1, 1, (1,))
    stride = 1

    def __init__(self, end=np.inf):
        self.end, self.count = end, np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += self.stride
        return self.count, 0.0, bool(self.count[0] >= self.end), False, {}


class Secretive(envs.WetChicken):
    """Its `state` is not all that matters."""

    def step(self, action):
        self.wind = getattr(self, "wind", 0) + 0.1
        observation, *rest = super().step(action)
        return observation + self.wind, *rest


class Grid(Counter):
    observation_space, action_space = Box(-9, 9, (2, 2)), Box(-1, 1, (2, 2))

    def reset(self, *, seed=None, options=None):
        return np.zeros((2, 2)), {}

    def step(self, action):
        return action.T, 0.0, False, False, {}


gym.register("Grid-v0", Grid, disable_env_checker=True)
gym.register("CutOff-v0", Counter, max_episode_steps=3, disable_env_checker=True)
gym.register("Ending-v0", Counter, kwargs={"end": 3}, disable_env_checker=True)
gym.register("Secretive-v0", Secretive, disable_env_checker=True)


def ready(data):
    data.setup()
    return data


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/nf-uncertainty"


@pytest.mark.parametrize("env_id", ["CutOff-v0", "Ending-v0"])
def test_no_transition_crosses_an_episodes_end(env_id):
    """cleanrl#460"""
    splits = ready(ReplayBufferDataModule(env_id, n_train=2, pool_size=4)).splits
    assert splits.pool[:, 0].tolist() == [0, 1, 2] * 2
    assert splits.pool_y[:, 0].tolist() == [1, 2, 3] * 2
    assert splits.truth is None


def test_spaces_of_several_axes_are_flattened():
    x, y = ready(ReplayBufferDataModule("Grid-v0", **SMALL)).labelled
    assert y.equal(x[:, [4, 6, 5, 7]])


@pytest.mark.parametrize("action", [np.zeros(3), (np.zeros(2), None)])
def test_a_policys_unusable_action_is_refused(action):
    with pytest.raises(InputError, match="the policy's action must"):
        ready(WetChickenDataModule(policy=lambda state: action, **SMALL))


def pendulum_speed(x, torque):
    return (x[:, 2] + 0.05 * (15 * x[:, 1] + 3 * torque)).clamp(-8, 8)


def test_rows_hold_the_action_without_its_noise():
    x, y = ready(PendulumDataModule(noise=0, **SMALL)).labelled
    assert_close(y[:, 2], pendulum_speed(x, x[:, 3]), atol=1e-5, rtol=0)
    x, y = ready(PendulumDataModule(**SMALL)).labelled
    assert 0.003 < (y[:, 2] - pendulum_speed(x, x[:, 3])).abs().max() <= 0.2 * 0.15


def test_true_samples_follow_pendulums_equations_in_float64():
    truth = ready(PendulumDataModule(**SMALL)).truth
    cos, sin, speed = truth.samples.unbind(-1)
    angle = torch.atan2(truth.x[:, 1], truth.x[:, 0]) + 0.05 * speed
    assert_close(
        torch.stack([cos, sin]), torch.stack([angle.cos(), angle.sin()]), atol=1e-6, rtol=0
    )
    assert (speed - pendulum_speed(truth.x, truth.x[:, 3])).abs().max() <= 0.2 * 0.15 + 1e-5
    assert (cos.square() + sin.square() - 1).abs().max() < 1e-12


def test_kl_goes_on_to_inputs_without_repeats_and_energy_does_not(fit):
    data = ready(WetChickenDataModule(**SMALL | {"test_size": 400}))
    truth, test = data.truth, data.splits.test
    assert truth.x[:50].equal(test.x[:50])
    repeats = [len(samples.unique(dim=0)) < 1000 for samples in truth.samples.unbind(1)]
    assert any(repeats[:50])
    assert not any(repeats[50:])
    model = fit(PNE(), data, max_steps=2)
    truth.samples[:, 50:] += 1000
    scores = evaluate(model, test, truth=truth)
    assert scores["kl_inputs"] == 50
    assert scores["energy"] < 10


def test_hopper_goes_back_to_a_state_exactly():
    env = gym.make("Hopper-v5")
    env.reset(seed=0)
    for _ in range(15):
        state, action = simulators.snapshot(env), np.array([0.5, -0.3, 0.8])
        observation = env.step(action)[0]
    first, second = (simulators.next_state(env, state, action) for _ in range(2))
    assert first.tolist() == second.tolist()
    assert first == pytest.approx(observation, abs=1e-6)


def test_there_is_no_truth_where_a_state_cannot_be_restored():
    assert ready(ReplayBufferDataModule("Secretive-v0", **SMALL)).truth is None


def test_a_deterministic_environment_has_energy_but_no_kl(fit):
    data = PendulumDataModule(noise=0, **SMALL)
    fit(PNE(), data, active := ActiveLearning(0, first_steps=2, figures=False))
    assert "kl" not in active.history[0]
    assert active.history[0]["energy"] > 0


def test_the_policy_gathers_only_the_test_rows():
    data = ready(WetChickenDataModule(policy=lambda state: np.array([1, 0.5]), **SMALL))
    assert data.splits.test.x[:, 2:].unique().tolist() == [0.5, 1]
    assert len(data.splits.pool[:, 2:].unique()) == 100
    assert len(data.unlabelled) == 30


def test_buffers_are_cached_by_their_settings(cache, monkeypatch):
    first = ready(ReplayBufferDataModule("CutOff-v0", **SMALL))
    assert len(list(cache.iterdir())) == 3
    with monkeypatch.context() as patch:
        patch.setattr(buffers.Buffer, "_gather", None)
        again = ready(ReplayBufferDataModule("CutOff-v0", **SMALL))
    assert again.splits.pool.equal(first.splits.pool)
    assert not again.labelled.x.equal(first.labelled.x)
    other = ready(ReplayBufferDataModule("CutOff-v0", buffer_seed=1, **SMALL))
    assert not other.splits.pool.equal(first.splits.pool)
    monkeypatch.setattr(Counter, "stride", 2)
    assert ready(ReplayBufferDataModule("CutOff-v0", **SMALL)).splits.pool_y.max() == 6


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:200] + bytes(8) + b[208:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_cache_is_never_read(cache, damage):
    first = ready(ReplayBufferDataModule("CutOff-v0", **SMALL)).splits
    for file in cache.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    again = ready(ReplayBufferDataModule("CutOff-v0", **SMALL)).splits
    assert again.pool.equal(first.pool)
    assert again.test.x.equal(first.test.x)


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.parent.write_text("a file, not a folder")
    with pytest.warns(UserWarning, match="not cached"):
        assert len(ready(ReplayBufferDataModule("CutOff-v0", **SMALL)).labelled.x) == 20


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("Nowhere-v0", "cannot make Nowhere-v0"),
        ("no_such_package:Thing-v0", "cannot make no_such_package"),
        ("CartPole-v1", "Box as its action"),
        ("FrozenLake-v1", "Box as its observation"),
    ],
)
def test_unusable_environments_are_refused(env_id, message):
    with pytest.raises(InputError, match=message):
        ReplayBufferDataModule(env_id)


def test_a_constant_state_stays_what_it_is(fit):
    """mbrl-lib#110"""
    states, actions = torch.stack([torch.randn(30), torch.full((30,), 0.3)], 1), torch.randn(30, 1)
    after = states + actions * torch.tensor([0.1, 0])
    model = fit(PNE(), TransitionDataModule((states, actions, after)), max_steps=200)
    mean = model.predict([[0, 0.3, 1], [0, 0.31, 1]]).mean
    assert_close(mean, mean.new_tensor([[0.1, 0.3], [0.1, 0.3]]), atol=0.04, rtol=0)


@given(st.lists(st.tuples(st.integers(2, 5), st.booleans()), min_size=2, max_size=5))
@pytest.mark.parametrize("name", ["terminals", "dones"])
def test_episodes_in_one_long_array_are_kept_apart(name, episodes):
    states = np.concatenate([100 * n + np.arange(size) for n, (size, _) in enumerate(episodes)])
    ends = np.cumsum([size for size, _ in episodes]) - 1
    flags = np.zeros((2, len(states)), bool)
    flags[[int(cut_off) for _, cut_off in episodes], ends] = True
    source = {"observations": states, "actions": -states}
    x, y = TransitionDataModule(source | {name: flags[0], "timeouts": flags[1]}).rows
    assert len(x) == len(states) - len(episodes)
    assert y[:, 0].equal(x[:, 0] + 1)
    assert x[:, 1].equal(-x[:, 0])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_file_gives_the_same_rows_as_arrays(save):
    arrays = np.random.default_rng(0).normal(size=(3, 9, 2))
    save("runs.npz", states=arrays[0], actions=arrays[1], next_states=arrays[2], rewards=[1])
    x, y = TransitionDataModule("runs.npz").rows
    assert (x.tolist(), y.tolist()) == (np.hstack(arrays[:2]).tolist(), arrays[2].tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [1]}, "needs arrays named states and actions"),
        ({"obs": [1, 2], "actions": [1, 2], "terminals": [0, 0]}, "time limits included"),
        ({"obs": [1, 2], "actions": [1], "dones": [0, 0]}, "for each of 2 states"),
        ({"obs": [1, 2], "actions": [1], "next_obs": [1, 2]}, "2 states, 1 actions and 2 next"),
        ({"obs": [1, 2], "actions": [1, 2], "next_obs": [1, np.nan]}, "next_states has NaN"),
        ({"obs": [{}, {}], "actions": [1, 2], "next_obs": [1, 2]}, "as an .npz file of numbers"),
    ],
)
def test_unusable_files_are_refused(arrays, message):
    np.savez("runs.npz", **arrays)
    with pytest.raises(InputError, match=message):
        TransitionDataModule("runs.npz")


@pytest.mark.filterwarnings("ignore:.*is set to None")
@pytest.mark.parametrize(("data_format", "library"), [("arrow", "pyarrow"), ("hdf5", "h5py")])
def test_minari_by_name_and_by_folder(monkeypatch, data_format, library):
    pytest.importorskip(library)
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    ends = {"rewards": [0, 0], "terminations": [False, True], "truncations": [False, False]}
    states = np.arange(3, dtype=Counter.observation_space.dtype)[:, None]
    actions = np.ones((2, 1), Counter.action_space.dtype)
    episodes = [
        EpisodeBuffer(observations=first + states, actions=actions, **ends) for first in (0, 10)
    ]
    spaces = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}
    minari.create_dataset_from_buffers("own/counts-v0", episodes, data_format=data_format, **spaces)
    for source in "own/counts-v0", "minari/own/counts-v0":
        x, y = TransitionDataModule(source).rows
        assert (x[:, 0].tolist(), y[:, 0].tolist()) == ([0, 1, 10, 11], [1, 2, 11, 12])
    with pytest.raises(InputError, match="nor a local Minari data set"):
        TransitionDataModule("own/other-v0")
    monkeypatch.setitem(sys.modules, f"minari.dataset._storages.{data_format}_storage", None)
    with pytest.raises(InputError, match="lacks a library for the format"):
        TransitionDataModule("own/counts-v0")
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(InputError, match="needs the `minari` extra"):
        TransitionDataModule("own/counts-v0")


def test_added_transitions_are_learned_in_a_refit(fit):
    def transitions(center):
        states, actions = center + torch.rand(200, 1), torch.randn(200, 1)
        return states, actions, states + actions * torch.where(states > 2, -1, 1)

    data = TransitionDataModule(transitions(0))
    model = fit(PNE(), data, max_steps=150)
    data.add(*transitions(3))
    mean = fit(model, data, max_steps=300).predict([[0.5, 1], [3.5, 1]]).mean
    assert mean[:, 0].tolist() == pytest.approx([1.5, 2.5], abs=0.1)
    with pytest.raises(InputError, match=r"actions must have shape \(rows, 1\)"):
        data.add(torch.ones(2, 1), torch.ones(2, 3), torch.ones(2, 1))


def test_added_transitions_survive_a_resume(trainer):
    def run(rounds, data, **options):
        active = ActiveLearning(rounds, 10, 2, first_steps=2, steps=2, figures=False)
        trainer(active).fit(PNE(), data, **options)
        return data

    data = ReplayBufferDataModule("CutOff-v0", **SMALL)
    data.add([7], [0], [8])
    first = run(1, data).labelled.y
    resumed = run(2, ReplayBufferDataModule("CutOff-v0", **SMALL), ckpt_path=LAST).labelled.y
    assert (first[20].item(), len(resumed)) == (8, 25)
    assert resumed[:23].equal(first)
    assert load(LAST).predict([[1, 0]]).mean.shape == (1, 1)
    data.add([8], [0], [9])
    trainer().test(PNE(), data, ckpt_path=LAST, verbose=False)
    assert len(data.labelled.x) == 24
    with pytest.raises(InputError, match="had other data"):
        run(2, data, ckpt_path=LAST)
