"""What `fit` adds for a table: the start of a replay, and the report at the end."""

import textwrap
from pathlib import Path
from typing import Any

from lightning import Trainer

from nf_uncertainty.cli.options import aligned, command_line
from nf_uncertainty.cli.output import short
from nf_uncertainty.datamodules import TableDataModule
from nf_uncertainty.lab import TableModel, assessment
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.models import UncertaintyModel
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.files import Output

REPLAY_START = 10
SHARED_WITH_FOLDS = "max_steps", "max_epochs", "max_time", "precision"


def start_replay(options: Any) -> None:
    """Active learning on a table replays it, by default from a few random rows."""
    data = options.data
    replay = options.get("active") is not None and data.class_path.endswith(".TableDataModule")
    if replay and data.init_args.n_train is None:
        data.init_args.n_train = REPLAY_START


def report(trainer: Any, untrained: Any, settings: Any) -> None:
    """Print how well the model predicts rows that it has not seen, and write the page."""
    from nf_uncertainty.lab.page import TOO_FEW, write_page

    model, data = trainer.lightning_module, trainer.datamodule
    if not isinstance(model, UncertaintyModel):
        return
    scored = _assess(trainer, data, untrained, settings)
    print()
    if scored is None:
        print(TOO_FEW)
    else:
        lines = [[*line[:2], *(f"{v:.4g}" for v in line[2:])] for line in scored.lines()]
        print(textwrap.fill(scored.method, 100), end="\n\n")
        print(aligned([["", "target", type(model).__name__, "baseline"], *lines], 2), end="\n\n")
        print(textwrap.fill(scored.legend(), 100))
    # Without a logger, all runs write into one folder.
    page = Output(Path(trainer.log_dir or ".") / "report.html", overwrite=bool(trainer.loggers))
    write_page(page, data.dataset, TableModel(model, data.encoding), scored)
    print("", *page.notes, f"Report:      {short(page.path)}", sep="\n")
    if checkpoint := getattr(trainer.checkpoint_callback, "best_model_path", None):
        path = command_line(short(checkpoint))
        print(f"Predict:     nf-uncertainty predict --ckpt_path {path} --input FILE")


def _assess(
    trainer: Trainer, data: TableDataModule, untrained: UncertaintyModel, settings: Any
) -> assessment.Assessment | None:
    if data.splits.test is not None:
        model = trainer.lightning_module
        return assessment.on_test_rows(data.dataset, model, data.labelled, data.splits.test)
    count, seed = assessment.folds_needed(data.dataset, data.folds), data.seed or 0
    limits = {name: settings[name] for name in SHARED_WITH_FOLDS}
    limits["accelerator"] = trainer.strategy.root_device.type
    numbers = iter(range(1, count + 1))

    def fit(rows: Rows) -> UncertaintyModel:
        print(f"Checking on held-out rows: fit {next(numbers)} of {count}", flush=True)
        return fit_copy(untrained, *rows, seed, data.batch_size, **limits)

    return assessment.cross_validate(data.dataset, fit, count, seed) if count else None
