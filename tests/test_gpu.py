import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.testing import assert_close

from nf_uncertainty import load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule, BimodalDataModule

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
LAST = "lightning_logs/version_0/checkpoints/last.ckpt"


@pytest.mark.parametrize("outputs", [1, 3])
def test_cuda_and_cpu_agree(trainer, make, outputs):
    x, y = torch.randn(300, 2), torch.randn(300, outputs)
    data = ArrayDataModule(x, y, test=0.1)
    (fitter := trainer(accelerator="cuda", max_steps=600 if outputs == 1 else 20)).fit(make(), data)
    cpu, cuda = load(LAST), load(LAST).cuda()
    assert cuda.sample(x, 3).is_cuda
    results = [
        (m.log_prob(x, y), m.aleatoric(x), m.epistemic(x), *m.predict(x)) for m in (cpu, cuda)
    ]
    assert_close(*results, check_device=False, atol=2e-3, rtol=2e-3)
    expected = float(cpu.log_prob(*data.splits.test).mean())
    assert fitter.test(cuda, data, verbose=False)[0]["log_lik"] == pytest.approx(expected, abs=1e-3)


def test_active_learning_resumes_to_the_same_results(trainer, make):
    def interrupt(trainer, *_):
        if trainer.global_step == 25:
            raise ZeroDivisionError

    def run(*callbacks, ckpt_path=None):
        torch.manual_seed(0)
        active = ActiveLearning(3, first_steps=10, steps=10, diverse=True, figures=False)
        trainer(active, *callbacks, accelerator="cuda").fit(
            make(), BimodalDataModule(), ckpt_path=ckpt_path
        )
        return active.history

    with pytest.raises(ZeroDivisionError):
        run(LambdaCallback(on_train_batch_end=interrupt))
    assert run(ckpt_path=LAST) == run()


@pytest.mark.parametrize("config", [["bimodal", "--active.rounds=1"], ["cubic"]])
def test_the_command_uses_cuda_by_default(config):
    main(["fit", "--config", *config])
    assert torch.load(LAST, weights_only=True)["state_dict"]["x_scaler.center"].is_cuda
