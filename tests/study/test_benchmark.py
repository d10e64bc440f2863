import csv
import math
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster

from nf_uncertainty.cli import benchmark_fit, benchmark_probes, main
from nf_uncertainty.runtime.files import write_csv
from nf_uncertainty.study import paper, paper_tables, workers
from nf_uncertainty.study.grid import Grid
from nf_uncertainty.study.runs import FLOWS, Run, split_settings

TINY = (
    "--data.test_size 4 --data.pool_size 300 --active.first_steps 4 --active.steps 2 "
    "--active.candidates 20 --active.rounds 2"
)
TOY = """
import os, pathlib, time
from nf_uncertainty.study.grid import Grid

def measure(name, seed):
    if name == "raises":
        raise RuntimeError("no luck")
    if name == "dies":
        os.kill(os.getpid(), 9)
    if name == "hangs":
        pathlib.Path("hanging").touch()
        time.sleep(600)
    return [{"third": seed / 3}]

if __name__ == "__main__":
    Grid(pathlib.Path("toy.csv"), ["name", "seed"]).run(measure, [("ends", 3), ("hangs", 0)], 1)
"""


def table(path="benchmark.csv"):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def benchmark(options):
    main(f"benchmark {options}".split())


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def started(monkeypatch):
    """Keeps runs in this process, which saves a worker's imports, and lists them."""
    runs = []

    def here(measure, left, jobs):
        runs.extend(Run(*run) for run in left)
        return ((run, workers.attempt(measure, run)) for run in left)

    monkeypatch.setattr(workers, "on_cores", here)
    return runs


@pytest.fixture
def toy(monkeypatch, tmp_path):
    Path("toy.py").write_text(TOY)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("toy")
    del sys.modules["toy"]


def test_runs_give_the_figures_of_fit_and_leave_only_the_csv(monkeypatch, tmp_path_factory, capsys):
    # Both workers start by gathering the same buffers, and then `fit` reads them.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cold")))
    grid = "--tasks wet_chicken hetero --models NflowsOut --criteria default random --seeds 3"
    benchmark(f"{grid} --jobs 2 {TINY}")
    assert os.listdir() == ["benchmark.csv"]
    assert "| NflowsOut, random | " in capsys.readouterr().out
    assert [row["round"] for row in table()] == ["0", "2"] * 4
    for version, (task, criterion) in enumerate([("wet_chicken", "default"), ("hetero", "random")]):
        flag = "--active.criterion random" * (criterion == "random")
        fit = f"fit --config {task} --model NflowsOut --seed_everything 3 {TINY} {flag}"
        main(f"{fit} --active.figures false --trainer.accelerator cpu".split())
        expected = table(f"lightning_logs/version_{version}/rounds.csv")[::2]
        own = [row for row in table() if (row["task"], row["criterion"]) == (task, criterion)]
        assert [{name: row[name] for name in expected[0]} for row in own] == expected


def test_only_a_run_with_the_same_settings_is_skipped(started):
    grid = f"--tasks hetero --models PNE {TINY} --config own.yaml"
    Path("own.yaml").write_text("active: {acquire: 3}")
    for more in "--seeds 0", "--seeds 0 1 1", "--seeds 1 --active.rounds 1":
        benchmark(f"{grid} {more}")
    Path("own.yaml").write_text("active: {acquire: 4}")
    benchmark(f"{grid} --seeds 0")
    assert [run.seed for run in started] == [0, 1, 1, 0]
    sizes = [int(row["n_train"]) for row in table() if row["round"] != "0"]
    assert sorted(sizes) == [103, 106, 106, 108]


def test_a_failed_run_gives_a_failing_exit_after_the_summary(started, monkeypatch, capsys):
    monkeypatch.setattr("nf_uncertainty.models.PNE.members", lambda *_: 1 / 0)
    with pytest.raises(SystemExit, match=r"1 of the runs failed.*\n  hetero PNE"):
        benchmark(f"--tasks hetero --models PNE GP --seeds 0 {TINY}")
    assert {row["model"] for row in table()} == {"GP"}
    assert "| GP | " in capsys.readouterr().out


def test_runs_that_raise_or_die_do_not_stop_the_rest(toy, capsys):
    grid = Grid(Path("toy.csv"), ["name", "seed"], digits=3)
    runs = [("ends", 10), ("raises", 0), ("dies", 0), ("ends", 2)]
    assert grid.run(toy.measure, runs, jobs=1) == runs[1:3]
    assert grid.path.read_text() == "name,seed,third\nends,2,0.667\nends,10,3.33\n"
    reported = capsys.readouterr().err
    assert "RuntimeError: no luck" in reported
    assert "dies 0: failed: its process died with exit code -9" in reported


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_grid_keeps_its_runs_and_leaves_no_process(toy, stop):
    with subprocess.Popen([sys.executable, "toy.py"], start_new_session=True) as caller:
        try:
            until(Path("hanging").exists)
            children = psutil.Process(caller.pid).children()
            (os.killpg if stop == signal.SIGINT else os.kill)(caller.pid, stop)
            assert caller.wait(300) != 0
        finally:
            caller.kill()

    def alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert children
    until(lambda: not any(map(alive, children)))
    assert table("toy.csv") == [{"name": "ends", "seed": "3", "third": "1.0"}]


def test_a_cluster_finishes_the_run_of_a_killed_worker(tmp_path_factory):
    Path("own.yaml").write_text("active: {acquire: 3}")
    options, elsewhere = f"{TINY} --config own.yaml", tmp_path_factory.mktemp("workers")
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        address = cluster.scheduler_address
        start = f"-m distributed.cli.dask_worker {address} --host 127.0.0.1 --no-nanny "
        start += "--no-dashboard --dashboard-address 127.0.0.1:0 --nthreads"
        # The survivor's two threads must not share a random stream.
        victim, survivor = (
            subprocess.Popen([sys.executable, *start.split(), n], cwd=elsewhere) for n in "12"
        )

        def kill_midway():
            until(lambda: 1 in client.run(threads_if_busy).values())
            victim.kill()

        def threads_if_busy(dask_worker):
            return dask_worker.state.executing_count and dask_worker.state.nthreads

        try:
            client.wait_for_workers(2, 300)
            with ThreadPoolExecutor() as pool:
                killer = pool.submit(kill_midway)
                benchmark(f"--scheduler {address} --tasks hetero --models PNE {options}")
                killer.result()
            assert len(client.nthreads()) == 1
        finally:
            for worker in victim, survivor:
                worker.kill()
                worker.wait()
    settings, _ = split_settings(options.split())
    runs = [Run("hetero", "PNE", seed=seed, settings=settings) for seed in range(3)]
    expected = [row["kl"] for run in runs for row in benchmark_fit.measure(*run)]
    assert [float(row["kl"]) for row in table()] == expected
    assert not list(elsewhere.iterdir())


def test_a_scheduler_that_does_not_answer_is_named(capsys):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(SystemExit):
            benchmark(f"--scheduler {address}")
    assert f"error: no Dask scheduler answers at {address}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tasks cubic", "task must be one of"),
        ("--models Nope", "unknown class Nope"),
        ("--seeds -1", "seeds must be from 0"),
        ("--active.rounds -1", "rounds must be at least 0"),
        ("--active.rounds", "--active.rounds needs a value"),
        ("--config paper/pne", "NflowsBase on hetero: the settings make the model a PNE"),
        ("--active.criterion random", "use --criteria"),
        ("--data.policy notes.csv", "names the file notes.csv"),
        ("--config notes.csv", "notes.csv must hold settings"),
        ("--output notes.csv", "notes.csv holds no results"),
        ("--quick", "--quick needs --suite paper"),
        ("--suite paper --models Nope", "the suite has no Nope"),
        ("--suite paper --report_only", "paper.csv holds no run of the study"),
        ("--trainer.devices 2", "unrecognized arguments"),
    ],
)
def test_bad_input_is_refused_before_any_run(started, options, cause, capsys):
    Path("notes.csv").write_text("a,b\n1,2\n")
    with pytest.raises(SystemExit, match="2"):
        benchmark(options)
    assert cause in capsys.readouterr().err
    assert not started
    assert os.listdir() == ["notes.csv"]
    assert Path("notes.csv").read_text() == "a,b\n1,2\n"


def test_the_suite_starts_with_the_flow_ensembles_seed_by_seed():
    runs = paper.Suite().runs(range(10))
    assert {run.model for run in runs[:100]} == {"NflowsBase", "NflowsOut"}
    assert [run.seed for run in runs[:100]] == [place // 10 for place in range(100)]
    assert sum("config=paper/" in run.settings for run in runs) == 6
    benchmark_fit.check(
        run for run in runs if run.model in paper.MODELS and run.task in paper.ONE_D
    )


def test_a_partial_study_stands_beside_the_paper_with_its_seed_counts():
    suite = paper.Suite()
    base, recipe = suite.models("hetero")["NflowsBase"], suite.recipe()
    rows = [[*base._replace(seed=seed), 10, 200, kl] for seed, kl in enumerate([0.1, 0.3])]
    rows.append([*paper.Suite(quick=True).models("hetero")["NflowsBase"], 10, 200, 99])
    # The paper has 0.51 ± 0.17 and 0.48 ± 0.09.
    rows += [[*run, 10, 200, 0.8] for run in recipe.values()]
    write_csv("paper.csv", [*Run._fields, "round", "n_train", "kl"], rows)
    benchmark("--suite paper --report_only")
    page = Path("paper_report/tables.md").read_text(encoding="utf-8")
    assert "| NflowsBase | 0.200 ± 0.141 (2) | 0.51 ± 0.17 |" in page
    assert "| GP |  | 1.43 ± 0.12 |" in page
    assert "| NflowsBase | 0.800 (1) | 0.51 ± 0.17 | yes |" in page
    assert "| NflowsOut | 0.800 (1) | 0.48 ± 0.09 | no |" in page
    assert Path("paper_report/figure_4.png").exists()


def test_the_flow_is_chosen_on_the_tuning_seeds_alone():
    suite, rows = paper.Suite(), []
    for model, tuned, reported in ("NflowsBase", 2, 0.1), ("NflowsOut", 1, 0.2):
        for run in suite.tuning("hetero")[model]:
            rows += [[*run, 10, 200, -tuned], [*run, 100, 1100, tuned]]
        rows.append([*suite.models("hetero")[model], 100, 1100, reported])
    write_csv("paper.csv", [*Run._fields, "round", "n_train", "kl"], rows)
    held = Grid(Path("paper.csv"), Run._fields).rows()
    assert paper_tables.headline(suite, held).endswith("| Hetero, NflowsOut | 0.200 (1) | 0.3 |\n")
    assert paper.chosen(suite, held[2:], "hetero") == FLOWS


def test_tuning_shares_neither_seeds_nor_test_rows_with_the_study():
    for run in paper.Suite().tuning_runs():
        assert run.seed >= 100
        assert run.task in paper.ONE_D or "data.buffer_seed=10" in run.settings


def test_the_quick_suite_runs_and_reports(started):
    tiny = TINY.replace("rounds 2", "rounds 0")
    benchmark(f"--suite paper --quick --tasks hetero --models GP truth timing {tiny}")
    assert [run.model for run in started] == ["GP", "truth", "timing"]
    assert "| Hetero | 20 | " in Path("paper_quick_report/tables.md").read_text(encoding="utf-8")
    assert Path("paper_quick_report/figure_7.png").exists()


def test_the_truth_scores_its_own_entropy_on_the_rows_of_the_models():
    run = Run("bimodal", "PNE", seed=5, settings="active.rounds=0 active.first_steps=1")
    assert benchmark_probes.data_of(run).splits.test.y.equal(
        benchmark_fit.train(run)[1].splits.test.y
    )
    (scores,) = benchmark_probes.truth(run)
    assert scores["kl_exact"] == pytest.approx(0, abs=1e-5)
    # Two unit normals that seldom overlap.
    assert scores["log_lik"] == pytest.approx(-math.log(8 * math.pi * math.e) / 2, abs=0.1)


def test_the_sampled_entropy_errs_as_theory_says(monkeypatch):
    monkeypatch.setattr(benchmark_probes, "DIMENSIONS", [1, 64])
    one, many = benchmark_probes.entropy(Run("", paper.ENTROPY))
    assert one["error_ours"] < 1e-3
    # A normal's log density has variance D / 2.
    assert many["error_sampled"] == pytest.approx((64 / 1000 / math.pi) ** 0.5, rel=0.5)
