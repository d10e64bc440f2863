"""Sources of training rows and of candidates to label."""

from nf_uncertainty.datamodules.array import ArrayDataModule
from nf_uncertainty.datamodules.base import PoolDataModule
from nf_uncertainty.datamodules.replay import (
    HopperDataModule,
    PendulumDataModule,
    ReplayBufferDataModule,
    WetChickenDataModule,
)
from nf_uncertainty.datamodules.synthetic import (
    BimodalDataModule,
    CubicDataModule,
    HeteroDataModule,
    SyntheticDataModule,
)
from nf_uncertainty.datamodules.table import TableDataModule
from nf_uncertainty.datamodules.transitions import DynamicsDataModule, TransitionDataModule

__all__ = [
    "ArrayDataModule",
    "BimodalDataModule",
    "CubicDataModule",
    "DynamicsDataModule",
    "HeteroDataModule",
    "HopperDataModule",
    "PendulumDataModule",
    "PoolDataModule",
    "ReplayBufferDataModule",
    "SyntheticDataModule",
    "TableDataModule",
    "TransitionDataModule",
    "WetChickenDataModule",
]
