"""A criterion that is a user's function."""

from pathlib import Path

import numpy as np
import pytest
import torch

from nf_uncertainty import PNE
from nf_uncertainty.acquisition import choose
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


def rightmost(model, x):
    assert model.fitted
    assert not model.training
    return x[:, 0].numpy()


def test_it_chooses_the_rows_and_a_resume_needs_the_same(trainer):
    def run(rounds, criterion, **options):
        pool = torch.arange(30.0)
        data = ArrayDataModule([0, 1, 2], [0, 1, 2], (pool, pool))
        active = ActiveLearning(rounds, 30, 2, criterion, first_steps=2, steps=2, figures=False)
        trainer(active).fit(PNE(), data, **options)
        return data.acquired.tolist()

    assert run(1, rightmost) == [29, 28]
    assert run(2, rightmost, ckpt_path=LAST) == [29, 28, 27, 26]
    with pytest.raises(InputError, match="has criterion=rightmost, but this one epistemic"):
        run(2, "epistemic", ckpt_path=LAST)


def test_the_command_takes_its_import_path(monkeypatch):
    Path("mine.py").write_text("def leftmost(model, x):\n    return -x[:, 0]\n")
    monkeypatch.syspath_prepend(".")
    short = "--active.rounds 1 --active.first_steps 1 --active.steps 1 --active.figures false"
    main(f"fit --config hetero {short} --data.test_size 5 --active.criterion mine.leftmost".split())
    rows = np.loadtxt("lightning_logs/version_0/acquired.csv", delimiter=",", skiprows=1)
    assert rows[:, 2].max() < -4.3


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        (lambda model, x: x, r"must return shape \(4,\), got \(4, 1\)"),
        (lambda model, x: x[:, 0] / 0, "not finite"),
        (lambda model, x: "high", "real numbers"),
    ],
)
def test_bad_scores_are_refused(trained, criterion, message):
    with pytest.raises(InputError, match=message):
        choose(trained("PNE"), torch.rand(4, 1), 2, criterion)
