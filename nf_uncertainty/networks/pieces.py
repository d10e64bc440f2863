"""Extra inputs that give a network an easier job."""

import torch
from torch import Tensor, nn


class Pieces(nn.Module):
    """Smooth ramps between the quantiles of each input, after Gorishniy et al. (2022).

    With them a network easily learns a threshold in one input, such as a joint's limit.
    """

    knots: Tensor

    def __init__(self, inputs: int, count: int, height: float, min_width: float) -> None:
        super().__init__()
        self.height, self.min_width = height, min_width
        self.register_buffer("knots", torch.linspace(-2, 2, count + 1).repeat(inputs, 1))

    def fit(self, x: Tensor) -> None:
        levels = torch.linspace(0, 1, self.knots.shape[1]).to(x)
        # Of the distinct values, or a column with one usual value would get ramps without width.
        self.knots.copy_(torch.stack([each.unique().quantile(levels) for each in x.T]))

    def forward(self, x: Tensor) -> Tensor:
        """Map standardised x (..., B, K) to (..., B, K × count) numbers within ± `height`."""
        low, high = self.knots[:, :-1], self.knots[:, 1:]
        ramps = (2 * x[..., None] - (low + high)) / (high - low).clamp_min(self.min_width)
        return ramps.tanh().flatten(-2) * self.height
