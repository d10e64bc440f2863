"""A user's optimizer, scheduler, tuner and loaders work as in any LightningModule."""

from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.tuner import Tuner
from torch.optim import SGD, Adam
from torch.optim.lr_scheduler import OneCycleLR, StepLR
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from nf_uncertainty import GP, PNE, NflowsBase, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.training.course import Course

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


@pytest.fixture
def data():
    x = torch.randn(100, 3)
    return ArrayDataModule(x, x[:, 0].sin() + 0.1 * torch.randn(100), n_train=60, test=0.1)


def recorder(settings):
    def record(trainer, *_):
        group = trainer.optimizers[0].param_groups[0]
        settings.append((group["lr"], group["weight_decay"]))

    return LambdaCallback(on_before_optimizer_step=record)


class WithAdam(NflowsBase):
    def configure_optimizers(self):
        return Adam(self.parameters(), lr=1e-5, weight_decay=0)


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        WithAdam,
        partial(NflowsBase, optimizer=partial(SGD, lr=1e-5, momentum=0.9)),
        partial(GP, optimizer=lambda parameters: SGD(parameters, lr=1e-5)),
        partial(PNE, optimizer=Adam, lr=1e-5),
    ],
)
def test_an_optimizer_keeps_its_settings(fit, data, make, active):
    callbacks = [ActiveLearning(2, first_steps=5, steps=3)] if active else []
    fit(make(), data, recorder(seen := []), *callbacks, max_steps=-1 if active else 40)
    assert set(seen) == {(1e-5, 0)}


def test_nothing_else_moves_the_weights(fit, data):
    def expect(trainer, model, optimizer):
        expected[:] = [p.detach() - 1e-3 * p.grad for p in model.parameters()]

    expected, model = [], PNE(optimizer=partial(SGD, lr=1e-3))
    fit(
        model,
        data,
        LambdaCallback(on_before_optimizer_step=expect),
        max_steps=3,
        gradient_clip_val=0,
    )
    assert_close(list(model.parameters()), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("optimizer", [None, Adam])
def test_a_scheduler_alone_sets_the_rate(fit, data, optimizer):
    def halving(optimizer):
        return {"scheduler": StepLR(optimizer, 1, 0.5), "interval": "step"}

    fit(
        PNE(lr=0.08, optimizer=optimizer, scheduler=halving),
        data,
        recorder(seen := []),
        max_steps=4,
    )
    assert [lr for lr, _ in seen] == [0.08, 0.04, 0.02, 0.01]


def test_the_built_in_optimizers_take_a_scheduler_of_momentum(fit, data):
    def one_cycle(optimizer):
        return {"scheduler": OneCycleLR(optimizer, 0.02, 21), "interval": "step"}

    fit(PNE(scheduler=one_cycle), data, recorder(seen := []), max_steps=20)
    assert max(lr for lr, _ in seen) == pytest.approx(0.02, rel=0.05)
    with pytest.raises(InputError, match="a class or a function"):
        PNE(optimizer="adam")


def test_a_run_resumes_with_its_optimizer_and_loads_without(trainer, data):
    make = partial(PNE, optimizer=partial(SGD, lr=0.01, momentum=0.9))
    trainer(max_steps=3).fit(model := make(), data)
    assert load(LAST).epistemic(data.rows.x).equal(model.epistemic(data.rows.x))
    with pytest.raises(InputError, match="had optimizer=SGD"):
        trainer().fit(PNE(), data, ckpt_path=LAST)
    with pytest.raises(InputError, match="had optimizer=SGD"):
        trainer().fit(PNE(optimizer=Adam), data, ckpt_path=LAST)
    (longer := trainer(max_steps=6)).fit(make(), data, ckpt_path=LAST)
    assert longer.global_step == 6


def test_the_command_line_takes_them_too():
    command = "fit --config cubic --trainer.max_epochs 2 --model.optimizer torch.optim.SGD"
    command += " --model.optimizer.lr 0.002 --model.scheduler torch.optim.lr_scheduler.StepLR"
    main(f"{command} --model.scheduler.step_size 1 --data.test_size 5".split())
    group = torch.load(LAST)["optimizer_states"][0]["param_groups"][0]
    assert (group["initial_lr"], group["momentum"]) == (0.002, 0)
    assert group["lr"] == pytest.approx(0.002 * 0.1**2)


@pytest.mark.parametrize("optimizer", [None, Adam])
def test_lr_find_sweeps_the_rate_and_the_fit_takes_its_answer(trainer, optimizer):
    x = 1e4 + 50 * torch.randn(300, 2)
    data, model = ArrayDataModule(x, x[:, 0]), PNE(optimizer=optimizer)
    fitter = trainer(recorder(seen := []), max_steps=60)
    found = Tuner(fitter).lr_find(
        model, data, min_lr=1e-5, max_lr=0.1, num_training=40, early_stop_threshold=None
    )
    losses = found.results["loss"]
    # Standard targets start near 1.4 nats, and only a rising rate brings that down.
    assert max(losses[:5]) < 3
    assert (found.results["lr"][0], found.results["lr"][-1]) == pytest.approx((1e-5, 0.1), rel=0.3)
    assert min(losses[30:]) < min(losses[10:25])
    assert not model.fitted
    fitter.fit(model, data)
    assert max(lr for lr, _ in seen) == pytest.approx(found.suggestion(), rel=0.15)


def test_several_loaders_are_scored_apart(trainer, trained):
    model, sets = trained("PNE"), [TensorDataset(torch.rand(9, 1), torch.rand(9, 1)) for _ in "ab"]
    judge, loaders = trainer(logger=False), [DataLoader(rows, 4) for rows in sets]
    found = {
        k: v
        for part in judge.validate(model, loaders) + judge.test(model, loaders)
        for k, v in part.items()
    }
    for index, rows in enumerate(sets):
        expected = float(model.log_prob(*rows.tensors).mean())
        assert found[f"val_loss/dataloader_idx_{index}"] == pytest.approx(-expected, rel=1e-4)
        assert found[f"log_lik/dataloader_idx_{index}"] == pytest.approx(expected, rel=1e-4)
    assert len(judge.predict(model, loaders)) == 2
    trainer(max_epochs=1).fit(PNE(), loaders[0], loaders)


def test_the_course_leaves_the_trainer_also_after_an_error(trainer, data):
    fitter = trainer(LambdaCallback(on_train_batch_end=lambda *_: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        fitter.fit(PNE(), data)
    (other := trainer(max_steps=1)).fit(PNE(), data)
    assert not any(isinstance(each, Course) for each in fitter.callbacks + other.callbacks)
