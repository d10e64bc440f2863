"""Inputs over decades (bofire#349), and a far-off typo in one (sbi#346)."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nf_uncertainty import GP, PNE, NflowsBase, load
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.lab import suggest
from nf_uncertainty.networks.warp import Warp

LEVELS = 10.0 ** np.arange(-9, -2)
YIELDS = np.array([14, 61, 100, 61, 14, 1, 0.0])


@pytest.mark.parametrize("cls", [NflowsBase, GP])
def test_concentrations_over_decades_are_told_apart(trainer, cls):
    y = YIELDS.repeat(6) + 2 * np.random.default_rng(0).normal(size=42)
    trainer(max_steps=300).fit(cls(), ArrayDataModule(LEVELS.repeat(6), y))
    model = load("lightning_logs/version_0/checkpoints/last.ckpt")
    assert model.predict(LEVELS).mean[:, 0].numpy() == pytest.approx(YIELDS, abs=3)


@pytest.mark.parametrize("ranges", [{}, {"c": (0, 1e-3)}])
def test_they_are_searched_on_a_log_scale(ranges):
    frame = pd.DataFrame({"c": LEVELS.repeat(3), "y": YIELDS.repeat(3) + np.tile([-2, 0, 2], 7)})
    picks = suggest(frame, maximize="y", n=3, ranges=ranges, model="GP").to_frame().c
    assert picks.between(1e-8, 1e-6).all()


def test_a_typo_does_not_put_a_range_on_a_log_scale():
    frame = pd.DataFrame({"p": [*np.linspace(1, 9, 30), 2.5e9], "y": np.arange(31.0) % 5})
    picks = suggest(frame, "y", n=900, ranges={}, model="GP", max_steps=1).to_frame().p
    assert picks.max() <= 9
    assert picks.median() == pytest.approx(5, abs=0.6)


@pytest.mark.parametrize("typo", [2.5e9, -4500])
def test_one_far_cell_leaves_the_other_rows_their_slope(fit, typo):
    x = torch.empty(70).uniform_(1, 9)
    y, x[0] = 10 * x + 2 * torch.randn(70), typo
    means = fit(PNE(), ArrayDataModule(x, y), max_steps=400).predict([2.0, 5.0, 8.0]).mean[:, 0]
    assert means.tolist() == pytest.approx([20, 50, 80], abs=2)


@given(st.integers(0, 99), st.integers(30, 3000), st.floats(1e-9, 1e9))
def test_ordinary_columns_are_left_and_others_keep_their_order(seed, rows, unit):
    rng = np.random.default_rng(seed)
    ordinary = [rng.normal(size=rows), rng.random(rows), rng.random(rows) < 0.05, np.ones(rows)]
    ordinary.append(rng.random(rows) * (rng.random(rows) < 0.1))
    x = unit * torch.from_numpy(np.column_stack([*ordinary, 10 ** rng.uniform(-6, 0, rows)]))
    (warp := Warp(6)).fit(x)
    assert warp(x)[:, :4].equal(x[:, :4])
    assert warp.logarithmic[5]
    assert warp(x).argsort(dim=0, stable=True).equal(x.argsort(dim=0, stable=True))
