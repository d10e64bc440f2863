"""From what any earlier release stored to the current format. No other code knows the old ones."""

import json
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor

from nf_uncertainty.checkpoints.entries import FORMAT, KEY, LAYOUT, packed

RENAMED = {
    "x_scaler.": "x_transform.scaler.",
    "y_scaler.": "y_transform.scaler.",
    "trend.": "y_transform.trend.",
    "widener.": "posterior.",
}


def migrate(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Bring a checkpoint up to date in place, and return it. What is unknown is left alone.

    A user's own `LightningModule` has no header, but may have run with our callback and data.
    """
    header, options = checkpoint.get(KEY), checkpoint.get("hyper_parameters")
    old = isinstance(header, dict) and header.get("format") in range(1, FORMAT)
    ours = old and isinstance(options, dict) and isinstance(checkpoint["state_dict"], dict)
    if ours and header is not None and options is not None:
        checkpoint[KEY] = {"caution": 1.0, "own_optimizer": None} | header | {"format": FORMAT}
        checkpoint["state_dict"] = migrate_weights(checkpoint["state_dict"], options)
        for optimizer in checkpoint.get("optimizer_states", []):
            for group in (group for group in optimizer["param_groups"] if "decay" in group):
                group.setdefault("betas", (0.9, 0.99))
        if search := header.get("search"):
            search["best_weights"] = _renamed(search["best_weights"])
    for state in (checkpoint.get("callbacks") or {}).values():
        if isinstance(state, dict) and {"protocol", "initial", "seed"} <= state.keys():
            state.setdefault("run", f"seed {state['seed']}")
            state.setdefault("ledger", None)
            if ours and state["initial"] is not None:
                state["initial"] = migrate_weights(state["initial"], options or {})
    for state in checkpoint.values():
        if isinstance(state, dict) and "table_encoding" in state:
            _migrate_table(state["table_encoding"])
    return checkpoint


def migrate_weights(old: dict[str, Tensor], options: dict[str, Any]) -> dict[str, Tensor]:
    """A model's `state_dict` of formats 1 to 4, given the options that the model was made with."""
    if not {"x_scaler.center", "y_scaler.center"} <= old.keys():
        return old
    inputs, outputs = len(old["x_scaler.center"]), len(old["y_scaler.center"])
    new, recipe = _renamed(old), _recipe(old, options)
    new.pop("posterior.shared_share", None)
    if recipe["widening"] is None:
        new = {name: value for name, value in new.items() if not name.startswith("posterior.")}
    elif recipe["transforms"]["trend"] and "widener.tails" not in old:
        # Before format 4, Gaussians had no guard.
        new.setdefault("posterior.error", torch.zeros(outputs))
    if recipe["transforms"]["trend"]:
        source = torch.arange(outputs) * (inputs > outputs)
        center, reach = old["x_scaler.center"][source], 1e6 * old["x_scaler.scale"][source]
        new["y_transform.trend.source"] = source
        new["y_transform.trend.limits"] = torch.stack([center - reach, center + reach])
    new["y_transform.bounds.limits"] = torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, outputs)
    new["y_transform.bounds.overhang"] = torch.zeros(outputs)
    forms = {"x": {"shape": [inputs]}, "y": {"shape": [outputs]}}
    layout = forms | {"recipe": recipe, "features": inputs, "paired": True, "encoded": False}
    return new | {LAYOUT: packed({"layout": layout, "fitted": True})}


def _recipe(weights: dict[str, Tensor], options: dict[str, Any]) -> dict[str, Any]:
    """The recipe as it then was. It showed only in the weights, and some options did more."""
    name = "refined" if "trend.used" in weights else "plain"
    name = "tabular" if "widener.shared_share" in weights else name
    recipe = json.loads(files(__package__).joinpath("recipes_4.json").read_bytes())[name]
    regulariser = recipe["regulariser"]
    recipe["head"]["min_scale"] = options.get("min_scale") or recipe["head"]["min_scale"]
    if options.get("widening") == 0 or "train_x.rows" in weights:
        recipe["widening"], recipe["pace"]["hold_out"], regulariser["jitter"] = None, False, False
    if options.get("weight_decay") == 0:
        regulariser["lasso"] = regulariser["jitter"] = False
    if options.get("blur") == 0:
        regulariser["dither"] = False
    return recipe


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    def renamed(name: str) -> str:
        part, dot, rest = name.partition(".")
        rest = "_extra_state" if rest == "was_double" and part + dot in RENAMED else rest
        return RENAMED.get(part + dot, part + dot) + rest

    return {renamed(name): value for name, value in weights.items()}


def _migrate_table(encoding: dict[str, Any]) -> None:
    """Before format 5, full-width letters and subscripts made levels of their own."""
    # Only a table's checkpoint should wait for pandas.
    from nf_uncertainty.tables.cells import level

    encoding.setdefault("check_codes", True)
    for column in encoding["columns"]:
        if column["kind"] == "category" and "spellings" not in column:
            levels = column["levels"]
            keys = {old: old if level(old) in levels else level(old) for old in levels}
            column["levels"] = list(keys.values())
            column["stand_ins"] = [keys[str(old)] for old in column["stand_ins"]]
            column["spellings"] = {new: old for old, new in keys.items() if new != old}
