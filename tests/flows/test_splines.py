import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nflows.transforms import splines as reference
from torch.testing import assert_close

from nf_uncertainty.flows.splines import Cubic, RationalQuadratic

BINS, BOUND = 8, 5.0
BOX = {"left": -BOUND, "right": BOUND, "bottom": -BOUND, "top": BOUND}
both = pytest.mark.parametrize("kind", [RationalQuadratic, Cubic])


def raw(kind, rows, dtype=torch.float32):
    return torch.randn(kind.parameter_count(BINS), rows, dtype=dtype)


@pytest.mark.parametrize("inverse", [False, True])
def test_rational_quadratic_matches_nflows(inverse):
    parameters, y = (
        raw(RationalQuadratic, 500, torch.float64),
        torch.linspace(-4.99, 4.99, 500).double(),
    )
    widths, heights, log_slopes = parameters.T.split([BINS, BINS, BINS + 1], 1)
    expected, log_det = reference.rational_quadratic_spline(
        y, widths, heights, log_slopes.exp().expm1().log(), inverse, min_derivative=0, **BOX
    )
    spline = RationalQuadratic(parameters, BINS, BOUND)
    result = spline.inverse(y) if inverse else spline.forward(y)
    assert_close(result, (expected, -log_det if inverse else log_det))


def test_cubic_matches_nflows():
    parameters, y = raw(Cubic, 500, torch.float64), torch.linspace(-4.99, 4.99, 500).double()
    widths, heights, left, right = parameters.T.split([BINS, BINS, 1, 1], 1)
    ends = left - math.log(2), right - math.log(2)
    expected = reference.cubic_spline(y, widths, heights, *ends, **BOX)
    assert_close(Cubic(parameters, BINS, BOUND).forward(y), expected)


@both
def test_zero_parameters_are_the_identity(kind):
    spline, y = kind(0 * raw(kind, 1), BINS, BOUND), torch.linspace(-9, 9, 101)[:, None]
    for result in spline.forward(y), spline.inverse(y):
        assert_close(result, (y, 0 * y), atol=1e-5, rtol=0)


@both
@given(seed=st.integers(0, 1000), size=st.floats(0, 2), bins=st.integers(2, 20))
def test_inverse_and_log_det(kind, seed, size, bins):
    torch.manual_seed(seed)
    spline = kind(size * torch.randn(kind.parameter_count(bins), 50).double(), bins, BOUND)
    y = (4 * torch.randn(3, 50).double()).requires_grad_()
    z, log_det = spline.forward(y)
    assert_close(log_det, torch.autograd.grad(z.sum(), y)[0].log())
    z = z.detach().requires_grad_()
    back, same_log_det = spline.inverse(z)
    assert_close((back, same_log_det), (y, log_det), atol=1e-4, rtol=1e-4)
    assert_close(-torch.autograd.grad(back.sum(), z)[0].log(), log_det, atol=0.02, rtol=0)


@both
def test_extreme_parameters_invert_finitely(kind):
    """nflows#87"""
    spline = kind(30 * raw(kind, 100), BINS, BOUND)
    knots = spline.knots[1]
    beside = [knots.nextafter(knots + step) for step in (-1, 0, 1)]
    for z in *beside, 3 * torch.randn(1000, 100):
        assert all(part.isfinite().all() for part in (*spline.inverse(z), *spline.forward(z)))


@both
def test_batch_without_a_point_in_range(kind):
    """nflows#23"""
    spline, y = kind(raw(kind, 1), BINS, BOUND), torch.tensor([[8.0], [-11.0], [0.3]])
    expected = spline.forward(y)
    for rows in 1, 2:
        assert_close(spline.forward(y[:rows]), [part[:rows] for part in expected])


@both
@pytest.mark.parametrize("direction", ["forward", "inverse"])
def test_gradients_stay_finite_out_of_range(kind, direction):
    """flowjax#239"""
    parameters = raw(kind, 3).requires_grad_()
    y = torch.tensor([0.2, -0.7, 60.0], requires_grad=True)
    sum(part.sum() for part in getattr(kind(parameters, BINS, BOUND), direction)(y)).backward()
    assert parameters.grad.isfinite().all()
    assert y.grad.isfinite().all()
