"""Mix-ups of devices, found without a GPU: tensors on the CPU pretend to be on another device."""

from copy import deepcopy
from typing import get_args

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from nf_uncertainty.acquisition import Criterion, choose
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule, BimodalDataModule
from nf_uncertainty.dynamics import LearnedEnv, rollout
from nf_uncertainty.metrics.evaluation import Truth, evaluate
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.models.recipes import RECIPES
from nf_uncertainty.runtime.arrays import Rows

# A kind of device that torch's optimizers accept, and for which it starts no driver.
CPU, AWAY = torch.device("cpu"), torch.device("hpu")
PLACES = [(AWAY, CPU), (AWAY, AWAY), (CPU, AWAY)]
MAY_MIX = {"copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "_parse_to"}


def tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from tensors(part)


def is_away(tensor):
    return getattr(tensor, "away", False)


class Pretending(TorchFunctionMode):
    """Marks the tensors that would be on `AWAY`, and refuses what CUDA would refuse.

    torch's fake tensors hold no values, on which a fit's course depends.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name in ("__get__", "__set__"):
            name = function.__self__.__name__
            if name == "device" and is_away(args[0]):
                return AWAY
            if name == "data" and len(args) == 2:
                args[0].away = is_away(args[1])
        if name == "cpu":
            return self.moved(args[0], False)
        if name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(
                *args[1:], **{key: kwargs[key] for key in kwargs.keys() - {"copy"}}
            )
            like = next(tensors(args[1:]), args[0] if device is None else None)
            away = device == AWAY if like is None else is_away(like)
            result = args[0].to(dtype or args[0].dtype, copy=kwargs.get("copy", False))
            return self.moved(result, away)
        if kwargs.get("device") is not None and name != "_parse_to":
            away = torch.device(kwargs.pop("device")) == AWAY
            return self.moved(function(*args, **kwargs), away)
        given = list(tensors([args, list(kwargs.values())]))
        if not any(map(is_away, given)):
            return function(*args, **kwargs)
        self.check(name, given)
        result = function(*args, **kwargs)
        for tensor in tensors(result):
            if name not in MAY_MIX or is_away(given[0]):
                tensor.away = True
        return result

    @staticmethod
    def moved(tensor, away):
        if away != is_away(tensor):
            tensor = tensor.clone()
            tensor.away = away
        return tensor

    @staticmethod
    def check(name, given):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on another device cannot become an array")
        indexing = name in ("__getitem__", "__setitem__")
        if name in MAY_MIX or (indexing and is_away(given[0])):
            return
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        # A single number may stay on the CPU, unless it is what is written to.
        if any(not is_away(t) and (t.dim() or (in_place and t is given[0])) for t in given):
            raise RuntimeError(f"{name} got tensors on two devices")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


@pytest.fixture
def pretending():
    with Pretending():
        yield


@pytest.fixture
def fit_away(fit, pretending):
    def fit_away(*args, **options):
        strategy = SingleDeviceStrategy(AWAY, Accelerator())
        return fit(*args, accelerator="auto", strategy=strategy, **options)

    return fit_away


def draw(outputs, rows=40):
    """Rows shaped like transitions. The targets are rounded, so that training dithers them."""
    x = torch.randn(rows, outputs + 1)
    return Rows(x, (x[:, :outputs] + torch.randn(rows, outputs) / 3).round(decimals=1))


@pytest.fixture(scope="module", params=BUILT_IN)
def models(request, fit):
    """A model on the CPU for one output, and one for two."""
    torch.manual_seed(0)
    sets = BimodalDataModule(n_train=40, pool_size=10, test_size=10), ArrayDataModule(*draw(2))
    options = {"members": 3} if request.param == "MCDropout" else {}
    return [fit(BUILT_IN[request.param](**options), data, max_steps=3) for data in sets]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda here, there: here + there,
        lambda here, there: torch.cat([there, here]),
        lambda here, there: here[there.argsort()],
        lambda here, there: here.sum().add_(there.sum()),
        lambda here, there: there.new_ones(3) * torch.ones(3),
        lambda here, there: torch.nn.Linear(3, 1).to(AWAY)(here),
        lambda here, there: np.asarray(there),
    ],
)
def test_the_pretence_refuses_what_cuda_would(pretending, mistake):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        mistake(torch.ones(3), torch.ones(3, device=AWAY))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_fit_elsewhere_gives_the_weights_of_one_on_the_cpu(fit, fit_away, name, recipe):
    # Each model meets both numbers of outputs, and so does each recipe.
    outputs = 1 + 2 * ((list(BUILT_IN).index(name) + list(RECIPES).index(recipe)) % 2)
    found = []
    for run in fit_away, fit:
        torch.manual_seed(0)
        data = ArrayDataModule(*draw(outputs), val=0.2)
        found.append(run(BUILT_IN[name](recipe=recipe), data, max_steps=4).state_dict())
    assert_close(*found)


@pytest.mark.parametrize("name", ["NflowsBase", "GP"])
def test_active_learning_runs_elsewhere(fit_away, name):
    active = ActiveLearning(1, 20, 2, diverse=True, first_steps=2, steps=2, figures=False)
    fit_away(BUILT_IN[name](), ArrayDataModule(*draw(2), n_train=20, test=0.2), active)
    assert [row["n_train"] for row in active.history] == [20, 22]


def test_a_run_elsewhere_draws_its_figures_and_is_tested(trainer, pretending, tmp_path):
    active = ActiveLearning(1, 20, 2, first_steps=2, steps=2)
    model, data = BUILT_IN["PNE"](), BimodalDataModule(n_train=20, pool_size=20, test_size=10)
    options = {"accelerator": "auto", "logger": False, "enable_checkpointing": False}
    fitter = trainer(active, strategy=SingleDeviceStrategy(AWAY, Accelerator()), **options)
    fitter.fit(model, data)
    assert (tmp_path / "figures/fit.png").is_file()
    (scores,) = fitter.test(model, data, verbose=False)
    assert scores["kl_exact"] == pytest.approx(active.history[-1]["kl_exact"], rel=1e-5)


def same_anywhere(model, function):
    """`function(model, device)` gives the CPU's result wherever the model and the rows are."""
    torch.manual_seed(0)
    expected = function(model, CPU)
    for where, given in PLACES:
        with Pretending():
            moved = deepcopy(model).to(where)
            torch.manual_seed(0)
            found = function(moved, given)
        assert_close(found, expected)


def test_predictions(models):
    def predict(model, device):
        x, y = (torch.randn(5, size).to(device) for size in model.sizes)
        found = [model.log_prob(x, y), model.sample(x, 2), *model.predict(x)]
        assert {part.device for part in found} == {model.device}
        return found

    for model in models:
        same_anywhere(model, predict)


@pytest.mark.parametrize("criterion", get_args(Criterion))
def test_choose(models, criterion):
    def pick(model, device):
        x = torch.randn(6, model.sizes[0]).to(device)
        # Equal rows tie, and the held rows need not be where the candidates are.
        found = [choose(model, x[:1].repeat(4, 1), 2, criterion)]
        found.append(choose(model, x, 2, criterion, x[:2].to(model.device)))
        assert {part.device for part in found} == {device}
        return found

    for model in models:
        same_anywhere(model, pick)


def test_evaluate(models):
    def scores(model, device):
        rows = Rows(*(torch.randn(5, size) for size in model.sizes)).to(device)
        known = rows.x[:2].double()
        samples = torch.randn(9, 2, model.sizes[1], dtype=torch.float64).to(device)
        true = BimodalDataModule().true_distribution(known.cpu()) if known.shape[1] == 1 else None
        return evaluate(model, rows, rows.y, Truth(known, samples, true))

    for model in models:
        same_anywhere(model, scores)


def test_rollouts_and_the_learned_environment(models):
    def move(model, device):
        start, policy = torch.zeros(1, 2).to(device), torch.nn.Linear(2, 1).to(device)
        paths = rollout(model, start, policy, 2, particles=3, uncertainty=False)
        env = LearnedEnv(model, Box(-1, 1, (1,)), lambda *_: 0, start)
        env.reset(seed=0)
        return paths.states, env.step(np.ones(1))[0]

    same_anywhere(models[1], move)
