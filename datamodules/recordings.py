"""Reading users' recorded transitions, none of which may cross an episode's end."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nf_uncertainty.datamodules.autoreset import (
    Autoreset,
    envs_come_first,
    interleaved,
    real_rows,
    require_one_stream,
)
from nf_uncertainty.errors import InputError, require_one_of
from nf_uncertainty.runtime.arrays import as_table, as_tensor

STATES = "states", "observations", "obs"
NEXT_STATES = "next_states", "next_observations", "next_obs"
ENDS = (
    ("dones",),
    ("terminals", "timeouts"),
    ("terminations", "truncations"),
    ("terminated", "truncated"),
)
MARKS = (
    "mark every episode's last step, time limits included: in a dictionary or an .npz file, "
    "by dones, or by both terminals and timeouts"
)
Transitions = tuple[Any, Any, Any]
Arrays = dict[str, np.ndarray]


def read_transitions(source: Any, autoreset: Autoreset | None = None) -> Transitions:
    """The states, actions and next states in a tuple, a mapping, an `.npz` file or Minari."""
    if autoreset is not None:
        require_one_of(get_args(Autoreset), autoreset=autoreset)
    if isinstance(source, tuple | list) and len(source) == 3:
        source = dict(zip(("states", "actions", "next_states"), source, strict=True))
    if isinstance(source, Mapping):
        return _from_named("the source", source, autoreset)
    if not isinstance(source, str | Path):
        raise InputError(
            "source must be (states, actions, next_states), an .npz file or a Minari data set"
        )
    path = Path(source).expanduser()
    if path.suffix.lower() == ".npz" or path.is_file():
        return _from_npz(path, autoreset)
    return _from_minari(path)


def _from_npz(path: Path, autoreset: Autoreset | None) -> Transitions:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _from_named(str(path), archive, autoreset)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as an .npz file of numbers: {error}") from error


def _from_named(where: str, arrays: Mapping[str, Any], autoreset: Autoreset | None) -> Transitions:
    first, second = (next((n for n in names if n in arrays), "") for names in (STATES, NEXT_STATES))
    if not first or "actions" not in arrays:
        raise InputError(f"{where} needs arrays named states and actions, but has {list(arrays)}")
    flags = {name: _array(name, arrays[name]) for names in ENDS for name in names if name in arrays}
    marked = any(set(names) <= flags.keys() for names in ENDS)
    named = {"states": first, "actions": "actions", "next_states": second}
    parts = {name: _array(name, arrays[key]) for name, key in named.items() if key}
    states = parts["states"]
    # A state of one value may have no axis of its own.
    vector = states.ndim == 3 or (
        states.ndim == 2 and any(f.shape == states.shape != (len(f), 1) for f in flags.values())
    )
    if not marked and (not second or (vector and autoreset != "disabled")):
        needs = "to" if second else "next_states, or to"
        raise InputError(f"{where} needs {needs} {MARKS}")
    envs = 1
    if vector:
        envs, parts, flags = _flattened(where, parts, flags)
    tables = [as_table(name, part).numpy() for name, part in parts.items()]
    states, actions, count = tables[0], tables[1], len(tables[0])
    if second and (len(actions) != count or tables[2].shape != states.shape):
        # `transition_rows` says what is wrong with them.
        return states, actions, tables[2]
    if len(actions) != count or any(flag.size != count for flag in flags.values()):
        raise InputError(f"{where} needs an action and a flag for each of {count} states")
    ends = np.any([np.zeros(count), *(flag.ravel() for flag in flags.values())], axis=0)
    x = np.hstack([states, actions], dtype=float)
    if second:
        following = tables[2]
        real = _real_with_next_states(where, x, following, ends, marked, vector, autoreset)
    else:
        if not vector:
            require_one_stream(where, x, states, ends)
        following, x, ends = states[envs:], x[:-envs], ends[:-envs]
        real = real_rows(x, following, ends, envs, autoreset, envs > 1)
    rows = np.flatnonzero(real)
    return states[rows], actions[rows], following[rows]


def _real_with_next_states(
    where: str,
    x: np.ndarray,
    y: np.ndarray,
    ends: np.ndarray,
    marked: bool,
    vector: bool,
    autoreset: Autoreset | None,
) -> np.ndarray:
    everything = np.ones(len(x), bool)
    if autoreset == "disabled":
        return everything
    states = x[:, : y.shape[1]]
    envs = interleaved(states, y)
    goes_on = np.append((y[:-envs] == states[envs:]).all(1), everything[:envs])
    if not marked and goes_on.all() and (envs > 1 or autoreset):
        warnings.warn(
            f"{where} seems to come from a vector environment, whose resets would be learned as "
            f"transitions: {MARKS}",
            stacklevel=2,
        )
    # Where the next row starts elsewhere, the reset took place between the two.
    ends = ends & goes_on
    if autoreset is None and not ends[:-envs].any():
        return everything
    vector = vector or envs > 1
    real = real_rows(x, y, ends, envs, autoreset, vector)
    # One environment may well go on from a state that was marked as an end.
    return real if vector or autoreset else real | ends


def _flattened(where: str, parts: Arrays, flags: Arrays) -> tuple[int, Arrays, Arrays]:
    """The number of environments, and arrays (time, envs, ...) with those two axes joined."""
    states = parts["states"]
    lead = states.shape[:2]
    for name, values in (parts | flags).items():
        if values.shape[:2] != lead or values.ndim > 3:
            expected = f"({lead[0]}, {lead[1]}, ...)"
            raise InputError(f"{where} needs {name} of shape {expected}, got {values.shape}")
        if not np.isfinite(values).all():
            raise InputError(f"{name} has NaN or an infinite value")
    ends = np.any([np.zeros(lead), *(np.atleast_3d(flag).any(2) for flag in flags.values())], 0)
    envs_first = envs_come_first(np.atleast_3d(states), np.atleast_3d(parts["actions"]), ends)

    def joined(values: np.ndarray) -> np.ndarray:
        values = values.swapaxes(0, 1) if envs_first else values
        return values.reshape(lead[0] * lead[1], *values.shape[2:])

    parts, flags = ({name: joined(each[name]) for name in each} for each in (parts, flags))
    return lead[0 if envs_first else 1], parts, flags


def _array(name: str, values: Any) -> np.ndarray:
    return np.atleast_1d(as_tensor(name, values).detach().cpu().numpy())


def _from_minari(name: Path) -> Transitions:
    try:
        import minari
        from gymnasium.spaces import Box

        folder = name / "data" if (name / "data").is_dir() else name
        data = (
            minari.MinariDataset(folder)
            if folder.is_dir()
            else minari.load_dataset(name.as_posix())
        )
    except ImportError as error:
        if error.name != "minari":
            raise InputError(f"Minari lacks a library for the format of {name}: {error}") from error
        raise InputError(
            f"{name} is no .npz file, and Minari data needs the `minari` extra: "
            "pip install '.[minari]'"
        ) from error
    except FileNotFoundError as error:
        raise InputError(f"{name} is neither an .npz file nor a local Minari data set") from error
    except (ValueError, KeyError) as error:
        raise InputError(f"cannot read {name} as a Minari data set: {error}") from error
    for space in data.observation_space, data.action_space:
        if not isinstance(space, Box):
            raise InputError(f"{name} must have vectors as observations and actions, not {space}")
    # An episode holds one more observation than actions.
    episodes = [(e.observations[:-1], e.actions, e.observations[1:]) for e in data]
    if not episodes:
        raise InputError(f"{name} holds no episode")
    states, actions, following = map(np.concatenate, zip(*episodes, strict=True))
    return states, actions, following
