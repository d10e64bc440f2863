"""Recordings of Gymnasium's vector environments, whose resets are rows but no transitions."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from nf_uncertainty.datamodules import ReplayBufferDataModule, TransitionDataModule
from nf_uncertainty.datamodules.envs import ActionNoise
from nf_uncertainty.datamodules.policies import mean_return
from nf_uncertainty.errors import InputError

ENVS = "Pendulum-v1", "WetChicken-v0", "InvertedPendulum-v5", "Hopper-v5"
MODES = {"next_step": "NextStep", "same_step": "SameStep", "disabled": "Disabled"}
NAMES = "states", "actions", "next_states", "terminations", "truncations"


class Witness(gym.Wrapper):
    """Notes the steps that an environment really takes."""

    def __init__(self, env, taken):
        super().__init__(env)
        self.taken = taken

    def reset(self, **options):
        self.before, info = self.env.reset(**options)
        return self.before, info

    def step(self, action):
        result = self.env.step(action)
        self.taken.add((*self.before.tolist(), *action.tolist(), *result[0].tolist()))
        self.before = result[0]
        return result


@cache
def record(env_id, mode="next_step", count=3, seed=0):
    """Arrays (time, envs, ...) from the usual loop, and the transitions that took place."""
    taken, steps = set(), []
    makers = [lambda: Witness(gym.make(env_id, max_episode_steps=25), taken)] * count
    envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=MODES[mode])
    envs.action_space.seed(seed)
    state, _ = envs.reset(seed=100 * seed)
    for _ in range(120):
        action = envs.action_space.sample()
        after, _, terminated, truncated, _ = envs.step(action)
        steps.append((state, action, after, terminated, truncated))
        state, over = after, terminated | truncated
        if mode == "disabled" and over.any():
            state, _ = envs.reset(options={"reset_mask": over})
    return dict(zip(NAMES, map(np.array, zip(*steps, strict=True)), strict=True)), taken


LAYOUTS = {
    "time, envs": lambda values: values,
    "envs, time": lambda values: values.swapaxes(0, 1),
    "step by step": np.concatenate,
    "env by env": lambda values: np.concatenate(values.swapaxes(0, 1)),
}


def read(arrays, layout, with_next=True, **options):
    source = {name: LAYOUTS[layout](values) for name, values in arrays.items()}
    if not with_next:
        del source["next_states"]
    return as_set(*TransitionDataModule(source, **options).rows)


def as_set(*parts):
    return set(map(tuple, np.hstack(parts).tolist()))


def shown(arrays, taken, with_next):
    """The real transitions that these arrays hold."""
    states, actions = arrays["states"], arrays["actions"]
    parts = (states, actions, arrays["next_states"])
    if not with_next:
        parts = states[:-1], actions[:-1], states[1:]
    return as_set(*map(np.concatenate, parts)) & taken


@pytest.mark.parametrize("env_id", ENVS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_step_after_an_episodes_end_is_left_out(env_id, layout):
    arrays, taken = record(env_id)
    assert len(taken) < arrays["truncations"].size
    assert read(arrays, layout) == taken


@pytest.mark.parametrize("env_id", ENVS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("with_next", [True, False])
@pytest.mark.parametrize("told", [True, False])
def test_every_kind_of_reset_leaves_exactly_the_real_transitions(env_id, mode, with_next, told):
    arrays, taken = record(env_id, mode)
    found = read(arrays, "time, envs", with_next, autoreset=mode if told else None)
    assert found == shown(arrays, taken, with_next)


@pytest.mark.parametrize("env_id", ENVS)
@pytest.mark.parametrize("mode", ["next_step", "disabled"])
@pytest.mark.parametrize("with_next", [True, False])
def test_one_environment_in_flat_arrays(env_id, mode, with_next):
    arrays, taken = record(env_id, mode, count=1)
    assert read(arrays, "step by step", with_next) == shown(arrays, taken, with_next)


def test_a_task_that_goes_on_past_its_marks_keeps_every_row():
    arrays, taken = record("Pendulum-v1", "disabled", count=1)
    arrays = {name: values[:24].copy() for name, values in arrays.items()}
    arrays["truncations"][::5] = True
    assert len(read(arrays, "step by step") & taken) == 24


def test_a_system_that_swings_is_not_taken_for_several():
    states = np.sin(np.arange(120)[:, None] * np.pi / 2 + [0.3, 1.1])
    source = {"states": states, "actions": np.ones(120), "dones": np.zeros(120)}
    assert len(TransitionDataModule(source).rows.x) == 119


def test_identical_episodes_are_not_taken_for_environments():
    steps = np.tile(np.arange(12), 20)
    source = {"states": np.sin(steps), "actions": np.ones(240), "dones": steps == 11}
    assert len(TransitionDataModule(source).rows.x) == 220


@pytest.mark.parametrize("env_id", ENVS)
def test_environments_may_be_on_the_first_axis(env_id):
    arrays, taken = record(env_id)
    assert read(arrays, "envs, time", with_next=False) == shown(arrays, taken, with_next=False)


@pytest.mark.parametrize("env_id", ENVS)
def test_environments_in_turn_without_next_states_are_refused(env_id):
    with pytest.raises(InputError, match=r"environments in turn.*\(time, envs, \.\.\.\)"):
        read(record(env_id)[0], "step by step", with_next=False)


def test_a_vector_recording_needs_its_ends_marked():
    arrays = {name: record("Pendulum-v1")[0][name] for name in NAMES[:4]}
    with pytest.raises(InputError, match="time limits included"):
        read(arrays, "time, envs")
    with pytest.warns(UserWarning, match="resets would be learned"):
        TransitionDataModule([np.concatenate(arrays[name]) for name in NAMES[:3]])


def test_files_and_added_rows_are_read_alike():
    (first, taken), (more, also) = record("Pendulum-v1"), record("Pendulum-v1", seed=1)
    np.savez("runs.npz", **first)
    data = TransitionDataModule("runs.npz")
    data.add(*(more[name] for name in NAMES[:3]), more["terminations"] | more["truncations"])
    assert as_set(*data.labelled) == taken | also


@pytest.mark.parametrize(
    "use", [ReplayBufferDataModule, ActionNoise, lambda envs: mean_return(envs, np.zeros_like)]
)
def test_a_vector_environment_itself_is_refused(use):
    with pytest.raises(InputError, match="not a vector environment"):
        use(gym.make_vec("Pendulum-v1", 2))


def test_a_name_that_stands_for_a_vector_environment_is_refused(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Many-v0", lambda: gym.make_vec("Pendulum-v1", 2))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(InputError, match="VectorEnv"):
        ReplayBufferDataModule(spec.id)
