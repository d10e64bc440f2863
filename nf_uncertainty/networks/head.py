"""From the inputs to each member's Gaussian."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nf_uncertainty.networks.features import Pieces
from nf_uncertainty.networks.mlp import MemberMLP, soft_bound


class GaussianHead(nn.Module):
    """Each member's mean and scale, from a network and a linear path around it.

    The network sees softly bounded inputs, so far from the data the linear path takes over.
    Any further inputs that it has get `Pieces` of the given `height`.

    Attributes:
        jitter: The standard deviation of noise on the pieces in training.
    """

    jitter = 0.0

    def __init__(
        self, network: MemberMLP, inputs: int, outputs: int, min_scale: float, height: float
    ) -> None:
        super().__init__()
        self.network, self.outputs, self.min_scale = network, outputs, min_scale
        self.linear = nn.Parameter(torch.zeros(len(network.weight), outputs, inputs))
        count = network.sizes[0] // inputs - 1
        self.pieces = Pieces(inputs, count, height) if count else None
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
        loc = torch.add(self.linear @ x.mT, loc, alpha=1.6)
        # Linear down to a tenth of the target's spread, so noise that fades to nothing is easy.
        scale = F.softplus(0.6 * scale + 1, beta=10) + self.min_scale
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
