"""An optimizer and a scheduler of your own. Their settings are left as you give them."""

from functools import partial

from lightning import Trainer, seed_everything
from torch.optim import SGD
from torch.optim.lr_scheduler import StepLR

from nf_uncertainty import PNE
from nf_uncertainty.datamodules import HeteroDataModule

seed_everything(0)
model = PNE(
    optimizer=partial(SGD, lr=0.02, momentum=0.9),
    scheduler=partial(StepLR, step_size=1, gamma=0.5),
)
trainer, data = Trainer(max_epochs=3), HeteroDataModule()
trainer.fit(model, data)
print("learning rate after 3 epochs:", trainer.optimizers[0].param_groups[0]["lr"])
print(f"test log-likelihood: {model.log_prob(*data.splits.test).mean():.2f}")
