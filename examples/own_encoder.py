"""An encoder of your own: active learning on images."""

import torch
from lightning import Trainer, seed_everything
from torch import nn

from nf_uncertainty import NflowsBase, load
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule

seed_everything(0)
# Each image shows a spot. Its target is the spot's column, measured with a noise of 0.2.
row, column = torch.empty(2, 1000, 1, 1, 1).uniform_(1, 6)
grid = torch.arange(8.0)
images = torch.exp(-((grid[:, None] - row) ** 2 + (grid - column) ** 2) / 2)
data = ArrayDataModule(images, column.ravel() + 0.2 * torch.randn(1000), n_train=150, test=0.2)

encoder = nn.Sequential(nn.Conv2d(1, 4, 3), nn.SiLU(), nn.Flatten(), nn.Linear(144, 16))
active = ActiveLearning(rounds=2, first_steps=200, steps=50)
trainer = Trainer(callbacks=[active])
trainer.fit(NflowsBase(encoder=encoder), data)
print(f"test RMSE: {active.history[-1]['rmse']:.2f}")

model = load(f"{trainer.log_dir}/checkpoints/last.ckpt", encoder=encoder)
for name, x in ("spots", images[:100]), ("static", torch.rand(100, 1, 8, 8)):
    print(f"epistemic of {name}: {model.epistemic(x).median():.2f} nats")
