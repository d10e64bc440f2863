import math

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from nf_uncertainty import metrics
from nf_uncertainty.distributions import Mixture
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError
from nf_uncertainty.metrics.evaluation import Truth, evaluate
from nf_uncertainty.runtime.arrays import Rows


class Shifted:
    """N(0.5, 1.5²), for a truth of N(0, 1)."""

    normal = torch.distributions.Normal(0.5, 1.5)

    def log_prob(self, x, y):
        return self.normal.log_prob(y)[:, 0]

    def sample(self, x, n):
        return self.normal.sample((n, len(x), 1))


def test_every_metric_matches_its_closed_form():
    def mean_distance(mean, variance):
        return stats.foldnorm(mean / variance**0.5, scale=variance**0.5).mean()

    true = Mixture(Members(torch.zeros(1, 50, 1).double(), torch.ones(()).double()))
    truth = Truth(torch.zeros(50, 1), true.sample((1000,)), true)
    test = Rows(torch.zeros(50_000, 1), torch.randn(50_000, 1))
    scores = evaluate(Shifted(), test, torch.tensor([[-1.0], [3.0]]), truth)
    kl = math.log(1.5) + 1.25 / 4.5 - 0.5
    low, high = stats.norm.interval(0.9, 0.5, 1.5)
    expected = {
        "kl": kl,
        "kl_inputs": 50,
        "kl_exact": kl,
        "energy": 2 * mean_distance(0.5, 3.25) - mean_distance(0, 2) - mean_distance(0, 4.5),
        "log_lik": -stats.norm.entropy() - kl,
        "log_lik_unit": -stats.norm.entropy() - kl + math.log(4),
        "sample_error": mean_distance(0.5, 3.25),
        "rmse": 1.25**0.5,
        "coverage": stats.norm.cdf(high) - stats.norm.cdf(low),
    }
    assert scores == pytest.approx(expected, abs=0.02)
    assert scores["kl_exact"] == pytest.approx(kl, abs=2e-3)


@pytest.mark.parametrize("outputs", [1, 3])
def test_sample_metrics_match_brute_force(outputs):
    model, true = np.random.randn(70, outputs) + 1, np.random.randn(50, outputs)
    rho, nu = np.sort(cdist(true, true))[:, 1], cdist(true, model).min(1)
    pair = [torch.from_numpy(values)[:, None] for values in (model, true)]
    kl = outputs * np.log(nu / rho).mean() + math.log(70 / 49)
    energy = 2 * cdist(true, model).mean() - pdist(true).mean() - pdist(model).mean()
    assert float(metrics.NearestNeighbourKL()(*pair)) == pytest.approx(kl)
    assert float(metrics.EnergyDistance()(*pair)) == pytest.approx(energy)


def test_inputs_with_repeated_true_samples_are_left_out():
    model, true = torch.randn(2, 100, 2, 1).double()
    true[0, 0] = true[1, 0]
    metric = metrics.NearestNeighbourKL()
    metric.update(model, true)
    assert metric.count == 1
    assert metric.compute() == metrics.NearestNeighbourKL()(model[:, 1:], true[:, 1:])


def test_too_few_samples_for_an_interval_are_refused():
    """MAPIE#980"""
    with pytest.raises(InputError, match="needs 1999 samples"):
        metrics.Coverage(0.999).update(torch.randn(20, 1, 1), torch.zeros(1, 1))


def test_rmse_is_free_of_the_samples_noise_and_never_zero_for_a_wide_model():
    y = torch.full((4000, 1), 0.5)
    assert metrics.RMSE()(2 * torch.randn(39, 4000, 1), y) == pytest.approx(0.5, abs=0.02)
    assert all(metrics.RMSE()(100 * torch.randn(39, 5, 1), y[:5]) > 0.5 for _ in range(10))
