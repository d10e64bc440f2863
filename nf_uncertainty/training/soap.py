"""One-sided SOAP (Vyas et al., 2024): AdamW in the eigenbasis of each layer's gradients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

BETAS, COVARIANCE_MEMORY = (0.9, 0.99), 0.96
MAX_INPUTS = 512
NEGLIGIBLE = 1e-7
Shape = tuple[int, int]


class Soap(torch.optim.Optimizer):
    """Adam scales each weight alone, and so crawls along the valleys that correlated units make.

    Here a matrix's gradient is first rotated so that its columns are uncorrelated.

    Args:
        layers: For a parameter (copies, ...), the matrices that lie in it one after another.
            Any other parameter gets plain AdamW.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], lr: float, layers: Mapping[Tensor, Sequence[Shape]]
    ) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": 0.0, "betas": BETAS})
        self.layers = layers

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in (each for each in group["params"] if each.grad is not None):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(self._direction(parameter, *group["betas"]), alpha=group["lr"])
                    # Unused weights would decay into denormal numbers, which are very slow.
                    parameter.copy_(parameter.hardshrink(NEGLIGIBLE))
        return loss

    def _direction(self, parameter: Tensor, momentum: float, memory: float) -> Tensor:
        assert parameter.grad is not None
        state, values = self.state[parameter], parameter.grad.clone()
        matrices = self._matrices(parameter, values)
        if not state:
            state.update(step=0, mean=torch.zeros_like(values), square=torch.zeros_like(values))
            state["bases"] = [torch.diag_embed(torch.ones_like(each[:, 0])) for each in matrices]
            state["covariances"] = [torch.zeros_like(basis) for basis in state["bases"]]
        state["step"] = step = state["step"] + 1
        if step < 20 or step % 4 == 0:
            for matrix, covariance in zip(matrices, state["covariances"], strict=True):
                covariance.baddbmm_(matrix.mT, matrix, beta=COVARIANCE_MEMORY)
        # The basis settles as training goes on, and finding it costs as much as several steps.
        if step == 4 or step % (20 if step < 200 else 48) == 0:
            moments = (self._matrices(parameter, state[name]) for name in ("mean", "square"))
            state["bases"] = list(
                map(_turn, state["bases"], state["covariances"], *moments, strict=True)
            )
        for matrix, basis in zip(matrices, state["bases"], strict=True):
            matrix.copy_(matrix.bmm(basis))
        state["mean"].lerp_(values, 1 - momentum)
        state["square"].lerp_(values.square_(), 1 - memory)
        size = state["square"].div(1 - memory**step).sqrt_().add_(1e-8).mul_(1 - momentum**step)
        torch.div(state["mean"], size, out=values)
        for matrix, basis in zip(matrices, state["bases"], strict=True):
            matrix.copy_(matrix.bmm(basis.mT))
        return values

    def _matrices(self, parameter: Tensor, values: Tensor) -> list[Tensor]:
        """Views (copies, outputs, inputs) of `values`, which are laid out like `parameter`."""
        if not (shapes := self.layers.get(parameter)):
            return []
        parts = values.flatten(1).split([outputs * inputs for outputs, inputs in shapes], 1)
        views = (part.view(-1, *shape) for part, shape in zip(parts, shapes, strict=True))
        return [view for view in views if view.shape[2] <= MAX_INPUTS]


def _turn(old: Tensor, covariance: Tensor, mean: Tensor, square: Tensor) -> Tensor:
    """The covariance's eigenvectors. Adam's moments are carried over to them in place."""
    scaled = (covariance / covariance.amax((1, 2), keepdim=True)).nan_to_num(0, 0, 0)
    # Distinct small numbers on the diagonal keep LAPACK from failing on a matrix of low rank.
    scaled.diagonal(dim1=1, dim2=2).add_(torch.linspace(1e-7, 2e-7, old.shape[1]).to(old))
    new = torch.linalg.eigh(scaled).eigenvectors.contiguous()
    change = old.mT @ new
    mean.copy_(mean @ change)
    square.copy_(square @ change.square())
    return new
