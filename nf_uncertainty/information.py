"""Estimators of the epistemic term, in nats."""

import math

import torch
from torch import Tensor

from nf_uncertainty import quadrature
from nf_uncertainty.members import Members


def between_members(members: Members) -> Tensor:
    """The mutual information I(y; w | x) = log M - E[H(w | y, x)], shape (B,).

    H(w | y, x) is the entropy of the softmax over the members' log densities. Unlike total minus
    aleatoric entropy, every term lies in [0, log M], and is exactly 0 where members agree.
    """
    if len(members) == 1:
        return torch.zeros_like(members.loc[0, :, 0])
    normal, weights = quadrature.rule(quadrature.COARSE, members.loc)
    log_probs = members.log_prob(members.at(normal).unsqueeze(2))
    # Shares under e^-30 add nothing, and as denormal numbers they would be slow.
    logits = (log_probs - log_probs.amax(2, keepdim=True)).clamp_min(-30)
    shares = logits.exp()
    total = shares.sum(2)
    information = (shares * logits).sum(2) / total - (total / len(members)).log()
    return (weights * information).sum(0).mean(0).clamp_min(0)


def within_members(members: Members) -> Tensor:
    """The entropy that ignorance adds to the mean member, shape (B,)."""
    if members.ignorance is None:
        return torch.zeros_like(members.loc[0, :, 0])
    log_ratio = 0.5 * torch.log1p(members.ignorance / members.noise.square())
    gain = log_ratio.sum(-1)
    if not members.gaussian:
        # The flow's share is E[log det] under the narrow base less that under the wide one.
        # Weighing each point by the difference of the two densities makes the error shrink
        # with that difference, which subtracting two separate estimates would not.
        normal, weights = quadrature.rule(quadrature.COARSE, members.loc)
        offsets = torch.stack([members.noise * normal, members.scale * normal])
        _, log_det = members.flow.from_base(members.loc + offsets)
        log_det = log_det - (weights * log_det).sum(1).mean(0)
        precision = (members.ignorance / (members.noise * members.scale).square()) / 4
        contrast = torch.tanh(gain / 2 - (offsets.square() * precision).sum(-1))
        gain = gain + (weights * contrast * log_det).sum((0, 1))
    return gain.mean(0).clamp_min(0)


def sampled_between_members(members: Members, samples: int) -> Tensor:
    """The paper's estimate of I(y; w | x): total entropy from `samples` draws, less aleatoric.

    Its noise would make it negative where members agree, so it is cut off at 0.
    """
    count, _, outputs = members.loc.shape
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(-(-samples // count), count, 1, outputs, generator=generator)
    log_probs = members.log_prob(members.at(normal.to(members.loc)).unsqueeze(2))
    total = math.log(count) - log_probs.logsumexp(2).mean((0, 1))
    if members.gaussian:
        aleatoric = members.entropy().mean(0)
    else:
        aleatoric = -log_probs.diagonal(dim1=1, dim2=2).mean((0, 2))
    return (total - aleatoric).clamp_min(0)
