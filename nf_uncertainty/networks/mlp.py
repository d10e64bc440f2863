"""Networks that run all members of an ensemble in one pass."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["silu", "relu", "tanh"]


def _tanh(values: Tensor, inplace: bool) -> Tensor:
    return values.tanh()


ACTIVATIONS: dict[str, Callable[[Tensor, bool], Tensor]] = {
    "silu": F.silu,
    "relu": F.relu,
    "tanh": _tanh,
}


class MemberMLP(nn.Module):
    """`members` perceptrons, either independent or cut from one network by fixed dropout masks.

    A mask keeps a random half of each hidden layer. A member multiplies only the weights
    between its own units, which is a quarter of the work of zeroing the others.

    Args:
        sizes: Units per layer, from the inputs to the outputs, before masking.
        masked: Whether the members share one network.
        dropout: Chance that a hidden unit is dropped afresh in a training step.
        output_gain: Size of the last layer's first weights; small starts the output near 0.
        decay: How many times the model's weight decay this network gets.

    Attributes:
        jitter: The relative standard deviation of noise on the hidden units in training.
    """

    masks: Tensor
    weight_index: Tensor
    bias_index: Tensor

    def __init__(
        self,
        sizes: Sequence[int],
        members: int,
        *,
        masked: bool,
        activation: Activation = "silu",
        dropout: float = 0.0,
        output_gain: float = 0.3,
        decay: float = 1.0,
    ) -> None:
        super().__init__()
        self.members, self.masked, self.dropout, self.decay = members, masked, dropout, decay
        self.activation = ACTIVATIONS[activation]
        self.sizes, self.jitter = list(sizes), 0.0
        halves = [(units + 1) // 2 for units in sizes[1:-1]]
        self.member_sizes = [sizes[0], *halves, sizes[-1]] if masked else self.sizes

        copies = 1 if masked else members
        gains = [1.3] + [1.0] * (len(sizes) - 3) + [output_gain]
        weights = [
            torch.randn(copies, fan_in * fan_out) * gain / used**0.5
            for (fan_in, fan_out), gain, used in zip(
                pairwise(sizes), gains, self.member_sizes, strict=False
            )
        ]
        # Flat, so that the optimizer and the masks each handle two tensors whatever the depth.
        self.weight = nn.Parameter(torch.cat(weights, 1))
        self.bias = nn.Parameter(torch.zeros(copies, sum(sizes[1:])))
        nn.init.normal_(self.bias[:, : sizes[1]], std=gains[0])
        if masked:
            masks = [
                torch.rand(members, units).argsort(1) < kept
                for units, kept in zip(sizes[1:], self.member_sizes[1:], strict=True)
            ]
            self.register_buffer("masks", torch.cat(masks, 1))
            self._index_masks()

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (inputs, B) or (M, inputs, B) to (M, outputs, B).

        Rows are on the last axis, so that each output is contiguous for what follows.
        """
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if self.masked:
            weight = weight.expand(self.members, -1).gather(1, self.weight_index)
            bias = bias.expand(self.members, -1).gather(1, self.bias_index)
        return self._layers(inputs, weight, bias, self.member_sizes, self.dropout)

    def with_fresh_masks(self, inputs: Tensor) -> Tensor:
        """Map (inputs, B) to (1, outputs, B), each row through a newly drawn mask of its own."""
        # Dropout doubles the units that it keeps, and the fixed masks do not.
        first = self.sizes[0] * self.sizes[1]
        weight = torch.cat([self.weight[:, :first], self.weight[:, first:] / 2], 1)
        return self._layers(inputs, weight, self.bias, self.sizes, 0.5)

    def _layers(
        self, hidden: Tensor, weight: Tensor, bias: Tensor, sizes: list[int], dropout: float
    ) -> Tensor:
        weights = weight.split([a * b for a, b in pairwise(sizes)], 1)
        biases = bias.unsqueeze(2).split(sizes[1:], 1)
        hidden = hidden.expand(len(weight), -1, -1)
        for layer, (w, b) in enumerate(zip(weights, biases, strict=True)):
            if layer:
                hidden = self.activation(hidden, not hidden.requires_grad)
                if dropout:
                    hidden = F.dropout(hidden, dropout, self.training)
                if self.jitter and self.training:
                    # One draw serves all members, whose units differ anyway.
                    reach = self.jitter * 3**0.5
                    hidden = hidden * torch.empty_like(hidden[:1]).uniform_(1 - reach, 1 + reach)
            # With one input, a product by broadcasting is much faster than a matrix product.
            affine = torch.addcmul if sizes[layer] == 1 else torch.baddbmm
            hidden = affine(b, w.view(len(w), sizes[layer + 1], sizes[layer]), hidden)
        return hidden

    def _index_masks(self) -> None:
        """List, for each member, the places of its weights and biases."""
        kept = [self.masks.new_ones(self.members, self.sizes[0])]
        kept += self.masks.split(self.sizes[1:], 1)
        used = torch.cat([(b[:, :, None] & a[:, None]).flatten(1) for a, b in pairwise(kept)], 1)
        for name, mask in ("weight_index", used), ("bias_index", self.masks):
            index = mask.nonzero()[:, 1].clone().view(self.members, -1)
            self.register_buffer(name, index, persistent=False)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if self.masked:
            self._index_masks()


def soft_bound(values: Tensor) -> Tensor:
    """Leave a few standard deviations nearly as they are and compress the rest to a logarithm."""
    return 4 * torch.asinh(values / 4)
