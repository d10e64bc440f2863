"""Awkward data gives finite results that keep their laws, or a clear error."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from nf_uncertainty import PNE
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.errors import InputError
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.networks.scaling import Scaler

EXAMPLES = 40
KINDS = {
    "normal": lambda values: values,
    "heavy": lambda values: values / torch.randn_like(values),
    "outlier": lambda values: values.index_fill(0, torch.tensor(0), 1e6),
    "repeated": lambda values: values[torch.arange(len(values)) % 2],
    "constant": torch.ones_like,
}
models = st.sampled_from(sorted(BUILT_IN))
seeds = st.integers(0, 999)
shapes = st.tuples(st.sampled_from([2, 3, 9, 40]), st.integers(1, 4), st.integers(1, 3))
# A scale, and an offset as a multiple of it.
units = st.tuples(st.sampled_from([1e-9, 1e-3, 1.0, 1e6, 1e12]), st.sampled_from([0, -1e3, 1e7]))


def draw(seed, shape, kinds):
    torch.manual_seed(seed)
    rows, *sizes = shape
    return [
        KINDS[kind](torch.randn(rows, size, dtype=torch.float64))
        for kind, size in zip(kinds, sizes, strict=True)
    ]


def in_units(values, unit):
    return (values + unit[1]) * unit[0]


def fitted(fit, name, x, y, steps):
    torch.manual_seed(0)
    model = BUILT_IN[name](**{} if name == "GP" else {"hidden": [8]})
    return fit(model, ArrayDataModule(x, y, batch_size=16), max_steps=steps, barebones=True)


@settings(max_examples=EXAMPLES)
@given(
    models,
    seeds,
    shapes,
    st.tuples(*[st.sampled_from(list(KINDS))] * 2),
    units,
    units,
    st.booleans(),
)
def test_results_are_finite_and_consistent(fit, name, seed, shape, kinds, of_x, of_y, narrow):
    x, y = map(in_units, draw(seed, shape, kinds), (of_x, of_y), strict=True)
    if narrow:
        x, y = x.float(), y.float()
    # Enough steps for held-out rows and calibration.
    model = fitted(fit, name, x, y, 30)
    x, y = torch.cat([x[:3], -1e3 * x[:1]]), torch.cat([y[:3], y[:1]])
    summary, epistemic = model.predict(x), model.epistemic(x)
    for values in *summary, epistemic, model.aleatoric(x), model.log_prob(x, y), model.sample(x, 5):
        assert values.isfinite().all()
    assert (epistemic >= 0).all()
    assert (summary.aleatoric_std > 0).all()
    assert (summary.quantiles[0] <= summary.quantiles[1]).all()
    parts = summary.aleatoric_std.double().hypot(summary.epistemic_std.double())
    assert_close(summary.std.double(), parts, atol=0, rtol=1e-4)


@settings(max_examples=EXAMPLES)
@given(models, seeds, shapes, st.sampled_from(["normal", "heavy", "repeated"]), units, units)
def test_a_fit_does_not_depend_on_the_units(fit, name, seed, shape, kind, of_x, of_y):
    x, y = draw(seed, shape, (kind, kind))
    if shape[1] > shape[2] > 1:
        # Such targets may be next states, which are compared with the inputs as they stand.
        of_y = of_x
    u, v = in_units(x, of_x), in_units(y, of_y)
    # Too few steps to hold out rows, which are picked by their bits.
    plain, scaled = fitted(fit, name, x, y, 3), fitted(fit, name, u, v, 3)
    x, y, u, v = x[:3], y[:3], u[:3], v[:3]
    stretch, close = shape[2] * math.log(of_y[0]), {"atol": 2e-3, "rtol": 2e-3}
    assert_close(scaled.log_prob(u, v) + stretch, plain.log_prob(x, y), **close)
    assert_close(scaled.aleatoric(u) - stretch, plain.aleatoric(x), **close)
    assert_close(scaled.epistemic(u), plain.epistemic(x), **close)
    quantiles = scaled.predict(u).quantiles / of_y[0] - of_y[1]
    assert_close(quantiles, plain.predict(x).quantiles, **close)


@given(seeds, shapes, st.sampled_from(list(KINDS)), units)
def test_scaling_standardises_or_only_centres(seed, shape, kind, unit):
    values = in_units(draw(seed, shape, (kind, kind))[0], unit)
    (scaler := Scaler(values.shape[1])).fit(values)
    std, mean = torch.std_mean(scaler(values), 0, correction=0)
    assert_close(mean, 0 * mean, atol=1e-5, rtol=0)
    assert_close(std, torch.full_like(std, kind != "constant"), atol=1e-5, rtol=0)


def test_values_whose_squares_overflow_are_refused(fit):
    with pytest.raises(InputError, match="too large"):
        fit(PNE(), ArrayDataModule([0, 1, 2], [1e200, -1e200, 0]))
