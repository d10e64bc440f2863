"""Sources of training rows and of candidates to label."""

from nf_uncertainty.datamodules.array import ArrayDataModule
from nf_uncertainty.datamodules.base import PoolDataModule
from nf_uncertainty.datamodules.synthetic import (
    BimodalDataModule,
    CubicDataModule,
    HeteroDataModule,
    SyntheticDataModule,
)

__all__ = [
    "ArrayDataModule",
    "BimodalDataModule",
    "CubicDataModule",
    "HeteroDataModule",
    "PoolDataModule",
    "SyntheticDataModule",
]
