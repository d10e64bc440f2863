"""Scoring a model on test rows, through `log_prob` and `sample` alone."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from nf_uncertainty.distributions import Mixture, quadrature
from nf_uncertainty.metrics import scores as metrics
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Rows

TRUTH_INPUTS = 50
TRUTH_SAMPLES = 1000
ROW_SAMPLES = 39
BLOCK = 4096


class Predictor(Protocol):
    """The four methods that evaluation, figures and active learning ask of a model."""

    def log_prob(self, x: Tensor, y: Tensor, /) -> Tensor: ...
    def sample(self, x: Tensor, n: int, /) -> Tensor: ...
    def aleatoric(self, x: Tensor, /) -> Tensor: ...
    def epistemic(self, x: Tensor, /) -> Tensor: ...


def device_of(model: Predictor, rows: Tensor) -> torch.device:
    """Where the model wants its rows. One that does not say gets them where they are."""
    return getattr(model, "device", rows.device)


@dataclass
class Truth:
    """What a simulated task knows about some of its test inputs.

    Args:
        x: The inputs (B, K). Those after the first 50 only stand in for ones that `kl` leaves out.
        samples: True targets (S, B, D) in float64.
        distribution: The true distribution at `x`, where it has a density.
    """

    x: Tensor
    samples: Tensor
    distribution: Mixture | None = None


class RowScores:
    """The metrics that need only test rows, gathered batch by batch.

    Args:
        train_y: The training targets, whose ranges define `log_lik_unit`.
    """

    def __init__(self, train_y: Tensor | None = None) -> None:
        self.likelihoods = {"log_lik": (metrics.LogLikelihood(), torch.ones(1))}
        if train_y is not None:
            ranges = train_y.amax(0) - train_y.amin(0)
            self.likelihoods["log_lik_unit"] = metrics.LogLikelihood(), ranges.where(ranges > 0, 1)
        self.sampled = {
            "sample_error": metrics.SampleError(),
            "rmse": metrics.RMSE(),
            "coverage": metrics.Coverage(),
        }

    def update(self, model: Predictor, rows: Rows) -> None:
        rows = rows.to(device_of(model, rows.x))
        for x, y in zip(rows.x.split(BLOCK), rows.y.split(BLOCK), strict=True):
            log_prob, samples = model.log_prob(x, y), model.sample(x, ROW_SAMPLES)
            for likelihood, ranges in self.likelihoods.values():
                likelihood.update(log_prob, ranges)
            for metric in self.sampled.values():
                metric.update(samples, y)

    def compute(self, all_ranks: bool = True) -> dict[str, float]:
        """The scores on the rows of `all_ranks` of a distributed run, or on this one's."""
        named = {name: pair[0] for name, pair in self.likelihoods.items()} | self.sampled
        return {name: _value(metric, all_ranks) for name, metric in named.items()}


def evaluate(
    model: Predictor, test: Rows, train_y: Tensor | None = None, truth: Truth | None = None
) -> dict[str, float]:
    """Every metric that these `test` rows, and what is known of their `truth`, allow."""
    rows = RowScores(train_y)
    rows.update(model, test)
    known = truth_scores(model, truth, device_of(model, test.x)) if truth else {}
    return known | rows.compute(all_ranks=False)


def truth_scores(model: Predictor, truth: Truth, device: torch.device) -> dict[str, float]:
    """`kl`, `kl_inputs` and `energy`, and `kl_exact` where the truth has a density."""
    x = truth.x.to(device)
    samples = model.sample(x, len(truth.samples))
    kl, energy = metrics.NearestNeighbourKL(), metrics.EnergyDistance()
    kl.update(samples, truth.samples)
    energy.update(samples[:, :TRUTH_INPUTS], truth.samples[:, :TRUTH_INPUTS])
    scores = {"kl": _value(kl)} if kl.count else {}
    scores["kl_inputs"] = int(kl.count)
    if truth.distribution is not None:
        members = truth.distribution.members
        normal, weights = quadrature.rule(quadrature.COARSE, members.loc)
        y = members.at(normal).flatten(0, 1)
        log_prob = model.log_prob(x.repeat(len(y), 1), y.flatten(0, 1).to(x)).view(len(y), -1)
        exact = metrics.QuadratureKL()
        weights = weights.flatten(0, 1) / len(members)
        exact.update(log_prob.to(y.device), truth.distribution.log_prob(y), weights)
        scores["kl_exact"] = _value(exact)
    return scores | {"energy": _value(energy)}


def _value(metric: metrics.RowMean, all_ranks: bool = False) -> float:
    """Left to itself, a metric waits for all ranks whenever there is a process group."""
    metric.dist_sync_fn = ranks.gather
    if not all_ranks:
        metric.distributed_available_fn = lambda: False
    return float(metric.compute())
