"""What a model adds to a checkpoint, and what it checks in one."""

from typing import Any

import torch

from nf_uncertainty import checkpoints
from nf_uncertainty.errors import InputError
from nf_uncertainty.models.layout import Layout
from nf_uncertainty.models.recipes import Recipe

FREE_SETTINGS = {"lr", "weight_decay", "anneal", "samples", "space"}
FREE_SETTINGS |= {"lasso", "jitter", "dither", "hold_out"}
"""What may differ from a checkpoint except in a resume: its weights mean the same under any."""


def describe(model: Any, checkpoint: dict[str, Any]) -> None:
    checkpoint["hyper_parameters"] = _options(model)
    checkpoint[checkpoints.KEY] = {
        "format": checkpoints.FORMAT,
        "class": type(model).__name__,
        "built_in": model.built_in,
        "double": model.dtype == torch.float64,
        "decay_boost": model.regulariser.boost,
        "caution": model.regulariser.caution,
        "search": model.course.saved(),
        "own_optimizer": _own_optimizer(model),
    }


def take_over(model: Any, checkpoint: dict[str, Any], resuming: bool) -> None:
    """Refuse the checkpoint of another kind of model, and take what is not in the weights."""
    header, own_class = checkpoints.header(checkpoints.migrate(checkpoint)), type(model).__name__
    if header["class"] != own_class:
        raise InputError(f"the checkpoint holds a {header['class']}, not a {own_class}")
    if resuming and (name := header["own_optimizer"]) != _own_optimizer(model):
        raise InputError(f"the checkpoint's run had optimizer={name}: resume with the same")
    stored = checkpoints.unpacked(checkpoint["state_dict"][checkpoints.LAYOUT])
    recipe = Layout.from_plain(stored["layout"]).recipe
    # An option that is left open takes the checkpoint's recipe.
    defaults = recipe.options() | {"recipe": recipe.name, "lr": model.default_lr(recipe)}
    own, saved = (
        options | {name: value for name, value in defaults.items() if options.get(name) is None}
        for options in (_options(model), checkpoint["hyper_parameters"])
    )
    for name in (own.keys() & saved.keys()) - (set() if resuming else FREE_SETTINGS):
        if own[name] != saved[name]:
            raise InputError(f"the checkpoint has {name}={saved[name]}, but the model {own[name]}")
    model.course.resumed = header["search"]
    model.regulariser.boost, model.regulariser.caution = header["decay_boost"], header["caution"]


def migrated_part(state: dict[str, Any], prefix: str, options: dict[str, Any]) -> dict[str, Any]:
    """Bring the weights under `prefix` up to date in place, and return them without it."""
    names = [name for name in state if name.startswith(prefix)]
    own = {name.removeprefix(prefix): state.pop(name) for name in names}
    own = checkpoints.migrate_weights(own, options)
    state.update({prefix + name: value for name, value in own.items()})
    return own


def _own_optimizer(model: Any) -> str | None:
    return model.make_optimizer and type(model.make_optimizer(model.parameters())).__name__


def _options(model: Any) -> dict[str, Any]:
    """Its constructor's arguments. A user's `Recipe` is left to the weights, which hold it."""
    options = checkpoints.plain(dict(model.hparams))
    return options | {"recipe": None} if isinstance(options.get("recipe"), Recipe) else options
