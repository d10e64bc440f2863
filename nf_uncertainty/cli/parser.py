"""An argument parser whose refusals fit on one line."""

import re
from typing import NoReturn

from lightning.pytorch.cli import LightningArgumentParser

from nf_uncertainty.errors import InputError

# jsonargparse reports each member of each union type that it tried.
NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value|Problem with given|Expected a path|.*NoneType"
)
KEY = re.compile(r'Parser key "(.*)":')


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        raise InputError(cause(message))


def cause(message: str) -> str:
    """The option and the reason, out of one of jsonargparse's nested reports."""
    lines = [line.strip(" -") for line in message.splitlines()]
    reason = "; ".join(
        line for line in lines if line and not NOISE.match(line) and not KEY.match(line)
    )
    reason = re.sub(r"<class '(?:[\w.]+\.)?(\w+)'>", r"\1", reason).replace(
        "a typing.Literal", "one of "
    )
    reason = reason.replace("Expected a dot import path string:", "unknown class")
    option = ".".join(KEY.findall(message))
    return f"--{option}: {reason or 'a value is missing'}" if option else reason
