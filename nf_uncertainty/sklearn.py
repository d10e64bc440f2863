"""Any of the models as a scikit-learn regressor. It needs `nf-uncertainty[sklearn]`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from nf_uncertainty.errors import require_count
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.models import UncertaintyModel


class UncertaintyRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predicts the mean of p(y | x), with its standard deviation or quantiles if asked.

    Args:
        model: A built-in model's name, or an untrained model, which is copied.
        max_steps: A limit on training, which otherwise stops by itself.
        accelerator: Where to train, as in Lightning's `Trainer`.
        random_state: Fixes the fit.

    Attributes:
        model_: The fitted model, with `log_prob`, `sample`, `aleatoric` and `epistemic`.
    """

    def __init__(
        self,
        model: UncertaintyModel | str = "NflowsBase",
        max_steps: int | None = None,
        accelerator: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.model, self.max_steps = model, max_steps
        self.accelerator, self.random_state = accelerator, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        require_count(1, max_steps=self.max_steps)
        x, targets = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        limits: Any = {"max_steps": int(self.max_steps or -1), "accelerator": self.accelerator}
        # In float32, a row's last digits would depend on the other rows in its batch.
        self.model_ = fit_copy(self.model, x, targets, seed, **limits).double()
        self._vector = targets.ndim == 1
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The means (B,) or (B, D), as y was given; with `return_std`, also the deviations."""
        x = self._checked(X)
        mean, std = map(self._as_y, self.model_.predict(x, ())[:2])
        return (mean, std) if return_std else mean

    def predict_quantiles(
        self, X: ArrayLike, quantiles: Sequence[float] = (0.05, 0.5, 0.95)
    ) -> np.ndarray:
        """The quantiles (B, levels) or (B, levels, D)."""
        x = self._checked(X)
        return self._as_y(self.model_.predict(x, quantiles).quantiles.transpose(0, 1))

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _as_y(self, values: Tensor) -> np.ndarray:
        return (values[..., 0] if self._vector else values).cpu().numpy()
