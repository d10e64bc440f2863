"""How much to widen members away from the training inputs."""

import torch
from torch import Tensor, nn

from nf_uncertainty.geometry import spread_out, squared_distance_to_nearest
from nf_uncertainty.nn import Stored

ANCHORS = 256
MAX_ROWS = 8192
MIN_RADIUS = 0.05
MAX_GAIN = 50.0


class Novelty(nn.Module):
    """0 at a training input, 1 at the `radius` from the nearest, and at most `MAX_GAIN`.

    Members that share data and weights err together, so their spread understates the error, and
    more so the further they are from the data. This is the factor by which to make up for it.
    """

    radius: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.anchors = Stored()
        self.register_buffer("radius", torch.tensor(1.0))

    def fit(self, x: Tensor) -> None:
        """Remember standardised inputs (B, K) by a few rows that cover them all."""
        rows = x[:: -(-len(x) // MAX_ROWS)]
        far = torch.full_like(rows[:, 0], torch.inf)
        anchors = rows if len(rows) <= ANCHORS else rows[spread_out(rows, ANCHORS, far)]
        self.anchors.set(anchors)
        # In many dimensions every new row is far from the old ones, so the radius follows how
        # far a training row is from the nearest anchor other than itself.
        distances = torch.cdist(rows, anchors, compute_mode="donot_use_mm_for_euclid_dist")
        usual = distances.where(distances > 0, torch.inf).amin(1).median()
        self.radius.copy_(usual.nan_to_num(posinf=0).clamp_min(MIN_RADIUS))

    def forward(self, x: Tensor) -> Tensor:
        gain = squared_distance_to_nearest(x, self.anchors.rows) / self.radius.square()
        return gain / (1 + gain / MAX_GAIN)
