"""What users do on CUDA. test_devices.py looks for mix-ups of devices where there is no GPU."""

import pickle
from copy import deepcopy
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset

from nf_uncertainty import NflowsBase, load
from nf_uncertainty.acquisition import Criterion, choose, score
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule, BimodalDataModule
from nf_uncertainty.dynamics import LearnedEnv, rollout
from nf_uncertainty.metrics.evaluation import evaluate
from nf_uncertainty.models.recipes import RECIPES
from nf_uncertainty.runtime.arrays import Rows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
LAST = "lightning_logs/version_0/checkpoints/last.ckpt"
CLOSE = {"check_device": False, "atol": 2e-3, "rtol": 2e-3}


def draw(outputs, rows=300):
    """Rows shaped like transitions, whose noise has a standard deviation of 0.2."""
    x = torch.randn(rows, outputs + 1)
    return Rows(x, x[:, :outputs] + x[:, -1:].sin() + torch.randn(rows, outputs) / 5)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_fit_on_cuda_learns_and_predicts_as_on_the_cpu(trainer, make, outputs, recipe):
    data, (x, y) = ArrayDataModule(*draw(outputs), test=0.1), draw(outputs)
    (fitter := trainer(accelerator="cuda", max_steps=200)).fit(make(recipe=recipe), data)
    cpu, cuda = load(LAST), load(LAST).cuda()
    assert (cuda.predict(x).mean.cpu() - y).std() < 0.4
    assert cuda.sample(x, 3).is_cuda
    results = [
        (m.log_prob(x, y), m.aleatoric(x), m.epistemic(x), *m.predict(x)) for m in (cpu, cuda)
    ]
    assert_close(*results, **CLOSE)
    expected = float(cpu.log_prob(*data.splits.test).mean())
    assert fitter.test(cuda, data, verbose=False)[0]["log_lik"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("where", "given"), [("cuda", "cpu"), ("cuda", "cuda"), ("cpu", "cuda")])
@pytest.mark.parametrize("outputs", [1, 2])
def test_choose_and_evaluate_take_rows_on_either_device(trained, name, outputs, where, given):
    cpu = trained(name, outputs)
    model, truth = deepcopy(cpu).to(where), None
    rows = Rows(torch.randn(200, cpu.sizes[0]), torch.randn(200, outputs))
    x = rows.x.to(given)
    for criterion in get_args(Criterion):
        for held in None, x[:20], x[:20].to(where):
            picked = choose(model, x, 5, criterion, held)
            assert (picked.device, len(picked.unique())) == (x.device, 5)
            if held is None and criterion != "random":
                scores = score(cpu, rows.x, criterion)
                best = scores[choose(cpu, rows.x, 5, criterion)]
                assert_close(scores[picked.cpu()], best, **CLOSE)
    if outputs == 1:
        (data := BimodalDataModule(pool_size=10, test_size=200)).setup()
        rows, truth = data.splits.test, data.truth
    expected = evaluate(cpu, rows, rows.y, truth)
    found = evaluate(model, rows.to(given), rows.y.to(given), truth)
    assert found.keys() == expected.keys()
    for key in found.keys() & {"log_lik", "log_lik_unit", "kl_exact"}:
        assert found[key] == pytest.approx(expected[key], rel=1e-3, abs=1e-3)
    assert found["sample_error"] == pytest.approx(expected["sample_error"], rel=0.1)


def test_rollouts_and_the_learned_environment(trained, name):
    cpu = trained(name, 2)
    cuda, plan = deepcopy(cpu).cuda(), torch.zeros(3, 1, requires_grad=True)
    paths = rollout(cuda, np.zeros(2), plan, particles=2000)
    assert all(part.is_cuda for part in paths)
    expected = rollout(cpu, np.zeros(2), plan, particles=2000).states[1]
    assert_close(paths.states[1].median(0)[0], expected.median(0)[0], **CLOSE | {"atol": 0.3})
    assert torch.autograd.grad(paths.states[-1].sum(), plan)[0].abs().min() > 0
    for device in "cpu", "cuda":
        policy = torch.nn.Linear(2, 1).to(device)
        assert rollout(cuda, torch.zeros(2, device=device), policy, 2).states.isfinite().all()
    steps = []
    for model in cpu, cuda:
        env = LearnedEnv(model, Box(-1, 1, (1,)), lambda *_: 0, torch.zeros(1, 2).cuda())
        env.reset(seed=0)
        state, *_, info = env.step(np.ones(1))
        steps.append([*state, info["epistemic"]])
    assert_close(*steps, **CLOSE)


def interrupt_at(step):
    def interrupt(trainer, *_):
        if trainer.global_step == step:
            raise ZeroDivisionError

    return LambdaCallback(on_train_batch_end=interrupt)


@pytest.fixture
def deterministic():
    """The Trainer's setting for exact results on CUDA, which it leaves on for the process."""
    yield {"accelerator": "cuda", "deterministic": True}
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("outputs", [1, 3])
def test_active_learning_resumes_to_the_same_results(trainer, make, outputs, deterministic):
    def run(*callbacks, ckpt_path=None):
        torch.manual_seed(0)
        active = ActiveLearning(3, first_steps=10, steps=10, diverse=True, figures=False)
        data = ArrayDataModule(*draw(3), n_train=50, test=0.2) if outputs > 1 else None
        trainer(active, *callbacks, **deterministic).fit(
            make(), data or BimodalDataModule(), ckpt_path=ckpt_path
        )
        return active.history

    with pytest.raises(ZeroDivisionError):
        run(interrupt_at(25))
    assert run(ckpt_path=LAST) == run()


def test_an_ordinary_fit_resumes_to_the_same_weights(trainer, make, deterministic):
    def run(*callbacks, ckpt_path=None):
        torch.manual_seed(0)
        model, data = make(), ArrayDataModule(*draw(1))
        trainer(*callbacks, max_steps=130, **deterministic).fit(model, data, ckpt_path=ckpt_path)
        return model.state_dict()

    with pytest.raises(ZeroDivisionError):
        run(interrupt_at(110))
    assert_close(run(ckpt_path=LAST), run(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        "--config bimodal --active.rounds=1",
        "--config cubic",
        "--config wet_chicken --active.rounds=1 --active.first_steps=100 --data.pool_size=2000",
    ],
)
def test_the_command_uses_cuda_by_default(options):
    main(["fit", *options.split()])
    assert torch.load(LAST, weights_only=True)["state_dict"]["x_transform.scaler.center"].is_cuda
    main(["test", "--config", "lightning_logs/version_0/config.yaml", "--ckpt_path", LAST])


def test_the_commands_fit_and_predict_a_table():
    x, y = draw(1, 80)
    lines = [f"{a},{b},{'uv'[i % 2]},{c}" for i, (a, b, c) in enumerate(np.hstack([x, y]))]
    Path("runs.csv").write_text("\n".join(["a,b,kind,yield", *lines]))
    data = "--data TableDataModule --data.path runs.csv --data.targets [yield]"
    main(["fit", *data.split(), "--trainer.max_steps=200"])
    assert torch.load(LAST, weights_only=True)["state_dict"]["x_transform.scaler.center"].is_cuda
    main(["predict", "--ckpt_path", LAST, "--input", "runs.csv", "--output", "out.csv"])
    found = np.genfromtxt("out.csv", delimiter=",", names=True, encoding="utf-8-sig")
    assert np.std(found["yield_mean"] - found["yield"]) < 0.4


def test_the_regressor_fits_on_cuda_and_leaves_its_random_stream():
    regressors = pytest.importorskip("nf_uncertainty.sklearn")
    x, y = (part.numpy() for part in draw(1))
    found = []
    for _ in range(2):
        torch.rand(1, device="cuda")
        before = torch.cuda.get_rng_state()
        regressor = regressors.UncertaintyRegressor("DeepEnsemble", 200, "cuda", 0).fit(x, y)
        assert torch.cuda.get_rng_state().equal(before)
        found.append(pickle.loads(pickle.dumps(regressor)).predict(x))
    assert np.std(found[0] - y) < 0.4
    assert_close(*found)


def test_an_encoder_learns_actively_and_its_model_compiles(trainer):
    x, encoder = torch.rand(400, 1, 4, 4), nn.Sequential(nn.Conv2d(1, 8, 4), nn.Flatten())
    y = x.mean((1, 2, 3)) + 0.01 * torch.randn(400)
    active = ActiveLearning(2, first_steps=300, diverse=True)
    data = ArrayDataModule(x, y, n_train=200, test=0.2)
    trainer(active, accelerator="cuda").fit(NflowsBase(encoder=encoder), data)
    assert active.history[-1]["rmse"] < 0.03
    model, rows = load(LAST, encoder=encoder).cuda(), (x.cuda(), y.cuda())
    assert_close(
        torch.compile(model.log_prob, fullgraph=True)(*rows), model.log_prob(*rows), **CLOSE
    )


@pytest.mark.parametrize("given", ["cpu", "cuda"])
def test_a_stream_is_learned(fit, given):
    class Endless(IterableDataset):
        def __iter__(self):
            while True:
                yield draw(3, 128).to(given)

    loader, (x, y) = DataLoader(Endless(), None), draw(3)
    model = fit(NflowsBase(), loader, accelerator="cuda", max_steps=400)
    assert (model.predict(x).mean.cpu() - y).std() < 0.25
