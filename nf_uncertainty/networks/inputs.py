"""From the user's inputs to the features (B, K) that members see."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from nf_uncertainty.errors import InputError
from nf_uncertainty.networks.scaling import FAR, Scaler
from nf_uncertainty.networks.warp import Warp
from nf_uncertainty.runtime.arrays import Form
from nf_uncertainty.runtime.chunks import CHUNK, rows_on


class InputTransform(nn.Module):
    """Standardises the columns of a table, after a `Warp` if `warps`."""

    def __init__(self, inputs: int, warps: bool = False) -> None:
        super().__init__()
        self.warp, self.scaler = Warp(inputs) if warps else None, Scaler(inputs)

    def fit(self, x: Tensor) -> None:
        if self.warp is not None:
            self.warp.fit(x)
        self.scaler.fit(self._bent(x))

    def suits(self, x: Tensor) -> bool:
        return self.scaler.suits(self._bent(x))

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return self.scaler(self._bent(x)).clamp(-FAR, FAR).to(dtype)

    def _bent(self, x: Tensor) -> Tensor:
        return x if self.warp is None else self.warp(x)


class Encoded(nn.Module):
    """A copy of a user's encoder, in the place of an `InputTransform`. It gets x unscaled."""

    def __init__(self, encoder: nn.Module, form: Form, dtype: torch.dtype | str) -> None:
        super().__init__()
        self.encoder, self.form = deepcopy(encoder).to(dtype), form
        self._frozen = [name for name, part in encoder.named_modules() if not part.training]

    def train(self, mode: bool = True) -> Self:
        """The parts that came in evaluation mode stay in it."""
        super().train(mode)
        for name in self._frozen:
            self.encoder.get_submodule(name).training = False
        return self

    def fit(self, x: Tensor) -> None:
        """The encoder learns with the rest of the model."""

    def suits(self, x: Tensor) -> bool:
        return True

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        checked = self.form.integers and not torch.compiler.is_compiling()
        if checked and x.is_floating_point() and x.frac().any():
            raise InputError("x has fractions, but the encoder was trained on integers")
        x = x.long() if self.form.integers else x.to(dtype)
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return self.encoder(x).to(dtype)
        rows = rows_on(x.device, CHUNK / x.shape[1:].numel())
        return torch.cat([self.encoder(part) for part in x.split(rows)]).to(dtype)


@torch.no_grad()
def feature_count(encoder: nn.Module, form: Form, x: Tensor) -> int:
    """How many features the encoder makes of a row like those of x."""
    rows = x[:2].cpu().long() if form.integers else x[:2].cpu().float()
    try:
        features = deepcopy(encoder).cpu().float().eval()(rows)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"the encoder fails on {rows.dtype} rows of shape {tuple(rows.shape)}: {error}"
        ) from error
    found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != len(rows):
        raise InputError(f"the encoder must turn 2 rows into a tensor (2, features), got {found}")
    return features.shape[1]
