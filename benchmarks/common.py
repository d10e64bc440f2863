"""What the benchmark scripts share: resumable grids, tables and timers."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from nf_uncertainty.models import BUILT_IN, DeepEnsemble, UncertaintyModel
from nf_uncertainty.models.layout import Layout
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.study import tables
from nf_uncertainty.study.grid import Grid, exit_if_failed
from nf_uncertainty.training.quiet import own_trainer, quiet_lightning
from nf_uncertainty.training.rows import forms_of
from nf_uncertainty.training.sample import TrainingRows

MODELS = BUILT_IN | {"DeepEnsemble deterministic": partial(DeepEnsemble, deterministic=True)}
Row = dict[str, Any]

quiet_lightning()


def fit(model: Any, data: Any, *callbacks: Any, **settings: Any) -> Any:
    with own_trainer(callbacks=list(callbacks), **settings) as trainer:
        trainer.fit(model, data)
    return model


def grid_options(
    doc: str, models: list[str], cases: list[str], name: str, seeds: int = 10
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(seeds)))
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
    runs = [
        run for run in product(options.models, options.cases, options.seeds) if wanted(*run[:2])
    ]
    grid = Grid(options.results, ("model", "case", "seed"), digits=5)
    exit_if_failed(grid.run(measure, runs, options.jobs))
    return grid.rows(runs)


def show(title: str, rows: list[Row], column: Callable[[Row], str], value: str) -> None:
    """Print a Markdown table of mean ± standard deviation over seeds, with a line per model."""
    values = tables.gather(rows, lambda row: row["model"], column, value)
    print(tables.markdown(title, tables.cells(values, partial(tables.spread, style=".3f"))), end="")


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


def prepare(model: UncertaintyModel, rows: Rows) -> None:
    """Make a model ready for these rows, as a fit does before its first step."""
    if model.layout is None:
        model.assemble(Layout.of(TrainingRows(rows, forms_of(rows)), None, model.recipe, None))
    model.adapt(rows, rows, len(rows.x))
