"""Any of the models as a scikit-learn regressor. It needs `nf-uncertainty[sklearn]`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from torch import Tensor

from nf_uncertainty.distributions import Prediction
from nf_uncertainty.errors import require_count
from nf_uncertainty.lab import TableModel
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.models import UncertaintyModel
from nf_uncertainty.tables import Dataset
from nf_uncertainty.tables.reading import of_frame


class UncertaintyRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predicts the mean of p(y | x), with its standard deviation or quantiles if asked.

    A DataFrame may have text, dates and gaps, which are read as in a table's file. Its columns
    are matched by name, and all those of numbers are used.

    Args:
        model: A built-in model's name, or an untrained model, which is copied.
        max_steps: A limit on training, which otherwise stops by itself.
        accelerator: Where to train, as in Lightning's `Trainer`.
        random_state: Fixes the fit.

    Attributes:
        model_: The fitted model, with `log_prob`, `sample`, `aleatoric` and `epistemic`.
        table_: After a fit on a DataFrame, that model as a `TableModel`. Otherwise `None`.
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
        encoding = None
        if isinstance(X, pd.DataFrame):
            targets = validate_data(self, y=y, multi_output=True, y_numeric=True)
            check_consistent_length(validate_data(self, X, skip_check_array=True), targets)
            dataset = _dataset(X, targets, y)
            encoding, x = dataset.learn(dataset.labelled)
            x, targets = x[dataset.labelled], targets[dataset.labelled]
        else:
            x, targets = validate_data(
                self,
                X,
                y,
                dtype=np.float64,
                multi_output=True,
                y_numeric=True,
                ensure_min_samples=2,
            )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        limits: Any = {"max_steps": int(self.max_steps or -1), "accelerator": self.accelerator}
        # In float32, a row's last digits would depend on the other rows in its batch.
        self.model_ = fit_copy(self.model, x, targets, seed, **limits).double()
        self.table_ = TableModel(self.model_, encoding) if encoding else None
        self._columns = X.columns if isinstance(X, pd.DataFrame) else None
        self._vector = targets.ndim == 1
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The means (B,) or (B, D), as y was given; with `return_std`, also the deviations."""
        mean, std = map(self._as_y, self._prediction(X, ())[:2])
        return (mean, std) if return_std else mean

    def predict_quantiles(
        self, X: ArrayLike, quantiles: Sequence[float] = (0.05, 0.5, 0.95)
    ) -> np.ndarray:
        """The quantiles (B, levels) or (B, levels, D)."""
        return self._as_y(self._prediction(X, quantiles).quantiles.transpose(0, 1))

    def _prediction(self, X: Any, levels: Sequence[float]) -> Prediction:
        check_is_fitted(self)
        if self.table_ is None:
            return self.model_.predict(
                validate_data(self, X, dtype=np.float64, reset=False), levels
            )
        if not isinstance(X, pd.DataFrame):
            rows = validate_data(self, X, dtype=None, ensure_all_finite=False, reset=False)
            X = pd.DataFrame(rows, columns=self._columns)
        return self.table_.prediction(self.table_.parse(of_frame(X)), levels)

    def _as_y(self, values: Tensor) -> np.ndarray:
        return (values[..., 0] if self._vector else values).cpu().numpy()


def _dataset(inputs: pd.DataFrame, values: np.ndarray, y: Any) -> Dataset:
    targets = pd.DataFrame(values.astype(float), inputs.index).add_prefix("y")
    if isinstance(y, pd.DataFrame) or getattr(y, "name", None):
        targets.columns = pd.DataFrame(y).columns.map(str)
    while targets.columns.isin(inputs.columns).any():
        targets = targets.add_prefix("_")
    table = of_frame(pd.concat([inputs, targets], axis=1))
    # Nothing here could tell the user that a column was taken for row numbers.
    numbers = list(inputs.select_dtypes("number"))
    return Dataset(table, list(targets), check_codes=False, keep=numbers)
