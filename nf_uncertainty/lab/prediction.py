"""Predicting a table's rows from a checkpoint alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import overload

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nf_uncertainty import checkpoints
from nf_uncertainty.distributions import Prediction
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.models import UncertaintyModel, load
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import Encoding, Reading, Source, Table, read_blocks, write_table
from nf_uncertainty.tables.cells import SCORES, counted
from nf_uncertainty.tables.columns import STAND_INS
from nf_uncertainty.tables.encoding import KEY, Values, take
from nf_uncertainty.tables.writing import beside, check_output, dialect_of, extended

LEVELS = 0.05, 0.5, 0.95
MAX_SAMPLE_COLUMNS = 10_000
BLOCK_CELLS = 500_000


def summary_names(targets: Sequence[str], levels: Sequence[float]) -> list[str]:
    """The names of `summary_columns` for a prediction at these quantile levels."""
    quantiles = (f"q{100 * level:02.0f}" for level in levels)
    ends = "mean", "std", *quantiles, "aleatoric_std", "epistemic_std"
    return [f"{target}_{end}" for target in targets for end in ends]


def summary_columns(prediction: Prediction) -> Tensor:
    """What a file says of each row (B, any), target by target."""
    mean, std, noise, ignorance, quantiles = prediction
    return torch.stack([mean, std, *quantiles, noise, ignorance], -1).flatten(1)


@dataclass
class TableModel:
    """A trained model with the encoding that turns a table's rows into its inputs."""

    model: UncertaintyModel
    encoding: Encoding

    @classmethod
    def load(
        cls, path: str | Path, model: UncertaintyModel | None = None, check_codes: bool = True
    ) -> TableModel:
        """From a checkpoint. One fitted on unnamed arrays has the columns x0, x1, … and y0, y1, ….

        Args:
            model: The checkpoint's model from `nf_uncertainty.load`, if it needs your own code.
            check_codes: Refuse a far-off value such as -999, unless the fit was told not to.
        """
        model = model or load(path)
        # Lightning files a data module's state under its class, which may be a subclass.
        saved = [
            s[KEY] for s in checkpoints.read(path).values() if isinstance(s, dict) and KEY in s
        ]
        if len(model.forms[0].shape) > 1:
            raise InputError(f"{path} takes rows of shape {model.forms[0].shape}, not a table's")
        names = (
            form.names or [f"{side}{i}" for i in range(form.shape[0])]
            for side, form in zip("xy", model.forms, strict=True)
        )
        encoding = Encoding.from_plain(saved[0]) if saved else Encoding.of_arrays(*names)
        return cls(model, encoding if check_codes else replace(encoding, check_codes=False))

    def inputs(self, path: Source, reading: Reading | None = None) -> Tensor:
        """The rows of a file or a DataFrame as x (B, K), for the model's own methods."""
        return torch.cat([self._x(self.parse(block)) for block in self._read(path, reading)])

    @overload
    def predict(self, path: str | Path, reading: Reading | None = None) -> dict[str, Tensor]: ...
    @overload
    def predict(self, path: pd.DataFrame, reading: Reading | None = None) -> pd.DataFrame: ...
    def predict(
        self, path: Source, reading: Reading | None = None
    ) -> dict[str, Tensor] | pd.DataFrame:
        """The columns that `write` adds: tensors (B,) for a file, a DataFrame for a DataFrame."""
        parts = [(b.lines, self._summaries(self.parse(b))) for b in self._read(path, reading)]
        lines, summaries = np.concatenate([p[0] for p in parts]), torch.cat([p[1] for p in parts])
        if not isinstance(path, pd.DataFrame):
            return dict(zip(self._names(None), summaries.T.contiguous(), strict=True))
        frame = pd.DataFrame(summaries.numpy(), lines, self._names(None))
        return frame.reindex(range(len(path))).set_axis(path.index)

    def write(
        self,
        input: Source,
        output: str | Path,
        samples: int | None = None,
        reading: Reading | None = None,
        overwrite: bool = False,
    ) -> list[str]:
        """Copy the rows of `input` to `output` with predictions, or with `samples` draws each.

        Only a block of rows is in memory at a time. Returns remarks for the user.

        Args:
            overwrite: Replace an earlier `output`, which is otherwise kept under a numbered name.
        """
        require_count(1, samples=samples)
        if (samples or 0) * len(self.encoding.targets) > MAX_SAMPLE_COLUMNS:
            raise InputError(f"`samples` would add more than {MAX_SAMPLE_COLUMNS:,} columns")
        check_output(output, input)
        blocks, added = self._read(input, reading), self._names(samples)
        first, size = next(blocks), BLOCK_CELLS // len(added)
        counts, first_lines, sizes = Counter[str](), dict[str, int](), list[int]()

        def frames() -> Iterator[pd.DataFrame]:
            for block in chain([first], blocks):
                values = self.parse(block)
                sizes.append(len(block))
                for name, unfamiliar in self._unfamiliar(values).items():
                    counts[name] += int(unfamiliar.sum())
                    first_lines.setdefault(name, block.lines[unfamiliar.argmax()])
                for start in range(0, len(block), size):
                    part = take(values, rows := slice(start, start + size))
                    numbers = self._samples(part, samples) if samples else self._summaries(part)
                    yield beside(block.cells.iloc[rows], numbers.double().numpy())

        file = Output(output, overwrite)
        write_table(file, extended(first.header, added), frames(), dialect_of(first))
        remarks = [
            f"{name!r} is empty or a new category in {counted(count)}, first on {first.line} "
            f"{first_lines[name]}: predicted over the values seen in training, so less sure"
            for name, count in counts.items()
        ]
        return [*first.notes, *remarks, *file.notes, f"Wrote {counted(sum(sizes))} to {output}"]

    def parse(self, table: Table) -> Values:
        values = self.encoding.parse(table)
        for column, own in zip(self.encoding.columns, values, strict=True):
            if not column.stand_ins:
                problem = "is missing, and the model was fitted on arrays"
                table.refuse(column.name, column.unfamiliar(own), problem)
        return values

    def columns(self, values: Values) -> dict[str, Tensor]:
        return dict(zip(self._names(None), self._summaries(values).T, strict=True))

    def prediction(self, values: Values, levels: Sequence[float]) -> Prediction:
        """As the model's `predict`, also for rows with a gap or a new category."""
        rows, parts = zip(
            *((r, self._pooled(x, levels)[0]) for r, x in self._filled(values)), strict=True
        )
        order = torch.cat(rows).argsort()
        return Prediction(*(torch.cat(p, -2)[..., order, :] for p in zip(*parts, strict=True)))

    def _filled(self, values: Values) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows' positions and inputs (F, B, K), where F ways fill what is unfamiliar."""
        unfamiliar = self.encoding.unfamiliar(values).sum(1) > 0
        for rows, fillings in (~unfamiliar, [None]), (unfamiliar, range(STAND_INS)):
            if rows.any():
                x = torch.stack([self._x(take(values, rows), filling) for filling in fillings])
                yield torch.from_numpy(np.flatnonzero(rows)), x

    def _summaries(self, values: Values) -> Tensor:
        """The `summary_columns`, then the `SCORES`, as (B, 7 D + 2)."""
        result = torch.empty(len(values[0]), len(self._names(None)), dtype=torch.float64)
        for rows, x in self._filled(values):
            prediction, stretch = self._pooled(x, LEVELS)
            aleatoric, epistemic = (
                getattr(self.model, name)(x.flatten(0, 1)).cpu().view(x.shape[:2]).mean(0)
                for name in SCORES
            )
            epistemic = epistemic + stretch.log().sum(1)
            result[rows] = torch.column_stack([summary_columns(prediction), aleatoric, epistemic])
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

    def _pooled(self, x: Tensor, levels: Sequence[float]) -> tuple[Prediction, Tensor]:
        """The prediction over several fillings (F, B, K) of the same rows.

        How much the filling matters is ignorance. It stretches the quantiles about the mean, by
        the factor (B, D) that is returned too.
        """
        means, _, noise, ignorance, quantiles = (
            part.cpu().unflatten(-2, x.shape[:2])
            for part in self.model.predict(x.flatten(0, 1), levels)
        )
        mean, between = means.mean(0), means.var(0, correction=0)
        noise, ignorance = noise.square().mean(0), ignorance.square().mean(0)
        # On a bound, a prediction may have no width at all.
        stretch = (1 + (between / (noise + ignorance)).nan_to_num(0, 0)).sqrt()
        limits = mean + stretch * (quantiles.mean(1) - mean)
        limits = limits.clamp(*self.model.y_transform.bounds.limits.to(limits))
        std, *parts = torch.stack([noise + ignorance + between, noise, ignorance + between]).sqrt()
        return Prediction(mean, std, parts[0], parts[1], limits), stretch

    def _read(self, path: Source, reading: Reading | None) -> Iterator[Table]:
        reading = reading or Reading()
        codes = [*reading.na_values, *self.encoding.na_values]
        return read_blocks(path, self.encoding.names, replace(reading, na_values=codes))

    def _unfamiliar(self, values: Values) -> dict[str, np.ndarray]:
        columns = zip(self.encoding.names, self.encoding.unfamiliar(values).T, strict=True)
        return {name: rows for name, rows in columns if rows.any()}

    def _x(self, values: Values, filling: int | None = None) -> Tensor:
        return torch.from_numpy(self.encoding.encode(values, filling))

    def _names(self, samples: int | None) -> list[str]:
        targets = self.encoding.targets
        if samples:
            return [f"{target}_sample_{n + 1}" for target in targets for n in range(samples)]
        return [*summary_names(targets, LEVELS), *SCORES]
