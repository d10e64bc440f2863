"""Our entry in a Lightning checkpoint, and our entry in its weights."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nf_uncertainty.errors import InputError

FORMAT = 5
KEY = "nf_uncertainty"
LAYOUT = "_extra_state"
"""Where a `state_dict` describes its model."""
ENTRIES = {"class", "built_in", "double", "decay_boost", "caution", "search", "own_optimizer"}


def header(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Our entry in a checkpoint, once its format is known to be readable."""
    entry = checkpoint.get(KEY)
    if not isinstance(entry, dict) or not isinstance(entry.get("format"), int):
        raise InputError("the checkpoint was not written by an nf-uncertainty model")
    if entry["format"] > FORMAT:
        raise InputError(
            f"the checkpoint has format {entry['format']} and this release reads up to {FORMAT}: "
            "upgrade nf-uncertainty"
        )
    if not entry.keys() >= ENTRIES or not isinstance(checkpoint.get("hyper_parameters"), dict):
        raise InputError("the checkpoint lacks its model's settings")
    weights = checkpoint["state_dict"]
    if not isinstance(weights, dict) or LAYOUT not in weights:
        raise InputError(f"the checkpoint does not fit a {entry['class']}: its weights are missing")
    return entry


def packed(values: dict[str, Any]) -> Tensor:
    """Plain values as a tensor, which is all that many tools expect in a `state_dict`."""
    return torch.frombuffer(bytearray(json.dumps(values).encode()), dtype=torch.uint8)


def unpacked(values: Tensor) -> dict[str, Any]:
    return json.loads(bytes(values.tolist()))


def plain(value: Any) -> Any:
    """Settings as built-in Python values, which load without unpickling a class."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
