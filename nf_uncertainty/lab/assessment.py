"""Judging a table's model without keeping any label from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from nf_uncertainty.datamodules.table import FOLDS
from nf_uncertainty.lab.scores import Predictive, Scores, baseline, score
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.tables import Dataset
from nf_uncertainty.tables.cells import counted
from nf_uncertainty.training.recording import recording_step

ENOUGH_SETTINGS = 100
MAX_SCORED = 10_000
NAMES = {
    "nll": "NLL",
    "step_nll": "NLL over the recording step",
    "crps": "CRPS",
    "rmse": "RMSE",
    "coverage": "Coverage of 90% intervals",
}
LEGEND = (
    "Lower is better, and coverage should be near 0.9. The baseline ignores the inputs: it is a "
    "normal distribution fitted to each target."
)


@dataclass
class Assessment:
    """The scores of a model and of the baseline on the same rows.

    Args:
        step: Each target's recording step, or 0.
        method: Which rows those are and which model was scored, as a sentence.
    """

    model: Scores
    baseline: Scores
    targets: Sequence[str]
    step: Tensor
    method: str

    def lines(self) -> list[tuple[str, str, float, float]]:
        """Each metric's name, its target, and its value for the model and the baseline."""
        ours, theirs = self.model.summary(), self.baseline.summary()
        lines = []
        for metric, name in NAMES.items():
            targets = self.targets if ours[metric].dim() else [", ".join(self.targets)]
            values = ours[metric].view(-1).tolist(), theirs[metric].view(-1).tolist()
            lines += [(name, *line) for line in zip(targets, *values, strict=True)]
        return lines

    def legend(self) -> str:
        steps = [f"{step:.3g}" if step else "none" for step in self.step.tolist()]
        listed = ", ".join(map(" for ".join, zip(steps, self.targets, strict=True)))
        return f"{LEGEND} The recording step is {listed}."


def folds(dataset: Dataset, seed: int) -> Iterator[tuple[Rows, Rows]]:
    """The training and held-out rows of each fold. Repeats of an input stay together."""
    fold = np.floor(dataset.lots(seed) * FOLDS)
    for number in range(FOLDS):
        held, kept = fold == number, dataset.labelled & (fold != number)
        rows = Rows(torch.from_numpy(dataset.learn(kept)[1]), torch.from_numpy(dataset.y))
        yield rows.take(torch.from_numpy(kept)), rows.take(torch.from_numpy(held))


def folds_needed(dataset: Dataset, wanted: int | None = None) -> int:
    """The folds `wanted`, or else those that hold `ENOUGH_SETTINGS`; 0 if rows are too few."""
    settings = len(np.unique(dataset.lots(0)[dataset.labelled]))
    if settings < FOLDS:
        return 0
    return min(FOLDS, -(-FOLDS * ENOUGH_SETTINGS // settings)) if wanted is None else wanted


def cross_validate(
    dataset: Dataset, fit: Callable[[Rows], Predictive], count: int = FOLDS, seed: int = 0
) -> Assessment:
    """Score a new model from `fit` on each of the first `count` folds."""
    runs = ((fit(kept), kept, held) for kept, held in islice(folds(dataset, seed), count))
    method = (
        f"in {count} of {FOLDS} folds, each predicted by a model with the same settings that "
        f"trained on the other folds. The checkpoint trained on all {dataset.labelled.sum()} "
        "labelled rows."
    )
    return _assess(dataset, runs, method)


def on_test_rows(dataset: Dataset, model: Predictive, train: Rows, test: Rows) -> Assessment:
    method = f"that were set aside from the checkpoint's model, which trained on {len(train.x)}."
    return _assess(dataset, iter([(model, train, test)]), method)


def _assess(
    dataset: Dataset, runs: Iterator[tuple[Predictive, Rows, Rows]], method: str
) -> Assessment:
    step = recording_step(torch.from_numpy(dataset.y[dataset.labelled]))
    ours, theirs = [], []
    for model, train, held in runs:
        held = held.take(slice(None, None, -(-len(held.x) // MAX_SCORED)))
        ours.append(score(model, held, step))
        theirs.append(score(baseline(train.y), held, step))
    scores = Scores.join(ours)
    method = f"Measured on {counted(len(scores.y))} {method}"
    return Assessment(scores, Scores.join(theirs), dataset.targets, step, method)
