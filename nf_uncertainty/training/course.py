"""The callback that sets each step's rate, calibrates after each cycle, and ends the fit."""

import math
from dataclasses import asdict
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from nf_uncertainty.errors import InputError
from nf_uncertainty.posterior.base import MAX_ROWS
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Rows, thinned
from nf_uncertainty.runtime.seeding import new_seed
from nf_uncertainty.training import guard, judging, optimizers
from nf_uncertainty.training.hold_out import HoldOut
from nf_uncertainty.training.preparation import reseed_epoch
from nf_uncertainty.training.rows import as_batch, of_data_module
from nf_uncertainty.training.sample import Stream, TrainingRows
from nf_uncertainty.training.schedule import Cycle, Search
from nf_uncertainty.training.trainee import Trainee

STEPS_WITHOUT_HOLD_OUT = 200
FULL_RATE_STEPS = 600
POLISHING_RATE = 0.25
SELECTION_ROWS = 2


class Course(Callback):
    """Each model owns one, which is among the trainer's callbacks for the length of a fit.

    An ordinary fit is a `Search`. Under active learning, each round is one `Cycle`.

    Attributes:
        resumed: The `saved` search of the checkpoint that the fit goes on from.
    """

    data: TrainingRows

    def __init__(self) -> None:
        self.cycle: Cycle | None = None
        self.hold_out: HoldOut | None = None
        self.resumed: dict[str, Any] | None = None

    def join(self, trainer: Any, data: TrainingRows) -> None:
        """Take a place after the user's callbacks, and before those that save checkpoints."""
        self.data, self.cycle, self.hold_out, self.resumed = data, None, None, None
        callbacks = [*(c for c in trainer.callbacks if not isinstance(c, Course)), self]
        trainer.callbacks = sorted(callbacks, key=lambda callback: isinstance(callback, Checkpoint))

    def teardown(self, trainer: Any, model: Any, stage: Any) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]
        self.hold_out = None
        vars(self).pop("data", None)

    on_exception = teardown  # type: ignore[assignment]

    def saved(self) -> dict[str, Any] | None:
        return asdict(self.cycle) if isinstance(self.cycle, Search) else None

    def hidden(self, model: Trainee, batch: Rows, members: int) -> Tensor | None:
        """Which rows (M, B) or (1, B) of the batch the members must not train on."""
        if self.hold_out is None:
            return None
        return self.hold_out.hidden(batch, members if self._refining(model) else 1)

    def start_round(self, trainer: Trainer, model: Trainee, rows: Rows) -> None:
        """Train on these rows for exactly one epoch."""
        self.data = TrainingRows(rows, self.data.forms)
        # Along one input a network cannot learn the rows by heart. With more, it needs a check.
        checked = model.pace.hold_out and rows.x[0].numel() > 1
        self.hold_out = self._set_aside() if checked else None
        optimizer = trainer.optimizers[0]
        # One round cannot relearn what a change of scaling undoes. It waits for the next restart.
        keep = model.memorises and bool(optimizer.state)
        if keep and not model.scaling_suits(rows):
            # These rows cannot wait. Without its past, the optimizer takes large steps again.
            keep = False
            optimizer.state.clear()
        self._adapt(model, keep_scaling=keep)
        steps = trainer.num_training_batches / trainer.accumulate_grad_batches
        self.cycle = Cycle(trainer.global_step, math.ceil(steps))

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        # Under active learning, its callback has started a round by now.
        self.cycle = self.cycle or self._begin_search(trainer, model)
        if isinstance(self.cycle, Search):
            reseed_epoch(trainer, self.cycle.seed)

    def on_train_batch_start(self, trainer: Trainer, model: Any, batch: Any, *_: Any) -> None:
        # A checkpoint from within an epoch resumes without `on_train_epoch_start`.
        self.cycle = self.cycle or self._begin_search(trainer, model)
        if isinstance(self.data, Stream):
            self.data.note(as_batch(batch), trainer.is_last_batch)
        if groups := optimizers.own_groups(trainer.optimizers[0]):
            lr = model.lr * self._rate(trainer, model, self.cycle)
            for group in groups:
                group["weight_decay"] = model.regulariser.decay(group["decay"])
                if not trainer.lr_scheduler_configs:
                    group["lr"] = lr

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        assert self.cycle is not None
        if not model.fitted:
            model.fitted = True
        if trainer.global_step >= self.cycle.end:
            self._end_cycle(trainer, model, self.cycle)
        elif isinstance(self.cycle, Search) and _may_stop(trainer):
            self._calibrate_midway(trainer, model, self.cycle)
        elif trainer.is_last_batch:
            self._locate(model)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if not trainer.fit_loop.epoch_loop.batch_progress.current.ready and not trainer.should_stop:
            raise InputError("the training loader gave no batch: it must start anew in each epoch")

    def _rate(self, trainer: Trainer, model: Trainee, cycle: Cycle) -> float:
        """The share of the highest learning rate to use in the coming step."""
        rate = cycle.rate(trainer.global_step) if model.anneal else 1.0
        if model.anneal and self._refining(model):
            # A round's few steps at the full rate would undo what earlier rounds refined.
            steps = optimizers.steps_taken(trainer.optimizers[0])
            rate *= FULL_RATE_STEPS / max(steps, FULL_RATE_STEPS)
        elif model.memorises and isinstance(cycle, Search) and cycle.polishing:
            # No rows are left to show if it overfits.
            rate *= POLISHING_RATE
        return rate

    def _refining(self, model: Trainee) -> bool:
        """Whether a network goes over nearly the same rows round after round."""
        return model.memorises and not isinstance(self.cycle, Search)

    def _begin_search(self, trainer: Trainer, model: Trainee) -> Search:
        """Start, or take up again, a fit that stops by itself."""
        # A data module may have restored its rows from the checkpoint since `join`.
        self.data = of_data_module(trainer) or self.data
        self.data.rows = self.data.rows.to(model.device)
        hold_out, limit = self._set_aside(), _limit(trainer)
        if self.resumed:
            search = Search(**self.resumed)
            finished = search.final and trainer.global_step >= search.end
            if not finished or limit <= search.limit:
                if finished:
                    rank_zero_warn("The checkpoint's fit had finished: nothing is left to train.")
                    trainer.should_stop = True
                self.hold_out = None if search.final else hold_out
                model.regulariser.note(self.data.rows.y, self.data.count)
                return search
        if model.fitted:
            model.posterior.reopen()
        fixed = model.fit_steps or (None if hold_out else STEPS_WITHOUT_HOLD_OUT)
        seed = ranks.first(trainer, new_seed())
        search = Search.begin(trainer.global_step, limit, seed, fixed, model.pace)
        self.hold_out = None if search.final else hold_out
        self._adapt(model)
        return search

    @torch.no_grad()
    def _end_cycle(self, trainer: Trainer, model: Trainee, cycle: Cycle) -> None:
        streaming = self._refresh(trainer)
        if streaming and isinstance(cycle, Search) and not self._catch_up(trainer, model, cycle):
            return
        self._locate(model)
        used = judging.responses(model)
        held = judging.calibrate(trainer, model, self.hold_out) if self.hold_out else None
        if not isinstance(cycle, Search):
            return
        if held is None:
            if cycle.best_weights:
                judging.follow(trainer, model, self.data.rows, cycle.best_weights)
            cycle.best_weights, trainer.should_stop = {}, True
            return
        loss, weights = judging.loss(trainer, model, held), model.learned() | used
        cycle.advance(loss, len(held.x), weights, _limit(trainer))
        if cycle.final:
            self._return_to_best(model, cycle)

    @torch.no_grad()
    def _calibrate_midway(self, trainer: Trainer, model: Trainee, search: Search) -> None:
        """Make the present weights honest. The search is left as it is, for a resume."""
        if self._refresh(trainer):
            self._adapt(model, keep_scaling=True)
        self._locate(model)
        if self.hold_out is not None:
            judging.calibrate(trainer, model, self.hold_out, respond=False)
        elif search.best_weights:
            judging.follow(trainer, model, self.data.rows, search.best_weights)

    def _refresh(self, trainer: Trainer) -> bool:
        """Check the weights, and take a stream's latest sample. Return whether there is one."""
        if isinstance(self.data, Stream):
            self.data.refresh(trainer)
            self.hold_out = self.hold_out and (self._set_aside() or self.hold_out)
        guard.require_finite(trainer.lightning_module)
        return isinstance(self.data, Stream)

    def _catch_up(self, trainer: Trainer, model: Trainee, search: Search) -> bool:
        """Adapt to a stream's latest sample. Return whether the cycle can be judged by it."""
        drifted = not model.scaling_suits(self.data.rows) and search.repeat(_limit(trainer))
        self._adapt(model, keep_scaling=not drifted)
        if self.hold_out and search.best_weights:
            # Other rows are held out now, and losses compare only on the same rows.
            now = {name: value.clone() for name, value in model.learned().items()}
            now |= judging.responses(model)
            judging.put_back(model, search.best_weights)
            self._locate(model)
            search.best_loss = judging.loss(trainer, model, model.evidence(self.hold_out.held))
            judging.put_back(model, now)
        return not drifted

    def _return_to_best(self, model: Trainee, search: Search) -> None:
        """Go on from the best cycle's weights, now with all rows."""
        assert self.hold_out is not None
        hold_out, self.hold_out = self.hold_out, None
        self._adapt(model, keep_scaling=True)
        judging.put_back(model, search.best_weights)
        self._locate(model)
        flattery = model.memorises * SELECTION_ROWS / len(hold_out.held.x)
        search.best_weights = model.posterior.settle(judging.seen(model, hold_out.kept), flattery)

    def _set_aside(self) -> HoldOut | None:
        hold_out = HoldOut(self.data.rows, isinstance(self.data, Stream), self.data.augmented)
        return hold_out if hold_out.possible else None

    @property
    def _kept(self) -> Rows:
        return self.hold_out.kept if self.hold_out else self.data.rows

    def _adapt(self, model: Trainee, keep_scaling: bool = False) -> None:
        model.adapt(self.data.rows, self._kept, self.data.count, keep_scaling)

    def _locate(self, model: Trainee) -> None:
        """An encoder moves the features as it learns."""
        if model.encoded:
            model.posterior.locate(model.features(thinned(self._kept.x, MAX_ROWS)))


def _may_stop(trainer: Trainer) -> bool:
    """Whether the fit may end here unplanned: by a timer, by a metric, or with its loader."""
    last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    watched = trainer.is_last_batch and (last_epoch or bool(trainer.early_stopping_callbacks))
    return trainer.should_stop or watched


def _limit(trainer: Trainer) -> float:
    """The step at which the trainer will stop, as far as that is known."""
    steps = trainer.estimated_stepping_batches
    return math.inf if steps < 0 else steps
