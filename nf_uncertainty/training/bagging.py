"""The loss of a batch from which each member draws its own rows."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import Rows


def bagged_loss(
    losses: Callable[[Tensor, Tensor], Tensor],
    batch: Rows,
    hidden: Tensor | None,
    model: nn.Module,
    *,
    members: int,
    separable: bool,
    size: int,
) -> Tensor:
    """The mean of the `losses` (M, B) when each member draws from `batch` with replacement.

    Args:
        hidden: Which rows (M, B) or (B,) must not count.
        separable: Whether `losses` also takes other rows (M, B, any) for each member.
        size: The rows to have in memory at a time.
    """
    x, y = batch
    weights = bootstrap_counts(members, x)
    if hidden is not None:
        weights = weights.masked_fill(hidden, 0)
    if len(x) > size and members > 1 and separable:
        # Each member leaves over a third of a batch undrawn, and need not compute that part.
        weights, rows = without_zeros(weights)
        x, y, weights = x[rows], y[rows], weights * (rows.shape[1] / len(x))

    def mean_loss(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        own = losses(x, y)
        if len(own) != members:
            raise InputError(f"set member_count = {len(own)} on {type(model).__name__}")
        return (own * weights.squeeze(-1)).mean()

    return in_pieces(mean_loss, (x, y, weights[..., None]), model, size)


def bootstrap_counts(members: int, x: Tensor) -> Tensor:
    """How often (M, B) each member draws each row of x. A lone member takes each once."""
    ones = x.new_ones(members, len(x))
    if members == 1:
        return ones
    drawn = torch.randint(len(x), ones.shape, device=x.device)
    return torch.zeros_like(ones).scatter_add_(1, drawn, ones)


def without_zeros(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's nonzero weights and their row numbers, padded with zero weights."""
    lists = [own.nonzero()[:, 0] for own in weights]
    kept = [own[rows] for own, rows in zip(weights, lists, strict=True)]
    return pad_sequence(kept, batch_first=True), pad_sequence(lists, batch_first=True)


def in_pieces(
    mean_loss: Callable[..., Tensor], columns: Sequence[Tensor], model: nn.Module, size: int
) -> Tensor:
    """`mean_loss` of all rows of `columns` (..., B, any), with `size` rows in memory at a time.

    Each piece is differentiated at once. The result has the whole's value and gradient.
    """
    rows = columns[0].shape[-2]
    # An encoder's graph lies behind all pieces, and can be gone through only once.
    if rows <= size or columns[0].requires_grad:
        return mean_loss(*columns)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    value, gradients = columns[0].new_zeros(()), [torch.zeros_like(p) for p in parameters]
    for piece in zip(*(column.split(size, -2) for column in columns), strict=True):
        loss = mean_loss(*piece) * (piece[0].shape[-2] / rows)
        value += loss.detach()
        torch._foreach_add_(
            gradients, torch.autograd.grad(loss, parameters, materialize_grads=True)
        )
    return value + sum(
        ((p - p.detach()) * g).sum() for p, g in zip(parameters, gradients, strict=True)
    )
