"""`benchmark`: a grid of active-learning runs, on local cores or a Dask cluster."""

import argparse
from itertools import product
from pathlib import Path

from nf_uncertainty.cli import benchmark_fit, benchmark_paper
from nf_uncertainty.cli.options import NAMES, SHOWN, PlainParser, check_repeats
from nf_uncertainty.errors import InputError, require_count, require_one_of
from nf_uncertainty.study import tables
from nf_uncertainty.study.grid import Grid, Row, exit_if_failed
from nf_uncertainty.study.runs import DEFAULT, FLOWS, TASKS, Run, split_settings


def run(args: list[str]) -> None:
    settings, own = split_settings(args[1:])
    options = _parse(own)
    check_repeats(args)
    if options.suite:
        benchmark_paper.run(options, settings)
        return
    axes = options.tasks or TASKS[:2], options.models or FLOWS, options.criteria or [DEFAULT]
    runs = [
        Run(task, model, criterion, seed, settings)
        for seed, task, model, criterion in product(options.seeds or range(3), *axes)
    ]
    benchmark_fit.check(runs)
    grid = Grid(options.output or Path("benchmark.csv"), Run._fields)
    failed = grid.run(benchmark_fit.measure, runs, options.jobs, options.scheduler)
    _summarize(grid.rows(runs))
    print(f"\nResults: {grid.path}")
    exit_if_failed(failed)


def _parse(args: list[str]) -> argparse.Namespace:
    parser = PlainParser(
        "nf-uncertainty benchmark",
        description="Run active learning for each task, model, criterion and seed, into one CSV.",
        epilog="--config, --model.NAME, --data.NAME and --active.NAME apply to every run, as in "
        "`fit`: for example --active.rounds 25.",
    )
    parser.add_argument("--tasks", **NAMES, help=f"Of {', '.join(TASKS)}. Default: the first two.")
    parser.add_argument("--models", **NAMES, help=f"Default: {' '.join(FLOWS)}.")
    parser.add_argument(
        "--criteria", **NAMES, help="epistemic, aleatoric, total, random, or the model's default."
    )
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="Default: 0 1 2.")
    parser.add_argument(
        "--output", type=Path, help="Runs that this CSV holds are skipped. Default: benchmark.csv"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, help="Local processes. Default: one for each core.")
    where.add_argument("--scheduler", metavar="ADDRESS", help="A Dask scheduler: tcp://HOST:8786")
    study = parser.add_argument_group("the paper's study, which --tasks and --models narrow down")
    study.add_argument("--suite", choices=["paper"], help="Ten seeds, into paper.csv: many hours.")
    study.add_argument("--quick", action="store_true", help="One seed, ten rounds: paper_quick.csv")
    study.add_argument(
        "--report_only", action="store_true", help="Build tables and figures from the CSV as it is."
    )
    options = parser.parse_args(args)
    if (options.quick or options.report_only) and not options.suite:
        raise InputError(f"--{'quick' if options.quick else 'report_only'} needs --suite paper")
    require_count(1, jobs=options.jobs)
    for task in options.tasks:
        require_one_of(TASKS, task=task)
    if not all(0 <= seed < 2**32 for seed in options.seeds or []):
        raise InputError(f"seeds must be from 0 to {2**32 - 1}")
    return options


def _summarize(rows: list[Row]) -> None:
    def line(row: Row) -> str:
        return row["model"] + ("" if row["criterion"] == DEFAULT else f", {row['criterion']}")

    if rows:
        print("Mean ± standard deviation (seeds)")
    for task in dict.fromkeys(row["task"] for row in rows):
        last = max(int(row["round"]) for row in rows if row["task"] == task)
        values: tables.Values = {}
        for row in rows:
            if (row["task"], int(row["round"])) == (task, last):
                for name in filter(row.get, SHOWN):
                    values.setdefault(line(row), {}).setdefault(name, []).append(float(row[name]))
        print(tables.markdown(f"{task}, round {last}", tables.cells(values)), end="")
