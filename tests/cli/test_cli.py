import csv
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from lightning import seed_everything
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nf_uncertainty import NflowsOut, configs, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import HeteroDataModule
from nf_uncertainty.models import BUILT_IN

RUN = Path("lightning_logs/version_0")
AGAIN = f"--config {RUN}/config.yaml --ckpt_path {RUN}/checkpoints/last.ckpt"
SMALL = "--data.test_size 20 --data.pool_size 500 --trainer.accelerator cpu"
QUICK = (
    f"{SMALL} --active.first_steps 4 --active.steps 2 --active.candidates 20 --active.figures false"
)


def run(command):
    main(command.split())


def table(path):
    with open(path, newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("config", "model"),
    [(name, "NflowsBase") for name in configs.shipped() if "/" not in name]
    + [(name, model) for name in ("hetero", "pendulum") for model in list(BUILT_IN)[1:]],
)
def test_every_config_and_every_model_runs(config, model):
    run(f"fit --config {config} --model {model} {QUICK} --active.rounds 1 --data.test_size 4")
    loaded, default = load(RUN / "checkpoints/last.ckpt"), BUILT_IN[model]()
    assert type(loaded) is type(default)
    assert loaded.member_count == default.member_count
    assert getattr(loaded, "masked", None) == getattr(default, "masked", None)
    rows = table(RUN / "rounds.csv")
    assert [row["round"] for row in rows] == [0, 1]
    assert all(math.isfinite(value) for row in rows for value in row.values())


@pytest.mark.parametrize("overlay", [name for name in configs.shipped() if "/" in name])
def test_overlays(overlay):
    run(f"fit --config bimodal --config {overlay} {QUICK} --active.rounds 1")
    assert math.isfinite(table(RUN / "rounds.csv")[1]["kl"])
    settings = load(RUN / "checkpoints/last.ckpt").hparams
    assert settings["lr"] == 5e-4


@pytest.mark.parametrize("task", ["cubic", "hetero --active null"])
def test_an_ordinary_fit_reports_and_draws(task, capsys):
    run(f"fit --config {task} {SMALL} --trainer.max_steps 5")
    assert "coverage" in capsys.readouterr().out
    assert {path.name for path in (RUN / "figures").iterdir()} == {"fit.png", "members.png"}


def test_dynamics_draw_true_against_predicted_next_states():
    run(f"fit --config wet_chicken {QUICK} --active.rounds 0 --active.figures true")
    events = EventAccumulator(str(RUN)).Reload()
    assert set(events.Tags()["images"]) == {"active/fit", "active/change", "active/samples"}


def test_python_gives_the_same_run(trainer, capsys):
    run(f"fit --config hetero --model NflowsOut {QUICK} --active.rounds 2 --seed_everything 3")
    assert "tensorboard --logdir lightning_logs" in capsys.readouterr().out
    seed_everything(3)
    active = ActiveLearning(2, candidates=20, first_steps=4, steps=2)
    trainer(active).fit(NflowsOut(), HeteroDataModule(pool_size=500, test_size=20))
    assert table(RUN / "rounds.csv") == active.history


def test_validate_test_and_predict_use_the_checkpoints_model_and_data(capsys):
    run(f"fit --config hetero --model PNE {QUICK} --active.rounds 1 --seed_everything 3")
    path = RUN / "checkpoints/last.ckpt"
    run(f"test --config hetero {SMALL} --ckpt_path {path}")
    assert (
        f"{table(RUN / 'rounds.csv')[-1]['log_lik']:.6f}"[:-2]
        in capsys.readouterr().out.split("Test metric")[1]
    )
    run(f"validate {AGAIN}")
    assert "val_loss" in capsys.readouterr().out
    run(f"predict {AGAIN} --output out.csv")
    rows = table("out.csv")
    expected = load(path).predict(torch.tensor([row["x0"] for row in rows]))
    assert [row["y0_q95"] for row in rows] == pytest.approx(expected.quantiles[1].ravel().tolist())
    assert len(rows) == 20


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_run_resumes_to_the_same_results(launch, kill):
    command = f"fit --config bimodal {QUICK} --active.rounds 15"
    process = launch("command", arguments=command.split())
    while process.is_alive() and not (RUN / "checkpoints/last.ckpt").exists():
        time.sleep(0.01)
    os.kill(process.pid, kill)
    process.join(60)
    assert process.exitcode
    assert len(table(RUN / "rounds.csv")) < 16
    run(f"fit {AGAIN}")
    run(command)
    assert table(RUN / "rounds.csv") == table("lightning_logs/version_1/rounds.csv")


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    run(f"fit --config bimodal {QUICK} --active.rounds 1")
    whole = table(RUN / "rounds.csv")
    for name in "checkpoints/last.ckpt", "rounds.csv":
        (RUN / name).unlink()
    run(f"fit {AGAIN}")
    assert table(RUN / "rounds.csv") == whole


def test_a_refused_resume_leaves_the_run_as_it_was():
    run(f"fit --config bimodal {QUICK} --active.rounds 1")
    before = (RUN / "config.yaml").read_text()
    for change in "--model PNE", "--active.acquire 3", "--model.lr 0.5", "--seed_everything 9":
        with pytest.raises(SystemExit):
            run(f"fit {AGAIN} {change}")
        assert (RUN / "config.yaml").read_text() == before
    run(f"fit {AGAIN} --active.rounds 2")
    assert "rounds: 2" in (RUN / "config.yaml").read_text()


def test_compare_draws_a_figure():
    run("compare --task bimodal --n_train 30 --max_steps 3")
    assert Path("compare_bimodal.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fitt", "unknown command 'fitt'"),
        ("fit", "no data"),
        ("fit --config bimodl", "unknown config 'bimodl'"),
        ("fit --config bimodal --model Nope", "Nope"),
        ("fit --config bimodal --model.members 0", "members must be at least 1"),
        ("fit --config bimodal --active.criterion best", "criterion"),
        ("fit --config bimodal --active.acquire 0", "acquire must be at least 1"),
        ("fit --config bimodal --data.n_train 1", "n_train must be at least 2"),
        ("fit --config bimodal --trainer.max_steps 9", "max_steps"),
        ("fit --config bimodal --trainer.accelerator abacus", "abacus"),
        ("fit --config bimodal --ckpt_path gone.ckpt", "gone.ckpt"),
        ("test --config bimodal", "--ckpt_path"),
    ],
)
def test_refusals_are_short(command, message, capsys):
    with pytest.raises(SystemExit) as stop:
        run(command)
    error = capsys.readouterr().err
    assert stop.value.code == 2
    assert error.startswith("error: ")
    assert message in error
    assert len(error.splitlines()) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# Läufer".encode("cp1252"), "not UTF-8"),
        ("active: {}".encode("utf-16"), "not UTF-8"),
        (b"\n", "is empty"),
        (b"model:\n  class_path:\n", "--model: a value is missing"),
    ],
)
def test_unreadable_configs_are_refused(content, message, capsys):
    Path("own.yaml").write_bytes(content)
    with pytest.raises(SystemExit):
        run("fit --config own.yaml")
    assert message in capsys.readouterr().err


def test_help_does_not_import_torch():
    code = (
        "import sys, nf_uncertainty.cli as c; c.main(['--help']); sys.exit('torch' in sys.modules)"
    )
    assert b"compare" in subprocess.check_output([sys.executable, "-c", code])
