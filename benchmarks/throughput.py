"""Runs per minute of `nf-uncertainty benchmark` with two workers, against one.

Each figure is one whole command. On a Dask cluster, which this script starts on loopback, the
workers have done a run before. With --local the command starts its own, and that time counts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from distributed import LocalCluster

COMMAND = "-m nf_uncertainty benchmark --tasks bimodal --models NflowsBase"


def seconds(where: list[str], runs: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *COMMAND.split(), *where, f"--active.rounds={rounds}"]
        command += ["--output", str(Path(folder, "runs.csv")), "--seeds", *map(str, range(runs))]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def timed(workers: int, options: argparse.Namespace) -> float:
    with ExitStack() as stack:
        where = ["--jobs", str(workers)]
        if not options.local:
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
    one, two = timed(1, options), timed(2, options)
    for name, taken in ("One worker", one), ("Two workers", two):
        print(f"{name}: {taken:.1f} s, {60 * options.runs / taken:.1f} runs a minute")
    print(f"Ratio: {one / two:.2f}")
