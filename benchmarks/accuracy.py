"""Active learning on the 1D tasks: `kl` at the paper's four rounds, and against random choice.

Each run is `nf-uncertainty fit --config TASK --model MODEL --seed_everything SEED`.
"""

from common import fit, grid_options, run_grid, show
from lightning import seed_everything

from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import BimodalDataModule, HeteroDataModule
from nf_uncertainty.models import BUILT_IN

TASKS = {"hetero": HeteroDataModule, "bimodal": BimodalDataModule}
ROUNDS = 10, 25, 50, 100
RANDOM = ["NflowsBase random", "NflowsOut random"]


def measure(setting: str, task: str, seed: int) -> list[dict[str, float]]:
    seed_everything(seed, verbose=False)
    active = ActiveLearning(25, criterion="random") if setting in RANDOM else ActiveLearning()
    fit(BUILT_IN[setting.split()[0]](), TASKS[task](), active)
    return [row for row in active.history if row["round"] in ROUNDS]


if __name__ == "__main__":
    options = grid_options(__doc__, [*BUILT_IN, *RANDOM], list(TASKS), "accuracy.csv")
    rows = run_grid(measure, options)
    for task in options.cases:
        of_task = [row for row in rows if row["case"] == task]
        show(f"`kl`, {task}", of_task, lambda row: f"round {row['round']}", "kl")
    at_25 = [row for row in rows if row["round"] == "25"]
    show("`kl_exact`, round 25", at_25, lambda row: row["case"], "kl_exact")
