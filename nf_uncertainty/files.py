"""Writing files so that a reader, or a killed run, never meets half of one."""

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nf_uncertainty.errors import InputError


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, and move it onto `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # In the same folder, because a rename is atomic only within one file system.
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Remove what a killed process left half written. Nothing may be writing in `folder`."""
    for draft in folder.rglob(".*.[0-9]*.tmp"):
        draft.unlink(missing_ok=True)


def refuse_overwrite(output: str | Path, *inputs: str | Path | None) -> None:
    """Refuse an output that is one of the inputs, under whatever name."""
    for given in inputs:
        if (
            given
            and Path(output).exists()
            and Path(given).exists()
            and Path(output).samefile(given)
        ):
            raise InputError(f"{output} is an input, which is never overwritten: name another file")


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
