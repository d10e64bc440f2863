"""What a `Course` asks of the model that it trains."""

from typing import Any, Protocol

from torch import Tensor

from nf_uncertainty.networks.targets import TargetTransform
from nf_uncertainty.posterior import Evidence, Posterior
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.regulariser import Regulariser
from nf_uncertainty.training.schedule import Pace


class Trainee(Protocol):
    """A `LightningModule` with these parts and methods. `UncertaintyModel` describes them."""

    y_transform: TargetTransform
    posterior: Posterior
    regulariser: Regulariser
    anneal: bool
    fitted: bool
    encoded: bool
    fit_steps: int | None

    @property
    def pace(self) -> Pace: ...
    @property
    def lr(self) -> float: ...
    @property
    def memorises(self) -> bool: ...
    def adapt(self, rows: Rows, kept: Rows, count: int, keep_scaling: bool = False) -> None: ...
    def scaling_suits(self, rows: Rows) -> bool: ...
    def features(self, x: Tensor) -> Tensor: ...
    def evidence(self, rows: Rows) -> Evidence: ...
    def learned(self) -> dict[str, Tensor]: ...
    def __getattr__(self, name: str) -> Any: ...
