"""The loop of training, scoring candidates and labelling the best."""

import math
import warnings
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, get_args
from uuid import uuid4

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from nf_uncertainty import checkpoints
from nf_uncertainty.acquisition import Criterion, Score, choose
from nf_uncertainty.callbacks.ledger import Ledger, locate
from nf_uncertainty.callbacks.report import TABLE_ROUNDS, Report, free_folder
from nf_uncertainty.datamodules import PoolDataModule
from nf_uncertainty.errors import InputError, LabelError, require_count, require_one_of
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.modules import evaluating
from nf_uncertainty.runtime.seeding import new_seed, reseed, seeded
from nf_uncertainty.training import guard, preparation

METHODS = "log_prob", "sample", "aleatoric", "epistemic"
ROUND_STEPS = 500, 100
PROTOCOL = "candidates", "acquire", "criterion", "diverse", "from_scratch", "first_steps", "steps"
TRAIN, EVALUATE, ACQUIRE = range(3)


class ActiveLearning(Callback):
    """Makes each epoch a round: add the best candidates to the training set, train, and evaluate.

    Round 0 trains on the starting rows. The model can be any `LightningModule` with `log_prob`,
    `sample`, `aleatoric` and `epistemic`; docs/active-learning.md lists its optional hooks.

    Args:
        rounds: Times that rows are added.
        candidates: Unlabelled rows drawn and scored in each round.
        acquire: Rows added in each round.
        criterion: What to score by: a name, or a function from the model and x to scores (B,).
            By default epistemic, or total for a single flow.
        diverse: Spread each batch out, by weighing scores with the distance to known rows.
        from_scratch: Start every round from the initial weights instead of the last.
        first_steps: Optimizer steps from the initial weights. By default the model's choice.
        steps: Optimizer steps in a later round. By default the model's choice.
        figures: Draw the fit at rounds 0, 10, 25, 50 and 100, and at the end.
        evaluate_every: Rounds between evaluations. The rounds that are drawn always have one.

    Attributes:
        history: The rows of `rounds.csv` so far.
    """

    def __init__(
        self,
        rounds: int = 100,
        candidates: int = 1000,
        acquire: int = 10,
        criterion: Criterion | Score | None = None,
        diverse: bool = False,
        from_scratch: bool = False,
        first_steps: int | None = None,
        steps: int | None = None,
        figures: bool = True,
        evaluate_every: int = 1,
    ) -> None:
        require_count(0, rounds=rounds)
        require_count(1, acquire=acquire, first_steps=first_steps, steps=steps)
        require_count(1, evaluate_every=evaluate_every)
        require_count(acquire, candidates=candidates)
        if criterion is not None and not callable(criterion):
            require_one_of(get_args(Criterion), criterion=criterion)
        self.rounds, self.candidates, self.acquire = rounds, candidates, acquire
        self.criterion, self.diverse, self.from_scratch = criterion, diverse, from_scratch
        self.first_steps, self.steps, self.figures = first_steps, steps, figures
        self.evaluate_every = evaluate_every
        self.history: list[dict[str, float]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        guard.attach(trainer)
        self._refuse_misuse(trainer, pl_module)
        preparation.prepare(trainer)
        # Rounds differ in length, and Lightning keeps a loader's length unless it reloads it.
        trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        self._data: PoolDataModule = trainer.datamodule  # type: ignore[attr-defined]
        self._seed, self._run = ranks.first(trainer, (new_seed(), uuid4().hex))
        self.history, self._batches = [], []  # type: ignore[var-annotated]
        self._ledger: Ledger | None = None
        self._ledger_path: str | None = None
        self._initial: dict[str, Any] | None = None
        self._in_round, self._folder = False, free_folder(trainer)
        self._failure: LabelError | None = None
        self._began_with = self._protocol()
        if len(self._data.acquired):
            count = len(self._data.acquired)
            warnings.warn(
                f"the data still holds {count} rows that an earlier run acquired", stacklevel=1
            )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._in_round:
            raise InputError(
                "the checkpoint was saved within a round: resume from one saved at an epoch's end"
            )
        for name, value in self._protocol().items():
            if value != (was := self._began_with[name]):
                raise InputError(f"the checkpoint's run has {name}={was}, but this one {value}")
        if self._data.splits.pool is None and self.rounds:
            raise InputError(
                "active learning needs candidates: give the data a pool, an oracle or n_train"
            )
        self._restarts = getattr(pl_module, "restarts", False)
        if (self.from_scratch or self._restarts) and self._initial is None:
            self._initial = deepcopy(pl_module.state_dict())
        possible = len(self._batches) + math.ceil(len(self._data.unlabelled) / self.acquire)
        self._exhausted = possible < self.rounds
        self._last = min(self.rounds, possible)
        if trainer.max_epochs is not None and trainer.max_epochs >= 0:
            self._last = min(self._last, trainer.max_epochs - 1)
        rows, outputs = self._data.labelled.y.shape
        coming = min((self._last - len(self._batches)) * self.acquire, len(self._data.unlabelled))
        preparation.require_room(pl_module, rows + coming, outputs)
        trainer.fit_loop.max_epochs = max(self._last + 1, len(self.history))
        self._min_epochs = trainer.min_epochs or 0
        self._set_steps(pl_module)
        folder = Path(trainer.log_dir or ".", "." if trainer.loggers else Path(self._folder).name)
        self._report = Report(
            trainer, self._data, folder, self.history, self._batches, self.figures
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch != len(self.history):
            raise InputError("the checkpoint is not from an active-learning run: load it, then fit")
        # Labels that the data module has in store cost nothing to look up again.
        if self._data.splits.pool_y is None and self._report.folder is not None:
            path = locate(self._report.folder, trainer.ckpt_path, self._folder, self._ledger_path)
            self._ledger, self._ledger_path = Ledger(path, self._run), str(path)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        number = len(self.history)
        self._report.open_bar(self._last + 1)
        # Labels are bought only once the last round's checkpoint is safe.
        if len(self._batches) < number:
            self._acquire(trainer, pl_module)
        self._in_round = True
        # A request to stop, such as max_time's, then waits for the end of the round.
        trainer.fit_loop.min_epochs = max(self._min_epochs, number + 1)
        reseed(self._seed, number, TRAIN, device=pl_module.device)
        if self._initial is not None and number and self._afresh():
            if hasattr(pl_module, "reset_parameters"):
                pl_module.reset_parameters()
            else:
                pl_module.load_state_dict(self._initial)
            ranks.share_state(trainer, pl_module)
            trainer.strategy.setup_optimizers(trainer)
        if hasattr(pl_module, "start_round"):
            pl_module.start_round(*self._data.labelled.to(pl_module.device))
        if trainer.global_rank:
            reseed(self._seed, number, TRAIN, trainer.global_rank, device=pl_module.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        number = len(self.history)
        stream = seeded(self._seed, number, EVALUATE, device=pl_module.device)
        with torch.no_grad(), evaluating(pl_module), stream:
            due = number % self.evaluate_every == 0 or number in (*TABLE_ROUNDS, self._last)
            self._report.add_round(pl_module, due or trainer.should_stop)
            # Early stopping runs after this hook, too late for the last round's figures.
            for stopper in map(copy, trainer.early_stopping_callbacks):
                stopper.verbose = False
                stopper.on_train_epoch_end(trainer, pl_module)
            last = number == self._last or trainer.should_stop
            self._report.draw(pl_module, last)
        if last:
            self._report.close_bar()
        self._in_round = False
        self._set_steps(pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report.close()
        self._data.steps = None
        if self._failure is not None:
            raise self._failure
        if self._exhausted and len(self._data.unlabelled) == 0 and trainer.is_global_zero:
            print(f"The pool is exhausted after round {len(self.history) - 1} of {self.rounds}.")

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if hasattr(self, "_report"):
            self._report.restore_bar()

    def state_dict(self) -> dict[str, Any]:
        if not hasattr(self, "_seed"):
            return {}
        return {
            "seed": self._seed,
            "history": self.history,
            "batches": self._batches,
            "initial": self._initial,
            "in_round": self._in_round,
            "folder": self._folder,
            "protocol": self._began_with,
            "run": self._run,
            "ledger": self._ledger_path,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._seed, self.history = state_dict["seed"], state_dict["history"]
        self._batches, self._initial = state_dict["batches"], state_dict["initial"]
        self._in_round, self._folder = state_dict["in_round"], state_dict["folder"]
        self._began_with = state_dict["protocol"]
        self._run, self._ledger_path = state_dict["run"], state_dict["ledger"]

    def _acquire(self, trainer: Trainer, model: Any) -> None:
        """Add the coming round's rows."""
        before = len(self._data.acquired)
        try:
            self._data.acquire(*ranks.once(trainer, lambda: self._label_best(model)))
        except LabelError as error:
            # Raised only once a checkpoint holds the batch's good labels.
            self._failure, trainer.should_stop = error, True
        self._batches.append(len(self._data.acquired) - before)
        self._report.write_acquired()

    def _label_best(self, model: Any) -> tuple[Tensor, Tensor]:
        """The numbers and the targets of the best candidates."""
        data = self._data
        criterion = self.criterion or getattr(model, "default_criterion", "epistemic")
        # An oracle may take hours, and may wait for threads that sample or fit.
        with seeded(self._seed, len(self.history), ACQUIRE, device=model.device, alone=False):
            numbers, x = data.draw(self.candidates)
            held = data.labelled.x.to(model.device) if self.diverse else None
            with torch.no_grad(), evaluating(model):
                picked = choose(model, x.to(model.device), self.acquire, criterion, held).cpu()
            numbers, outputs = numbers[picked], data.labelled.y.shape[1]
            if self._ledger is None:
                return numbers, data.label(numbers)
            return numbers, self._ledger.buy(numbers, x[picked], outputs, data.label)

    def _protocol(self) -> dict[str, Any]:
        """What must stay the same throughout a run, for its rounds to be comparable."""
        settings = {name: getattr(self, name) for name in PROTOCOL}
        if callable(score := self.criterion):
            settings["criterion"] = getattr(score, "__qualname__", type(score).__qualname__)
        return checkpoints.plain(settings | {"data": type(self._data).__name__})

    def _set_steps(self, model: LightningModule) -> None:
        first, later = getattr(model, "round_steps", ROUND_STEPS)
        first = self.first_steps or first
        if self.from_scratch and self.history:
            self._data.steps = self.steps or first
        else:
            self._data.steps = first if self._afresh() else self.steps or later

    def _afresh(self) -> bool:
        """Whether the coming round starts from the initial weights."""
        if self.from_scratch or not self.history:
            return True
        # Counted in planned rows: a finished run has not yet labelled those of a further round.
        start, number = self.history[0]["n_train"], len(self.history)
        before, now = (int(math.log2(1 + n * self.acquire / start)) for n in (number - 1, number))
        return self._restarts and now > before

    def _refuse_misuse(self, trainer: Trainer, model: LightningModule) -> None:
        if missing := [name for name in METHODS if not callable(getattr(model, name, None))]:
            raise InputError(
                f"active learning needs {type(model).__name__} to have {', '.join(missing)}"
            )
        if not isinstance(trainer.datamodule, PoolDataModule):  # type: ignore[attr-defined]
            raise InputError(
                "active learning needs a data module with a pool, such as ArrayDataModule"
            )
        watched = {stopper.monitor for stopper in trainer.early_stopping_callbacks}
        if self.evaluate_every > 1 and watched - {"val_loss", "train_loss"}:
            raise InputError("EarlyStopping should watch val_loss, or else needs evaluate_every=1")
        if trainer.max_steps != -1:
            raise InputError(
                "max_steps and fast_dev_run would cut a round short: set rounds or steps instead"
            )
        if trainer.global_step:
            raise InputError(
                "this Trainer has already trained: make a new one, with ckpt_path to resume"
            )
