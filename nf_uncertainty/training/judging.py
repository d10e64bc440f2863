"""What held-out rows say of a model's present weights."""

from functools import cache

import torch
from lightning import Trainer
from torch import Tensor

from nf_uncertainty.distributions import Mixture
from nf_uncertainty.posterior import Evidence
from nf_uncertainty.posterior.base import Seen
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Rows, thinned
from nf_uncertainty.training.hold_out import HoldOut
from nf_uncertainty.training.trainee import Trainee

RESPONSES = "boost", "caution"
"""What the regulariser changes in answer to held-out rows."""


def seen(model: Trainee, rows: Rows) -> Seen:
    """The evidence of some of these training rows, once it is asked for."""
    return cache(lambda: model.evidence(Rows(*map(thinned, rows))))


@torch.no_grad()
def calibrate(
    trainer: Trainer, model: Trainee, hold_out: HoldOut, respond: bool = True
) -> Evidence:
    """Let the posterior learn from the held-out rows, and the regulariser `respond` to them."""
    held = model.evidence(hold_out.held)
    excess = model.posterior.calibrate(held, seen(model, hold_out.kept))
    if excess is not None:
        ranks.share_state(trainer, trainer.lightning_module)
    if excess is not None and respond:
        model.regulariser.respond(*ranks.first(trainer, (excess, held.errors.cpu())))
    return held


def follow(trainer: Trainer, model: Trainee, rows: Rows, notes: dict[str, Tensor]) -> None:
    """In the last cycle nothing is held out, and the posterior goes by its `notes`."""
    model.posterior.follow(seen(model, rows), notes)
    ranks.share_state(trainer, trainer.lightning_module)


@torch.no_grad()
def loss(trainer: Trainer, model: Trainee, held: Evidence) -> float:
    """The mean of -log p(y | x) in the user's units, the same on all ranks."""
    standard = -Mixture(model.posterior(held.members, held.x)).log_prob(held.y).mean()
    return float(trainer.strategy.reduce(standard + model.y_transform.scale.log().sum()))


def responses(model: Trainee) -> dict[str, Tensor]:
    return {name: torch.tensor(getattr(model.regulariser, name)) for name in RESPONSES}


def put_back(model: Trainee, saved: dict[str, Tensor]) -> None:
    """Go back to earlier `responses` and `learned` values."""
    for name in saved.keys() & RESPONSES:
        setattr(model.regulariser, name, float(saved[name]))
    weights = {name: value for name, value in saved.items() if name not in RESPONSES}
    model.load_state_dict(model.state_dict() | weights)
