"""Splitting rows at random, so that the repeats of an input stay on one side."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


def draw_lots[A: (ndarray, Tensor)](groups: A, permutation: Callable[[int], A]) -> A:
    """A number in (0, 1) for each row, which its group shares. `lots < p` is a share p of groups.

    Args:
        groups: Each row's group, numbered from 0 without gaps.
        permutation: Shuffles `range(n)`. A checkpoint resumes only on the split that it was
            trained on, so each caller keeps its own generator.

    Example:
        >>> import numpy as np
        >>> draw_lots(np.array([0, 1, 0]), lambda n: np.arange(n)[::-1]).tolist()
        [0.75, 0.25, 0.75]
    """
    order = permutation(int(groups.max()) + 1)
    return (order[groups] + 0.5) / len(order)
