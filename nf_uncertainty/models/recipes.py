"""Recipes: plain data that says how a model is laid out and trained. docs/method.md has a table."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from nf_uncertainty.flows.couplings import FlowSettings
from nf_uncertainty.networks.head import HeadSettings
from nf_uncertainty.networks.targets import near_inputs
from nf_uncertainty.posterior import WideningSettings
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training.regulariser import RegulariserSettings
from nf_uncertainty.training.schedule import Pace

RecipeName = Literal["plain", "refined", "tabular", "encoded"]
OPTIONS = {
    "warp": "transforms",
    "piles": "transforms",
    "min_scale": "head",
    "lasso": "regulariser",
    "jitter": "regulariser",
    "dither": "regulariser",
    "hold_out": "pace",
}
"""The models' options that replace a setting of a recipe, and the part that has it."""


@dataclass(frozen=True)
class TransformSettings:
    """The part of a recipe that prepares x and y.

    Args:
        trend: Whether a target may be learned as its difference from an input.
        warp: Whether a crowded input gets a bent scale.
        piles: Whether an extreme target that the rows pile up on is a bound.
    """

    trend: bool = True
    warp: bool = True
    piles: bool = True


@dataclass(frozen=True)
class Recipe:
    """The settings of each part of a model. Its checkpoints hold them all.

    Args:
        name: For messages. No code depends on it.
        widening: `None` gives the model no posterior.
    """

    name: str
    transforms: TransformSettings = field(default_factory=TransformSettings)
    head: HeadSettings = field(default_factory=HeadSettings)
    flow: FlowSettings = field(default_factory=FlowSettings)
    widening: WideningSettings | None = field(default_factory=WideningSettings)
    regulariser: RegulariserSettings = field(default_factory=RegulariserSettings)
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Recipe:
        """The reverse of `asdict`."""
        return cls(
            plain["name"],
            TransformSettings(**plain["transforms"]),
            HeadSettings(**plain["head"]),
            FlowSettings(**plain["flow"]),
            plain["widening"] and WideningSettings(**plain["widening"]),
            RegulariserSettings(**plain["regulariser"]),
            Pace(**plain["pace"]),
        )

    def options(self) -> dict[str, Any]:
        """Its value for each of the `OPTIONS`."""
        return {name: getattr(getattr(self, part), name) for name, part in OPTIONS.items()}

    def with_options(self, options: dict[str, Any]) -> Recipe:
        """With those of the `OPTIONS` that are given."""
        recipe = self
        for name, part in OPTIONS.items():
            if (value := options.get(name)) is not None:
                recipe = replace(recipe, **{part: replace(getattr(recipe, part), **{name: value})})
        return recipe


PLAIN = Recipe(
    "plain",
    transforms=TransformSettings(trend=False),
    head=HeadSettings(units=128, curve_units=32, min_scale=1e-3),
    flow=FlowSettings(shifts=True, later_first=False, decay=25.0, joint_outputs=None),
    widening=WideningSettings(usual_novelty=0.0, tails=None, floor_rows=None),
    regulariser=RegulariserSettings(
        lasso=False, least_boost=1.0, compound=False, blur_rows=0, max_blur=None
    ),
    pace=Pace(lr=0.01, soap=False, memorises=False, first_steps=500, many_outputs=None),
)
REFINED = Recipe(
    "refined",
    transforms=TransformSettings(warp=False, piles=False),
    head=HeadSettings(pieces=4, piece_height=0.5),
    widening=WideningSettings(least_gain=0.8),
)
TABULAR = Recipe(
    "tabular",
    head=HeadSettings(pieces=8),
    flow=FlowSettings(knot_gain=0.2, gaussian_rows=500),
    widening=WideningSettings(
        fitted=4.0,
        prior_rows=4,
        above_seen=True,
        tails=0.6,
        tails_reach=0.12,
        error_growth=0.0,
        shared_share=0.5,
    ),
    regulariser=RegulariserSettings(jitter=True, max_decay=3.0, cautious=True),
    # Short cycles soon show how noisy a table is, which its regulariser has to know.
    pace=Pace(first_cycle=50, step_price=5e-5, first_steps=1000),
)
# An encoder's features move as it learns, so nothing may be read off them beforehand.
ENCODED = replace(
    TABULAR,
    name="encoded",
    transforms=TransformSettings(trend=False),
    head=HeadSettings(),
    regulariser=replace(TABULAR.regulariser, lasso=False),
    pace=replace(TABULAR.pace, soap=False),
)
RECIPES = {recipe.name: recipe for recipe in (PLAIN, REFINED, TABULAR, ENCODED)}


def recipe_for(rows: Rows, data: object = None, encoded: bool = False) -> Recipe:
    """The recipe that their data module names, or else the one that suits these rows."""
    if encoded:
        return RECIPES["encoded"]
    if (name := getattr(data, "recipe", None)) in tuple(RECIPES):
        return RECIPES[str(name)]
    if rows.x.shape[1] == 1:
        return RECIPES["plain"]
    return RECIPES["refined" if near_inputs(*rows)[1].any() else "tabular"]
