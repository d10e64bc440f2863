"""One option does one thing, and a checkpoint holds all that shapes a prediction."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from nf_uncertainty import PNE, NflowsBase, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.models import RECIPES

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"
X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
Y = (3 * X[:, 0]).round()


@pytest.fixture
def weights(fit):
    def weights(active=False, **options):
        torch.manual_seed(0)
        callbacks = [ActiveLearning(2, criterion="random", first_steps=9, steps=3)] * active
        data = ArrayDataModule(X, Y, n_train=30)
        model = fit(PNE(**options), data, *callbacks, max_steps=-1 if active else 40)
        return model.head.network.weight.detach()

    return weights


@pytest.mark.parametrize("active", [False, True])
def test_widening_of_0_does_not_change_training(weights, active):
    assert weights(active, widening=0).equal(weights(active))


@pytest.mark.parametrize("other", ["lasso", "jitter", "dither", "hold_out"])
def test_zeros_leave_the_other_guards_on(weights, other):
    zeros = {"widening": 0, "weight_decay": 0, "blur": 0}
    kept = weights(True, **zeros)
    assert kept.equal(weights(True, **zeros, **{other: True}))
    assert not kept.equal(weights(True, **zeros, **{other: False}))


def test_a_checkpoint_does_not_depend_on_the_recipes_of_the_day(trainer, monkeypatch):
    tabular = RECIPES["tabular"]
    own = replace(
        tabular,
        name="mine",
        head=replace(tabular.head, units=7, loc_gain=3.0),
        widening=replace(tabular.widening, max_novelty=9.0, shared_growth=5.0),
    )
    trainer(max_steps=3).fit(model := NflowsBase(recipe=own), ArrayDataModule(X, Y))
    monkeypatch.setitem(RECIPES, "tabular", RECIPES["plain"])
    loaded = load(LAST)
    assert loaded.recipe == own
    assert loaded.log_prob(3 * X, Y).equal(model.log_prob(3 * X, Y))
    trainer(max_steps=5).fit(NflowsBase(recipe=own), ArrayDataModule(X, Y), ckpt_path=LAST)


def test_weights_load_into_a_new_model_inside_another_module(trained):
    model, outer = trained("NflowsBase", 3), nn.ModuleDict({"inner": NflowsBase()})
    outer.load_state_dict(nn.ModuleDict({"inner": model}).state_dict())
    assert outer["inner"].epistemic(X).equal(model.epistemic(X))


@pytest.mark.parametrize("recipe", ["plain", "refined", "tabular"])
def test_old_weights_load_in_each_way_that_torch_and_lightning_offer(recipe):
    path = Path(__file__).parents[1] / f"checkpoints/format_4/{recipe}_3/NflowsBase.ckpt"
    stored, expected = torch.load(path), load(path)
    (bare := NflowsBase(**stored["hyper_parameters"])).load_state_dict(stored["state_dict"])
    x = torch.randn(5, expected.sizes[0])
    for model in bare, NflowsBase.load_from_checkpoint(path):
        assert_close(model.predict(x), expected.predict(x))
