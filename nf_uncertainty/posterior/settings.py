"""The numbers that shape a `Widening`. docs/method.md explains them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WideningSettings:
    """The part of a recipe that says how members widen.

    Args:
        usual_novelty, max_novelty: What a new row among the old ones has, and where it levels off.
        lone_growth: How fast a single member's noise grows with novelty.
        fitted: Times √inputs, how many rows a fit uses up. This gives the expected gain.
        prior_rows: How many held-out rows that expectation is worth.
        above_seen: Keep the gain above what the training rows ask for.
        least_gain, least_gain_outputs: Otherwise, the least gain of a flow of so few outputs.
            Its splines hold whole modes, and a narrower base would not reach the rare ones.
        tails, tails_reach, far_tails: A flow's usual tails, how far from them costs one nat, and
            those away from the data. Without `tails`, its base stays Gaussian.
        floor_rows: On this many rows, Gaussians get a floor of half their mean squared error.
            `None` gives them no guard.
        error_growth, max_noise_growth: What a unit of novelty adds to their ignorance: the smaller
            of these multiples of that error and of their noise variance.
        shared_share, shared_growth: The share of the gain that is an error common to all members,
            and its growth with novelty.
        slight_spread: Members whose spread is below this share of their variance are identical.
    """

    usual_novelty: float = 1.0
    max_novelty: float = 400.0
    lone_growth: float = 0.05
    fitted: float = 12.0
    prior_rows: int = 10
    above_seen: bool = False
    least_gain: float = 0.0
    least_gain_outputs: int = 2
    tails: float | None = 0.4
    tails_reach: float = 0.2
    far_tails: float = 0.7
    floor_rows: int | None = 100
    error_growth: float = 0.4
    max_noise_growth: float = 2.0
    shared_share: float = 0.0
    shared_growth: float = 0.3
    slight_spread: float = 1e-6
