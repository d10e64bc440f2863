"""Two processes on the CPU. tests/programs/rank.py is what each of them runs."""

import signal
import socket
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from nf_uncertainty import load
from nf_uncertainty.cli import main
from nf_uncertainty.models import BUILT_IN

RUN = Path("lightning_logs/version_0")
TWO = "--trainer.devices 2 --trainer.accelerator cpu --trainer.enable_progress_bar false"


@pytest.fixture
def pair(launch):
    def pair(job):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        processes = [launch("rank", rank=rank, port=port, job=job) for rank in range(2)]
        for process in processes:
            process.join(180)
        return [process.exitcode for process in processes]

    return pair


def lines(path):
    return Path(path).read_text().splitlines()


def test_ranks_agree_without_a_seed_and_resume(pair):
    assert pair("python") == [0, 0]
    first, second = (torch.load(f"{rank}.pt") for rank in range(2))
    runs, errors = first["runs"], first["errors"]
    for name, run in runs.items():
        other = second["runs"][name]
        assert_close({name: run["same"]}, {name: other["same"]}, atol=0, rtol=0)
        assert not run["batch"].equal(other["batch"]), name
    for name, rows in (dict.fromkeys(BUILT_IN, 12) | {"whole": 18, "broken": 18}).items():
        assert len(paid := lines(f"{name}.paid")) == len(set(paid)) == rows
    assert runs["shard"]["rows"] == runs["whole-fit"]["rows"] == 160
    for kind in "", "-fit":
        assert_close(runs[f"broken{kind}"]["same"], runs[f"whole{kind}"]["same"], atol=0, rtol=0)
    assert lines(f"whole/{RUN}/rounds.csv") == lines("broken/lightning_logs/version_1/rounds.csv")
    assert [path.parent for path in Path("whole").rglob("events.*")] == ["whole" / RUN]
    assert errors == second["errors"]
    assert "the processes hold different rows" in errors["unlike"]
    assert errors["oracle"] == "ZeroDivisionError: the lab is closed"


def test_sigterm_ends_both_ranks(pair):
    first, second = pair("terminated")
    assert first == -signal.SIGTERM
    assert second not in (0, None)


def test_the_command_learns_and_resumes(pair):
    small = "--data.test_size 9 --data.pool_size 50 --active.first_steps 3 --active.steps 2"
    short = "--active.rounds 1 --active.figures false"
    assert pair(f"fit --config hetero {TWO} {small} {short}") == [0, 0]
    again = f"--config {RUN}/config.yaml --ckpt_path {RUN}/checkpoints/last.ckpt"
    assert pair(f"fit {again} --active.rounds 2") == [0, 0]
    assert len(lines(RUN / "rounds.csv")) == 4
    assert list(RUN.parent.iterdir()) == [RUN]
    assert (f"Run folder:  {RUN}" in lines("0.out"), lines("1.out")) == (True, [])
    assert pair(f"test {again}") == [0, 0]
    with pytest.raises(SystemExit):
        main(f"predict {again}".split())


def test_the_command_fits_a_table(pair):
    rows = [f"{a},{b},{a * b}" for a, b in torch.randn(30, 2).tolist()]
    Path("runs.csv").write_text("\n".join(["a,b,gain", *rows]))
    table = "--data TableDataModule --data.path runs.csv --data.targets gain --data.folds 1"
    assert pair(f"fit {table} {TWO} --model PNE --trainer.max_steps 3") == [0, 0]
    assert (RUN / "report.html").exists()
    assert load(RUN / "checkpoints/last.ckpt").sizes == (2, 1)
    assert lines("1.out") == []
