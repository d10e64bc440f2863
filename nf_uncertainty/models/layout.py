"""All that decides a model's parts, apart from its class and options."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from nf_uncertainty.errors import InputError
from nf_uncertainty.models.recipes import Recipe, recipe_for
from nf_uncertainty.networks.bounds import Bounds, Limits
from nf_uncertainty.networks.inputs import Encoded, InputTransform, feature_count
from nf_uncertainty.networks.targets import TargetTransform, Trend
from nf_uncertainty.runtime.arrays import Form
from nf_uncertainty.runtime.limits import require_within
from nf_uncertainty.training.sample import TrainingRows


@dataclass(frozen=True)
class Layout:
    """It comes from the first training rows, or with the weights.

    Args:
        features: K, the number of columns that the members see.
        paired: The data says that target i is the next value of input i.
        encoded: Whether the features come from a user's encoder.
    """

    x: Form
    y: Form
    recipe: Recipe
    features: int
    paired: bool = False
    encoded: bool = False

    @classmethod
    def of(
        cls, data: TrainingRows, module: object, recipe: Recipe | None, encoder: nn.Module | None
    ) -> Layout:
        """For these rows, which may have come from a data `module`."""
        (x, y), encoded = data.forms, encoder is not None
        if len(x.shape) > 1 and not encoded:
            raise InputError(
                f"x must have shape (rows, columns), got {tuple(data.rows.x.shape)}: "
                "flatten it, or give the model an encoder"
            )
        features = x.shape[0] if encoder is None else feature_count(encoder, x, data.rows.x)
        require_within(inputs=features, outputs=y.shape[0])
        recipe = recipe or recipe_for(data.rows, module, encoded)
        if encoded:
            transforms = replace(recipe.transforms, trend=False)
            recipe = replace(recipe, transforms=transforms, head=replace(recipe.head, pieces=0))
        return cls(x, y, recipe, features, getattr(module, "paired", False), encoded)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Layout:
        """The reverse of `asdict`, and of a trip through JSON."""
        forms = {side: _form(**plain[side]) for side in "xy"}
        parts: dict[str, Any] = {**forms, "recipe": Recipe.from_plain(plain["recipe"])}
        return cls(**plain | parts)

    def input_transform(
        self, encoder: nn.Module | None, dtype: torch.dtype | str
    ) -> InputTransform | Encoded:
        if encoder is not None:
            return Encoded(encoder, self.x, dtype)
        return InputTransform(self.features, self.recipe.transforms.warp)

    def target_transform(self, limits: Limits | None) -> TargetTransform:
        (outputs,), wanted = self.y.shape, self.recipe.transforms
        trend = Trend(outputs, self.paired) if wanted.trend else None
        return TargetTransform(outputs, Bounds(outputs, limits, wanted.piles), trend)

    def require_encoder(self, given: bool) -> None:
        if self.encoded != given:
            raise InputError(
                "the checkpoint was trained with your own encoder: pass it as encoder="
                if self.encoded
                else "the checkpoint was trained without an encoder"
            )

    def require_shapes(self, x: Form, y: Form) -> None:
        if (self.x.shape, self.y.shape) != (x.shape, y.shape):
            inputs, given = (" × ".join(map(str, form.shape)) for form in (self.x, x))
            raise InputError(
                f"the model has {inputs} inputs and {self.y.shape[0]} outputs, "
                f"but got {given} and {y.shape[0]}"
            )

    def require_names(self, x: Form, y: Form) -> None:
        for own, given in (self.x.names, x.names), (self.y.names, y.names):
            if own and given and own != given:
                raise InputError(f"the model has the columns {own}, but the data has {given}")


def _form(shape: list[int], names: list[str] | None = None, integers: bool = False) -> Form:
    return Form(tuple(shape), tuple(names) if names else None, integers)
