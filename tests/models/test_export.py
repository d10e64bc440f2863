"""`log_prob` and `sample` as whole graphs."""

from copy import deepcopy

import pytest
import torch
from scipy import stats
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

from nf_uncertainty import NflowsBase
from nf_uncertainty.datamodules import ArrayDataModule

# Each kind of flow, posterior and way to sample.
CASES = [("NflowsBase", 1), ("NflowsBase", 3), ("NflowsOut", 2), ("PNE", 3), ("GP", 1)]


class Both(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, y):
        return self.model.log_prob(x, y), self.model.sample(x, 500)


def check(graph, model, x):
    y = model.sample(x)[0]
    log_prob, samples = graph(x, y)
    assert_close(log_prob, model.log_prob(x, y), atol=1e-4, rtol=1e-4)
    assert stats.ks_2samp(samples[:, 0, -1], model.sample(x[:1], 500)[:, 0, -1]).pvalue > 1e-3


@pytest.mark.parametrize(("name", "outputs"), [case for case in CASES if case != ("NflowsBase", 3)])
def test_an_exported_model_takes_any_number_of_rows(trained, name, outputs):
    model = deepcopy(trained(name, outputs))
    x, y = (torch.rand(7, size) for size in model.sizes)
    rows = {0: Dim.DYNAMIC}
    program = export(Both(model), (x, y), dynamic_shapes=(rows, rows))
    check(program.module(), model, torch.rand(12, model.sizes[0]))


@pytest.mark.parametrize(("name", "outputs"), [case for case in CASES if case[0] != "PNE"])
def test_a_model_compiles_without_a_break(trained, name, outputs):
    torch.compiler.reset()
    model = deepcopy(trained(name, outputs))
    graph = torch.compile(Both(model), fullgraph=True, backend="eager")
    check(graph, model, torch.rand(7, model.sizes[0]))


def test_an_encoder_is_exported_too(fit):
    x, encoder = torch.rand(20, 2, 3), nn.Sequential(nn.Flatten(), nn.Linear(6, 2))
    model = fit(NflowsBase(encoder=encoder), ArrayDataModule(x, x[:, 0, 0]), max_steps=2)
    check(export(Both(model), (x, x[:, 0, :1])).module(), model, torch.rand(20, 2, 3))
