"""What the neural ensembles share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError, require_at_least, require_count, require_one_of
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.models.recipes import default
from nf_uncertainty.networks.head import GaussianHead
from nf_uncertainty.networks.mlp import ACTIVATIONS, Activation, MemberMLP
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.limits import require_within

FEW_ROWS = 300
MAX_BLUR = 0.4
MAX_PIECES = 256


class Ensemble(UncertaintyModel):
    """A model whose members are networks.

    Args:
        members: The size of the ensemble.
        hidden: Units in each hidden layer, before masking. By default each member has three
            layers of 64 units, or of 32 for one input and one output.
        independent: Give each member a network of its own instead of a mask on a shared one.
        activation: The function between layers.
        min_scale: The narrowest that a member's Gaussian gets, as a share of the target's
            standard deviation. By default the recipe's.
        blur: Training adds noise to the targets, of `blur` / rows times the usual scale.
            With several inputs it is more on few rows, up to 0.4 of that scale. It keeps a
            member from collapsing onto single rows. 0 also turns dithering off.
    """

    head: GaussianHead

    def __init__(
        self,
        members: int = 5,
        hidden: Sequence[int] | None = None,
        independent: bool = False,
        activation: Activation = "silu",
        min_scale: float | None = None,
        blur: float = 8.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_count(1, members=members)
        require_within(members=members)
        require_at_least(0, blur=blur)
        require_at_least(1e-6, min_scale=min_scale)
        require_one_of(tuple(ACTIVATIONS), activation=activation)
        if hidden is not None and (not isinstance(hidden, Sequence) or min(hidden, default=0) < 1):
            raise InputError(f"hidden must list each layer's units, such as [64, 64]; got {hidden}")
        self.member_count, self.hidden = members, hidden
        if self.built_in:
            # A user's subclass may keep state in `members`, and has to vouch for itself.
            self.thread_safe = True
        self.default_criterion = "epistemic" if members > 1 else "total"
        self.masked = members > 1 and not independent
        self.activation, self.blur, self.dithers = activation, blur, blur > 0
        if min_scale is not None:
            self.min_scale = min_scale

    @default
    def min_scale(self) -> float:
        return self.recipe.min_scale

    @property
    def memorises(self) -> bool:
        return self.recipe.refined

    def network(
        self,
        inputs: int,
        outputs: int,
        units: Sequence[int],
        *,
        shared: bool = False,
        **options: Any,
    ) -> MemberMLP:
        """A network for all members, or a single one if `shared`.

        Args:
            units: The hidden layers that one member gets, unless the user chose `hidden`.
        """
        masked = self.masked and not shared
        hidden = self.hidden or [2 * count if masked else count for count in units]
        sizes, members = [inputs, *hidden, outputs], 1 if shared else self.member_count
        return MemberMLP(sizes, members, masked=masked, activation=self.activation, **options)

    def make_head(self, inputs: int, outputs: int, extra: int = 0, **options: Any) -> GaussianHead:
        """A network that gives each member's mean and scale, and `extra` numbers more."""
        units = 64 if self.recipe.refined else 32 if inputs == outputs == 1 else 128
        pieces = min(self.recipe.pieces, MAX_PIECES // inputs)
        network = self.network(inputs * (1 + pieces), 2 * outputs + extra, [units] * 3, **options)
        return GaussianHead(network, inputs, outputs, self.min_scale, self.recipe.piece_height)

    def rescale(self, rows: Rows) -> None:
        super().rescale(rows)
        if self.head.pieces is not None:
            self.head.pieces.fit(self._standard_x(rows.x))

    def tune(self, optimizer: torch.optim.Optimizer, rate: float) -> None:
        super().tune(optimizer, rate)
        # Only the widening's held-out rows can tell that a target is too exact for jitter.
        if self.recipe.tabular and self.regulariser.base and self.widening:
            self.head.network.jitter, self.head.jitter = self.regulariser.jitter(self.train_count)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, *args: Any) -> None:
        super().optimizer_step(epoch, batch_idx, optimizer, *args)
        if self.recipe.refined and self.regulariser.base:
            strength = self.regulariser.lasso(self.train_count)
            self.head.shrink(strength * optimizer.param_groups[0]["lr"])

    def draw_blur(self, scale: Tensor) -> Tensor | None:
        """Noise (B, D) to add to the targets in training, given the members' scales (M, B, D)."""
        if not self.training or not self.blur:
            return None
        typical = scale.detach().log().mean((0, 1)).exp()
        rows = max(self.train_count, 10)
        blur = self.blur
        if self.recipe.refined:
            # The scale grows to hold the blur, so one near the whole scale would grow without end.
            blur = min(blur * (1 + FEW_ROWS / max(rows, 100)), MAX_BLUR * rows)
        return torch.randn_like(scale[0]) * (typical * blur / rows)

    def gaussians(self, loc: Tensor, scale: Tensor) -> Members:
        """Gaussian members, blurred in training."""
        blur = self.draw_blur(scale)
        return Members(loc if blur is None else loc + blur, scale)
