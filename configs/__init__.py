"""The shipped configs, found by name."""

from pathlib import Path

from nf_uncertainty.errors import InputError

FOLDER = Path(__file__).parent


def shipped() -> dict[str, Path]:
    """Each config by its name, such as `bimodal` or `paper/nflows_base`."""
    paths = sorted(FOLDER.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in paths}


def names() -> str:
    return ", ".join(shipped())


def find(name: str) -> Path:
    """The file called `name`, or else the shipped config of that name."""
    if Path(name).is_file():
        try:
            text = Path(name).read_text(encoding="utf-8")
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text: save it in that encoding") from None
        if not text.strip():
            raise InputError(f"the config {name} is empty")
        return Path(name)
    if name not in shipped():
        raise InputError(f"unknown config {name!r}: give a file, or one of {names()}")
    return shipped()[name]
