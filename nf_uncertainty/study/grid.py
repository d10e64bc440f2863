"""A grid of runs whose results gather in one CSV, so that it can stop and go on."""

import csv
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import write_csv
from nf_uncertainty.study import workers

Row = dict[str, str]
Key = tuple[str, ...]


class Grid:
    """The results in the file at `path`.

    Args:
        names: The columns that tell runs apart. A run is a tuple of their values.
        digits: The significant digits that are kept. By default all.
    """

    def __init__(self, path: Path, names: Sequence[str], digits: int | None = None) -> None:
        self.path, self.names, self.format = path, list(names), f".{digits}g" if digits else ""

    def run(
        self,
        measure: workers.Measure,
        runs: Sequence[tuple],
        jobs: int | None = None,
        scheduler: str | None = None,
    ) -> list[tuple]:
        """Call `measure(*run)` for each run that the file lacks, in order. Return those that fail.

        Args:
            measure: Returns a run's rows. Other processes must be able to import it.
            jobs: Local processes. By default one for each core.
            scheduler: The address of a Dask scheduler, to use instead.
        """
        done, wanted = self._read(), list(dict.fromkeys(map(tuple, runs)))
        left = [run for run in wanted if _key(run) not in done]
        _say(f"{len(left)} of {len(wanted)} runs to do for {self.path}")
        if not left:
            return []
        # A file that cannot be written should show now, not after the first run.
        self._write(done)
        if scheduler is None:
            outcomes = workers.on_cores(measure, left, jobs or workers.cores())
        else:
            outcomes = workers.on_cluster(measure, left, scheduler)
        failed = []
        with _exit_on_sigterm(), closing(outcomes):
            for count, (run, outcome) in enumerate(outcomes, 1):
                if isinstance(outcome, str):
                    failed.append(run)
                else:
                    self._add(run, outcome)
                status = f"failed: {outcome}" if isinstance(outcome, str) else "done"
                _say(f"[{count}/{len(left)}] {describe(run)}: {status}")
        return failed

    def rows(self, runs: Sequence[tuple] | None = None) -> list[Row]:
        """The rows of these runs, in their order. By default all."""
        held = self._read()
        keys = held if runs is None else dict.fromkeys(map(_key, runs))
        return [row for key in keys for row in held.get(key, [])]

    def _add(self, run: tuple, results: workers.Results) -> None:
        names = dict(zip(self.names, _key(run), strict=True))
        rows = [names | {k: format(v, self.format) for k, v in row.items()} for row in results]
        # Read again, since another command may have added to the file.
        self._write(self._read() | {_key(run): rows})

    def _read(self) -> dict[Key, list[Row]]:
        held: dict[Key, list[Row]] = {}
        if not self.path.exists():
            return held
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            reader = csv.DictReader(file)
            if missing := [name for name in self.names if name not in (reader.fieldnames or [])]:
                raise InputError(f"{self.path} holds no results: it has no column {missing[0]}")
            for row in reader:
                if None in row or None in row.values():
                    raise InputError(f"{self.path}, line {reader.line_num}: wrong number of cells")
                held.setdefault(tuple(row[name] for name in self.names), []).append(row)
        return held

    def _write(self, held: dict[Key, list[Row]]) -> None:
        # Sorted, so that the file does not depend on which run ended first.
        order = sorted(held, key=lambda key: [v.zfill(20) if v.isdigit() else v for v in key])
        rows = [row for key in order for row in held[key]]
        header = list(dict.fromkeys([*self.names, *(k for row in rows for k in row if row[k])]))
        write_csv(self.path, header, ([row.get(name, "") for name in header] for row in rows))


def describe(run: tuple) -> str:
    return " ".join(filter(None, _key(run)))


def exit_if_failed(failed: Sequence[tuple]) -> None:
    if failed:
        message = f"error: {len(failed)} of the runs failed; the same command tries them again:"
        sys.exit("\n  ".join([message, *map(describe, failed)]))


def _key(run: tuple) -> Key:
    return tuple(map(str, run))


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """By default SIGTERM would skip the `finally` blocks that end the workers."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
