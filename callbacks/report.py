"""What an active-learning run shows and leaves behind: tables, curves and a progress bar."""

from itertools import chain, count
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from tqdm.auto import tqdm

from nf_uncertainty.callbacks.figures import save_figures
from nf_uncertainty.datamodules import PoolDataModule, TableDataModule
from nf_uncertainty.metrics.evaluation import evaluate
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.files import write_csv

TABLE_ROUNDS = 0, 10, 25, 50, 100


def free_folder(trainer: Trainer) -> str:
    """Where to write, relative to the trainer's `log_dir`.

    Without a logger all runs have the same `log_dir`, so later ones take `run_1`, `run_2`, ...
    """
    root, names = Path(trainer.log_dir or "."), chain(["."], (f"run_{n}" for n in count(1)))
    free = (name for name in names if trainer.loggers or not (root / name / "rounds.csv").exists())
    return ranks.once(trainer, lambda: next(free))


class Report:
    """Evaluates each round into `history`, and writes it to the run's folder and loggers.

    Args:
        batches: How many rows were acquired for each round from 1 on.
    """

    def __init__(
        self,
        trainer: Trainer,
        data: PoolDataModule,
        folder: Path,
        history: list[dict[str, float]],
        batches: list[int],
        figures: bool,
    ) -> None:
        self.trainer, self.data, self.history, self.batches = trainer, data, history, batches
        self.folder = folder if trainer.is_global_zero and not trainer.barebones else None
        self.figures = figures
        self.bar: tqdm[Any] | None = None
        # Count rounds instead of steps, since drawing a bar takes as long as a step.
        own = trainer.progress_bar_callback
        self._replaced = own if getattr(own, "is_enabled", False) else None
        if self._replaced:
            self._replaced.disable()

    def open_bar(self, total: int) -> None:
        if self._replaced and self.bar is None:
            self.bar = tqdm(desc="Rounds", total=total, initial=len(self.history), unit="round")

    def add_round(self, model: Any, with_metrics: bool) -> None:
        number, labelled, test = len(self.history), self.data.labelled, self.data.splits.test
        scores: dict[str, float] = {}
        if test is not None and with_metrics:
            rows, truth = test.to(model.device), self.data.truth
            scores = ranks.once(self.trainer, lambda: evaluate(model, rows, labelled.y, truth))
        self.history.append({"round": number, "n_train": len(labelled.x), **scores})
        self.write_rounds()
        for logger in self.trainer.loggers:
            logger.log_metrics({f"active/{k}": v for k, v in scores.items()}, step=len(labelled.x))
        for name, value in scores.items():
            self.trainer.callback_metrics[name] = torch.tensor(float(value))
        if self.bar is not None:
            shown = {name: scores[name] for name in ("kl", "log_lik") if name in scores}
            self.bar.set_postfix({"labels": str(len(labelled.x))} | shown, refresh=False)
            self.bar.update()

    def draw(self, model: Any, last: bool) -> None:
        if self.figures and self.folder and (last or len(self.history) - 1 in TABLE_ROUNDS):
            history = self.history if last else self.history[-1:]
            save_figures(self.trainer, self.folder, model, self.data, history, self.batches)

    def write_rounds(self) -> None:
        if self.folder is not None and self.history:
            rows = ([row.get(name, "") for name in self.history[0]] for row in self.history)
            write_csv(self.folder / "rounds.csv", list(self.history[0]), rows)

    def write_acquired(self) -> None:
        if self.folder is None or not any(self.batches):
            return
        x, y = self.data.labelled.take(slice(-sum(self.batches), None))
        rounds = [number for number, size in enumerate(self.batches, 1) for _ in range(size)]
        if isinstance(self.data, TableDataModule):
            return self.data.write_acquired(self.folder / "acquired.csv", rounds)
        # Images and sequences are told by their number in the pool.
        x = x if x.dim() == 2 else x.flatten(1)[:, :0]
        columns = rounds, self.data.acquired[-len(x) :].tolist(), *x.T.tolist(), *y.T.tolist()
        names = [f"x{i}" for i in range(x.shape[1])] + [f"y{i}" for i in range(y.shape[1])]
        write_csv(
            self.folder / "acquired.csv", ["round", "row", *names], zip(*columns, strict=True)
        )

    def close(self) -> None:
        self.restore_bar()
        # A run that is resumed after its last round writes nothing otherwise.
        self.write_rounds()
        self.write_acquired()

    def close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def restore_bar(self) -> None:
        self.close_bar()
        if self._replaced:
            self._replaced.enable()
