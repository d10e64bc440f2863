"""The paper's metrics and ours, as torchmetrics `Metric`s."""

from nf_uncertainty.metrics.scores import (
    RMSE,
    Coverage,
    EnergyDistance,
    LogLikelihood,
    NearestNeighbourKL,
    QuadratureKL,
    RowMean,
    SampleError,
)

__all__ = [
    "RMSE",
    "Coverage",
    "EnergyDistance",
    "LogLikelihood",
    "NearestNeighbourKL",
    "QuadratureKL",
    "RowMean",
    "SampleError",
]
