import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from torch.testing import assert_close

from nf_uncertainty.distributions import Mixture
from nf_uncertainty.distributions.members import Members


def gaussians(means, stds, ignorance=None):
    loc, scale = (torch.tensor(values).float().view(-1, 1, 1) for values in (means, stds))
    return Mixture(Members(loc, scale, ignorance=ignorance))


@given(st.lists(st.tuples(st.floats(-5, 5), st.floats(0.1, 3)), min_size=2, max_size=6))
def test_gaussian_mixtures_match_scipy(parts):
    means, stds = np.array(parts).T
    y = np.linspace(-30, 30, 20001)
    density = stats.norm.pdf(y[:, None], means, stds).mean(1)
    total = -integrate.trapezoid(density * np.log(density + 1e-300), y)
    aleatoric = stats.norm.entropy(means, stds).mean()
    mixture = gaussians(means, stds)
    assert float(mixture.aleatoric()) == pytest.approx(aleatoric, abs=1e-4)
    assert float(mixture.epistemic()) == pytest.approx(total - aleatoric, abs=0.01)
    assert 0 <= mixture.epistemic() <= math.log(len(parts)) + 1e-6
    levels = [1e-6, 0.05, 0.5, 0.95, 1 - 1e-6]
    quantiles = mixture.summary(levels).quantiles.double().numpy().reshape(-1, 1)
    assert stats.norm.cdf(quantiles, means, stds).mean(1) == pytest.approx(levels, rel=1e-3)
    assert stats.norm.sf(quantiles[-1], means, stds).mean() == pytest.approx(1e-6, rel=1e-2)


def test_identical_members_have_no_epistemic_term():
    assert gaussians([3.0] * 5, [0.2] * 5).epistemic() == 0


def test_variances_are_averaged_not_deviations():
    """lightning-uq-box#143"""
    one = gaussians([1.0], [2.0])
    assert [float(one.variance), float(one.entropy()), float(one.epistemic())] == pytest.approx(
        [4, 2.112, 0], abs=1e-3
    )
    assert float(gaussians([0.0, 0.0], [1.0, 3.0]).summary().aleatoric_std) == pytest.approx(5**0.5)


def test_close_large_means_give_the_right_variance():
    """gpytorch#1220. In float32 the two means lie 5/512 apart."""
    summary = gaussians([20000, 20000.01], [1e-3, 1e-3]).summary()
    assert float(summary.epistemic_std) == pytest.approx(5 / 1024, rel=0.03)


def test_ignorance_within_a_member_is_epistemic():
    mixture = gaussians([0.0], [2.0], ignorance=torch.tensor([[12.0]]))
    assert float(mixture.epistemic()) == pytest.approx(math.log(2))
    assert float(mixture.aleatoric()) == pytest.approx(stats.norm.entropy(0, 2))
    assert [float(part) for part in mixture.summary()[1:4]] == pytest.approx([4, 2, 12**0.5])


def test_many_outputs_match_the_one_that_differs():
    loc = torch.zeros(2, 1, 11)
    loc[1, 0, 4] = 1.5
    expected = gaussians([0, 1.5], [1, 1]).epistemic()
    assert_close(Mixture(Members(loc, torch.ones(()))).epistemic(), expected, atol=0.03, rtol=0)


def test_the_papers_estimator_converges_to_ours():
    mixture = gaussians([0, 1, 4], [1, 2, 0.5])
    assert_close(mixture.epistemic(samples=200_000), mixture.epistemic(), atol=0.01, rtol=0)
