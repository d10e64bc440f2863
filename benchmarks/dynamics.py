"""Active learning on Wet Chicken, Pendulum and Hopper, with epistemic and with random choice.

Each run is `nf-uncertainty fit --config TASK --model MODEL --seed_everything SEED`. The references
are "the state does not change", and a Gaussian with each input's true mean and covariance.
"""

import torch
from common import grid_options, run_grid, show
from lightning import seed_everything

from nf_uncertainty.cli import benchmark_fit
from nf_uncertainty.datamodules import HopperDataModule, PendulumDataModule, WetChickenDataModule
from nf_uncertainty.evaluation import TRUTH_INPUTS
from nf_uncertainty.metrics import EnergyDistance
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.study.runs import DEFAULT

TASKS = {
    "wet_chicken": WetChickenDataModule,
    "pendulum": PendulumDataModule,
    "hopper": HopperDataModule,
}
ROUNDS = 10, 25, 50, 100
RANDOM = ["NflowsBase random", "NflowsOut random"]
METRICS = "kl", "kl_inputs", "energy", "sample_error", "rmse", "log_lik_unit", "coverage"


def reference(name: str, task: str) -> dict[str, float]:
    (data := TASKS[task]()).setup()
    if name == "no change":
        x, y = data.splits.test
        error = y - x[:, : y.shape[1]]
        return {"sample_error": error.abs().mean(), "rmse": error.square().mean().sqrt()}
    true = data.truth.samples[:, :TRUTH_INPUTS]
    # Normal weights on the true deviations give exactly their covariance, also a singular one.
    weights = torch.randn(len(true), len(true), dtype=true.dtype) / (len(true) - 1) ** 0.5
    samples = true.mean(0) + torch.tensordot(weights, true - true.mean(0), 1)
    return {"energy": EnergyDistance()(samples, true)}


def measure(setting: str, task: str, seed: int) -> list[dict[str, float]]:
    seed_everything(seed, verbose=False)
    if setting in ("no change", "true Gaussian"):
        return [{"round": 100} | reference(setting, task)]
    criterion = "random" if setting in RANDOM else DEFAULT
    rows = benchmark_fit.measure(task, setting.split()[0], criterion, seed)
    return [row for row in rows if row["round"] in ROUNDS]


if __name__ == "__main__":
    settings = [*BUILT_IN, *RANDOM, "no change", "true Gaussian"]
    options = grid_options(__doc__, settings, list(TASKS), "dynamics.csv")
    last = [row for row in run_grid(measure, options) if row["round"] == "100"]
    for metric in METRICS:
        show(f"`{metric}`, round 100", last, lambda row: row["case"], metric)
