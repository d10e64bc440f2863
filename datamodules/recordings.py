"""Reading users' recorded transitions, none of which may cross an episode's end."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nf_uncertainty.errors import InputError

STATES = "states", "observations", "obs"
NEXT_STATES = "next_states", "next_observations", "next_obs"
ENDS = (
    ("dones",),
    ("terminals", "timeouts"),
    ("terminations", "truncations"),
    ("terminated", "truncated"),
)
Transitions = tuple[Any, Any, Any]


def read_transitions(source: Any) -> Transitions:
    """The states, actions and next states in a tuple, a mapping, an `.npz` file or Minari."""
    if isinstance(source, tuple | list) and len(source) == 3:
        return source[0], source[1], source[2]
    if isinstance(source, Mapping):
        return _from_named("the source", source)
    if not isinstance(source, str | Path):
        raise InputError(
            "source must be (states, actions, next_states), an .npz file or a Minari data set"
        )
    path = Path(source).expanduser()
    return (
        _from_npz(path) if path.suffix.lower() == ".npz" or path.is_file() else _from_minari(path)
    )


def _from_npz(path: Path) -> Transitions:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _from_named(str(path), archive)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as an .npz file of numbers: {error}") from error


def _from_named(where: str, arrays: Mapping[str, Any]) -> Transitions:
    states, following = (
        next((n for n in names if n in arrays), "") for names in (STATES, NEXT_STATES)
    )
    if not states or "actions" not in arrays:
        raise InputError(f"{where} needs arrays named states and actions, but has {list(arrays)}")
    if following:
        return arrays[states], arrays["actions"], arrays[following]
    flags = [name for names in ENDS for name in names if name in arrays]
    if not any(set(names) <= set(flags) for names in ENDS):
        raise InputError(
            f"{where} needs next_states, or to mark every episode's last step, time limits "
            "included: by dones, or by both terminals and timeouts"
        )
    parts = [np.atleast_1d(arrays[name]) for name in (states, "actions", *flags)]
    if any(len(part) != len(parts[0]) for part in parts) or any(
        part.size != len(part) for part in parts[2:]
    ):
        raise InputError(f"{where} needs an action and a flag for each of {len(parts[0])} states")
    # What follows an episode's last state in the file is the next episode's first.
    inner = np.flatnonzero(~np.any([part.ravel()[:-1] for part in parts[2:]], axis=0))
    return parts[0][inner], parts[1][inner], parts[0][inner + 1]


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
