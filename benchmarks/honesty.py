"""Whether ordinary fits with default settings are honest: coverage, and ignorance off the data.

python benchmarks/honesty.py [--seeds 0 1 2] [--models PNE GP] [--jobs 2]
"""

import torch
from common import MODELS, fit, grid_options, run_grid, show
from lightning import seed_everything

from nf_uncertainty.datamodules import (
    ArrayDataModule,
    BimodalDataModule,
    CubicDataModule,
    HeteroDataModule,
)
from nf_uncertainty.metrics.scores import covered

COVERAGE = {
    f"{task.__name__.removesuffix('DataModule').lower()} {rows}": (task, rows)
    for task in (HeteroDataModule, BimodalDataModule)
    for rows in (20, 100, 1000)
} | {"cubic": (CubicDataModule, 20)}


def coverage(model: str, case: str) -> dict[str, float]:
    """The share of fresh rows inside the 90% interval, and their mean log density."""
    task, rows = COVERAGE[case]
    data = task(n_train=rows, pool_size=2000)
    fitted = fit(MODELS[model](), data)
    splits = data.splits
    # The pool is drawn like the training rows; Cubic is judged on its wider test range.
    x, y = splits.test if case == "cubic" else (splits.pool, splits.pool_y)
    inside = covered(y, *fitted.predict(x).quantiles)
    return {
        "coverage": float(inside.float().mean()),
        "log_lik": float(fitted.log_prob(x, y).mean()),
    }


def ignorance(model: str) -> dict[str, float]:
    """Mean epistemic term on inputs in ±[2, 4], in the gap between, and beyond them."""

    def two_sided(low: float, high: float, count: int) -> torch.Tensor:
        return torch.empty(count).uniform_(low, high) * (2 * (torch.arange(count) % 2) - 1)

    x = two_sided(2, 4, 200)
    fitted = fit(MODELS[model](), ArrayDataModule(x, x.sin() + 0.2 * torch.randn_like(x)))
    regions = {"on data": (2, 4), "gap": (0, 2), "beyond": (4, 6)}
    return {
        name: float(fitted.epistemic(two_sided(*ends, 1000)).mean())
        for name, ends in regions.items()
    }


def measure(model: str, case: str, seed: int) -> list[dict[str, float]]:
    seed_everything(seed, verbose=False)
    return [ignorance(model) if case == "gap" else coverage(model, case)]


if __name__ == "__main__":
    options = grid_options(__doc__, list(MODELS), [*COVERAGE, "gap"], "honesty.csv")
    rows = run_grid(measure, options, lambda model, case: "bimodal" not in case or "flows" in model)
    for value in "coverage", "log_lik":
        show(value, rows, lambda row: row["case"], value)
    for region in "on data", "gap", "beyond":
        show(f"epistemic, {region}", rows, lambda row: "nats", region)
