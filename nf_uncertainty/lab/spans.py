"""What can be set, and over which values, where the user gave no range."""

import numpy as np
import torch

from nf_uncertainty.errors import InputError
from nf_uncertainty.networks.warp import BULK, Warp
from nf_uncertainty.tables import Dataset
from nf_uncertainty.tables.cells import Cell
from nf_uncertainty.tables.columns import Column
from nf_uncertainty.tables.dataset import AFTERWARDS

FEW_VALUES = 20
REPEATED = 0.75
FAR = 3
MOST_TYPOS = 2
DECADE = 10


def settle_results(dataset: Dataset) -> None:
    """Leave out inputs that are results, or ask where the table does not show it."""
    for name in dataset.unset():
        if name not in dataset.asked:
            dataset.leave_out(name, AFTERWARDS)
    names = dataset.encoding.names
    planned = ~dataset.encoding.missing(dataset.values)[dataset.planned]
    for name, is_set in zip(names, planned.any(0), strict=True):
        open_question = len(names) > 1 and not is_set and name not in dataset.asked
        if open_question and (target := dataset.telltale(name)):
            raise InputError(
                f"column {name!r} all but gives {target!r}. If it is measured afterwards, name it "
                "in `ignore`; if you set it, give it a range in `ranges`"
            )


def as_seen(
    column: Column, values: np.ndarray
) -> tuple[tuple[float, ...] | list[Cell], np.ndarray]:
    """The bounds or the list of values that a column has, and the rows that this leaves out."""
    given = ~column.missing(values)
    if column.kind == "category":
        return list(map(column.spelled, dict.fromkeys(values[given]))), np.zeros_like(given)
    far = _far_off(values)
    if far.any() and spans_decades(values):
        far &= _far_off(np.log(np.where(values > 0, values, np.nan)))
    known = values[given & ~far]
    distinct = np.unique(known)
    few = len(distinct) <= min(FEW_VALUES, REPEATED * len(known))
    if few and not (distinct % 1).any() and len(np.unique(np.diff(distinct))) > 1:
        # These may be codes, between which there is nothing.
        return list(map(int, distinct)), far
    return (float(distinct[0]), float(distinct[-1])), far


def spans_decades(values: np.ndarray) -> bool:
    """Whether a column's bulk is one that models put on a log scale."""
    known = values[~np.isnan(values)]
    low, high = np.quantile(np.unique(known), [BULK, 1 - BULK], method="nearest")
    (warp := Warp(1)).fit(torch.from_numpy(known[:, None]))
    # One typo does not make a scale.
    return bool(warp.logarithmic) and high > DECADE * max(low, float(warp.reach))


def _far_off(values: np.ndarray) -> np.ndarray:
    """Rare values that lie several times the width of the bulk away from it."""
    low = np.nanquantile(values, BULK, method="higher")
    high = np.nanquantile(values, 1 - BULK, method="lower")
    if not low < high:
        return np.zeros(len(values), bool)
    upper = high + FAR * (high - low)
    if low > 0:
        # In a series of dilutions the largest is far from the rest, but not in its ratio to them.
        steps = np.unique(values[(low <= values) & (values <= high)])
        upper = max(upper, high * (steps[1:] / steps[:-1]).max() * FAR / 2)
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    far = (values > upper) | (values < low - FAR * (high - low))
    return far & (counts[group] <= MOST_TYPOS)
