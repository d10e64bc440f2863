"""Rows that do not fit in memory. These never end."""

from collections.abc import Iterator

import torch
from lightning import Trainer, seed_everything
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from nf_uncertainty import PNE


class Simulator(IterableDataset):
    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            x = 6 * torch.rand(256) - 3
            yield x, x.sin() + 0.2 * torch.randn(256)


seed_everything(0)
model = PNE()
Trainer(max_steps=400).fit(model, DataLoader(Simulator(), batch_size=None))
found = model.predict([0.0, 1.5, 6.0])
print("noise, which is 0.2:", found.aleatoric_std[:, 0])
print("ignorance, with 6 beyond the data:", found.epistemic_std[:, 0])
