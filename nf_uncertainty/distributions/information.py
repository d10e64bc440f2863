"""Estimators of the epistemic term, in nats."""

import math

import torch
from torch import Tensor

from nf_uncertainty.distributions import quadrature
from nf_uncertainty.distributions.members import Members

FAR = 1e15


def between_members(members: Members, points: int | None = None) -> Tensor:
    """The mutual information I(y; w | x) = log M - E[H(w | y, x)], shape (B,).

    H(w | y, x) is the entropy of the softmax over the members' log densities. Unlike total minus
    aleatoric entropy, every term lies in [0, log M], and is exactly 0 where members agree.
    """
    if len(members) == 1:
        return torch.zeros_like(members.loc[0, :, 0])
    normal, weights = quadrature.rule(
        points or quadrature.for_information(len(members)), members.loc
    )
    if members.flow.steps:
        log_probs = members.log_prob(members.at(normal).unsqueeze(2))
        logits = log_probs - log_probs.amax(2, keepdim=True)
    else:
        logits = _gaussian_logits(members, normal)
    # Shares under e^-30 add nothing, and as denormal numbers they would be slow.
    shares = logits.clamp_(-30, 60).exp()
    total = shares.sum(2)
    # In place where no gradient needs the factors: this tensor is the whole cost.
    weighted = shares * logits if logits.requires_grad else shares.mul_(logits)
    information = weighted.sum(2) / total - (total / len(members)).log()
    return (weights * information).sum(0).mean(0).clamp_min(0)


def _gaussian_logits(members: Members, normal: Tensor) -> Tensor:
    """log p_k - log p_m (points, m, k, B) at member m's points.

    Between Gaussians that is a quadratic in the point, so one matrix product gives all of them.
    """
    loc, scale = members.loc.mT, members.scale.mT
    offset, ratio = ((loc[:, None] - loc) / scale).clamp(-FAR, FAR), scale[:, None] / scale
    constant = (ratio.log() - offset.square() / 2).sum(2, keepdim=True)
    coefficients = torch.cat([constant, -offset * ratio, (1 - ratio.square()) / 2], 2)
    powers = torch.cat([torch.ones_like(normal[..., :1]), normal, normal.square()], -1)
    logits = powers.squeeze(2).transpose(0, 1) @ coefficients.transpose(1, 2).flatten(2)
    return logits.unflatten(2, (len(members), loc.shape[-1])).transpose(0, 1)


def within_members(members: Members) -> Tensor:
    """What y tells about where a member's ignorance has shifted its base, shape (B,).

    That is Σ ½ log(1 + ignorance / noise²), which no flow changes.
    """
    if members.ignorance is None:
        return torch.zeros_like(members.loc[0, :, 0])
    return torch.log1p(members.ignorance / members.noise.square()).sum(-1).mean(0) / 2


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
