"""Tables with an input over decades, a mistyped input, or a target that piles up on its bounds.

The models are ours, ours without the warp and the bounds, `GP`, and gradient boosting. RMSE is
against the true mean, and `outside` is the share of predicted means that are impossible.
"""

import numpy as np
import torch
from common import grid_options, run_grid, show
from sklearn.ensemble import GradientBoostingRegressor

from nf_uncertainty import GP, NflowsBase
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.metrics.scores import covered, rmse

NEW = 1000
Case = tuple[np.ndarray, np.ndarray, np.ndarray, int]
"""Inputs, targets, true means, and how many of the first rows are for training."""


def decades(rng: np.random.Generator) -> Case:
    power = np.append(np.arange(-9, -2).repeat(6), rng.integers(-9, -2, NEW))
    mean = 100 * np.exp(-((power + 7) ** 2) / 2)
    return 10.0 ** power[:, None], mean + 2 * rng.normal(size=len(mean)), mean, 42


def doses(rng: np.random.Generator) -> Case:
    dose = 10 ** rng.uniform(-3, 2, 60 + NEW) * (rng.random(60 + NEW) > 0.1)
    hours = rng.uniform(1, 4, len(dose))
    mean = 20 * hours * dose / (dose + 0.1)
    return np.column_stack([dose, hours]), mean + 2 * rng.normal(size=len(mean)), mean, 60


def clean(rng: np.random.Generator, inputs: int = 1) -> Case:
    x = rng.uniform(1, 9, (70 + NEW, inputs)).round(1)
    return x, 10 * x[:, 0] + 2 * rng.normal(size=len(x)), 10 * x[:, 0], 70


def typo(rng: np.random.Generator, inputs: int = 1, value: float = 2.5e9) -> Case:
    x, *rest = clean(rng, inputs)
    x[0, 0] = value
    return x, *rest


def clipped(rng: np.random.Generator) -> Case:
    x = rng.uniform(-1, 1, (120 + NEW, 3))
    free = 90 * x[:, 0] + 40 * np.sin(3 * x[:, 1]) + 5 * rng.normal(size=(200, len(x)))
    return x, free[0].clip(0, 100), free.clip(0, 100).mean(0), 120


CASES = {
    "decades": decades,
    "clean": clean,
    "typo": typo,
    "clipped": clipped,
    # Set aside: these were not run before the design was fixed.
    "doses": doses,
    "typo_of_3": lambda rng: typo(rng, 3, -4500),
}
MODELS = ["NflowsBase", "straight", "GP", "boosting"]


def measure(model: str, case: str, seed: int) -> list[dict[str, float]]:
    x, y, true, rows = CASES[case](np.random.default_rng(seed))
    scores = {}
    if model == "boosting":
        trees = GradientBoostingRegressor(random_state=seed).fit(x[:rows], y[:rows])
        mean = torch.from_numpy(trees.predict(x[rows:]))
    else:
        used = False if model == "straight" else None
        own = GP() if model == "GP" else NflowsBase(warp=used, piles=used)
        found = fit_copy(own, x[:rows], y[:rows], seed).predict(x[rows:])
        inside = covered(torch.from_numpy(y[rows:]), *found.quantiles[..., 0])
        mean, scores = found.mean[:, 0], {"coverage": float(inside.double().mean())}
    if case == "clipped":
        scores["outside"] = 1 - float(covered(mean, *torch.tensor([0, 100])).double().mean())
    return [scores | {"rmse": float(rmse(mean - torch.from_numpy(true[rows:])))}]


if __name__ == "__main__":
    rows = run_grid(measure, grid_options(__doc__, MODELS, list(CASES), "awkward.csv"))
    for metric in "rmse", "coverage", "outside":
        show(
            f"`{metric}`", [row for row in rows if row.get(metric)], lambda row: row["case"], metric
        )
