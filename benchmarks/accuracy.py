"""Active learning on the 1D tasks: `kl` at the paper's four rounds, and against random choice.

Each run is `nf-uncertainty fit --config TASK --seed_everything SEED` with the flags below.
"""

import time

import yaml
from common import fit, grid_options, run_grid, show
from lightning import seed_everything

from nf_uncertainty import configs
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import BimodalDataModule, HeteroDataModule
from nf_uncertainty.models import BUILT_IN

TASKS = {"hetero": HeteroDataModule, "bimodal": BimodalDataModule}
ROUNDS = 10, 25, 50, 100
BEST = yaml.safe_load(configs.find("best").read_text())
RANDOM = {"criterion": "random", "rounds": 25}
# Name: the model's class, its settings, and the callback's.
SETTINGS = {name: (name, {}, {}) for name in BUILT_IN} | {
    "best": (
        BEST["model"]["class_path"].split(".")[-1],
        BEST["model"]["init_args"],
        BEST["active"],
    ),
    "NflowsBase random": ("NflowsBase", {}, RANDOM),
    "NflowsOut random": ("NflowsOut", {}, RANDOM),
}


def measure(setting: str, task: str, seed: int) -> list[dict[str, float]]:
    model, model_settings, active_settings = SETTINGS[setting]
    seed_everything(seed, verbose=False)
    active, start = ActiveLearning(**active_settings), time.perf_counter()
    fit(BUILT_IN[model](**model_settings), TASKS[task](), active)
    seconds = {"seconds": time.perf_counter() - start}
    return [row | seconds for row in active.history if row["round"] in ROUNDS]


if __name__ == "__main__":
    options = grid_options(__doc__, list(SETTINGS), list(TASKS), "accuracy.csv")
    rows = run_grid(measure, options)
    for task in options.cases:
        of_task = [row for row in rows if row["case"] == task]
        show(f"`kl`, {task}", of_task, lambda row: f"round {row['round']}", "kl")
    at_25 = [row for row in rows if row["round"] == "25"]
    show("`kl_exact`, round 25", at_25, lambda row: row["case"], "kl_exact")
