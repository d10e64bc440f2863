"""Writing files so that a reader, or a killed run, never meets half of one."""

import csv
import filecmp
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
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


class Output:
    """A file that a user asked for. What it held before is kept as `name.1.ext`, `name.2.ext`, ….

    Args:
        overwrite: Let that go instead.

    Attributes:
        notes: A line for the user, once a file has been kept.
    """

    def __init__(self, path: str | Path, overwrite: bool = False) -> None:
        self.path, self.overwrite, self.notes = Path(path), overwrite, list[str]()

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """As `atomic`."""
        with atomic(self.path) as draft:
            yield draft
            at_stake = self.path.is_file() and not self.overwrite
            if at_stake and not filecmp.cmp(draft, self.path, shallow=False):
                self._keep()

    def _keep(self) -> None:
        names = (self.path.with_stem(f"{self.path.stem}.{number}") for number in count(1))
        kept = self.path.rename(next(name for name in names if not os.path.lexists(name)))
        self.notes.append(f"Kept the earlier {self.path} as {kept}")


def remove_drafts(folder: Path) -> None:
    """Remove what a killed process left half written. Nothing may be writing in `folder`."""
    for draft in folder.rglob(".*.[0-9]*.tmp"):
        draft.unlink(missing_ok=True)


def refuse_overwrite(output: str | Path, *inputs: object) -> None:
    """Refuse an output that is one of the input files, under whatever name."""
    files = [given for given in inputs if isinstance(given, str | Path) and Path(given).exists()]
    if Path(output).exists() and any(map(Path(output).samefile, files)):
        raise InputError(f"{output} is an input, which is never overwritten: name another file")


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
