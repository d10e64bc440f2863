"""Whole commands on a made-up table of 8 inputs: `suggest` on 200 rows, `predict` on a million.

The cases are how long it takes to import lightning, which is the yardstick, and the commands.
`predict` runs for seed 0 only.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import grid_options, run_grid, show

from nf_uncertainty.runtime.files import write_csv

INPUTS = 8
OURS = "-m nf_uncertainty"
FIT = (
    f"{OURS} fit --data TableDataModule --data.path runs.csv --data.targets y --data.folds 0 "
    "--trainer.max_steps 100 --trainer.accelerator cpu"
)
PREDICT = (
    f"{OURS} predict --ckpt_path lightning_logs/version_0/checkpoints/last.ckpt --input new.csv"
)
PREDICTED_ROWS = {"predict-100k": 100_000, "predict-1m": 1_000_000}
COMMANDS = {
    "import": "-c __import__('lightning')",
    "help": f"{OURS} --help",
    "suggest": f"{OURS} suggest runs.csv --targets y --output next.csv",
} | dict.fromkeys(PREDICTED_ROWS, PREDICT)


def write_rows(path: Path, labelled: int, unlabelled: int, seed: int) -> None:
    rng = np.random.default_rng(seed)

    def row(number: int) -> list[object]:
        x = rng.normal(size=INPUTS).round(6)
        y = np.sin(2 * x[0]) + x[1] * x[2] + rng.normal(0, 0.1)
        return [*x.tolist(), y if number < labelled else ""]

    header = [*(f"x{i}" for i in range(INPUTS)), "y"]
    write_csv(path, header, map(row, range(labelled + unlabelled)))


def run(command: str, folder: str) -> dict[str, float]:
    start, one_thread = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
    arguments = [sys.executable, *command.split()]
    process = subprocess.Popen(arguments, cwd=folder, env=one_thread, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, arguments)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return {"seconds": time.perf_counter() - start, "peak_mib": usage.ru_maxrss / unit}


def measure(model: str, case: str, seed: int) -> list[dict[str, float]]:
    if case in PREDICTED_ROWS and seed:
        return []
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder, "runs.csv"), 200, 1000, seed)
        if case in PREDICTED_ROWS:
            run(FIT, folder)
            write_rows(Path(folder, "new.csv"), 0, PREDICTED_ROWS[case], seed + 1)
        return [run(COMMANDS[case], folder)]


if __name__ == "__main__":
    options = grid_options(__doc__, ["NflowsBase"], list(COMMANDS), "table_commands.csv")
    rows = run_grid(measure, options)
    for metric in "seconds", "peak_mib":
        show(f"`{metric}`", rows, lambda row: row["case"], metric)
