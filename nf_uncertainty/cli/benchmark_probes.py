"""The study's measurements that are not active learning. Each returns the rows of one run."""

import timeit
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from nf_uncertainty.acquisition import choose
from nf_uncertainty.cli import benchmark_fit
from nf_uncertainty.distributions import Mixture, information
from nf_uncertainty.distributions.members import HALF_LOG_TAU, Members
from nf_uncertainty.metrics import EnergyDistance, SampleError
from nf_uncertainty.metrics.evaluation import TRUTH_INPUTS, Truth, evaluate, truth_scores
from nf_uncertainty.metrics.scores import rmse
from nf_uncertainty.runtime.seeding import seeded
from nf_uncertainty.study import paper
from nf_uncertainty.study.runs import FLOWS, Run

Results = list[dict[str, float]]
PAPER_SAMPLES = {"NflowsBase": 1000, "NflowsOut": 5000}
DIMENSIONS = [2**power for power in range(9)]
MEMBERS, MIXTURES, DENSE = 5, 10, 4096


def data_of(run: Run) -> Any:
    """The rows that a model's run with this task, seed and settings gets."""
    _, data, _ = benchmark_fit.build(run._replace(model=FLOWS[0]))
    data.setup()
    return data


def truth(run: Run) -> Results:
    """The true distribution's own scores."""
    data = data_of(run)
    if run.task in paper.ONE_D:
        true = data.true_distribution
        exact: Any = SimpleNamespace(
            log_prob=lambda x, y: true(x).log_prob(y), sample=lambda x, n: true(x).sample((n,))
        )
        # No training set has a wider range, and so a higher `log_lik_unit`.
        widest = torch.cat([data.labelled.y, data.splits.pool_y])
        return [evaluate(exact, data.splits.test, widest, data.truth)]
    # A simulator gives no density. One half of its samples stands in for a model's.
    ours, theirs = data.truth.samples.chunk(2)
    half: Any = SimpleNamespace(sample=lambda x, n: ours)
    scores = truth_scores(half, Truth(data.truth.x, theirs), ours.device)
    error = SampleError()(ours[:, :TRUTH_INPUTS], theirs[:, :TRUTH_INPUTS])
    return [scores | {"sample_error": float(error)}]


def no_change(run: Run) -> Results:
    """The scores of "the state does not change"."""
    x, y = data_of(run).splits.test
    error = y - x[:, : y.shape[1]]
    return [{"sample_error": float(error.abs().mean()), "rmse": float(rmse(error))}]


def true_gaussian(run: Run) -> Results:
    """The `energy` of a Gaussian with each input's true mean and covariance."""
    true = data_of(run).truth.samples[:, :TRUTH_INPUTS]
    # Normal weights on the true deviations give exactly their covariance, also a singular one.
    weights = torch.randn(len(true), len(true), dtype=true.dtype) / (len(true) - 1) ** 0.5
    samples = true.mean(0) + torch.tensordot(weights, true - true.mean(0), 1)
    return [{"energy": float(EnergyDistance()(samples, true))}]


def timing(run: Run) -> Results:
    """Table 5: seconds to choose one batch, with our estimator and with the paper's."""
    row = {}
    for name, samples in PAPER_SAMPLES.items():
        model, data, active = benchmark_fit.train(run._replace(model=name))
        _, x = data.draw(active.candidates)
        row["candidates"] = float(len(x))
        for estimator, model.samples in ("ours", None), ("paper", samples):
            choose(model, x[:1], 1, "epistemic")
            # Short calls are repeated: the first of this size can take four times as long.
            timer = timeit.Timer(partial(choose, model, x, active.acquire, "epistemic"))
            calls, seconds = timer.autorange()
            row[f"{name.removeprefix('Nflows').lower()}_{estimator}"] = seconds / calls
    return [row]


def entropy(run: Run) -> Results:
    """Figure 11: the error in the entropy of a mixture of Gaussian bases, by dimension.

    The members differ along one random direction, so a dense rule in 1D gives the exact value.
    """
    rows = []
    for outputs in DIMENSIONS:
        with seeded(run.seed, outputs):
            along = torch.randn(MEMBERS, MIXTURES, 1, dtype=torch.float64)
            direction = torch.nn.functional.normalize(torch.randn(MIXTURES, outputs).double())
            mixture = Mixture(Members(along * direction, along.new_ones(())))
            draws = mixture.sample((PAPER_SAMPLES["NflowsBase"],))
        exact = information.between_members(Members(along, along.new_ones(())), DENSE)
        exact += outputs * (HALF_LOG_TAU + 0.5)
        estimates = {"sampled": -mixture.log_prob(draws).mean(0), "ours": mixture.entropy()}
        errors = {f"error_{k}": float((v - exact).abs().mean()) for k, v in estimates.items()}
        rows.append({"outputs": outputs, **errors})
    return rows


PROBES: dict[str, Callable[[Run], Results]] = {
    paper.TRUTH: truth,
    paper.NO_CHANGE: no_change,
    paper.TRUE_GAUSSIAN: true_gaussian,
    paper.TIMING: timing,
    paper.ENTROPY: entropy,
}
