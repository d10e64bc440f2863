"""Targets that cannot pass a bound (sbi#440)."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from nf_uncertainty import PNE, NflowsBase, load
from nf_uncertainty.cli import main
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.distributions import Members, Mixture
from nf_uncertainty.errors import InputError
from nf_uncertainty.networks.bounds import Bounds
from nf_uncertainty.runtime.arrays import Rows

INF = torch.inf


def test_a_clipped_normal_has_its_closed_form():
    clipped = Mixture(
        Members(torch.ones(1, 1, 1), torch.tensor(2.0)), bounds=torch.tensor([[0], [INF]])
    )
    found, within, normal = clipped.summary((0.2, 0.9)), stats.norm.cdf(0.5), stats.norm(1, 2)
    mean = within + 2 * stats.norm.pdf(0.5)
    assert float(found.mean) == float(clipped.mean) == pytest.approx(mean, abs=2e-3)
    assert float(found.std) == pytest.approx(
        (normal.expect(np.square, lb=0) - mean**2) ** 0.5, abs=5e-3
    )
    assert found.quantiles.ravel().tolist() == pytest.approx([0, normal.ppf(0.9)], abs=1e-4)
    assert float((clipped.sample((20_000,)) > 0).float().mean()) == pytest.approx(within, abs=0.01)


@pytest.mark.parametrize("outputs", [1, 2])
def test_nothing_leaves_given_bounds_even_far_away(trainer, make, outputs):
    x, far = torch.rand(40, 3), 30 * torch.randn(20, 3)
    model = make(bounds=[(0, 1), (None, 1)][:outputs])
    trainer(max_steps=3).fit(model, ArrayDataModule(x, x[:, :outputs]))
    model = load("lightning_logs/version_0/checkpoints/last.ckpt")
    found = model.predict(far)
    values = torch.cat(
        [found.mean[None], model(far).mean[None], found.quantiles, model.sample(far, 50)]
    )
    assert (values[..., 0].min(), values.max()) == (0, 1)
    assert (values[..., -1].min() < 0) == (outputs == 2)
    assert found.std[:, 0].max() <= 0.501


def test_a_pile_is_kept_as_a_bound_with_honest_intervals(fit):
    x = 2 * torch.rand(2120, 2) - 1
    y = (120 * x[:, 0] + 30 * x[:, 1] + 8 * torch.randn(2120)).clamp(0, 100)
    model = fit(NflowsBase(), ArrayDataModule(x[:120], y[:120]), max_steps=500)
    found, y = model.predict(x[120:]), y[120:]
    low, high = found.quantiles[..., 0]
    assert (low.min(), high.max()) == (0, 100)
    # A target on a bound is covered whenever the interval reaches it.
    within = (y > 0) & (y < 100)
    assert ((low <= y) & (y <= high))[within].float().mean() > 0.85
    assert (high - low)[within].mean() < 1.5 * (2 * 1.645 * 8)
    assert (model.sample([[-0.7, 0.0]], 500) == 0).float().mean() > 0.75
    assert (found.mean[:, 0] - y).std() < 7


def test_grids_ties_and_repeated_rows_are_no_piles():
    x, y = torch.randn(300, 2), torch.randn(300)
    columns = [y, (3 * y).round(), (y > 0).float(), torch.poisson(torch.ones(300)), y.relu()]
    lowest = torch.cat([torch.arange(300), y.argmin().repeat(9)])
    (bounds := Bounds(5, None, finds=True)).fit(Rows(x, torch.stack(columns, 1)).take(lowest))
    assert bounds.limits.tolist() == [[-INF] * 4 + [0], [INF] * 5]


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((0, 1), "must be like"),
        ([(1, 0)], "below its upper"),
        ([(0, 9), (0, 9)], "each of the 1 targets"),
        ([(0, 1.5)], "a target of 2 is outside its bounds 0:1.5"),
    ],
)
def test_bad_bounds_are_refused(fit, bounds, message):
    with pytest.raises(InputError, match=message):
        fit(PNE(bounds=bounds), ArrayDataModule([0, 1, 2], [0, 1, 2]))


def test_suggest_takes_them_by_name(capsys):
    Path("runs.csv").write_text("t,yield\n" + "".join(f"{t},{10 * t}\n" for t in range(10)))
    command = "suggest runs.csv --maximize yield --ranges t=20:30 --model PNE --max_steps 100"
    main(f"{command} --output next.csv --bounds yield=0:100".split())
    means = np.genfromtxt("next.csv", delimiter=",", names=True)["yield_mean"]
    assert 50 < means.min() <= means.max() <= 100
    for bounds, message in (
        ("yield=:85", "line 11"),
        ("t=0:9", "no target"),
        ("yield=9", "LOW:HIGH"),
    ):
        with pytest.raises(SystemExit):
            main(f"{command} --bounds {bounds}".split())
        assert message in capsys.readouterr().err
