"""What is particular to single models."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from nflows import transforms
from scipy import stats
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from nf_uncertainty import GP, PNE, DeepEnsemble, MCDropout, Nflows, NflowsBase, NflowsOut, load
from nf_uncertainty.datamodules import ArrayDataModule, HeteroDataModule
from nf_uncertainty.distributions.information import between_members
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError
from nf_uncertainty.networks.mlp import MemberMLP
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.threads import side_by_side

X = torch.linspace(0, 4, 9)[:, None]
flows = pytest.mark.parametrize("cls", [NflowsBase, NflowsOut])


class Mirror(transforms.Transform):
    def forward(self, inputs, context=None):
        return -inputs, inputs.new_zeros(len(inputs))

    inverse = forward


def test_members_are_the_network_under_their_dropout_masks():
    network, x = MemberMLP([3, 8, 6, 2], 4, masked=True), torch.randn(3, 5)
    weights = network.weight[0].split([24, 48, 12])
    for member, mask in enumerate(network.masks):
        hidden = x
        layers = zip(weights, network.bias[0].split([8, 6, 2]), mask.split([8, 6, 2]), strict=True)
        for depth, (weight, bias, kept) in enumerate(layers):
            hidden = weight.view(len(bias), -1) @ hidden + bias[:, None]
            hidden = torch.nn.functional.silu(hidden) * kept[:, None] if depth < 2 else hidden
        assert_close(network(x)[member], hidden)
    assert network.masks[:, :14].sum(1).tolist() == [7] * 4


def test_fresh_masks_have_the_scale_of_the_fixed_ones():
    network, x = MemberMLP([1, 40, 1], 4000, masked=True), torch.ones(1, 1)
    assert_close(
        network.with_fresh_masks(x.expand(1, 4000)).mean(), network(x).mean(), atol=0.03, rtol=0
    )


def test_each_member_draws_its_own_batch_with_replacement(trained):
    model = deepcopy(trained("PNE"))
    losses = torch.ones(5, 1000, requires_grad=True)
    model.loss = lambda members, y: losses
    model.batch_loss(Rows(*torch.rand(2, 1000, 1))).backward()
    counts = (losses.grad * losses.numel()).round()
    assert counts.sum(1).tolist() == [1000] * 5
    assert float((counts == 0).float().mean()) == pytest.approx(1 / math.e, abs=0.02)
    assert (counts.corrcoef() - torch.eye(5)).abs().max() < 0.12


@pytest.mark.parametrize("name", ["NflowsBase", "NflowsOut", "PNE", "deterministic"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_large_batch_gives_the_same_step_in_pieces(trained, name, outputs):
    model = deepcopy(trained(name, outputs)).train()
    model.blur = model.head.jitter = model.head.network.jitter = 0
    rows = Rows(torch.rand(2500, model.sizes[0]), torch.randn(2500, outputs))
    results = []
    for size in 700, 2500:
        torch.manual_seed(0)
        model.chunk_rows = lambda _, size=size: size
        loss = model.batch_loss(rows, rows.x[:, 0] > 0.8)
        results.append((loss, torch.autograd.grad(loss, list(model.parameters()))))
    assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["NflowsBase", "NflowsOut", "PNE", "MCDropout"])
def test_identical_members_have_no_epistemic_term(trained, name):
    model = deepcopy(trained(name))
    state = {
        k: v[:1].expand_as(v) if k.endswith("masks") else v for k, v in model.state_dict().items()
    }
    assert model.epistemic(3 * X).max() > 0.1
    model.load_state_dict(deepcopy(state))
    assert model.epistemic(3 * X).max() < 1e-4


def test_base_and_output_space_agree(trained):
    base, output = trained("NflowsBase"), NflowsBase(space="output")
    output.load_state_dict(base.state_dict())
    assert_close(output.epistemic(X), base.epistemic(X), atol=1e-3, rtol=0)


def test_aleatoric_is_the_entropy_once_the_ignorance_is_known(trained):
    model, x = trained("NflowsBase"), torch.tensor([[3.0]])
    members, y = model(x).standard, torch.linspace(-8, 8, 4001).sinh() / 5
    assert (members.ignorance > members.noise.square()).all()
    entropies = []
    for shift in torch.special.ndtri((torch.arange(200) + 0.5) / 200):
        loc = members.loc + shift * members.ignorance.sqrt()
        density = (
            Members(loc, members.noise, members.flow.steps).log_prob(y.view(-1, 1, 1, 1)).exp()
        )
        entropies.append(torch.trapezoid(torch.special.entr(density.detach()), y, dim=0))
    expected = torch.stack(entropies).mean() + model.y_transform.scaler.scale.log()
    assert float(model.aleatoric(x)) == pytest.approx(float(expected), abs=0.02)


def test_base_entropy_is_the_gaussians(trained):
    model = trained("NflowsBase")
    expected = stats.norm.entropy(scale=model(X).members.noise.detach()).sum(-1).mean(0)
    assert model.base_entropy(X).numpy() == pytest.approx(expected, abs=1e-5)


@flows
def test_outputs_depend_on_each_other_beyond_correlation(fit, cls):
    x, first = torch.rand(2500, 1), torch.randn(2500, 1)
    y = torch.cat([first, first.square() + 0.1 * torch.randn(2500, 1)], 1)
    model = fit(cls(hidden=[64, 64]), ArrayDataModule(x[:2000], y[:2000]), max_steps=500)
    best = -stats.norm.entropy(scale=[1, 0.1]).sum()
    assert best - 0.3 < model.log_prob(x[2000:], y[2000:]).mean() < best + 0.1


@flows
def test_network_calls_do_not_grow_with_the_outputs(fit, cls):
    """zuko#2"""
    counts = []
    for outputs in 2, 40:
        model = fit(
            cls(hidden=[4]), ArrayDataModule(torch.rand(9, 1), torch.rand(9, outputs)), max_steps=1
        )
        calls = []
        for network in model.flow.networks:
            network.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        model(torch.rand(3, 1)).epistemic(in_base=False)
        counts.append(len(calls))
    assert counts[0] == counts[1] > 0


def test_a_quantile_beyond_the_points_is_refused(trained):
    """MAPIE#980"""
    with pytest.raises(InputError, match="needs 8000 points"):
        trained("NflowsOut", 2).predict(torch.zeros(1, 3), (0.0005,))


@flows
def test_a_users_own_transform(trainer, cls):
    def transform():
        return transforms.CompositeTransform(
            [
                transforms.MaskedAffineAutoregressiveTransform(1, 8, 1, dropout_probability=0.1),
                Mirror(),
            ]
        )

    model = cls(transform=transform())
    trainer(max_steps=30).fit(model, HeteroDataModule(pool_size=1))
    y, x = torch.linspace(-150, 150, 30001), torch.tensor([0.5])
    cdf = torch.cumulative_trapezoid(model.log_prob(x.expand(len(y)), y).exp(), y)
    assert np.interp(model.predict(x).quantiles.ravel(), y[1:], cdf) == pytest.approx(
        [0.05, 0.95], abs=2e-3
    )
    assert (
        stats.kstest(np.interp(model.sample(x, 2000).ravel(), y[1:], cdf), "uniform").statistic
        < 0.04
    )
    path = "lightning_logs/version_0/checkpoints/last.ckpt"
    assert_close(load(path, transform=transform()).epistemic(X), model.epistemic(X))
    with pytest.raises(InputError, match="transform="):
        load(path)
    with pytest.raises(InputError, match="must take 1 features and 2 context"):
        trainer().fit(cls(transform=transform()), ArrayDataModule(torch.rand(9, 2), torch.rand(9)))


def test_one_flow_has_no_epistemic_term_but_is_unsure_far_away(trained):
    model = trained("Nflows")
    assert not model.epistemic(X).any()
    assert model.predict([6.0]).std > 5
    # Two modes far apart, each of variance 1.
    assert float(model.aleatoric([0.3])) == pytest.approx(
        stats.norm.entropy() + math.log(2), abs=0.3
    )


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 2)])
def test_the_gps_own_gradient_is_autograds(fit, inputs, outputs):
    x, y = 3 + torch.randn(30, inputs).double(), torch.randn(30, outputs).double()
    model = fit(GP(), ArrayDataModule(x, y), max_steps=3)
    noise = model.likelihood.noise[..., None] * torch.eye(30)
    normal = torch.distributions.MultivariateNormal(
        model.mean(x), model.kernel(x).to_dense() + noise
    )
    losses = model._surprise(x, y), -normal.log_prob(y.T).sum()
    ours, theirs = ((loss, *torch.autograd.grad(loss, list(model.parameters()))) for loss in losses)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("rows", [100, 1200])
def test_gp_matches_the_closed_form(fit, rows):
    rng = np.random.default_rng(0)
    x, asked = rng.normal(size=(rows, 2)), 2 * rng.normal(size=(30, 2))
    y = 5 * np.sin(x) + 0.5 * rng.normal(size=(rows, 2)) + 3
    model = fit(GP(), ArrayDataModule(x, y), max_steps=20)
    summary, epistemic = model.predict(asked), 0
    for d in range(2):
        unit = y[:, d].var()
        length = model.kernel.base_kernel.lengthscale[d].detach().numpy() * x.std(0)
        signal, noise = (
            unit * model.kernel.outputscale[d].item(),
            unit * model.likelihood.noise[d].item(),
        )
        level = y[:, d].mean() + unit**0.5 * model.mean.constant[d].item()
        train, cross = (
            signal * np.exp(-cdist(a / length, x / length, "sqeuclidean") / 2) for a in (x, asked)
        )
        weights = np.linalg.solve(train + noise * np.eye(rows), cross.T).T
        latent = signal - (weights * cross).sum(1)
        assert summary.mean[:, d].numpy() == pytest.approx(
            level + weights @ (y[:, d] - level), abs=1e-4
        )
        assert summary.std[:, d].numpy() == pytest.approx(np.sqrt(latent + noise), abs=1e-4)
        epistemic += np.log1p(latent / noise) / 2
    assert model.epistemic(asked).numpy() == pytest.approx(epistemic, abs=1e-4)


def test_gp_refuses_too_many_rows(fit):
    with pytest.raises(InputError, match="at most 14142 rows"):
        fit(GP(), ArrayDataModule(torch.rand(15000), torch.rand(15000)))


@pytest.mark.parametrize("widening", [0.0, 1.0])
def test_deterministic_ensemble_has_the_sample_variance(fit, widening):
    x = torch.linspace(-1, 1, 200)
    model = DeepEnsemble(deterministic=True, widening=widening)
    fit(model, ArrayDataModule(x, 3 * x + 0.5 * torch.randn(200)), max_steps=300)
    summary = model.predict(x)
    assert_close(summary.epistemic_std, model(x).members.mean.std(0).detach(), rtol=0.01, atol=1e-4)
    assert summary.aleatoric_std.numpy() == pytest.approx(0.5, rel=0.2)


@pytest.mark.parametrize("cls", [NflowsBase, NflowsOut, PNE, DeepEnsemble, GP])
def test_ignorance_shows_in_a_gap_and_beyond(fit, cls):
    x = torch.cat([torch.linspace(-4, -2, 100), torch.linspace(2, 4, 100)])
    model = fit(cls(), ArrayDataModule(x, x / 2 + 0.2 * torch.randn(200)), max_steps=300)
    # An untrained model is unsure away from the data too, but has not found the line or its noise.
    found = model.predict(x + 0.01)
    assert (found.mean[:, 0] - x / 2).abs().mean() < 0.08
    assert float(found.aleatoric_std.mean()) == pytest.approx(0.2, rel=0.25)
    assert found.epistemic_std.mean() < 0.1
    on_data = model.epistemic(x + 0.01).mean()
    for span in (-2, 2), (4, 6):
        assert model.epistemic(torch.linspace(*span, 50)).mean() > 3 * on_data


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (NflowsBase, {"members": 0}, "members must be at least 1"),
        (NflowsBase, {"space": "latent"}, "one of base, output"),
        (NflowsOut, {"spline": "linear"}, "rational_quadratic, cubic"),
        (NflowsOut, {"bins": 1}, "bins"),
        (PNE, {"hidden": 64}, "list each layer"),
        (PNE, {"lr": math.nan}, "lr must be"),
        (Nflows, {"members": 3}, "one member"),
        (MCDropout, {"independent": True}, "share one network"),
    ],
)
def test_bad_settings_are_refused(cls, settings, message):
    with pytest.raises(InputError, match=message):
        cls(**settings)


def test_threads_give_the_same_results_and_leave_torch_as_it_was(trained):
    model, x = trained("NflowsOut"), 4 * torch.rand(1500, 1)
    alone = model.predict(x)
    torch.set_num_threads(2)
    try:
        together = model.predict(x)
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(1)
    assert not together.mean.requires_grad
    assert_close(together, alone)


def test_a_gp_predicts_in_chunks_that_shrink_with_its_rows(fit):
    model = fit(GP(), ArrayDataModule(torch.randn(2000, 1), torch.randn(2000, 2)), max_steps=1)
    sizes, members = [], model.members
    model.members = lambda x: sizes.append(len(x)) or members(x)
    model.log_prob(torch.randn(600, 1), torch.randn(600, 2))
    assert sum(sizes) == 600
    assert max(sizes) * 2000 * 2 * 8 < 2**24


def test_many_members_keep_the_epistemic_term_with_fewer_points():
    loc, scale = torch.randn(60, 4, 1) * torch.tensor([[0.1], [1], [3], [30]]), torch.rand(60, 4, 1)
    members = Members(loc, scale + 0.5)
    grid = torch.linspace(-120, 120, 24001)
    densities = members.log_prob(grid.view(-1, 1, 1, 1)).exp()
    entropies = [
        torch.trapezoid(torch.special.entr(p), grid, dim=0) for p in (densities.mean(1), densities)
    ]
    assert_close(between_members(members), entropies[0] - entropies[1].mean(0), atol=0.01, rtol=0)


@pytest.mark.parametrize("cls", [PNE, NflowsBase])
def test_a_subclass_gets_threads_only_if_it_asks(cls):
    assert cls().thread_safe
    assert not type("Own", (cls,), {"__module__": __name__})().thread_safe
    assert type("Own", (cls,), {"__module__": __name__, "thread_safe": True})().thread_safe


def test_no_threads_start_without_openmp(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch.backends.openmp, "is_available", lambda: False)
    assert set(side_by_side(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}


def test_the_gp_solves_once_for_moments_and_quantiles(fit):
    model, calls = fit(GP(), ArrayDataModule(X, X.sin()), max_steps=1), []
    members = model.members
    model.members = lambda x: calls.append(len(x)) or members(x)
    model.predict(X)
    assert calls == [len(X)]
