"""The two ways in which a model is laid out and trained. docs/method.md compares them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

RecipeName = Literal["plain", "refined"]
T = TypeVar("T")


@dataclass(frozen=True)
class Recipe:
    """`plain` suits one input. `refined` is for more, where rows are always sparse.

    The other fields are the defaults of the options of the same names.
    """

    name: RecipeName
    lr: float
    min_scale: float
    first_steps: int

    @property
    def refined(self) -> bool:
        return self.name == "refined"

    def filled(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A model's settings, with this recipe's in place of those that it left open."""
        own = {"recipe": self.name, "lr": self.lr, "min_scale": self.min_scale}
        return dict(settings) | {key: own[key] for key in own if settings.get(key) is None}


PLAIN = Recipe("plain", lr=0.01, min_scale=1e-3, first_steps=500)
REFINED = Recipe("refined", lr=0.004, min_scale=1e-4, first_steps=2000)
RECIPES = {recipe.name: recipe for recipe in (PLAIN, REFINED)}


class default(Generic[T]):
    """A property that gives way to an assigned value. The recipe is known only with the data."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> T:
        return self if model is None else self.compute(model)  # type: ignore[return-value]


def recipe_of(state_dict: Mapping[str, Any]) -> Recipe:
    return REFINED if "trend.used" in state_dict else PLAIN
