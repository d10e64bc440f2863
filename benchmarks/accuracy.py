"""Active learning on the 1D tasks: `kl` at the paper's four rounds, and against random choice.

Each run is `nf-uncertainty fit --config TASK --model MODEL --seed_everything SEED`.
"""

from common import grid_options, run_grid, show

from nf_uncertainty.cli import benchmark_fit
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.study.runs import DEFAULT

TASKS = "hetero", "bimodal"
ROUNDS = 10, 25, 50, 100
RANDOM = ["NflowsBase random", "NflowsOut random"]


def measure(setting: str, task: str, seed: int) -> list[dict[str, float]]:
    criterion, settings = ("random", "active.rounds=25") if setting in RANDOM else (DEFAULT, "")
    rows = benchmark_fit.measure(task, setting.split()[0], criterion, seed, settings)
    return [row for row in rows if row["round"] in ROUNDS]


if __name__ == "__main__":
    options = grid_options(__doc__, [*BUILT_IN, *RANDOM], list(TASKS), "accuracy.csv")
    rows = run_grid(measure, options)
    for task in options.cases:
        of_task = [row for row in rows if row["case"] == task]
        show(f"`kl`, {task}", of_task, lambda row: f"round {row['round']}", "kl")
    at_25 = [row for row in rows if row["round"] == "25"]
    show("`kl_exact`, round 25", at_25, lambda row: row["case"], "kl_exact")
