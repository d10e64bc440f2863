"""Accuracy and fit time on the standard UCI splits, beside NGBoost. A seed is a split's number.

Neither is tuned for any set. NGBoost follows its paper: a normal distribution, a learning rate of
0.01, the number of trees chosen on a fifth of the training rows, and then a fit on all of them.
"""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import run_grid, show
from table_sets import UCI, read_set, summary, table_options

from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.lab.scores import Predictive, Scores, gaussian, score
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.recording import recording_step

MAX_TREES = 2000
PATIENCE = 50
PROTEIN_SPLITS = 5


def ngboost(x: np.ndarray, y: np.ndarray, seed: int, max_steps: int | None) -> Predictive:
    from ngboost import NGBRegressor

    make = partial(NGBRegressor, learning_rate=0.01, verbose=False, random_state=seed)
    held = np.random.default_rng(seed).permutation(len(x)) < len(x) // 5
    trial = make(n_estimators=max_steps or MAX_TREES).fit(
        x[~held], y[~held], x[held], y[held], early_stopping_rounds=PATIENCE
    )
    model = make(n_estimators=trial.best_val_loss_itr + 1).fit(x, y)

    def predictive(x: torch.Tensor):
        normal = model.pred_dist(x.numpy()).params
        return gaussian(*(torch.from_numpy(normal[name])[:, None] for name in ("loc", "scale")))

    return predictive


def step_coverage(scores: Scores, step: torch.Tensor) -> float:
    """The coverage of a value that lies anywhere in the recording step around the target."""
    width = step.clamp_min(1e-12)
    low, high = (((end - scores.y) / width).clamp(-0.5, 0.5) for end in (scores.low, scores.high))
    return float((high - low).mean())


def measure(model: str, case: str, split: int, data: Path, max_steps: int | None) -> list[dict]:
    if case == "protein" and split >= PROTEIN_SPLITS:
        return []
    dataset = read_set(data, case)
    splits = json.loads((data / "uci" / f"{case}.splits.json").read_text())["test"]
    test = np.isin(np.arange(len(dataset.y)), splits[split])
    x, y = dataset.learn(~test)[1], dataset.y
    if model == "NGBoost":
        import ngboost as _  # noqa: F401  The import is not timed.

        fit = partial(ngboost, x[~test], y[~test, 0], split, max_steps)
    else:
        fit = partial(fit_copy, model, x[~test], y[~test], split, max_steps=max_steps or -1)
    start = time.perf_counter()
    predictive = fit()
    seconds = time.perf_counter() - start
    rows = Rows(torch.from_numpy(x[test]), torch.from_numpy(y[test]))
    step = recording_step(torch.from_numpy(y[~test]))
    scores = score(predictive, rows, step)
    return [summary(scores) | {"step_coverage": step_coverage(scores, step), "seconds": seconds}]


if __name__ == "__main__":
    options, shared = table_options(__doc__, ["NflowsBase", "NGBoost"], UCI, "uci.csv")
    rows = run_grid(partial(measure, **shared), options)
    for metric in "nll", "step_nll", "crps", "rmse", "coverage", "step_coverage", "seconds":
        show(f"`{metric}`", rows, lambda row: row["case"], metric)
