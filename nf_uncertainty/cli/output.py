"""What the commands print and write when they end."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Trainer
from torch import Tensor

from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.callbacks.report import TABLE_ROUNDS
from nf_uncertainty.cli.options import SHOWN, aligned, command_line
from nf_uncertainty.datamodules import TableDataModule
from nf_uncertainty.distributions import Prediction
from nf_uncertainty.lab.prediction import summary_columns, summary_names
from nf_uncertainty.metrics.evaluation import evaluate
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.runtime.seeding import seeded
from nf_uncertainty.tables import write_table
from nf_uncertainty.tables.cells import counted
from nf_uncertainty.tables.writing import beside

INTERVAL = 0.05, 0.95
"""The quantiles of a model's `predict_step`."""


def summarize_fit(trainer: Trainer, model: Any, data: Any, active: ActiveLearning | None) -> None:
    """Print the results on the test rows."""
    rows: list[dict[str, float]] = []
    if active is not None:
        rows = [row for row in active.history[:-1] if row["round"] in TABLE_ROUNDS]
        rows += active.history[-1:]
    elif isinstance(data, TableDataModule):
        return
    elif hasattr(data, "splits") and data.splits.test is not None:
        with seeded(0):
            scores = evaluate(model, data.splits.test, data.labelled.y, data.truth)
        rows = [{"n_train": len(data.labelled.x)} | scores]
    if rows:
        print(f"\n{type(model).__name__} on {type(data).__name__.removesuffix('DataModule')}")
        print(table(rows, [name for name in ("round", "n_train", *SHOWN) if name in rows[0]]))


def show_files(trainer: Trainer) -> None:
    if trainer.loggers and trainer.loggers[0].log_dir:
        folder = short(trainer.loggers[0].log_dir)
        print(f"\nRun folder:  {folder}")
        if (figure := folder / "figures" / "fit.png").exists():
            print(f"Figure:      {figure}")
        print(f"TensorBoard: {command_line(_tensorboard(), '--logdir', folder.parent)}")


def table(rows: Sequence[Mapping[str, float]], names: Sequence[str]) -> str:
    def cell(value: float) -> str:
        return str(value) if isinstance(value, int) else f"{value:.3f}"

    return aligned([list(names), *([cell(row[name]) for name in names] for row in rows)])


def write_predictions(file: Output, x: Tensor, batches: Sequence[Any]) -> None:
    """Write the inputs, or the row's number if they are no table, and each output's summary."""
    prediction = Prediction(*(torch.cat(field, -2).cpu() for field in zip(*batches, strict=True)))
    given = pd.DataFrame({"row": range(len(x))})
    if x.dim() == 2:
        given = pd.DataFrame(x.cpu().numpy()).add_prefix("x")
    targets = [f"y{output}" for output in range(prediction.mean.shape[1])]
    header = [*given.columns, *summary_names(targets, INTERVAL)]
    write_table(file, header, [beside(given, summary_columns(prediction).numpy())])
    print(*file.notes, f"Wrote {counted(len(x))} to {short(file.path)}", sep="\n")


def short(path: str | Path) -> Path:
    path = Path(path).absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _tensorboard() -> str:
    """The command as the user's shell finds it, also when the environment is not activated."""
    beside = shutil.which("tensorboard", path=os.path.dirname(sys.executable))
    return (
        "tensorboard" if beside in (None, shutil.which("tensorboard")) else str(short(beside or ""))
    )
