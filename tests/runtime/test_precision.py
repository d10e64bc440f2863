"""Float widths, autocast, and devices without float64."""

from copy import deepcopy

import pytest
import torch
from lightning import Trainer
from lightning.fabric.accelerators import MPSAccelerator as FabricMPS
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import LambdaCallback
from torch.testing import assert_close

from nf_uncertainty import GP, PNE, NflowsBase, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError

LAST = "lightning_logs/version_0/checkpoints/last.ckpt"
X = torch.randn(30, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_autocast_changes_no_prediction(trained, name):
    model, x, y = trained(name, 2), torch.randn(4, 3), torch.randn(4, 2)

    def answers():
        torch.manual_seed(0)
        methods = model.aleatoric, model.epistemic, model.disagreement, model.sample, model.predict
        of_mixture = model(x).log_prob(y), model(x).rsample(), model(x).entropy(), model(x).mean
        of_members = model(x).members.log_prob(y), model(x).members.rsample()
        return model.log_prob(x, y), [method(x) for method in methods], of_mixture, of_members

    with torch.autocast("cpu"):
        mixed = answers()
    assert_close(mixed, answers(), atol=0, rtol=0)


def test_fewer_than_32_bits_are_refused(fit, trained):
    data = ArrayDataModule(X, X)
    with torch.autocast("cpu"), pytest.raises(InputError, match="autocast is too coarse"):
        fit(PNE(), data)
    for attempt in (
        lambda: fit(PNE(), data, precision="bf16-true"),
        lambda: fit(PNE().half(), data),
        lambda: deepcopy(trained("PNE")).bfloat16().epistemic([0.0]),
    ):
        with pytest.raises(InputError, match="too coarse"):
            attempt()


@pytest.mark.parametrize("make", [PNE, GP])
def test_casting_to_float32_keeps_a_large_offset(fit, make):
    x, y = 1e9 + X, 1e9 + X[:, 0]
    model = fit(make(), ArrayDataModule(x, y), max_steps=3)
    before = model.log_prob(x, y)
    assert_close(model.float().log_prob(x, y), before, atol=0, rtol=0)


@pytest.mark.parametrize("make", [NflowsBase, GP])
def test_a_run_in_float64_resumes_to_the_same_bits(trainer, make):
    def run(*callbacks, ckpt_path=None):
        torch.manual_seed(0)
        active = ActiveLearning(2, acquire=2, first_steps=2, steps=2, figures=False)
        fitter = trainer(active, *callbacks, precision="64-true")
        fitter.fit(model := make(), ArrayDataModule(X, X.sin(), n_train=20), ckpt_path=ckpt_path)
        assert load(fitter.checkpoint_callback.best_model_path).dtype == torch.float64
        return model.state_dict()

    with pytest.raises(ZeroDivisionError):
        run(LambdaCallback(on_train_batch_end=lambda t, *_: 1 / (t.global_step - 5)))
    assert_close(run(ckpt_path=LAST), run(), atol=0, rtol=0)


def test_a_trainer_that_picks_mps_trains_on_the_cpu(monkeypatch):
    """Lightning is only told that there is such a device."""
    for accelerator in MPSAccelerator, FabricMPS:
        monkeypatch.setattr(accelerator, "is_available", staticmethod(lambda: True))
    fitter = Trainer(max_steps=2, barebones=True)
    assert fitter.strategy.root_device.type == "mps"
    with pytest.warns(UserWarning, match="MPS has no float64"):
        fitter.fit(model := PNE(), ArrayDataModule(X, X))
    assert model.epistemic(X).device.type == "cpu"
