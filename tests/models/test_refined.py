"""The parts of the recipe for several inputs."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from nf_uncertainty import PNE, NflowsBase, NflowsOut, load
from nf_uncertainty.acquisition import choose
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError
from nf_uncertainty.models.recipes import REFINED
from nf_uncertainty.networks.targets import Trend
from nf_uncertainty.posterior.widening import Widening
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.hold_out import HoldOut
from nf_uncertainty.training.optimizers import steps_taken
from nf_uncertainty.training.recording import recording_step
from nf_uncertainty.training.soap import Soap


def descend(make, x, y, steps):
    weight = torch.zeros(1, y.shape[1], x.shape[1], requires_grad=True)
    optimizer = make(weight)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        optimizer.zero_grad()
        (x @ weight[0].T - y).square().mean().backward()
        optimizer.step()
    return weight.detach()[0]


def test_soap_without_matrices_is_adamw():
    x, y = torch.randn(20, 3), torch.randn(20, 2)
    ours = descend(lambda w: Soap([{"params": [w], "weight_decay": 0.3}], 0.1, {}), x, y, 30)
    theirs = descend(lambda w: torch.optim.AdamW([w], 0.1, (0.9, 0.99), weight_decay=0.3), x, y, 30)
    assert_close(ours, theirs)


def test_soap_solves_collinear_least_squares_better_than_adam():
    x, true = torch.randn(200, 1) + 0.1 * torch.randn(200, 6), torch.randn(8, 6) / 2
    ours = descend(lambda w: Soap([{"params": [w]}], 0.1, {w: [(8, 6)]}), x, x @ true.T, 500)
    theirs = descend(lambda w: torch.optim.Adam([w]), x, x @ true.T, 500)
    assert (ours - true).abs().mean() < 0.2 * (theirs - true).abs().mean()


@given(st.floats(0.1, 0.9), st.floats(0.01, 100))
def test_heavy_tails_are_johnsons_su(tails, scale):
    one = torch.ones(1, 1, 1, dtype=torch.float64)
    members = Members(0 * one, scale * one, tails=tails * one[0])
    true, z = stats.johnsonsu(0, 1 / tails, 0, scale / tails), torch.linspace(-5, 5, 11).double()
    y = members.at(z.view(-1, 1, 1, 1))
    assert y.flatten().numpy() == pytest.approx(true.ppf(stats.norm.cdf(z)), rel=1e-6, abs=1e-9)
    assert members.log_prob(y).flatten().numpy() == pytest.approx(true.logpdf(y.flatten()))
    assert float(members.entropy()) == pytest.approx(true.entropy(), abs=0.01)


def test_an_outlier_is_unlikely_but_not_absurd(fit):
    x = torch.randn(4600, 2)
    noise = torch.distributions.StudentT(2.5).sample((4600,))
    y = x[:, 0].sin() + 0.1 * noise
    model = fit(NflowsBase(), ArrayDataModule(x[:600], y[:600]), max_steps=300)
    true = stats.t(2.5, scale=0.1).logpdf(0.1 * noise[600:])
    assert float(model.log_prob(x[600:], y[600:]).mean()) > true.mean() - 0.15


@pytest.mark.parametrize("recipe", ["refined", "tabular"])
def test_gaussians_stay_sharp_beside_a_jump_but_do_not_rule_it_out(fit, recipe):
    x = torch.rand(300, 2)
    falls = torch.rand(300) < 2 * x[:, 0] - 1
    model = fit(PNE(recipe=recipe), ArrayDataModule(x, x[:, 1] - 5 * falls), max_steps=600)
    safe = torch.tensor([[0.1, 0.3], [0.2, 0.7]])
    assert model.log_prob(safe, safe[:, 1]).min() > 1
    assert model.log_prob(safe, safe[:, 1] - 5).min() > -50
    # There is no noise here, so the doubt has to count as ignorance.
    assert model.predict(safe).aleatoric_std.max() < 0.05


def test_a_single_gaussian_is_not_blurred_by_its_errors_elsewhere():
    widening, x = Widening(1, 1.0, REFINED.widening, gaussian=True), torch.rand(50, 2)
    widening.observe(x, 50)
    widening.error.fill_(1)
    lone = widening(Members(torch.zeros(1, 50, 1), torch.tensor(0.01)), x)
    assert_close(lone.scale, 0.01 * widening.noise_gain.sqrt().expand(1, 50, 1))


def test_members_that_agree_are_still_unsure_far_from_the_data():
    widening = Widening(1, 1.0, REFINED.widening, gaussian=True)
    widening.observe(torch.cartesian_prod(torch.arange(20.0), torch.arange(20.0)), 400)
    widening.error.fill_(1)
    x = torch.tensor([[0.0, 0.0], [-10.0, 0.0]])
    loc = torch.tensor([-0.01, 0.01]).view(2, 1, 1).expand(2, 2, 1)
    near, far = widening(Members(loc, torch.tensor(1.0)), x).ignorance[1]
    assert near < 0.001
    assert far > 10
    identical = widening(Members(0 * loc, torch.tensor(0.01)), x)
    assert_close(identical.scale, 0.01 * widening.noise_gain.sqrt().expand_as(loc))


def test_the_trend_is_used_only_for_targets_that_stay_close_to_their_state():
    x = torch.randn(300, 4)
    y = torch.stack([x[:, 0] + 0.1 * x[:, 3], 5 * x[:, 1], torch.randn(300)], 1)
    (trend := Trend(3)).fit(x, y)
    assert trend(torch.tensor([[1.0, 2.0, 3.0, 4.0]])).tolist() == [[1, 0, 0]]
    assert trend.suits(x, y)
    assert not trend.suits(x, torch.randn(300, 3))
    (lone := Trend(1)).fit(x, x[:, :1].tanh())
    assert not lone.used.any()


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (0, 1e-5)])
def test_offsets_and_units_of_a_state_cost_no_precision(fit, offset, unit):
    x = torch.randn(400, 3, dtype=torch.float64)
    y = (unit * (x[:, :2] + x[:, 2:] * torch.tensor([0.1, 0]))).float()
    x = unit * x + torch.tensor([offset, 0, 0], dtype=torch.float64)
    model = fit(PNE(), ArrayDataModule(x[:300], y[:300]), max_steps=200)
    assert (model.predict(x[300:]).mean - y[300:]).std(0).max() < 0.02 * unit


def test_far_states_are_carried_along_and_known_to_be_new(fit):
    x = torch.randn(300, 3)
    y = x[:, :2] + 0.01 * x[:, 2:].sin() + 0.001 * torch.randn(300, 2)
    model, far = fit(NflowsOut(), ArrayDataModule(x, y), max_steps=300), [[40.0, -40.0, 1.0]]
    low, middle, high = model.predict(far, (0.05, 0.5, 0.95)).quantiles[:, 0]
    true = torch.tensor([40, -40]) + 0.01 * math.sin(1)
    assert (middle - true).abs().max() < 0.1
    # The state alone would leave 0.007.
    assert (model.predict(x, ()).mean - y).std() < 0.002
    assert ((low < true) & (true < high)).all()
    assert model.epistemic(far) > 5 * model.epistemic(x).median()


@given(st.sampled_from([0.001, 0.25, 1, 500]), st.floats(-1e4, 1e4), st.integers(0, 99))
def test_the_recording_step_is_found(step, offset, seed):
    levels = np.random.default_rng(seed).normal(0, 5, (200, 1))
    y = torch.from_numpy(offset + step * np.hstack([levels.round(), levels, 0 * levels]))
    assert recording_step(y).tolist() == pytest.approx([step, 0, 0], rel=1e-6)


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_flow_does_not_spike_at_recorded_values(fit, inputs):
    x = torch.randn(500, inputs)
    y = (2 * x[:, 0] + 0.7 * torch.randn(500)).round()
    model = fit(NflowsBase(), ArrayDataModule(x, y), max_steps=600)
    # No density that is even within a step can do better than the levels' true chances.
    true = stats.norm(2 * x[:, 0], 0.7)
    best = np.log(true.cdf(y + 0.5) - true.cdf(y - 0.5)).mean()
    assert float(model.log_prob(x, y).mean()) == pytest.approx(best, abs=0.15)


def test_each_member_misses_its_own_rows():
    rows = Rows(torch.randn(2000, 2), torch.randn(2000, 1))
    hold_out = HoldOut(rows)
    hidden, held = hold_out.hidden(rows, 5), hold_out(rows)
    assert hidden[:, held].all()
    assert hidden[:, ~held].sum(0).eq(1).all()
    assert hidden[:, ~held].float().mean(1).tolist() == pytest.approx([0.2] * 5, abs=0.04)
    assert hold_out.hidden(rows, 1)[0].equal(held)


def test_training_restarts_when_the_rows_have_doubled_also_across_a_resume(trainer):
    x, y = torch.randn(200, 2), torch.randn(200, 1)

    def run(rounds, **options):
        active = ActiveLearning(rounds, first_steps=7, steps=1, figures=False, evaluate_every=4)
        data = ArrayDataModule(x, y, n_train=20, test=0.2, seed=0)
        torch.manual_seed(0)
        (fitter := trainer(active)).fit(PNE(), data, **options)
        return fitter.global_step, active.history

    run(1)
    steps, history = run(7, ckpt_path="lightning_logs/version_0/checkpoints/last.ckpt")
    assert steps == 3 * 7 + 5
    assert [row["round"] for row in history if "rmse" in row] == [0, 1, 4, 7]
    assert history[4:] == run(7)[1][4:]


@pytest.mark.parametrize(("size", "rounds", "kept"), [(2, 1, True), (2, 2, False), (50, 1, False)])
def test_a_trend_is_dropped_only_where_training_starts_over(trainer, size, rounds, kept):
    """The pool's next states are all 0. Round 2 doubles the rows; size 50 is beyond the scaling."""
    x = torch.randn(100, 3)
    pool = {"pool": size * torch.randn(200, 3), "oracle": lambda x: 0 * x[:, :2]}
    data = ArrayDataModule(x, x[:, :2] + 0.5 * torch.randn(100, 2), **pool)
    active = ActiveLearning(rounds, 80, 80, first_steps=3, steps=2, figures=False)
    (fitter := trainer(active)).fit(model := PNE(), data)
    (first := Trend(2)).fit(x, data.labelled.y[:100])
    assert not first.suits(*data.labelled)
    assert model.y_transform.trend.used.tolist() == [kept] * 2
    assert (steps_taken(fitter.optimizers[0]) > 3) == kept


def test_the_shortlist_keeps_the_best_candidates(trained):
    model, x = trained("NflowsOut", 2), torch.randn(500, 3)
    assert len(model.shortlist(x, 5)) == 50
    assert choose(model, x, 5, "epistemic").tolist() == model.epistemic(x).topk(5).indices.tolist()


@pytest.mark.parametrize("name", ["Nflows", "NflowsBase", "NflowsOut"])
def test_the_entropy_shortlist_keeps_the_best_candidates(trained, name):
    model, x = trained(name, 2), torch.randn(120, 3)
    assert len(model.entropy_shortlist(x, 3, True)) == 30
    noise = model.aleatoric(x)
    for criterion, exact in ("aleatoric", noise), ("total", noise + model.epistemic(x)):
        assert choose(model, x, 3, criterion).tolist() == exact.topk(3).indices.tolist()


@pytest.mark.parametrize(("inputs", "recipe"), [(1, "refined"), (2, "plain"), (1, "tabular")])
def test_a_chosen_recipe_comes_back_with_the_weights(trainer, inputs, recipe):
    x, y = torch.randn(30, inputs), torch.randn(30)
    trainer(max_steps=3).fit(model := NflowsBase(recipe=recipe), ArrayDataModule(x, y))
    path = "lightning_logs/version_0/checkpoints/last.ckpt"
    (fresh := NflowsBase()).load_state_dict(model.state_dict())
    for other in load(path), fresh:
        assert other.log_prob(x, y).equal(model.log_prob(x, y))
    wrong = NflowsBase(recipe="plain" if recipe == "refined" else "refined")
    with pytest.raises(InputError, match=f"the checkpoint has recipe={recipe}"):
        trainer().fit(wrong, ArrayDataModule(x, y), ckpt_path=path)
