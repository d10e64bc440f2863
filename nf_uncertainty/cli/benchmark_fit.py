"""One run of `benchmark`: the objects and the figures of `fit`, without its files.

Lightning is imported late, since a Dask scheduler loads this module and never runs it.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from nf_uncertainty.errors import InputError
from nf_uncertainty.study.runs import DEFAULT, Run

NEVER = 10**9


def measure(*fields: Any) -> list[dict[str, float]]:
    """The rounds of `Run(*fields)` that were evaluated."""
    _, _, active = train(Run(*fields))
    return [row for row in active.history if row.keys() - {"round", "n_train"}]


def train(run: Run) -> tuple[Any, Any, Any]:
    from nf_uncertainty.training.quiet import own_trainer

    model, data, active = build(run)
    with own_trainer(callbacks=[active]) as trainer:
        trainer.fit(model, data)
    return model, data, active


def build(run: Run) -> tuple[Any, Any, Any]:
    """Seed, and make the run's model, data module and callback."""
    from lightning import seed_everything

    from nf_uncertainty.cli.parser import cause
    from nf_uncertainty.training.quiet import quiet_lightning

    quiet_lightning()
    arguments = run.arguments()
    # Evaluation dominates a dynamics run. The callback still does the tables' rounds and the last.
    arguments.insert(1, f"--active.evaluate_every={NEVER}")
    options = _parser().parse_args(arguments)
    seed_everything(run.seed, verbose=False)
    try:
        made = _parser().instantiate_classes(options)
    except ValueError as error:
        raise InputError(cause(str(error))) from error
    return made.model, made.data, made.active


def check(runs: Iterable[Run]) -> None:
    """Refuse now what would fail on a worker, or would be saved under a wrong name."""
    for run in dict.fromkeys(run._replace(seed=0) for run in runs):
        try:
            model, _, active = build(run)
            if type(model).__name__ != run.model.rpartition(".")[2]:
                raise InputError(f"the settings make the model a {type(model).__name__}")
            if active is None:
                raise InputError("the settings switch active learning off")
            if (active.criterion or DEFAULT) != run.criterion:
                raise InputError("the settings change the criterion: use --criteria")
        except InputError as error:
            raise InputError(f"{run.model} on {run.task}: {error}") from error


@cache
def _parser() -> Any:
    from lightning import LightningDataModule, LightningModule

    # The parser knows a class by its short name only once that class is imported.
    from nf_uncertainty import datamodules, models  # noqa: F401
    from nf_uncertainty.callbacks import ActiveLearning
    from nf_uncertainty.cli.parser import Parser

    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_subclass_arguments(LightningModule, "model", fail_untyped=False)
    parser.add_subclass_arguments(LightningDataModule, "data", fail_untyped=False)
    parser.add_subclass_arguments(ActiveLearning, "active")
    return parser
