"""What the benchmark scripts share: resumable grids, tables and timers."""

import argparse
import csv
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from nf_uncertainty.cli.trainer import quiet_lightning
from nf_uncertainty.files import write_csv
from nf_uncertainty.models import BUILT_IN, DeepEnsemble

MODELS = BUILT_IN | {"DeepEnsemble deterministic": partial(DeepEnsemble, deterministic=True)}
Row = dict[str, Any]

quiet_lightning()


def fit(model: Any, data: Any, *callbacks: Any, **settings: Any) -> Any:
    settings = {"accelerator": "cpu", "barebones": True} | settings
    Trainer(callbacks=list(callbacks), **settings).fit(model, data)
    return model


def grid_options(doc: str, models: list[str], cases: list[str], name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).parent / "results" / name,
        help="Runs that this file holds are skipped. Name a new file to measure afresh.",
    )
    return parser.parse_args()


def run_grid(
    measure: Callable[[str, str, int], list[Row]],
    options: argparse.Namespace,
    wanted: Callable[[str, str], bool] = lambda model, case: True,
) -> list[Row]:
    """Measure each (model, case, seed) on one thread, saving after each. Return the grid's rows."""
    rows: list[Row] = []
    if options.results.exists():
        with options.results.open(newline="") as file:
            rows = list(csv.DictReader(file))

    def key(row: Row) -> tuple[str, str, int]:
        return row["model"], row["case"], int(row["seed"])

    grid = [
        run for run in product(options.models, options.cases, options.seeds) if wanted(*run[:2])
    ]
    done = set(map(key, rows))
    with ProcessPoolExecutor(
        options.jobs, get_context("spawn"), torch.set_num_threads, (1,)
    ) as pool:
        running = {pool.submit(measure, *run): run for run in grid if run not in done}
        for future in as_completed(running):
            names = dict(zip(("model", "case", "seed"), running[future], strict=True))
            rows += [names | {k: f"{v:.5g}" for k, v in row.items()} for row in future.result()]
            header = list({name: None for row in rows for name in row})
            lines = ([row.get(name, "") for name in header] for row in sorted(rows, key=key))
            write_csv(options.results, header, lines)
    return [row for run in grid for row in rows if key(row) == run]


def show(title: str, rows: list[Row], column: Callable[[Row], str], value: str) -> None:
    """Print a Markdown table of mean ± standard deviation over seeds, with a line per model."""
    cells: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.get(value):
            cells[row["model"]][column(row)].append(float(row[value]))
    columns = list({name: None for line in cells.values() for name in line})

    def cell(values: list[float]) -> str:
        if len(values) < 2:
            return "".join(f"{value:.3f}" for value in values)
        return f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"

    if columns:
        print(f"\n| {title} | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for model, line in cells.items():
        print(f"| {model} | {' | '.join(cell(line[name]) for name in columns)} |")


def seconds(function: Callable[[], Any], budget: float = 1.0) -> float:
    """The median time of a call, over as many as fit into `budget` seconds after a first one."""
    times: list[float] = []
    while not times or ((sum(times) < budget or len(times) < 4) and times[0] < 5 * budget):
        start = time.perf_counter()
        function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)
