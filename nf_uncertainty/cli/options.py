"""What the commands share. It imports no torch, so their help and refusals are quick."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NoReturn

from nf_uncertainty.errors import InputError

OPTION = re.compile(
    r"`(targets|inputs|ignore|categories|na_values|not_missing|sheet|decimal|day_first|check_codes|test"
    r"|candidates|ranges|bounds|maximize|minimize|samples|n)`"
)
LISTS = "targets", "inputs", "ignore", "categories", "na_values", "not_missing"
SHOWN = "kl", "kl_exact", "energy", "log_lik", "rmse", "coverage"
"""The metrics that a command prints."""


class PlainParser(argparse.ArgumentParser):
    """A parser that refuses as the rest of the package does, and drops no repeated option."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.given: dict[str, object] = {}
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


class TableParser(PlainParser):
    """A parser with the options that say how to read a file."""

    def __init__(self, command: str, description: str, epilog: str | None = None) -> None:
        super().__init__(f"nf-uncertainty {command}", description=description, epilog=epilog)
        group = self.add_argument_group("reading the file")
        group.add_argument("--na_values", **NAMES, help="Codes for a missing value, such as -200.")
        about = "false accepts a far-off -999."
        group.add_argument("--check_codes", type=boolean, default=True, help=about)
        group.add_argument("--not_missing", **NAMES, help="Words such as NA that are categories.")
        group.add_argument("--sheet", help="The workbook's sheet.")
        group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','.")
        group.add_argument("--day_first", type=boolean, help="true if 01/02/2024 is in February.")


READING = "na_values", "sheet", "decimal", "day_first", "not_missing"
"""The options of `TableParser` that make a `Reading`."""


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        refuse_repeat(parser.given, self.option_strings[0] if option else self.dest, values)
        setattr(namespace, self.dest, values)


class _Names(argparse.Action):
    """Takes `a b`, the flag repeated, or `'[a, b]'` as `fit` does."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        names = list(getattr(namespace, self.dest) or [])
        for value in values:
            listed = re.fullmatch(r"\[([^\[\]]*)\]", value)
            names += [name.strip(" '\"") for name in listed[1].split(",")] if listed else [value]
        setattr(namespace, self.dest, list(filter(None, names)))


NAMES: dict[str, Any] = {"nargs": "+", "action": _Names, "default": [], "metavar": "NAME"}


OVERWRITE = "Replace an earlier output, which is otherwise kept under a numbered name."


def refuse_repeat(given: dict[str, object], flag: str, value: object) -> None:
    """Note a flag's value in `given`. A parser would let a second value replace it in silence."""
    if given.setdefault(flag, value) != value:
        raise InputError(f"{flag} is given twice, as {given[flag]} and as {value}: give it once")


def check_repeats(args: Sequence[str]) -> None:
    """Look for options of `fit` with two values, apart from --config and --NAME+, which add up.

    The last value holds, as scripts for `LightningCLI` expect, and a line says so. Two lists of
    names are refused, because whoever gives them means both.
    """
    given: dict[str, object] = {}
    for arg, following in pairwise([*args, ""]):
        flag, joined, value = arg.partition("=")
        flag, value = flag.replace(".init_args.", "."), value if joined else following
        if flag.endswith("+"):
            # What follows describes the item that this adds.
            given = {key: own for key, own in given.items() if not key.startswith(flag[:-1])}
        elif flag.removeprefix("--data.") in LISTS:
            refuse_repeat(given, flag, value)
        elif flag.startswith("--") and flag != "--config":
            if (earlier := given.get(flag, value)) != value:
                print(f"{flag} is given twice: {value} replaces {earlier}", file=sys.stderr)
            given[flag] = value


def command_line(*words: object) -> str:
    """A command that can be pasted into this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def boolean(word: str) -> bool:
    return bool(["false", "true"].index(word.lower()))


def as_flags(message: str, prefix: str = "") -> str:
    """Spell the options that a message names as a command's flags."""
    return OPTION.sub(rf"--{prefix}\1", message)


@contextmanager
def flags_in_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(as_flags(str(error))) from error


def aligned(lines: Sequence[Sequence[str]], left: int = 0) -> str:
    """Cells in columns, of which the first `left` are set flush left."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{'<' if place < left else '>'}{width}" for place, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, formats, strict=True)) for line in lines)
