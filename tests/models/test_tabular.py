"""The recipe for tables, against the distributions that made them."""

import math

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.testing import assert_close

from nf_uncertainty import PNE, NflowsBase, NflowsOut, load
from nf_uncertainty.datamodules import ArrayDataModule, TransitionDataModule, WetChickenDataModule
from nf_uncertainty.models.recipes import REFINED, TABULAR, recipe_for
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.schedule import Search

NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2


def test_the_rows_choose_the_recipe(fit):
    (river := WetChickenDataModule(pool_size=500, test_size=10)).setup()
    x = torch.randn(100, 4)
    assert recipe_for(river.labelled).name == "refined"
    assert recipe_for(Rows(x, x[:, 2:].cos())).name == "tabular"
    assert recipe_for(Rows(x, x[:, :1])).name == "tabular"
    assert recipe_for(Rows(x[:, :1], x)).name == "plain"
    unclear = TransitionDataModule((x[:, :1], x[:, 1:2], x[:, 2:3]))
    assert fit(PNE(), unclear, max_steps=1).recipe.name == "refined"


@pytest.mark.parametrize("make", [NflowsBase, NflowsOut])
def test_two_modes_are_found_and_the_density_is_one(fit, make):
    x = 4 * torch.rand(3000, 3) - 2
    y = torch.where(torch.rand(3000) < 0.5, x[:, 0].sin() + 2, x[:, 1] / 2 - 2)
    y += 0.2 * torch.randn(3000)
    model = fit(make(), ArrayDataModule(x[:2000], y[:2000]), max_steps=600)
    # No Gaussian comes within 1.5 nats of the truth.
    truth = NORMAL_ENTROPY + math.log(0.2 * 2)
    assert -model.log_prob(x[2000:], y[2000:]).mean() < truth + 0.4
    grid = torch.linspace(-5, 5, 20001).sinh()
    density = model(x[:3]).log_prob(grid.view(-1, 1, 1)).exp().detach()
    assert_close(torch.trapezoid(density, grid, dim=0), torch.ones(3), atol=2e-3, rtol=0)


@pytest.mark.parametrize("noise", [0.005, 0.5])
def test_one_setting_suits_nearly_exact_and_noisy_targets(fit, noise):
    x = 2 * torch.rand(3000, 4) - 1
    mean = (2 * x[:, 0]).sin() + x[:, 1] * x[:, 2]
    y = mean + noise * torch.randn(3000)
    model = fit(NflowsBase(), ArrayDataModule(x[:2000], y[:2000]), max_steps=1000)
    found = model.predict(x[2000:])
    assert (found.mean[:, 0] - mean[2000:]).square().mean().sqrt() < 0.02 + 0.3 * noise
    low, high = found.quantiles[..., 0]
    assert 0.85 < ((low < y[2000:]) & (y[2000:] < high)).float().mean() < 0.95


# With 4 rows held out, the noise is known only roughly, and the fit errs on the wide side.
@pytest.mark.parametrize(("rows", "most"), [(25, 1.5), (100, 0.8)])
def test_what_few_rows_leave_unknown_is_not_called_noise(fit, rows, most):
    x = torch.randn(rows + 500, 6)
    mean = x[:, 0].sin() + x[:, 1] / 2
    y = mean + 0.5 * torch.randn_like(mean)
    found = fit(NflowsBase(), ArrayDataModule(x[:rows], y[:rows]), max_steps=400).predict(x[rows:])
    error = (found.mean[:, 0] - mean[rows:]).square().mean().sqrt()
    assert 0.5 < found.epistemic_std.square().mean().sqrt() / error < 3
    assert 0.25 < found.aleatoric_std.mean() < most


def test_identical_members_have_no_shared_error(fit):
    data = ArrayDataModule(x := torch.randn(50, 3), torch.randn(50))
    model = fit(PNE(independent=True), data, max_steps=40)
    assert model.epistemic(x).min() > 0.05
    for parameter in model.parameters():
        parameter.data[1:] = parameter.data[0]
    assert model.epistemic(x).max() < 1e-4


@pytest.mark.parametrize(("recipe", "goes_on"), [(TABULAR, False), (REFINED, True)])
def test_a_table_gets_no_long_cycle_for_a_slight_gain(recipe, goes_on):
    search = Search.begin(0, math.inf, 0, None, recipe.pace)
    loss = 5.0
    while search.length <= 1600 and not search.final:
        loss -= 0.05
        search.advance(loss, 400, {"weight": torch.zeros(1)}, math.inf)
    assert search.final != goes_on


def test_a_resumed_fit_keeps_what_it_learned_about_the_noise(trainer):
    x = torch.randn(80, 2)
    data = ArrayDataModule(x, x[:, 0] + 0.01 * torch.randn(80))
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    trainer(saver, max_steps=300).fit(whole := PNE(), data)
    assert load("saved/epoch=0.ckpt").regulariser.caution < 0.9
    trainer(max_steps=300).fit(resumed := PNE(), data, ckpt_path="saved/epoch=0.ckpt")
    assert resumed.epistemic(x).equal(whole.epistemic(x))


@pytest.mark.parametrize(("rows", "size"), [(2048, 128), (2049, 256), (20000, 512)])
def test_batches_grow_with_the_rows(rows, size):
    (data := ArrayDataModule(torch.randn(rows), torch.randn(rows))).setup()
    assert len(next(iter(data.train_dataloader()))[0]) == size


def test_further_fits_do_not_square_the_noise_gain(fit):
    x = torch.randn(60, 3)
    data = ArrayDataModule(x, x[:, 0].sin() + 0.3 * torch.randn(60))
    model = fit(PNE(), data, max_steps=40)
    model.posterior.noise_gain.fill_(9)
    assert 9 <= fit(model, data, max_steps=40).posterior.noise_gain < 15


@pytest.mark.parametrize("make", [NflowsBase, NflowsOut])
def test_one_member_is_unsure_far_away_however_narrow_it_is(fit, make):
    data = ArrayDataModule(x := torch.randn(50, 3), x[:, 0].sin())
    model = fit(make(members=1), data, max_steps=5)
    # The last layer's biases are those of the mean, the scale and the knots.
    model.head.network.bias.data[:, 1 - model.head.network.sizes[-1]] = -1000
    assert model.predict(30 * torch.eye(3)).std.min() > 0.3


def test_an_exact_target_is_learned_without_widening_too(fit):
    x = 2 * torch.rand(1200, 4) - 1
    mean = (2 * x[:, 0]).sin() + x[:, 1] * x[:, 2]
    data = ArrayDataModule(x[:1000], mean[:1000] + 0.005 * torch.randn(1000))
    found = fit(PNE(widening=0, jitter=False), data, max_steps=500).predict(x[1000:], ())
    assert (found.mean[:, 0] - mean[1000:]).square().mean().sqrt() < 0.035
    assert found.std.mean() < 0.05
