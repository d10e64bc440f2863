"""The three ways in which a model is laid out and trained. docs/method.md compares them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from nf_uncertainty.networks.features import near_own_input
from nf_uncertainty.runtime.arrays import Rows

RecipeName = Literal["plain", "refined", "tabular"]


@dataclass(frozen=True)
class Recipe:
    """`plain` suits one input. `refined` is for dynamics. `tabular` adds to it for other tables.

    Args:
        lr, min_scale, first_steps: The defaults of the options of the same names.
        pieces, piece_height: The `Pieces` of each input.
    """

    name: RecipeName
    lr: float
    min_scale: float
    first_steps: int
    pieces: int = 0
    piece_height: float = 1.0

    @property
    def refined(self) -> bool:
        """Whether it has the refinements for several inputs, where rows are always sparse."""
        return self.name != "plain"

    @property
    def tabular(self) -> bool:
        return self.name == "tabular"

    def filled(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A model's settings, with this recipe's in place of those that it left open."""
        own = {"recipe": self.name, "lr": self.lr, "min_scale": self.min_scale}
        return dict(settings) | {key: own[key] for key in own if settings.get(key) is None}


PLAIN = Recipe("plain", lr=0.01, min_scale=1e-3, first_steps=500)
REFINED = Recipe("refined", lr=0.004, min_scale=1e-4, first_steps=2000, pieces=4, piece_height=0.5)
TABULAR = Recipe("tabular", lr=0.004, min_scale=1e-4, first_steps=1000, pieces=8)
RECIPES = {recipe.name: recipe for recipe in (PLAIN, REFINED, TABULAR)}


class default[T]:
    """A property that gives way to an assigned value. The recipe is known only with the data."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> T:
        return self if model is None else self.compute(model)  # type: ignore[return-value]


def recipe_for(rows: Rows, data: object = None) -> Recipe:
    """The recipe that their data module names, or else the one that suits these rows."""
    name: Any = getattr(data, "recipe", None)
    if name in tuple(RECIPES):
        return RECIPES[name]
    if rows.x.shape[1] == 1:
        return PLAIN
    return REFINED if near_own_input(*rows).any() else TABULAR


def recipe_of(state_dict: Mapping[str, Any]) -> Recipe:
    if "widener.shared_share" in state_dict:
        return TABULAR
    return REFINED if "trend.used" in state_dict else PLAIN
