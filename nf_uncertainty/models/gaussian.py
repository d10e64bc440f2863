"""Ensembles with a Gaussian for each member."""

from typing import Any

import torch
from torch import Tensor, nn

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError
from nf_uncertainty.models.ensemble import Ensemble


class PNE(Ensemble):
    """A probabilistic network ensemble (Chua et al., 2018), with fixed masks as in the paper."""

    points, separable = 1, True

    def build(self, inputs: int, outputs: int) -> None:
        self.head = self.make_head(inputs, outputs)

    def members(self, x: Tensor) -> Members:
        loc, scale, _ = self.head(x)
        return self.gaussians(loc, scale)


class MCDropout(Ensemble):
    """Monte Carlo dropout (Gal and Ghahramani, 2016) with p = 0.5.

    It trains with fresh masks, and predicts with `members` masks that are drawn once and saved.
    """

    points, resamples = 1, False

    def __init__(self, members: int = 20, **kwargs: Any) -> None:
        super().__init__(members=members, **kwargs)
        if not self.masked:
            raise InputError("MCDropout needs two or more members that share one network")

    def build(self, inputs: int, outputs: int) -> None:
        self.head = self.make_head(inputs, outputs)

    def members(self, x: Tensor) -> Members:
        loc, scale, _ = self.head(x, fresh_masks=self.training)
        return self.gaussians(loc, scale)


class DeepEnsemble(Ensemble):
    """Independent networks (Lakshminarayanan et al., 2017).

    Args:
        deterministic: Train the means by squared error, and fit one noise level for each output.
        dropout: Chance that a hidden unit is dropped in a training step.
    """

    points, separable = 1, True

    def __init__(
        self,
        deterministic: bool = False,
        dropout: float = 0.0,
        independent: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(independent=independent, **kwargs)
        if not 0 <= dropout < 1:
            raise InputError(f"dropout must be in [0, 1), got {dropout}")
        self.deterministic, self.dropout = deterministic, dropout

    def build(self, inputs: int, outputs: int) -> None:
        self.head = self.make_head(inputs, outputs, dropout=self.dropout)
        if self.deterministic:
            self.raw_noise = nn.Parameter(torch.zeros(outputs))

    def members(self, x: Tensor) -> Members:
        loc, scale, _ = self.head(x)
        if self.deterministic:
            # The factor lets this one number keep pace with a whole network.
            return Members(loc, torch.exp(5 * self.raw_noise) + self.recipe.head.min_scale)
        return self.gaussians(loc, scale)

    def loss(self, members: Members, y: Tensor) -> Tensor:
        if not self.deterministic:
            return super().loss(members, y)
        noise_loss = -Members(members.loc.detach(), members.noise).log_prob(y)
        return (members.loc - y).square().sum(-1) + noise_loss

    def predictive_members(self, x: Tensor) -> Members:
        members = super().predictive_members(x)
        if self.deterministic and not self.widening and len(members) > 1:
            # Its epistemic variance is the sample variance by definition, even without widening.
            return members.with_ignorance(members.spread / len(members))
        return members
