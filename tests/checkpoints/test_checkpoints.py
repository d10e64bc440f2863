import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from nf_uncertainty import PNE, NflowsBase, NflowsOut, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.lab import TableModel
from nf_uncertainty.models import BUILT_IN

LAST = Path("lightning_logs/version_0/checkpoints/last.ckpt")
RELEASED = Path(__file__).parent


class Own(PNE):
    def __init__(self, width=4):
        super().__init__(members=3, hidden=[width])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.fixture
def save(trainer):
    def save(model, **options):
        trainer(max_steps=2).fit(model, ArrayDataModule([0, 1, 2], [1, 0, 4]), **options)
        return model

    return save


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("folder", ["format_1", "format_2", "format_3", "format_4"])
def test_released_formats_open_and_predict_as_they_did(folder, name):
    """Never make these files again: a change that breaks them needs a migration."""
    expected = torch.load(RELEASED / folder / "expected.pt", weights_only=True)
    model, x, y = load(RELEASED / folder / f"{name}.ckpt"), expected["x"], expected["y"]
    scores = torch.stack([model.log_prob(x, y), model.aleatoric(x), model.epistemic(x)])
    assert_close(scores, expected[name], atol=1e-3, rtol=1e-3)


def everything(model, x, y):
    """All that a model says of each row, side by side."""
    *moments, quantiles = model.predict(x)
    scores = model.log_prob(x, y), model.aleatoric(x), model.epistemic(x)
    return torch.column_stack([*scores, *moments, *quantiles]).double()


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("recipe", ["plain", "refined", "tabular"])
def test_format_4_predicts_as_it_did_under_each_recipe(recipe, outputs, name):
    folder = RELEASED / f"format_4/{recipe}_{outputs}"
    expected = torch.load(folder / "expected.pt", weights_only=True)
    found = everything(load(folder / f"{name}.ckpt"), expected["x"], expected["y"])
    assert_close(found, expected[name], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", [*BUILT_IN, "encoder"])
def test_format_5_keeps_its_names_warp_trend_and_bounds(name):
    expected = torch.load(RELEASED / "format_5/expected.pt", weights_only=True)
    encoder = torch.nn.Linear(3, 2) if name == "encoder" else None
    model = load(RELEASED / f"format_5/{name}.ckpt", encoder=encoder)
    x = pd.DataFrame(expected["x"].numpy(), columns=list("abc"))[["c", "a", "b"]]
    assert_close(everything(model, x, expected["y"]), expected[name], atol=1e-3, rtol=1e-3)


def test_a_format_4_run_goes_on_without_paying_for_a_label_twice(trainer):
    run = Path(shutil.copytree(RELEASED / "format_4/active", "run"))
    path, expected = run / "checkpoints/last.ckpt", torch.load(run / "expected.pt")
    found = everything(load(path), expected["x"], expected["y"])
    assert_close(found, expected["NflowsBase"], atol=1e-3, rtol=1e-3)

    def oracle(x):
        asked.append(len(x))
        return x.prod(1)

    asked, grid = [], torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0))
    data = ArrayDataModule(grid[::5], grid[::5].prod(1), grid + 0.5, oracle, seed=0)
    active = ActiveLearning(4, acquire=5, first_steps=30, steps=10, figures=False)
    trainer(active).fit(NflowsBase(hidden=[4], members=3, bins=3), data, ckpt_path=path)
    # It was stopped in round 3, whose labels are in the ledger alone.
    stored = np.loadtxt(run / "acquired.csv", delimiter=",", skiprows=1)
    assert data.acquired[:15].tolist() == stored[:, 1].tolist()
    assert (asked, len(data.acquired)) == ([5], 20)


def test_a_format_4_table_predicts_as_it_did_and_its_replay_resumes(monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format_4/table", "logs/run"))
    expected = torch.load("expected.pt", weights_only=True)
    fitted = TableModel.load("checkpoints/last.ckpt")
    assert fitted.inputs("runs.csv").equal(expected.pop("inputs"))
    assert_close(fitted.predict("runs.csv"), expected, atol=1e-3, rtol=1e-3)
    before = Path("acquired.csv").read_text(encoding="utf-8").splitlines()
    resume = "fit --config config.yaml --ckpt_path checkpoints/last.ckpt --active.rounds 2"
    main([*resume.split(), "--trainer.accelerator", "cpu"])
    after = Path("acquired.csv").read_text(encoding="utf-8").splitlines()
    assert (after[:6], len(after)) == (before, 11)


def test_a_format_1_run_of_several_inputs_goes_on_under_its_recipe(trainer):
    x = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0))
    data, model = ArrayDataModule(x, x.prod(1), n_train=10), NflowsOut(hidden=[4])
    fitter = trainer(ActiveLearning(3, first_steps=3, steps=2, figures=False))
    fitter.fit(model, data, ckpt_path=RELEASED / "format_1/active.ckpt")
    assert (len(data.labelled.x), fitter.global_step) == (40, 3 + 3 * 2)
    assert load(LAST).recipe.name == "plain"


def test_a_users_class_is_passed_in(save):
    model = save(Own(width=6))
    with pytest.raises(InputError, match="your own class Own: pass it as cls="):
        load(LAST)
    assert_close(load(LAST, cls=Own).epistemic([1.0]), model.epistemic([1.0]))


def test_numpy_settings_do_not_break_loading(save):
    save(PNE(members=np.int64(3), lr=np.float32(0.5), hidden=(np.int64(4),)))
    assert load(LAST).hparams["lr"] == 0.5


def test_loading_runs_no_code(save):
    save(PNE())
    torch.save(torch.load(LAST) | {"extra": Trap()}, "trap.ckpt")
    for attempt in lambda: load("trap.ckpt"), lambda: save(PNE(), ckpt_path="trap.ckpt"):
        with pytest.raises(InputError, match="not a readable checkpoint"):
            attempt()
    assert not Path("sprung").exists()


def test_unusable_files_are_refused(save):
    save(PNE())
    checkpoint = torch.load(LAST)
    Path("cut").write_bytes(LAST.read_bytes()[:2000])
    Path("text").write_text("x,y\n")
    torch.save(torch.ones(2), "tensor")
    torch.save({"state_dict": {}}, "foreign")
    torch.save(checkpoint | {"nf_uncertainty": {"format": 99}}, "newer")
    torch.save(checkpoint | {"state_dict": {}}, "hollow")
    for path, message in {
        "missing": "no checkpoint file",
        "cut": "cut short",
        "text": "not a readable",
        "tensor": "not a Lightning checkpoint",
        "foreign": "not written by",
        "newer": "upgrade",
        "hollow": "does not fit a PNE",
    }.items():
        with pytest.raises(InputError, match=message):
            load(path)


@pytest.mark.parametrize(
    ("model", "message"),
    [(NflowsOut(), "holds a PNE"), (PNE(activation="relu"), "activation=silu")],
)
def test_resuming_into_another_model_is_refused(save, model, message):
    save(PNE())
    with pytest.raises(InputError, match=message):
        save(model, ckpt_path=LAST)


def test_a_failed_write_keeps_the_old_checkpoint(trainer, monkeypatch):
    def fill_disk(checkpoint, file):
        file.write(b"half")
        raise OSError("No space left on device")

    (fitter := trainer(max_steps=2)).fit(PNE(), ArrayDataModule([0, 1], [0, 1]))
    before = LAST.read_bytes()
    monkeypatch.setattr(torch, "save", fill_disk)
    with pytest.raises(OSError, match="No space"):
        fitter.save_checkpoint(LAST)
    assert [path.read_bytes() for path in LAST.parent.iterdir()] == [before]
