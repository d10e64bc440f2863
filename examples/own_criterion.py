"""A criterion of your own: look for the highest target, by an upper confidence bound."""

import torch
from lightning import Trainer, seed_everything
from torch import Tensor

from nf_uncertainty import GP
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule


def upper_bound(model: GP, x: Tensor) -> Tensor:
    found = model.predict(x, quantiles=())
    return (found.mean + 2 * found.epistemic_std)[:, 0]


def measure(x: Tensor) -> Tensor:
    return torch.exp(-((x - 1.3) ** 2)) + 0.02 * torch.randn_like(x)


seed_everything(0)
x = torch.linspace(-3, 3, 8)
data = ArrayDataModule(x, measure(x), oracle=measure)
Trainer(callbacks=[ActiveLearning(rounds=8, acquire=1, criterion=upper_bound)]).fit(GP(), data)
print("the peak is at 1.3; the last picks:", data.labelled.x[-3:, 0])
