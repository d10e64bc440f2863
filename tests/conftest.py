import multiprocessing
import os
import pickle
import runpy
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from lightning import Trainer, seed_everything

from nf_uncertainty.datamodules import ArrayDataModule, BimodalDataModule
from nf_uncertainty.models import BUILT_IN, DeepEnsemble, NflowsBase, NflowsOut
from nf_uncertainty.runtime.files import atomic

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
# For the processes that tests start: threads that wait on busy cores slow everything down.
os.environ["OMP_NUM_THREADS"] = "1"

MODELS = BUILT_IN | {
    "deterministic": partial(DeepEnsemble, deterministic=True),
    "cubic": partial(NflowsOut, spline="cubic", layers=2),
    "independent": partial(NflowsBase, independent=True),
}


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)
    seed_everything(100, verbose=False)


def _trainer(*callbacks, **options):
    quiet = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(callbacks=list(callbacks), **quiet | options)


def _fit(model, data, *callbacks, **options):
    _trainer(*callbacks, **{"logger": False, "enable_checkpointing": False} | options).fit(
        model, data
    )
    return model


def _train(name, outputs):
    torch.manual_seed(100)
    data = BimodalDataModule(n_train=300, pool_size=10, test_size=10)
    if outputs > 1:
        x, noise = torch.randn(300, 3), torch.randn(300, 1)
        data = ArrayDataModule(x, x[:, :outputs] + noise + 0.4 * torch.randn(300, outputs))
    return _fit(MODELS[name](), data, max_steps=300 if outputs == 1 else 60)


@pytest.fixture(scope="session")
def trainer():
    """Makes a quiet CPU Trainer that logs and saves as the default one does."""
    return _trainer


@pytest.fixture(scope="session")
def fit():
    """Fits a model without writing files, and returns it."""
    return _fit


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def make(name):
    return MODELS[name]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, worker_id):
    """A model by name: on Bimodal, or on three inputs and several outputs. Do not change it."""
    own = tmp_path_factory.getbasetemp()
    folder = own if worker_id == "master" else own.parent

    @cache
    def shared(name, outputs):
        if not (path := folder / f"{name}_{outputs}.pickle").exists():
            # A test's random numbers must not depend on whether it is the first to ask.
            with torch.random.fork_rng([]), atomic(path) as draft:
                draft.write_bytes(pickle.dumps(_train(name, outputs)))
        return pickle.loads(path.read_bytes())

    return lambda name, outputs=1: shared(name, outputs)


@pytest.fixture
def launch():
    """Starts a script of tests/programs, with some globals, in a fork that has torch imported."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context, started = multiprocessing.get_context("forkserver"), []
    slow = "nf_uncertainty.cli.trainer", "torch._dynamo", "torch.utils.tensorboard", "gpytorch"
    context.set_forkserver_preload(list(slow))

    def launch(name, **given):
        path = str(Path(__file__).parent / "programs" / f"{name}.py")
        started.append(context.Process(target=runpy.run_path, args=(path, given, "__main__")))
        started[-1].start()
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.join()
