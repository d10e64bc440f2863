"""What the neural ensembles share: their settings and their Gaussian head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nf_uncertainty.errors import InputError, require_at_least, require_count, require_one_of
from nf_uncertainty.members import Members
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.nn import ACTIVATIONS, Activation, MemberMLP, soft_bound


class Ensemble(UncertaintyModel):
    """A model whose members are networks.

    Args:
        members: The size of the ensemble.
        hidden: Units in each hidden layer, before masking. By default each member has three
            layers of 32 units for one input and one output, and of 128 otherwise.
        independent: Give each member a network of its own instead of a mask on a shared one.
        activation: The function between layers.
        min_scale: The narrowest that a member's Gaussian gets, as a share of the target's
            standard deviation.
        blur: Training adds noise to the targets, of `blur` / rows times the usual scale.
            It keeps a member from collapsing onto single rows.
    """

    def __init__(
        self,
        members: int = 5,
        hidden: Sequence[int] | None = None,
        independent: bool = False,
        activation: Activation = "silu",
        min_scale: float = 1e-3,
        blur: float = 8.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_count(1, members=members)
        require_at_least(0, blur=blur)
        require_at_least(1e-6, min_scale=min_scale)
        require_one_of(tuple(ACTIVATIONS), activation=activation)
        if hidden is not None and (not isinstance(hidden, Sequence) or min(hidden, default=0) < 1):
            raise InputError(f"hidden must list each layer's units, such as [64, 64]; got {hidden}")
        self.member_count, self.hidden = members, hidden
        self.default_criterion = "epistemic" if members > 1 else "total"
        self.masked = members > 1 and not independent
        self.activation, self.min_scale, self.blur = activation, min_scale, blur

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

    def make_head(
        self, inputs: int, outputs: int, extra: int = 0, **options: Any
    ) -> "GaussianHead":
        """A network that gives each member's mean and scale, and `extra` numbers more."""
        units = [32 if inputs == outputs == 1 else 128] * 3
        network = self.network(inputs, 2 * outputs + extra, units, **options)
        return GaussianHead(network, outputs, self.min_scale)

    def draw_blur(self, scale: Tensor) -> Tensor | None:
        """Noise (B, D) to add to the targets in training, given the members' scales (M, B, D)."""
        if not self.training or not self.blur:
            return None
        typical = scale.detach().log().mean((0, 1)).exp()
        return torch.randn_like(scale[0]) * (typical * self.blur / max(self.train_count, 10))

    def gaussians(self, loc: Tensor, scale: Tensor) -> Members:
        """Gaussian members, blurred in training."""
        blur = self.draw_blur(scale)
        return Members(loc if blur is None else loc + blur, scale)


class GaussianHead(nn.Module):
    """Each member's mean and scale, from a network and a linear path around it.

    The network sees softly bounded inputs, so far from the data the linear path takes over.
    """

    def __init__(self, network: MemberMLP, outputs: int, min_scale: float) -> None:
        super().__init__()
        self.network, self.outputs, self.min_scale = network, outputs, min_scale
        self.linear = nn.Parameter(torch.zeros(len(network.weight), outputs, network.sizes[0]))

    def forward(self, x: Tensor, *, fresh_masks: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Map x (B, K) to the mean and scale (M, B, D), and the extra outputs (M, B, extra)."""
        run = self.network.with_fresh_masks if fresh_masks else self.network
        raw = run(soft_bound(x).mT)
        loc, scale, extra = raw.split([self.outputs] * 2 + [raw.shape[1] - 2 * self.outputs], 1)
        loc = torch.add(self.linear @ x.mT, loc, alpha=1.6)
        # Linear down to a tenth of the target's spread, so noise that fades to nothing is easy.
        scale = F.softplus(0.6 * scale + 1, beta=10) + self.min_scale
        return loc.mT, scale.mT, extra.mT
