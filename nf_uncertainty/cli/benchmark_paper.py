"""`benchmark --suite paper`: run the paper's study, and build its tables and pictures."""

import argparse
from pathlib import Path
from typing import Any

from nf_uncertainty.cli import benchmark_fit
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import atomic
from nf_uncertainty.study import paper, paper_tables
from nf_uncertainty.study.grid import Grid, exit_if_failed
from nf_uncertainty.study.runs import Run

SEEDS = 10
DIGITS = 5
QUICK_FIT_STEPS = 300
NOISE_DRAWS = 20_000


def run(options: argparse.Namespace, settings: str) -> None:
    suite = paper.Suite(options.quick, settings)
    path = options.output or Path("paper_quick.csv" if options.quick else "paper.csv")
    grid, folder = Grid(path, Run._fields, DIGITS), path.with_name(f"{path.stem}_report")
    if options.report_only:
        report(suite, grid, folder)
        return
    runs = _chosen(suite, options)
    benchmark_fit.check(run for run in runs if run.model in paper.MODELS)
    timed = [run for run in runs if run.model == paper.TIMING]
    failed = []
    # A run on another core would disturb a timing.
    for part, jobs in ([run for run in runs if run not in timed], options.jobs), (timed, 1):
        if part:
            failed += grid.run(measure, part, jobs, options.scheduler)
    if grid.rows(runs):
        report(suite, grid, folder)
    if not options.models:
        _draw_fits(options, folder)
    exit_if_failed(failed)


def measure(*fields: Any) -> list[dict[str, float]]:
    from nf_uncertainty.cli.benchmark_probes import PROBES

    run = Run(*fields)
    return PROBES[run.model](run) if run.model in PROBES else benchmark_fit.measure(*run)


def report(suite: paper.Suite, grid: Grid, folder: Path) -> None:
    """Write and print the tables, and draw all that needs no fitted model."""
    import numpy as np

    from nf_uncertainty import plots
    from nf_uncertainty.datamodules import envs
    from nf_uncertainty.study import paper_figures

    rows = grid.rows()
    if not any(paper.select(rows, run) for run in [*suite.runs([0]), *suite.tuning_runs()]):
        raise InputError(f"{grid.path} holds no run of the study with these options")
    page = paper_tables.page(suite, rows)
    with atomic(folder / "tables.md") as draft:
        draft.write_text(page, encoding="utf-8")
    with envs.ActionNoise(envs.make("Pendulum-v1")) as env:
        env.reset(seed=0)
        noise = np.concatenate([env.action(np.zeros(1)) for _ in range(NOISE_DRAWS)])
    plots.save(paper_figures.action_noise(noise), folder / "figure_5.png")
    for number, figure in paper_figures.figures(suite, rows):
        plots.save(figure, folder / f"figure_{number}.png")
    print(f"{page}\nResults:            {grid.path}\nTables and figures: {folder}")


def _chosen(suite: paper.Suite, options: argparse.Namespace) -> list[Run]:
    if options.criteria:
        raise InputError("the suite chooses its own criteria: leave out --criteria")
    runs = suite.runs(options.seeds or range(1 if options.quick else SEEDS))
    if not options.seeds and not options.quick:
        runs = suite.tuning_runs() + runs
    known = dict.fromkeys(run.model for run in runs)
    if unknown := [name for name in options.models if name not in known]:
        raise InputError(f"the suite has no {unknown[0]}: choose from {', '.join(known)}")
    return [
        run
        for run in runs
        if run.model in (options.models or known)
        and (run.task in options.tasks or not options.tasks)
    ]


def _draw_fits(options: argparse.Namespace, folder: Path) -> None:
    """Figures 2 and 3 show models, which the results do not hold."""
    from nf_uncertainty.cli import compare

    steps = QUICK_FIT_STEPS if options.quick else -1
    for task in paper.ONE_D:
        if task in (options.tasks or paper.ONE_D) and not (folder / f"compare_{task}.png").exists():
            compare.run(["compare", f"--task={task}", f"--folder={folder}", f"--max_steps={steps}"])
