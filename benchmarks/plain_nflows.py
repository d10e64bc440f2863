"""The paper's models, estimator and training, written directly on nflows, to be timed against."""

import math
import time
from itertools import pairwise

import torch
from nflows import distributions, flows, transforms
from nflows.nn.nets import ResidualNet
from nflows.transforms.splines import unconstrained_cubic_spline
from torch import Tensor, nn

MEMBERS = 5
STEPS = 6000
CHUNK = 20_000


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for a, b in pairwise(sizes) for part in (nn.Linear(a, b), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


def member(inputs: int, outputs: int, width: int) -> flows.Flow:
    """A flow the size of one of our members: a Gaussian of three hidden layers, and splines."""
    base = distributions.ConditionalDiagonalNormal(
        [outputs], mlp(inputs, *[width] * 3, 2 * outputs)
    )
    spline = {"num_bins": 8, "tails": "linear", "tail_bound": 5.5}
    if outputs == 1:
        transform = transforms.MaskedPiecewiseRationalQuadraticAutoregressiveTransform(
            1, 32, inputs, num_blocks=1, use_residual_blocks=False, **spline
        )
        return flows.Flow(transform, base)

    def network(given: int, parameters: int) -> nn.Module:
        return ResidualNet(given, parameters, 32, inputs, num_blocks=0)

    half = torch.arange(outputs) < outputs // 2
    couplings = [
        transforms.PiecewiseRationalQuadraticCouplingTransform(mask, network, **spline)
        for mask in (half, ~half)
    ]
    return flows.Flow(transforms.CompositeTransform(couplings), base)


@torch.no_grad()
def paper_epistemic(members: list[distributions.Distribution], x: Tensor, samples: int) -> Tensor:
    """Total less aleatoric entropy from `samples` draws per row (the paper's Eqs. 8 and 10).

    Given the bases of flows that share a transform, this is the estimate of Nflows Base.
    """
    scores = []
    for rows in x.split(max(1, CHUNK // samples)):
        y = torch.stack([each.sample(samples // len(members), rows) for each in members], 1)
        context = rows.repeat_interleave(y.shape[1] * y.shape[2], 0)
        log_probs = torch.stack([each.log_prob(y.flatten(0, 2), context) for each in members])
        log_probs = log_probs.view(len(members), *y.shape[:3])
        total = math.log(len(members)) - log_probs.logsumexp(0).mean((1, 2))
        scores.append(total + log_probs.diagonal(dim1=0, dim2=2).mean((1, 2)))
    return torch.cat(scores)


class _Cubic(transforms.Transform):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, width), nn.ReLU(), nn.Linear(width, 22))

    def forward(self, inputs: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        parameters = self.network(context).split([10, 10, 1, 1], 1)
        outputs, log_det = unconstrained_cubic_spline(inputs[:, 0], *parameters, tail_bound=1.2)
        return outputs[:, None], log_det


class _Masked(nn.Module):
    def __init__(self, layers: list[nn.Linear]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.masks = [(torch.rand(layer.out_features) < 0.5).float() for layer in layers[:-1]]

    def forward(self, x: Tensor) -> Tensor:
        for layer, mask in zip(self.layers, self.masks, strict=False):
            x = layer(x).relu() * mask
        return self.layers[-1](x)


def paper_members(inputs: int, outputs: int) -> nn.ModuleList:
    """Nflows Base in the paper's size: that for Bimodal, or with several outputs for Hopper."""
    transform: transforms.Transform = _Cubic(200)
    if outputs > 1:

        def network(given: int, parameters: int) -> nn.Module:
            return ResidualNet(given, parameters, 20, inputs, num_blocks=1)

        half = torch.arange(outputs) < outputs // 2
        transform = transforms.CompositeTransform(
            transforms.PiecewiseCubicCouplingTransform(mask, network, 10, "linear", 1.2)
            for mask in (half, ~half)
        )
    sizes = inputs, *([20, 20] if outputs > 1 else [200]), 2 * outputs
    layers = [nn.Linear(a, b) for a, b in pairwise(sizes)]
    normals = (
        distributions.ConditionalDiagonalNormal([outputs], _Masked(layers)) for _ in range(MEMBERS)
    )
    return nn.ModuleList(flows.Flow(transform, base) for base in normals)


def paper_round(x: Tensor, y: Tensor, candidates: Tensor, timed_steps: int) -> float:
    """The seconds that a round of the recipe takes, without any evaluation.

    Its full-batch steps all cost the same, so only some are taken.
    """
    x, candidates = x.float(), candidates.float()
    y = ((y - y.amin(0)) / (y.amax(0) - y.amin(0))).float()
    members = paper_members(x.shape[1], y.shape[1])
    optimizer = torch.optim.Adam(members.parameters(), 5e-4)
    start = time.perf_counter()
    for _ in range(timed_steps):
        draws = torch.randint(len(x), (MEMBERS, len(x)))
        losses = [
            -flow.log_prob(y[rows], x[rows]).mean()
            for flow, rows in zip(members, draws, strict=True)
        ]
        optimizer.zero_grad()
        sum(losses).backward()
        optimizer.step()
    trained = time.perf_counter()
    paper_epistemic([flow._distribution for flow in members], candidates, 1000)
    return (trained - start) * STEPS / timed_steps + time.perf_counter() - trained
