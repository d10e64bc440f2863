"""A run of `benchmark`, as text that says all that a worker needs to know."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from nf_uncertainty import configs
from nf_uncertainty.errors import InputError

DEFAULT = "default"
TASKS = "hetero", "bimodal", "wet_chicken", "pendulum", "hopper"
TITLES = {task: task.replace("_", " ").title() for task in TASKS}
FLOWS = "NflowsBase", "NflowsOut"
SETTING = re.compile(r"--(config|data|(?:model|data|active)\.[^=]+)(?:=(.*))?", re.DOTALL)


class Run(NamedTuple):
    """`fit --config TASK --model MODEL --active.criterion CRITERION --seed_everything SEED`.

    `settings` holds further options of `fit`, as in `active.rounds=25 'model.hidden=[20]'`.
    """

    task: str
    model: str
    criterion: str = DEFAULT
    seed: int = 0
    settings: str = ""

    def arguments(self) -> list[str]:
        """The options of `fit`, without the seed."""
        pairs = [("config", self.task), ("model", self.model)]
        if self.criterion != DEFAULT:
            pairs.append(("active.criterion", self.criterion))
        pairs += [setting.partition("=")[::2] for setting in shlex.split(self.settings)]
        shipped = configs.shipped()
        return [f"--{k}={shipped.get(v, v) if k == 'config' else v}" for k, v in pairs]


def split_settings(args: Sequence[str]) -> tuple[str, list[str]]:
    """The options that are meant for `fit`, as a run's `settings`, and the other arguments."""
    settings, others, remaining = [], [], iter(args)
    for arg in remaining:
        if not (match := SETTING.fullmatch(arg)):
            others.append(arg)
            continue
        name, value = match[1], next(remaining, None) if match[2] is None else match[2]
        if value is None or value.startswith("--"):
            raise InputError(f"--{name} needs a value")
        if name == "config":
            value = _portable(value)
        else:
            _refuse_files(value)
        settings.append(f"{name}={value}")
    return shlex.join(settings), others


def _portable(config: str) -> str:
    """A shipped config's name, or a file's content: workers lack the file, and it may change."""
    if (path := configs.find(config)) == configs.shipped().get(config):
        return config
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{config} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{config} must hold settings, such as `active: {{rounds: 25}}`")
    _refuse_files(content)
    return json.dumps(content, separators=(",", ":"), default=str)


def _refuse_files(setting: Any) -> None:
    for value in _leaves(setting):
        if isinstance(value, str) and os.path.isfile(value):
            raise InputError(f"a setting names the file {value}, which workers do not get: use fit")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for inner in value.values():
            yield from _leaves(inner)
    else:
        yield value
