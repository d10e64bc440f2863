"""What every model promises."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from nf_uncertainty import load
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError, NotFittedError
from nf_uncertainty.runtime.arrays import Rows

# On the data, where it thins out, and beyond it.
X = torch.tensor([[0.1], [0.6], [1.5], [2.5], [3.5]])
Y = 10 + 20 * torch.linspace(-7, 7, 40001, dtype=torch.float64).sinh()


def densities(distribution):
    with torch.no_grad():
        members = "Members" in type(distribution).__name__
        return distribution.log_prob(Y.view(-1, *[1] * (3 if members else 2))).double().exp()


def integral(values):
    return torch.trapezoid(values, Y, dim=0)


def close(actual, expected, tolerance):
    assert_close(actual.double(), expected.double(), atol=tolerance, rtol=0)


def scores(model, x, y):
    return model.log_prob(x, y), model.aleatoric(x), model.epistemic(x), *model.predict(x)


def test_density_and_uncertainties_match_quadrature(trained, name):
    model = trained(name)
    members, density = model(X).members, densities(model(X))
    close(integral(density), torch.ones(5), 1e-3)
    within = (members.scale / members.noise).log().detach()[..., 0]
    aleatoric = (integral(torch.special.entr(densities(members))) - within).mean(0)
    close(model.aleatoric(X), aleatoric, 0.01)
    close(model.epistemic(X), integral(torch.special.entr(density)) - aleatoric, 0.01)
    assert (model.epistemic(torch.linspace(-20, 20, 200)) >= 0).all()


def test_samples_and_summaries_follow_the_density(trained, name):
    model = trained(name)
    density = densities(model(X))
    cdf = torch.cumulative_trapezoid(density, Y, dim=0)
    # Many draws for a row, and one draw for each of many equal rows.
    draws = model.sample(X, 3000), model.sample(X.repeat(3000, 1), 1).view(3000, 5, 1)
    summary = model.predict(X, quantiles=(0.05, 0.3, 0.95))
    for row in range(len(X)):
        for samples in draws:
            levels = np.interp(samples[:, row, 0], Y[1:], cdf[:, row])
            assert stats.kstest(levels, "uniform").statistic < 0.04
        levels = np.interp(summary.quantiles[:, row, 0], Y[1:], cdf[:, row])
        assert levels == pytest.approx([0.05, 0.3, 0.95], abs=2e-3)
    mean = integral(density * Y[:, None])
    std = integral(density * (Y[:, None] - mean) ** 2).sqrt()
    close(summary.mean[:, 0] / std, mean / std, 0.01)
    close(summary.std[:, 0] / std, torch.ones(5), 0.01)
    assert_close(summary.std, summary.aleatoric_std.hypot(summary.epistemic_std))


def test_two_outputs_integrate_to_one_and_match_their_samples(trained, name):
    model, x = trained(name, 2), torch.tensor([[0.5, -0.5, 0.0]])
    axis = torch.linspace(-9, 9, 181)
    y = torch.cartesian_prod(axis, axis)
    mass = model.log_prob(x.expand(len(y), -1), y).exp() * 0.1**2
    assert float(mass.sum()) == pytest.approx(1, abs=0.01)
    close(model.sample(x, 20000)[:, 0].T.cov(), y.T.cov(aweights=mass, correction=0), 0.08)
    total = -(mass * (mass / 0.1**2 + 1e-30).log()).sum()
    close(model.aleatoric(x) + model.epistemic(x), total[None], 0.05)
    assert_close(model.predict(x).mean[0], mass @ y, atol=0.03, rtol=0)


@pytest.mark.parametrize("outputs", [1, 3])
def test_rows_do_not_depend_on_their_batch_or_the_call(trained, name, outputs):
    model = trained(name, outputs)
    x, y = torch.rand(7, model.sizes[0]), torch.randn(7, outputs)
    whole = scores(model, x, y)
    shapes = [(7,)] * 3 + [(7, outputs)] * 4 + [(2, 7, outputs)]
    assert [tuple(part.shape) for part in whole] == shapes
    assert model.sample(x, 4).shape == (4, 7, outputs)
    assert model(x).members.rsample((4,)).shape == (4, model.member_count, 7, outputs)
    assert_close(scores(model, x, y), whole, atol=0, rtol=0)
    alone = scores(model, x[2:3], y[2:3])
    assert_close(alone[:-1], [part[2:3] for part in whole[:-1]], atol=1e-3, rtol=1e-3)
    assert [part.numel() for part in (*scores(model, x[:0], y[:0]), model.sample(x[:0], 2))] == [
        0
    ] * 9


@pytest.mark.parametrize("outputs", [1, 3])
def test_gradients_reach_every_parameter_and_the_inputs(trained, name, outputs):
    model = deepcopy(trained(name, outputs)).train()
    x, y = torch.rand(64, model.sizes[0], requires_grad=True), torch.randn(64, outputs)
    model.zero_grad()
    model.batch_loss(Rows(x.detach(), y)).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())
    (slope,) = torch.autograd.grad(model(x).rsample((3,)).sum(), x)
    assert slope.isfinite().all()
    assert slope.any()


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_reload_gives_the_same_model(trainer, make, precision):
    """Also baal PR 49: the masks come back."""
    x, y = torch.randn(40, 2), torch.randn(40, 2)
    model = make()
    trainer(max_steps=5, precision=precision).fit(model, ArrayDataModule(x, y))
    path = "lightning_logs/version_0/checkpoints/last.ckpt"
    assert torch.load(path, weights_only=True)["nf_uncertainty"]["format"] == 5
    loaded = load(path)
    assert type(loaded) is type(model)
    assert_close(scores(loaded, x, y), scores(model, x, y), atol=0, rtol=0)
    each = loaded(x).members.log_prob(y)
    assert len(each.unique(dim=0)) == model.member_count


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e12, 0), (1e-3, 1e6)])
def test_units_do_not_matter(fit, make, scale, offset):
    x, y = np.random.default_rng(0).normal(size=(2, 50, 1))
    models = []
    for a, b in (1, 0), (scale, offset):
        torch.manual_seed(0)
        models.append(fit(make(), ArrayDataModule(a * x + b, a * y + b), max_steps=10))
    plain, moved = models
    there, shift = scale * x + offset, np.log(scale)
    close(moved.log_prob(there, scale * y + offset) + shift, plain.log_prob(x, y), 0.01)
    close(moved.aleatoric(there) - shift, plain.aleatoric(x), 0.01)
    close(moved.epistemic(there), plain.epistemic(x), 0.01)
    close((moved.predict(there).quantiles - offset) / scale, plain.predict(x).quantiles, 0.01)


def test_constant_columns_and_far_inputs_stay_finite(fit, make):
    """mbrl-lib#110"""
    x = torch.stack([torch.randn(30), torch.full((30,), 0.3)], 1)
    model = fit(make(), ArrayDataModule(x, x), max_steps=20)
    assert model.x_transform.scaler.scale[1] == model.y_transform.scaler.scale[1] == 1
    asked = torch.tensor([[0, 0.3], [0, 0.31], [1e30, -1e30]])
    assert all(part.isfinite().all() for part in scores(model, asked, x[:3]))


def test_bad_input_is_refused(trained, make, name):
    with pytest.raises(NotFittedError, match="not fitted"):
        make().epistemic(X)
    model = trained(name)
    for call, message in [
        (lambda: model.epistemic([[0.0], [np.nan]]), "x has NaN at row 1"),
        (lambda: model.log_prob([0.0], [np.inf]), "y has an infinite value"),
        (lambda: model.sample(torch.ones(4, 2), 1), r"shape \(rows, 1\), got \(4, 2\)"),
        (lambda: model.log_prob(X, X[:2]), "5 rows but y has 2"),
        (lambda: model.predict(X, (0.0, 0.5)), "between 0 and 1"),
        (lambda: model.aleatoric(["a"]), "real numbers"),
        (lambda: model.sample(X, 0), "at least 1"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
