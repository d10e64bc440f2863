"""What a model asks of its posterior."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nf_uncertainty.distributions import Members

MAX_ROWS = 8192
"""The most training rows that a posterior is shown."""


class Evidence(NamedTuple):
    """Features (B, K) and standardised targets (B, D), with the trained members at those rows."""

    members: Members
    x: Tensor
    y: Tensor

    @property
    def errors(self) -> Tensor:
        return self.y - self.members.at(torch.zeros_like(self.y)).mean(0)


Seen = Callable[[], Evidence]
"""The evidence of rows that the members have trained on. It is computed only if asked for."""


class Posterior(nn.Module):
    """Adds to trained members what they do not know. This one adds nothing.

    A fit calls the methods in the order in which they stand here.
    """

    def reopen(self) -> None:
        """A trained model is about to train further."""

    def observe(self, x: Tensor, rows: int) -> None:
        """Training is about to start on so many `rows`, of which x has the features or a sample."""

    def locate(self, x: Tensor) -> None:
        """The training rows' features have moved to x."""

    def calibrate(self, held: Evidence, seen: Seen) -> float | None:
        """Learn from held-out rows. Return how many times noisier they were than expected."""
        return None

    def calibrated(self) -> dict[str, Tensor]:
        """The entries of its state that belong to the present weights."""
        return {}

    def settle(self, seen: Seen, flattery: float) -> dict[str, Tensor]:
        """The best weights are back, and will now train on all rows. Return notes for `follow`.

        Args:
            flattery: The share by which the held-out rows understate the variance, because they
                also chose the weights.
        """
        return {}

    def follow(self, seen: Seen, notes: dict[str, Tensor]) -> None:
        """That last training is over."""

    def forward(self, members: Members, x: Tensor) -> Members:
        """The members as they predict at the features x."""
        return members
