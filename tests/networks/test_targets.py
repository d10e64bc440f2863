"""The order of the columns decides nothing."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from nf_uncertainty import PNE
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.models.recipes import recipe_for
from nf_uncertainty.networks.targets import Trend, near_inputs
from nf_uncertainty.runtime.arrays import Rows


def transitions(rows):
    x = torch.randn(rows, 5) * torch.tensor([1, 3, 0.2, 1, 1])
    return x, torch.stack([x[:, 0] + 0.1 * x[:, 3], x[:, 1] - 0.2 * x[:, 4], torch.randn(rows)], 1)


@given(st.permutations(range(5)), st.permutations(range(3)), st.integers(0, 99))
def test_a_target_finds_its_input_in_any_order(inputs, outputs, seed):
    torch.manual_seed(seed)
    x, y = transitions(100)
    (trend := Trend(3)).fit(x[:, inputs], y[:, outputs])
    expected = torch.stack([x[:, 0], x[:, 1], 0 * x[:, 2]], 1).double()
    assert_close(trend(x[:, inputs]), expected[:, outputs])
    assert recipe_for(Rows(x[:, inputs], y[:, outputs])).name == "refined"


def test_few_rows_of_many_inputs_seldom_match_by_chance():
    found = [near_inputs(torch.randn(10, 30), torch.randn(10, 3))[1].any() for _ in range(200)]
    assert sum(found) <= 10


def test_swapped_targets_are_learned_as_well(fit):
    x, y = transitions(400)
    for order in [0, 1], [1, 0]:
        model = fit(PNE(), ArrayDataModule(x[:200], y[:200, order]), max_steps=150)
        assert (model.predict(3 * x[200:]).mean - 3 * y[200:, order]).abs().mean() < 0.1
