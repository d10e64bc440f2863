"""How finely targets were written down."""

import torch
from torch import Tensor

MIN_LEVELS = 4
FINEST = 1e-5
TOLERANCE = 0.02


def recording_step(y: Tensor) -> Tensor:
    """The step (D,) of the grid that each target (B, D) lies on, or 0 if it is continuous.

    Example:
        >>> recording_step(torch.tensor([[3.0, 0.13], [4.5, 0.52], [5.0, 2.71], [7.5, 3.14159]]))
        tensor([0.5000, 0.0000])
    """
    return y.new_tensor([_step(column) for column in y.T.cpu().double()])


def _step(column: Tensor) -> float:
    gaps = column.unique().diff()
    if len(gaps) == 0 or gaps.min() < FINEST * column.std():
        return 0.0
    step = gaps.min()
    # Two or three values lie on some grid by chance, unless they are neighbouring whole numbers.
    if len(gaps) + 1 < MIN_LEVELS and step != 1:
        return 0.0
    multiples = gaps / step
    return float(step) if (multiples - multiples.round()).abs().max() < TOLERANCE else 0.0


def dither(y: Tensor, step: Tensor | None) -> Tensor:
    """Move each target to a random one of the values that would have been recorded as it."""
    return y if step is None else y.addcmul(torch.rand_like(y) - 0.5, step.to(y))
