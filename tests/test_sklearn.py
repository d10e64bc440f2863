import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from nf_uncertainty import PNE
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.sklearn import UncertaintyRegressor


@parametrize_with_checks([UncertaintyRegressor(PNE(2, [16], recipe="plain"), max_steps=6)])
def test_scikit_learns_own_checks(estimator, check):
    if "check_regressors_train" in repr(check):
        estimator.set_params(max_steps=100)  # The one check that asks for a good fit.
    check(estimator)


def test_spread_and_quantiles_match_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1000, 1))
    regressor = clone(UncertaintyRegressor(PNE(members=3), max_steps=150, random_state=0))
    regressor.fit(x, 100 + 5 * x[:, 0] + rng.normal(0, 2, 1000))
    mean, std = regressor.predict([[0.2]], return_std=True)
    assert (mean[0], std[0]) == pytest.approx((101, 2), abs=0.4)
    assert regressor.predict_quantiles([[0.2]])[0] == pytest.approx([97.71, 101, 104.29], abs=0.7)
    assert not regressor.model.fitted


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_model_with_two_targets(model):
    x = np.random.default_rng(0).normal(size=(20, 2))
    regressor = UncertaintyRegressor(model, max_steps=2).fit(x, x + np.array([0, 1000]))
    low, high = regressor.predict_quantiles(x[:3], (0.1, 0.9)).transpose(1, 0, 2)
    assert (low < regressor.predict(x[:3])).all()
    assert high == pytest.approx(np.tile([0, 1000], (3, 1)), abs=20)
