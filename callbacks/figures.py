"""Pictures of a run, in its folder and in TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from nf_uncertainty.datamodules import DynamicsDataModule, PoolDataModule
from nf_uncertainty.runtime.seeding import seeded


class Figures(Callback):
    """Draws the fit when an ordinary fit ends. `ActiveLearning` draws its own."""

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        folder = Path(trainer.log_dir or ".")
        if trainer.loggers and trainer.is_global_zero and isinstance(data, PoolDataModule):
            with seeded(0, device=pl_module.device):
                save_figures(trainer, folder, pl_module, data)


def save_figures(
    trainer: Trainer,
    folder: Path,
    model: Any,
    data: PoolDataModule,
    history: Sequence[dict[str, float]] = (),
    batches: Sequence[int] = (),
) -> None:
    """Write `figures/*.png`, and log the same pictures against the number of labels."""
    from nf_uncertainty import plots

    labelled, test = data.labelled, data.splits.test
    figures = {}
    if labelled.x.shape[1:] == labelled.y.shape[1:] == (1,):
        span, truth = getattr(data, "test_range", None), getattr(data, "true_distribution", None)
        figures["fit"] = plots.fit(model, labelled, span, added=sum(batches))
        if not history:
            figures["members"] = plots.members(model, labelled, span, truth)
    else:
        figures["fit"] = plots.predicted_against_true(model, test or labelled)
    if isinstance(data, DynamicsDataModule):
        figures["change"] = plots.predicted_against_true(model, test or labelled, change=True)
    if data.truth is not None and labelled.y.shape[1] > 1:
        figures["samples"] = plots.true_and_sampled(model, data.truth)
    if any(batches) and labelled.x.dim() == 2:
        figures["acquired"] = plots.acquired(labelled.x, batches)
    if len(history) > 1 and test is not None:
        figures["rounds"] = plots.rounds(history)
    # TensorBoard opens its first groups, so the pictures stand beside the learning curves.
    group = "active/" if history else "figures/"
    for name, figure in figures.items():
        plots.save(figure, folder / "figures" / f"{name}.png")
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                pixels = np.asarray(figure.canvas.buffer_rgba())[..., :3]  # type: ignore[attr-defined]
                logger.experiment.add_image(
                    group + name, pixels, len(labelled.x), dataformats="HWC"
                )
