"""Which rows of a recording are resets, and so no transitions.

By default a Gymnasium vector environment resets on the step after an episode's last. Others reset
within the last step, or between steps. Nothing in the arrays says which, except where they jump.
"""

import warnings
from typing import Literal

import numpy as np

from nf_uncertainty.errors import InputError

Autoreset = Literal["next_step", "same_step", "disabled"]
MAX_ENVS = 4096
MIN_STEPS = 10
PROBE_ROWS, PROBE_FIT_ROWS, FIT_ROWS = 64, 1024, 4096
CLEARLY = 4.0
LEAST_JUMP, LEAST_GAIN = 0.5, 0.2


def real_rows(
    x: np.ndarray,
    y: np.ndarray,
    ends: np.ndarray,
    envs: int,
    autoreset: Autoreset | None,
    vector: bool,
) -> np.ndarray:
    """Whether each row (N,) is a transition.

    Args:
        x, y: Each row's state and action, and the state that follows in the recording.
        ends: Whether a row is an episode's last, and the recording goes on from its y.
        envs: How many rows further on the same environment's next step is.
        vector: Whether the rows are known to come from a vector environment.
    """
    after = _after(ends, envs)
    if autoreset is not None:
        return ~after if autoreset == "next_step" else ~ends
    usual = ~ends & ~after
    if usual.any() and after.any() and (ends & ~after).any():
        surprise = np.log1p(np.square(_standard_errors(x, y, usual)).mean(1))
        typical, deviation = surprise[usual].mean(), surprise[usual].std()
        # An episode of one step is both a last row and the row after one.
        last, next_ = surprise[ends & ~after], surprise[after]
        for own, other, resets in (next_, last, after), (last, next_, ends):
            chance = CLEARLY * deviation / len(own) ** 0.5
            if own.mean() > max(typical + chance, max(typical, other.mean()) + LEAST_JUMP):
                return ~resets
        if not vector and next_.mean() > max(typical, last.mean()) + LEAST_JUMP:
            warnings.warn(
                "the step after each episode's end may be a vector environment's reset: "
                "say whether it is, by autoreset='next_step' or 'disabled'",
                stacklevel=2,
            )
    return usual if vector else ~ends


def interleaved(states: np.ndarray, following: np.ndarray) -> int:
    """How many environments take turns, going by where each next state comes up as a state."""
    rows = np.arange(min(PROBE_ROWS, len(states) // 2))
    for envs in range(1, min(MAX_ENVS, len(states) // 2) + 1):
        if (following[rows] == states[rows + envs]).all(1).mean() > 0.5:
            return envs
    return 1


def require_one_stream(where: str, x: np.ndarray, states: np.ndarray, ends: np.ndarray) -> None:
    """Refuse rows without next states in which several environments take turns."""
    last = np.flatnonzero(ends)
    counts = [
        envs
        for envs in range(2, min(MAX_ENVS, len(x) // MIN_STEPS) + 1)
        # Episodes of one length would pass for environments, of which only one or two ever end.
        if len(x) % envs == 0
        and (not len(last) or 2 * len(set(last % envs)) > min(envs, len(last)))
    ]
    if not counts:
        return
    rows = min(len(x) - counts[-1], PROBE_FIT_ROWS)
    one, *several = (
        _misfit(x[:rows], states[envs : envs + rows], ~(ends | _after(ends, envs))[:rows])
        for envs in (1, *counts)
    )
    if _clearly_less(min(several), one, rows):
        raise InputError(
            f"{where} seems to hold the steps of several environments in turn: give the arrays "
            "the shape (time, envs, ...), which for one environment is (time, 1, ...)"
        )


def envs_come_first(states: np.ndarray, actions: np.ndarray, ends: np.ndarray) -> bool:
    """Whether time runs along the second axis of these arrays (any, any, values)."""
    if 1 in ends.shape:
        return len(ends) == 1
    x = np.concatenate([states, actions], 2, dtype=float)
    misfits = []
    for axes in (0, 1), (1, 0):
        rows, over = np.concatenate(x.transpose(*axes, 2)), ends.transpose(axes)
        envs = over.shape[1]
        usual = ~(over.ravel() | _after(over.ravel(), envs))
        misfits.append(_misfit(rows[:-envs], rows[envs:, : states.shape[2]], usual[:-envs]))
    return _clearly_less(misfits[1], misfits[0], ends.size)


def _after(ends: np.ndarray, envs: int) -> np.ndarray:
    return np.concatenate([np.zeros(envs, bool), ends])[: len(ends)]


def _misfit(x: np.ndarray, y: np.ndarray, usual: np.ndarray) -> float:
    """The mean logarithm of the `usual` rows' errors when y is taken for what follows x."""
    if not usual.any():
        return np.inf
    least = 1e-6 * x[:, : y.shape[1]].std(0) + 1e-300
    return float(np.log(np.median(np.abs(_errors(x, y, usual)[usual]), 0) + least).mean())


def _clearly_less(one: float, other: float, rows: int) -> bool:
    return one + LEAST_GAIN + CLEARLY / rows**0.5 < other < np.inf


def _standard_errors(x: np.ndarray, y: np.ndarray, usual: np.ndarray) -> np.ndarray:
    errors = _errors(x, y, usual)
    return errors / (np.sqrt(np.square(errors[usual]).mean(0)) + 1e-6 * y.std(0) + 1e-300)


def _errors(x: np.ndarray, y: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """What a linear fit to the `usual` rows leaves of each change of state."""
    change = y - x[:, : y.shape[1]]
    rows = np.flatnonzero(usual)
    rows = rows[:: -(-len(rows) // FIT_ROWS)]
    if len(rows) < 4 * x.shape[1]:
        return change
    inputs = np.column_stack([x - x[rows].mean(0), np.ones(len(x))])
    return change - inputs @ np.linalg.lstsq(inputs[rows], change[rows])[0]
