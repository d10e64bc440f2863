"""The `nf-uncertainty` command. It imports torch only once it knows that there is work to do."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from nf_uncertainty.errors import InputError

COMMANDS = {
    "fit": ("trainer", "Train a model, with active learning if the config asks for it."),
    "validate": ("trainer", "Give a checkpoint's loss on the validation rows."),
    "test": ("trainer", "Give a checkpoint's metrics on the test rows."),
    "predict": ("predict", "Add a checkpoint's predictions to the rows of a table."),
    "suggest": ("suggest", "Choose the experiments to run next, from a table of those so far."),
    "benchmark": ("benchmark", "Run a grid of tasks, models, criteria and seeds into one CSV."),
    "compare": ("compare", "Draw the paper's Figures 2 and 3: six models beside the truth."),
    "policy": ("policy", "Train a soft actor-critic for a Gymnasium environment."),
}


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    if args[:1] in (["-h"], ["--help"]):
        print(_usage())
        return
    if not args or args[0] not in COMMANDS:
        found = f"unknown command {args[0]!r}" if args else "no command"
        _refuse(f"{found}: choose from {', '.join(COMMANDS)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import_module(f"nf_uncertainty.cli.{COMMANDS[args[0]][0]}").run(args)
    except (InputError, OSError) as error:
        _refuse(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _usage() -> str:
    lines = [f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(
        [
            "usage: nf-uncertainty COMMAND [options]\n",
            *lines,
            "\nStart with: nf-uncertainty fit --config bimodal",
            "With your own table: nf-uncertainty suggest runs.csv --targets yield",
            "A command's options: nf-uncertainty COMMAND --help",
        ]
    )


def _refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
