"""Active learning on Wet Chicken, Pendulum and Hopper, with epistemic and with random choice.

Each run is `nf-uncertainty fit --config TASK --model MODEL --seed_everything SEED`. The references
are "the state does not change", and a Gaussian with each input's true mean and covariance.
"""

import torch
from common import grid_options, run_grid, show

from nf_uncertainty.cli import benchmark_fit
from nf_uncertainty.cli.benchmark_probes import data_of, no_change
from nf_uncertainty.evaluation import TRUTH_INPUTS
from nf_uncertainty.metrics import EnergyDistance
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.study.runs import DEFAULT, Run

TASKS = "wet_chicken", "pendulum", "hopper"
ROUNDS = 10, 25, 50, 100
RANDOM = ["NflowsBase random", "NflowsOut random"]
METRICS = "kl", "kl_inputs", "energy", "sample_error", "rmse", "log_lik_unit", "coverage"


def true_gaussian(run: Run) -> list[dict[str, float]]:
    true = data_of(run).truth.samples[:, :TRUTH_INPUTS]
    # Normal weights on the true deviations give exactly their covariance, also a singular one.
    weights = torch.randn(len(true), len(true), dtype=true.dtype) / (len(true) - 1) ** 0.5
    samples = true.mean(0) + torch.tensordot(weights, true - true.mean(0), 1)
    return [{"energy": float(EnergyDistance()(samples, true))}]


def measure(setting: str, task: str, seed: int) -> list[dict[str, float]]:
    if reference := {"no change": no_change, "true Gaussian": true_gaussian}.get(setting):
        return [{"round": 100} | row for row in reference(Run(task, setting, seed=seed))]
    criterion = "random" if setting in RANDOM else DEFAULT
    rows = benchmark_fit.measure(task, setting.split()[0], criterion, seed)
    return [row for row in rows if row["round"] in ROUNDS]


if __name__ == "__main__":
    settings = [*BUILT_IN, *RANDOM, "no change", "true Gaussian"]
    options = grid_options(__doc__, settings, list(TASKS), "dynamics.csv")
    last = [row for row in run_grid(measure, options) if row["round"] == "100"]
    for metric in METRICS:
        show(f"`{metric}`, round 100", last, lambda row: row["case"], metric)
