"""A user's encoder, with inputs of any shape."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from scipy import stats
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from nf_uncertainty import GP, PNE, NflowsBase, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.runtime.arrays import Rows

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"
NEURAL = [name for name in BUILT_IN if name != "GP"]


def spots(rows, low=1.0, high=4.0):
    """Images (rows, 1, 6, 6) of a spot, and its column measured with a noise of 0.2."""
    place, grid = torch.empty(2, rows, 1, 1).uniform_(low, high), torch.arange(6.0)
    images = (-((grid[:, None] - place[0]) ** 2 + (grid - place[1]) ** 2) / 2).exp()
    return images[:, None], place[1].ravel() + 0.2 * torch.randn(rows)


def convolution():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.Flatten(), nn.LazyLinear(8)
    return nn.Sequential(*layers)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)

    def forward(self, x):
        return self.embedding(x).mean(1)


def test_images_give_the_true_noise_honest_intervals_and_ignorance_of_others(fit):
    model = fit(NflowsBase(encoder=convolution()), ArrayDataModule(*spots(400)), max_steps=500)
    x, y = spots(2000)
    found = model.predict(x)
    assert model.log_prob(x, y).mean() > -stats.norm.entropy(scale=0.2) - 0.15
    assert 0.18 < found.aleatoric_std.mean() < 0.28
    low, high = found.quantiles[..., 0]
    assert 0.85 < ((low < y) & (y < high)).float().mean() < 0.96
    assert model.epistemic(torch.rand(200, 1, 6, 6)).median() > 3 * model.epistemic(x).median()


@pytest.mark.parametrize("name", NEURAL)
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_copy_is_trained_and_comes_back(trainer, name, outputs):
    encoder, x = nn.Sequential(nn.Flatten(), nn.Linear(36, 3)), spots(30)[0]
    before, y = encoder[1].weight.clone(), torch.randn(30, outputs)
    model = BUILT_IN[name](encoder=encoder)
    trainer(max_steps=3).fit(model, ArrayDataModule(x.numpy(), y))
    assert encoder[1].weight.equal(before)
    assert not model.x_transform.encoder[1].weight.equal(before)
    assert load(LAST, encoder=encoder).log_prob(x, y).equal(model.log_prob(x, y))
    assert model.sample(x, 2).shape == (2, 30, outputs)


@pytest.mark.parametrize("diverse", [False, True])
def test_active_learning_resumes_to_the_same_run(trainer, diverse):
    x, y = spots(90)

    def run(rounds, **options):
        torch.manual_seed(0)
        active = ActiveLearning(rounds, diverse=diverse, first_steps=4, steps=2, figures=diverse)
        data = ArrayDataModule(x, y, n_train=20, test=0.2, seed=0)
        trainer(active).fit(NflowsBase(encoder=convolution()), data, **options)
        return active.history

    run(1)
    assert run(3, ckpt_path=LAST) == run(3)
    lines = Path("lightning_logs/version_2/acquired.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("round,row,y0", 31)


def test_an_oracle_gets_whole_images(trainer):
    x, y = spots(60)
    data = ArrayDataModule(x[:20], y[:20], x[20:], lambda images: images.sum((1, 2, 3)))
    active = ActiveLearning(1, first_steps=2, steps=2, figures=False)
    trainer(active).fit(PNE(encoder=convolution()), data)
    assert_close(data.labelled.y[20:, 0], x[20:][data.acquired].sum((1, 2, 3)))


@pytest.mark.parametrize("loader", [False, True])
def test_tokens_stay_integers(fit, loader):
    x = torch.randint(10, (300, 5))
    y = (x == 3).sum(1) + 0.1 * torch.randn(300)
    data = DataLoader(TensorDataset(x, y), 50, True) if loader else ArrayDataModule(x.numpy(), y)
    model = fit(PNE(encoder=Tokens()), data, max_steps=400)
    means = model.predict([[3, 3, 1, 2, 7], [1, 2, 4, 5, 9]]).mean[:, 0]
    assert means.tolist() == pytest.approx([2, 0], abs=0.2)
    with pytest.raises(InputError, match="has fractions"):
        model.predict([[3.9, 3, 1, 2, 7]])


def test_a_large_batch_reaches_the_encoder(fit):
    model = fit(PNE(encoder=convolution()), ArrayDataModule(*spots(20)), max_steps=1).train()
    x, y = spots(3000)
    model.zero_grad()
    model.batch_loss(Rows(x, y[:, None])).backward()
    assert model.x_transform.encoder[0].weight.grad.any()


@pytest.mark.parametrize("tied", [False, True])
def test_augmented_images_of_held_out_rows_are_not_trained_on(fit, tied):
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            image, target = super().__getitem__(index)
            return image + 0.1 * torch.randn_like(image), target

    def note(trainer, model, batch, _):
        if (hold_out := model.course.hold_out) is not None:
            trained = ~hold_out(Rows(batch[0], batch[1][:, None]))
            leaks.append(torch.isin(batch[1][trained], hold_out.held.y).any())

    (x, y), leaks = spots(200), []
    data = DataLoader(Noisy(x, y.round(decimals=1) if tied else y), 50)
    fit(PNE(encoder=convolution()), data, LambdaCallback(on_train_batch_start=note), max_steps=30)
    assert leaks
    assert not any(leaks)


def test_a_frozen_encoder_stays_as_it_is(fit):
    (encoder := convolution().double())(spots(9)[0].double())
    encoder.eval().requires_grad_(False)
    model = fit(PNE(encoder=encoder), ArrayDataModule(*spots(50)), max_steps=5)
    x = spots(3)[0]
    assert_close(model.features(x), encoder(x.double()).float())


def test_pixels_take_four_bytes():
    data = ArrayDataModule(np.zeros((4, 6, 6), np.uint8), np.arange(4))
    assert data.rows.x.dtype == torch.float32


def test_refusals_name_the_cause(fit, trainer):
    data = ArrayDataModule(*spots(20))
    for model, message in [
        (PNE(), "give the model an encoder"),
        (GP(), r"must have shape \(rows, columns\)"),
        (PNE(encoder=nn.Linear(5, 2)), r"fails on torch.float32 rows of shape \(2, 1, 6, 6\)"),
        (PNE(encoder=nn.Linear(6, 2)), r"\(2, features\), got \(2, 1, 6, 2\)"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(model, data)
    trainer(max_steps=1).fit(model := PNE(encoder=convolution()), data)
    with pytest.raises(InputError, match=r"shape \(rows, 1, 6, 6\), got \(3, 6, 6\)"):
        model.predict(torch.rand(3, 6, 6))
    with pytest.raises(InputError, match="NaN at row 0"):
        model.predict(torch.full((1, 1, 6, 6), torch.nan))
    with pytest.raises(InputError, match="pass it as encoder="):
        load(LAST)
    with pytest.raises(InputError, match="does not fit a PNE"):
        load(LAST, encoder=Tokens())
