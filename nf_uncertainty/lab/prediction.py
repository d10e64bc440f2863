"""Predicting a table's rows from a checkpoint alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nf_uncertainty import checkpoints
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.models import UncertaintyModel, load
from nf_uncertainty.tables import Encoding, Reading, Table, read_blocks, write_table
from nf_uncertainty.tables.cells import SCORES, SUMMARIES, Cell, counted
from nf_uncertainty.tables.columns import STAND_INS
from nf_uncertainty.tables.encoding import KEY, Values, take
from nf_uncertainty.tables.writing import check_output, dialect_of, extended

LEVELS = 0.05, 0.5, 0.95
MAX_SAMPLE_COLUMNS = 10_000
BLOCK_CELLS = 500_000


@dataclass
class TableModel:
    """A trained model with the encoding that turns a table's rows into its inputs."""

    model: UncertaintyModel
    encoding: Encoding

    @classmethod
    def load(
        cls, path: str | Path, model: UncertaintyModel | None = None, check_codes: bool = True
    ) -> TableModel:
        """From a checkpoint. One fitted on arrays has the columns x0, x1, … and y0, y1, ….

        Args:
            model: The checkpoint's model from `nf_uncertainty.load`, if it needs your own code.
            check_codes: Refuse a far-off value such as -999, unless the fit was told not to.
        """
        model = model or load(path)
        # Lightning files a data module's state under its class, which may be a subclass.
        saved = [
            s[KEY] for s in checkpoints.read(path).values() if isinstance(s, dict) and KEY in s
        ]
        assert model.sizes is not None
        encoding = Encoding.from_plain(saved[0]) if saved else Encoding.of_arrays(*model.sizes)
        return cls(model, encoding if check_codes else replace(encoding, check_codes=False))

    def inputs(self, path: str | Path, reading: Reading | None = None) -> Tensor:
        """The rows of a file as x (B, K), for the model's own methods."""
        return torch.cat([self._x(self._parse(block)) for block in self._read(path, reading)])

    def predict(self, path: str | Path, reading: Reading | None = None) -> dict[str, Tensor]:
        """The columns (B,) that `write` adds to the rows of a file, by name."""
        parts = [self.columns(self._parse(block)) for block in self._read(path, reading)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def write(
        self,
        input: str | Path,
        output: str | Path,
        samples: int | None = None,
        reading: Reading | None = None,
    ) -> list[str]:
        """Copy the rows of `input` to `output` with predictions, or with `samples` draws each.

        Only a block of rows is in memory at a time. Returns remarks for the user.
        """
        require_count(1, samples=samples)
        if (samples or 0) * len(self.encoding.targets) > MAX_SAMPLE_COLUMNS:
            raise InputError(f"`samples` would add more than {MAX_SAMPLE_COLUMNS:,} columns")
        check_output(output, input)
        blocks, added = self._read(input, reading), self._names(samples)
        first, size = next(blocks), BLOCK_CELLS // len(added)
        counts, first_lines = Counter[str](), dict[str, int]()

        def rows() -> Iterator[list[Cell]]:
            for block in chain([first], blocks):
                values = self._parse(block)
                for name, unfamiliar in self._unfamiliar(values).items():
                    counts[name] += int(unfamiliar.sum())
                    first_lines.setdefault(name, block.lines[unfamiliar.argmax()])
                for start in range(0, len(block), size):
                    part = take(values, slice(start, start + size))
                    numbers = self._samples(part, samples) if samples else self._summaries(part)
                    yield from map(list.__add__, block.rows[start:], numbers.tolist(), strict=False)

        written = write_table(output, extended(first.header, added), rows(), dialect_of(first))
        remarks = [
            f"{name!r} is empty or a new category in {counted(count)}, first on line "
            f"{first_lines[name]}: predicted over the values seen in training, so less sure"
            for name, count in counts.items()
        ]
        return [*remarks, f"Wrote {counted(written)} to {output}"]

    def columns(self, values: Values) -> dict[str, Tensor]:
        return dict(zip(self._names(None), self._summaries(values).T, strict=True))

    def _summaries(self, values: Values) -> Tensor:
        """Each target's `SUMMARIES`, then the `SCORES`, as (B, 7 D + 2)."""
        unfamiliar = self.encoding.unfamiliar(values).sum(1) > 0
        result = torch.empty(len(unfamiliar), len(self._names(None)), dtype=torch.float64)
        for rows, fillings in (~unfamiliar, [None]), (unfamiliar, range(STAND_INS)):
            if rows.any():
                x = torch.stack([self._x(take(values, rows), filling) for filling in fillings])
                result[torch.from_numpy(rows)] = self._pooled(x)
        return result

    def _samples(self, values: Values, count: int) -> Tensor:
        """Draws (B, D × count). Those with one number form a joint draw of all targets."""
        draws = self.model.sample(self._x(values), count).cpu()
        rows = torch.from_numpy(np.flatnonzero(self.encoding.unfamiliar(values).any(1)))
        filling_of = torch.randint(STAND_INS, (count, len(rows), 1))
        for filling in range(STAND_INS) if len(rows) else ():
            filled = self.model.sample(self._x(take(values, rows.numpy()), filling), count)
            draws[:, rows] = filled.cpu().where(filling_of == filling, draws[:, rows])
        return draws.permute(1, 2, 0).flatten(1)

    def _pooled(self, x: Tensor) -> Tensor:
        """The summaries over several fillings (F, B, K) of the same rows.

        How much the filling matters is ignorance. It stretches the quantiles about the mean.
        """
        model, flat, shape = self.model, x.flatten(0, 1), x.shape[:2]
        means, _, noise, ignorance, quantiles = (
            part.cpu().unflatten(-2, shape) for part in model.predict(flat, LEVELS)
        )
        mean, between = means.mean(0), means.var(0, correction=0)
        noise, ignorance = noise.square().mean(0), ignorance.square().mean(0)
        stretch = (1 + between / (noise + ignorance)).sqrt()
        limits = mean + stretch * (quantiles.mean(1) - mean)
        variances = torch.stack([noise + ignorance + between, noise, ignorance + between])
        std, *parts = variances.sqrt()
        aleatoric, epistemic = (getattr(model, n)(flat).cpu().view(shape).mean(0) for n in SCORES)
        of_targets = torch.stack([mean, std, *limits, *parts], -1).flatten(1)
        return torch.column_stack([of_targets, aleatoric, epistemic + stretch.log().sum(1)])

    def _read(self, path: str | Path, reading: Reading | None) -> Iterator[Table]:
        reading = reading or Reading()
        codes = [*reading.na_values, *self.encoding.na_values]
        return read_blocks(path, self.encoding.names, replace(reading, na_values=codes))

    def _parse(self, table: Table) -> Values:
        values = self.encoding.parse(table)
        for name, unfamiliar in self._unfamiliar(values).items():
            if not self.encoding.columns[self.encoding.names.index(name)].stand_ins:
                cell = table.column(name)[unfamiliar.argmax()]
                raise table.refusal(name, cell, "is missing, and the model was fitted on arrays")
        return values

    def _unfamiliar(self, values: Values) -> dict[str, np.ndarray]:
        columns = zip(self.encoding.names, self.encoding.unfamiliar(values).T, strict=True)
        return {name: rows for name, rows in columns if rows.any()}

    def _x(self, values: Values, filling: int | None = None) -> Tensor:
        return torch.from_numpy(self.encoding.encode(values, filling))

    def _names(self, samples: int | None) -> list[str]:
        ends = [f"sample_{number + 1}" for number in range(samples)] if samples else SUMMARIES
        names = [f"{target}_{end}" for target in self.encoding.targets for end in ends]
        return names if samples else [*names, *SCORES]
