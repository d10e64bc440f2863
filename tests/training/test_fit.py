"""Ordinary fits, and the Trainer's other entry points."""

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback
from scipy import stats
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from nf_uncertainty import PNE, NflowsBase, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule, HeteroDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.hold_out import HoldOut

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


def sine(rows):
    x = torch.empty(rows).uniform_(-3, 3)
    return x, x.sin() + 0.2 * torch.randn(rows)


@pytest.mark.parametrize(("cls", "loader"), [(NflowsBase, False), (PNE, True)])
def test_a_fit_stops_by_itself_at_a_good_model(trainer, cls, loader):
    rows = sine(500)
    data = DataLoader(TensorDataset(*rows), 100, shuffle=True) if loader else ArrayDataModule(*rows)
    model, fitter = cls(), trainer()
    fitter.fit(model, data)
    assert fitter.global_step < 5000
    x, y = sine(4000)
    assert model.log_prob(x, y).mean() > -stats.norm.entropy(scale=0.2) - 0.07
    low, high = model.predict(x).quantiles[..., 0]
    assert 0.85 < ((low < y) & (y < high)).float().mean() < 0.95
    assert_close(load(LAST).log_prob(x, y), model.log_prob(x, y))


@pytest.mark.parametrize(("limit", "most"), [({"max_steps": 650}, 650), ({"max_epochs": 2}, 200)])
def test_limits_are_respected_and_end_on_a_finished_cycle(trainer, limit, most):
    fitter = trainer(**limit)
    fitter.fit(PNE(), ArrayDataModule(*sine(100)))
    assert fitter.global_step <= most
    assert fitter.optimizers[0].param_groups[0]["lr"] < 1e-5
    if fitter.global_step == most:
        with pytest.raises(InputError, match="would train nothing"):
            fitter.fit(PNE(), ArrayDataModule(*sine(100)))


def test_early_stopping_sees_the_validation_loss(trainer):
    fitter = trainer(EarlyStopping("val_loss", min_delta=99, patience=1))
    fitter.fit(PNE(), ArrayDataModule(*sine(100), val=0.2))
    assert fitter.current_epoch == 2


def test_an_interrupted_fit_resumes_to_the_same_model(trainer, fit, make):
    def interrupt(trainer, *_):
        if trainer.global_step == 25:
            raise ZeroDivisionError

    (x, y), limits = sine(60), {"max_epochs": 6, "limit_train_batches": 10}
    torch.manual_seed(0)
    whole = fit(make(), ArrayDataModule(x, y), **limits)
    torch.manual_seed(0)
    with pytest.raises(ZeroDivisionError):
        trainer(LambdaCallback(on_train_batch_end=interrupt), **limits).fit(
            make(), ArrayDataModule(x, y)
        )
    resumed = make()
    trainer(**limits).fit(resumed, ArrayDataModule(x, y), ckpt_path=LAST)
    assert_close(resumed.log_prob(x, y), whole.log_prob(x, y), atol=0, rtol=0)


def test_scaling_ignores_held_out_targets(fit):
    """sbi#698"""
    far = [5.0], [900.0]
    data = ArrayDataModule([1, 2, 3, 4], [1, 2, 3, 4], pool=far, val=far, test=far)
    assert fit(PNE(), data, max_steps=1).y_transform.scaler.center == 2.5


def test_scores_are_means_over_rows_whatever_the_batches(trainer, trained, name):
    """gpytorch#1220"""
    model, rows = trained(name), TensorDataset(torch.rand(10, 1), 10 * torch.rand(10, 1))
    expected = float(model.log_prob(*rows.tensors).mean())
    for size in 1, 4, 10:
        judge, loader = trainer(logger=False), DataLoader(rows, size)
        assert judge.test(model, loader, verbose=False)[0]["log_lik"] == pytest.approx(
            expected, rel=1e-4
        )
        assert judge.validate(model, loader, verbose=False)[0]["val_loss"] == pytest.approx(
            -expected, rel=1e-4
        )
        means = torch.cat([batch.mean for batch in judge.predict(model, loader)])
        assert_close(means, model.predict(rows.tensors[0]).mean, atol=1e-3, rtol=0)


def test_repeats_are_held_out_together():
    x = torch.randn(200, 3).repeat(5, 1)
    rows = Rows(x, torch.randn(1000, 1))
    held = HoldOut(rows)(rows).view(5, 200)
    assert (held == held[0]).all()
    assert held[0].sum() == 30


def test_few_levels_measured_many_times_give_the_true_noise(fit):
    x = torch.randint(10, (500,)).float()
    model = fit(NflowsBase(), ArrayDataModule(x, 3 * torch.sin(0.9 * x) + 0.1 * torch.randn(500)))
    assert float(model.predict(x).aleatoric_std.mean()) == pytest.approx(0.1, rel=0.4)


@pytest.mark.parametrize("how", ["ordinary", "short", "twice", "active"])
def test_few_rows_of_many_inputs_do_not_make_a_model_sure_and_wrong(fit, how):
    x = torch.randn(3100, 8)
    y = x[:, :1].sin() + 0.5 * x[:, -1:] + 0.5 * torch.randn(3100, 1)
    data, model = ArrayDataModule(x[:100], y[:100], (x[100:1100], y[100:1100])), PNE()
    callbacks = [ActiveLearning(3)] if how == "active" else []
    if how == "twice":
        fit(model, data, max_epochs=5)
    fit(model, data, *callbacks, max_epochs=5 if how in ("short", "twice") else None)
    low, high = model.predict(x[1100:]).quantiles
    assert ((low < y[1100:]) & (y[1100:] < high)).float().mean() > 0.8
    assert model.log_prob(x[1100:], y[1100:]).mean() > stats.norm.logpdf(y, 0, y.std()).mean()
    assert (model.predict(x[1100:], ()).mean - y[1100:]).std() < 0.75 * y.std()


def test_a_fit_that_met_its_limit_goes_on_under_a_higher_one(trainer):
    rows = sine(100)
    trainer(max_steps=10).fit(short := PNE(), ArrayDataModule(*rows))
    trainer(max_steps=400).fit(longer := PNE(), ArrayDataModule(*rows), ckpt_path=LAST)
    assert longer.log_prob(*rows).mean() > short.log_prob(*rows).mean() + 0.3


@pytest.mark.parametrize(("given", "used"), [(None, -1), (1000, 1000)])
def test_only_an_unset_epoch_limit_is_lifted(trainer, given, used):
    (fitter := trainer(max_epochs=given)).fit(PNE(), ArrayDataModule([0, 1], [0, 1]))
    assert fitter.max_epochs == used


def test_a_diverging_fit_stops_and_keeps_the_last_checkpoint(trainer):
    def poison(trainer, model):
        if trainer.current_epoch == 1:
            model.head.linear.data.fill_(np.nan)

    with pytest.raises(InputError, match="diverged"):
        trainer(LambdaCallback(on_train_epoch_start=poison)).fit(NflowsBase(), HeteroDataModule())
    assert load(LAST).epistemic([0.0]).isfinite()


def test_bad_fits_are_refused(fit):
    x, y = sine(10)
    broken = DataLoader(TensorDataset(x, y.index_fill(0, torch.tensor(3), np.nan)))
    for data, options, message in [
        (broken, {}, "y has NaN at row 3"),
        (DataLoader(TensorDataset(x[:1], y[:1])), {}, "at least 2 rows"),
        (DataLoader(TensorDataset(x)), {}, "pair"),
        (ArrayDataModule(x, y), {"precision": "bf16-mixed"}, "too coarse"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(PNE(), data, **options)
