"""`log_prob` and `sample` as one graph, which runs without this package."""

import torch
from lightning import Trainer, seed_everything
from torch import Tensor, nn
from torch.export import Dim

from nf_uncertainty import NflowsBase
from nf_uncertainty.datamodules import BimodalDataModule


class Served(nn.Module):
    def __init__(self, model: NflowsBase) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.log_prob(x, y), self.model.sample(x, 10)


seed_everything(0)
model = NflowsBase()
Trainer(max_steps=100).fit(model, BimodalDataModule())

x, y, rows = torch.rand(8, 1), torch.rand(8, 1), {0: Dim.DYNAMIC}
program = torch.export.export(Served(model), (x, y), dynamic_shapes=(rows, rows))
torch.export.save(program, "model.pt2")
log_prob, samples = torch.export.load("model.pt2").module()(x[:3], y[:3])
print("exported:", log_prob, samples.shape)

# Leave the backend out to get compiled kernels, which need a C++ compiler and about a minute.
compiled = torch.compile(model.log_prob, fullgraph=True, backend="eager")
print("compiled:", compiled(x[:3], y[:3]))
