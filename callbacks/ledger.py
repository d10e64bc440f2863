"""Labels that were paid for, on disk from the moment they arrive."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

NAME = "labels.jsonl"
NUMBER_BYTES, OTHER_BYTES = 32, 256


def locate(folder: Path, checkpoint: str | Path | None, within: str, saved: str | None) -> Path:
    """A run's ledger. A resume into a new `folder` goes on in the old one.

    It may be killed before its first checkpoint, and the old checkpoint must then lead to it.

    Args:
        within: The run's folder, relative to the parent of its checkpoints' folder.
        saved: Where the ledger was when the `checkpoint` was written. It may have moved with it.
    """
    if checkpoint is not None and saved is not None:
        for path in Path(checkpoint).absolute().parent.parent / within / NAME, Path(saved):
            if path.is_file():
                return path
    return (folder / NAME).absolute()


class Ledger:
    """A line of JSON for each batch, only ever added to. A resumed run asks here first.

    Args:
        run: Tells this run's lines from those of others that wrote to the same file.
    """

    def __init__(self, path: Path, run: str) -> None:
        self.path, self.run = path, run
        self._known: dict[int, Tensor] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for line in path.read_bytes().splitlines():
            # A kill may have left blank space, or half a line.
            with suppress(ValueError):
                if (entry := json.loads(line))["run"] == run:
                    dtype = torch.float64 if entry["double"] else torch.float32
                    y = torch.tensor(entry["y"], dtype=dtype)
                    self._known.update(zip(entry["rows"], y, strict=True))

    def buy(
        self, numbers: Tensor, x: Tensor, outputs: int, label: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The targets of the pool rows `numbers`, with inputs x. `label` gets only the new ones."""
        new = torch.tensor([number not in self._known for number in numbers.tolist()])
        if new.any():
            rows = numbers[new].tolist()
            size = OTHER_BYTES + NUMBER_BYTES * len(rows) * (1 + x[0].numel() + outputs)
            with self._room(size) as file:
                y = label(numbers[new])
                entry = {"run": self.run, "rows": rows, "x": x[new].tolist(), "y": y.tolist()}
                line = json.dumps(entry | {"double": y.dtype == torch.float64})
                try:
                    _write(file, f"\n{line}\n".encode())
                except OSError as error:
                    raise OSError(
                        f"{self.path} could not be written ({error}). To keep the last labels, "
                        f"add this line to it before you resume: {line}"
                    ) from error
                file.truncate()
            self._known.update(zip(rows, y, strict=True))
        return torch.stack([self._known[number] for number in numbers.tolist()])

    @contextmanager
    def _room(self, size: int) -> Iterator[BinaryIO]:
        """The file, at `size` blank bytes on its end. A full disk thus shows before any paying."""
        with self.path.open("r+b", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)
            _write(file, b" " * size)
            file.seek(end)
            yield file


def _write(file: BinaryIO, content: bytes) -> None:
    while content:
        content = content[file.write(content) :]
    os.fsync(file.fileno())
