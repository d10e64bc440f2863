"""Runs per minute of `nf-uncertainty benchmark` with two workers, against one.

Each figure is one whole command, without the caller's imports. On a Dask cluster, which this script
starts on loopback, the workers have done a run before. With --local their start counts too.
"""

import argparse
import io
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from nf_uncertainty.cli import benchmark_fit, main
from nf_uncertainty.study.runs import Run

TASK, MODEL = "bimodal", "NflowsBase"


def seconds(where: list[str], runs: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        command = ["benchmark", "--tasks", TASK, "--models", MODEL, f"--active.rounds={rounds}"]
        command += ["--output", str(Path(folder, "runs.csv")), "--seeds", *map(str, range(runs))]
        start = time.perf_counter()
        main([*command, *where])
        return time.perf_counter() - start


def timed(workers: int, options: argparse.Namespace) -> float:
    with ExitStack() as stack:
        where = ["--jobs", str(workers)]
        if not options.local:
            from distributed import LocalCluster

            quiet = {"host": "127.0.0.1", "dashboard_address": None}
            cluster = LocalCluster(n_workers=workers, threads_per_worker=1, **quiet)
            where = ["--scheduler", stack.enter_context(cluster).scheduler_address]
            seconds(where, workers, 0)
        return seconds(where, options.runs, options.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", action="store_true", help="Use --jobs instead of a cluster.")
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    benchmark_fit.check([Run(TASK, MODEL)])
    one, two = timed(1, options), timed(2, options)
    for name, taken in ("One worker", one), ("Two workers", two):
        print(f"{name}: {taken:.1f} s, {60 * options.runs / taken:.1f} runs a minute")
    print(f"Ratio: {one / two:.2f}")
