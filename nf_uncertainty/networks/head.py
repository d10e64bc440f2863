"""From the inputs to each member's Gaussian."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nf_uncertainty.networks.mlp import MemberMLP, soft_bound
from nf_uncertainty.networks.pieces import Pieces


@dataclass(frozen=True)
class HeadSettings:
    """The part of a recipe that lays out a `GaussianHead`.

    Args:
        units: In each of a member's three hidden layers.
        curve_units: The same, for one input and one output.
        min_scale: The narrowest that a Gaussian gets, in standard units.
        pieces, piece_height, piece_width: The `Pieces` of each input, and their least width.
        loc_gain, scale_gain: How strongly the network moves the mean and the scale.
    """

    units: int = 64
    curve_units: int = 64
    min_scale: float = 1e-4
    pieces: int = 0
    piece_height: float = 1.0
    piece_width: float = 0.02
    loc_gain: float = 1.6
    scale_gain: float = 0.6


class GaussianHead(nn.Module):
    """Each member's mean and scale, from a network and a linear path around it.

    The network sees softly bounded inputs, so far from the data the linear path takes over.
    Any further inputs that it has get `Pieces`.

    Attributes:
        jitter: The standard deviation of noise on the pieces in training.
    """

    jitter = 0.0

    def __init__(
        self, network: MemberMLP, inputs: int, outputs: int, settings: HeadSettings
    ) -> None:
        super().__init__()
        self.network, self.outputs, self.settings = network, outputs, settings
        self.linear = nn.Parameter(torch.zeros(len(network.weight), outputs, inputs))
        count = network.sizes[0] // inputs - 1
        shape = settings.piece_height, settings.piece_width
        self.pieces = Pieces(inputs, count, *shape) if count else None
        if count:
            # It starts as a network without pieces, so that a smooth target stays smooth.
            self._first_layer()[..., inputs:] = 0
            self._first_layer().mul_((1 + count) ** 0.5)

    def forward(self, x: Tensor, *, fresh_masks: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Map x (B, K) to the mean and scale (M, B, D), and the extra outputs (M, B, extra)."""
        run = self.network.with_fresh_masks if fresh_masks else self.network
        features = soft_bound(x)
        if self.pieces is not None:
            ramps = self.pieces(x)
            if self.training and self.jitter:
                ramps = ramps.add(torch.randn_like(ramps), alpha=self.jitter)
            features = torch.cat([features, ramps], -1)
        raw = run(features.mT)
        loc, scale, extra = raw.split([self.outputs] * 2 + [raw.shape[1] - 2 * self.outputs], 1)
        loc = torch.add(self.linear @ x.mT, loc, alpha=self.settings.loc_gain)
        # Linear down to a tenth of the target's spread, so noise that fades to nothing is easy.
        scale = F.softplus(self.settings.scale_gain * scale + 1, beta=10) + self.settings.min_scale
        return loc.mT, scale.mT, extra.mT

    def matrices(self) -> dict[Tensor, list[tuple[int, int]]]:
        """The shapes of the matrices in its weights, for `Soap`."""
        sizes = self.network.sizes
        return {
            self.network.weight: list(zip(sizes[1:], sizes, strict=False)),
            self.linear: [(self.outputs, self.linear.shape[2])],
        }

    @torch.no_grad()
    def shrink(self, amount: float) -> None:
        """A step of the lasso on the linear path, and of the group lasso on the network's inputs.

        An input that does not matter then has no effect, however far out it lies.
        """
        first = self._first_layer()
        sizes = first.square().mean(1, keepdim=True).sqrt()
        first.mul_((1 - amount / (sizes + 1e-12)).clamp_min(0))
        self.linear.copy_(F.softshrink(self.linear, amount))

    def _first_layer(self) -> Tensor:
        inputs, units = self.network.sizes[:2]
        return self.network.weight.detach()[:, : inputs * units].view(-1, units, inputs)
