"""A new model is one class with two methods, and no Lightning code."""

import torch
from lightning import Trainer, seed_everything
from torch import Tensor, nn

from nf_uncertainty import load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import HeteroDataModule
from nf_uncertainty.models import Members, UncertaintyModel


class FourierEnsemble(UncertaintyModel):
    """Five Gaussians, each linear in random Fourier features of its own."""

    member_count = 5

    def build(self, inputs: int, outputs: int) -> None:
        self.register_buffer("frequencies", 3 * torch.randn(5, inputs, 64))
        self.register_buffer("phases", 2 * torch.pi * torch.rand(5, 1, 64))
        self.weight = nn.Parameter(torch.zeros(5, 64, 2 * outputs))

    def members(self, x: Tensor) -> Members:
        features = torch.cos(x @ self.frequencies + self.phases) / 4
        mean, log_std = (features @ self.weight).chunk(2, -1)
        return Members(mean, log_std.exp())


seed_everything(0)
active = ActiveLearning(rounds=5)
trainer = Trainer(callbacks=[active])
trainer.fit(FourierEnsemble(), HeteroDataModule())
print("kl by round:", [round(row["kl"], 2) for row in active.history])

model = load(f"{trainer.log_dir}/checkpoints/last.ckpt", cls=FourierEnsemble)
print("epistemic at x = 0 and 8:", model.epistemic([0.0, 8.0]))
