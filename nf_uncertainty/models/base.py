"""The course of a fit and its checkpoints, written once for all models."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from nf_uncertainty import checkpoints
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError, require_at_least
from nf_uncertainty.models.recipes import RecipeName, default, recipe_of
from nf_uncertainty.models.trainable import TrainableModel
from nf_uncertainty.networks.features import thinned
from nf_uncertainty.networks.mlp import evaluating
from nf_uncertainty.runtime import ranks
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.seeding import new_seed
from nf_uncertainty.training import guard
from nf_uncertainty.training import preparation as training
from nf_uncertainty.training.hold_out import HoldOut
from nf_uncertainty.training.regulariser import Regulariser
from nf_uncertainty.training.schedule import Cycle, Search

STEPS_WITHOUT_HOLD_OUT = 200
ROUND_STEPS = 100
MANY_OUTPUTS = 8
FULL_RATE_STEPS = 600
POLISHING_RATE = 0.25
SELECTION_ROWS = 2
RESPONSES = "boost", "caution"
FREE_SETTINGS = {"lr", "weight_decay", "anneal", "samples", "space"}
"""What may differ from a checkpoint except in a resume: its weights mean the same under any."""


class UncertaintyModel(TrainableModel):
    """A model of p(y | x). A subclass defines `build`, `members` and `member_count`.

    Args:
        lr: The highest learning rate. By default the recipe's.
        weight_decay: The weight decay for 200 rows of one input; it adapts to other sizes.
        anneal: Let the learning rate fall to 0 over each round or cycle.
        widening: How strongly members widen away from the data. 0 predicts with them as trained.
        samples: Estimate the epistemic term as the paper does, from this many draws per row.
        recipe: `plain`, `refined` or `tabular`. By default the one that suits the rows.
    """

    fit_steps: ClassVar[int | None] = None
    """Optimizer steps of an ordinary fit. `None` finds them on held-out rows."""

    def __init__(
        self,
        lr: float | None = None,
        weight_decay: float = 0.015,
        anneal: bool = True,
        widening: float = 1.0,
        samples: int | None = None,
        recipe: RecipeName | None = None,
    ) -> None:
        super().__init__(widening, samples, recipe)
        require_at_least(0, lr=lr, weight_decay=weight_decay)
        self.save_hyperparameters(ignore="transform", logger=False)
        if lr is not None:
            self.lr = float(lr)
        self.anneal, self.regulariser = anneal, Regulariser(float(weight_decay))
        self._cycle: Cycle | None = None
        self._resumed: dict[str, Any] | None = None
        self._rows: Rows | None = None
        self._hold_out: HoldOut | None = None
        self._losses: list[Tensor] = []

    @default
    def round_steps(self) -> tuple[int, int]:
        """Optimizer steps in the first round of active learning, and in each later one."""
        # With many outputs a step costs more, and the mean overfits sooner.
        many = self.recipe.refined and self.sizes is not None and self.sizes[1] >= MANY_OUTPUTS
        return self.recipe.first_steps // (1 + many), ROUND_STEPS // (1 + many)

    @default
    def restarts(self) -> bool:
        """Whether active learning starts it afresh each time that the rows have doubled."""
        return self.memorises

    @property
    def memorises(self) -> bool:
        """Whether it learns rows by heart if it sees them for long, and never gets over it."""
        return False

    def start_round(self, x: Tensor, y: Tensor) -> None:
        """Train on these rows for exactly one epoch. `ActiveLearning` calls this every round."""
        rows = Rows(x, y).to(self.device)
        # Along one input a network cannot learn the rows by heart. With more, it needs a check.
        self._hold_out = self._set_aside(rows) if x.shape[1] > 1 and self.widening else None
        optimizer = self.trainer.optimizers[0]
        # One round cannot relearn what a change of scaling undoes. It waits for the next restart.
        keep = self.memorises and training.steps_taken(optimizer) > 0
        if keep and not self._scalers_suit(rows):
            # These rows cannot wait. Without its past, the optimizer takes large steps again.
            keep = False
            optimizer.state.clear()
        self.adapt(rows, keep_scaling=keep)
        steps = self.trainer.num_training_batches / self.trainer.accumulate_grad_batches
        self._cycle = Cycle(self.global_step, math.ceil(steps))

    def adapt(self, rows: Rows, keep_scaling: bool = False) -> None:
        """Take the sizes, the scaling and the reach of the data from the training rows."""
        self._build_for(rows)
        rows = rows.to(self.device)
        if not keep_scaling and not self._scaling_suits(rows):
            self.rescale(rows)
        self._note_step(rows)
        self.observe(*self._standard(self._hold_out.kept if self._hold_out else rows))
        self.train_count = len(rows.x)

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None:
            guard.attach(trainer)
        # A fit stops by itself. No hook runs before Lightning turns "no limit" into 1000 epochs.
        if trainer is not None and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1

    def setup(self, stage: str) -> None:
        training.prepare(self.trainer)
        if stage == "fit":
            self._rows = training.read_rows(self.trainer)
            self._cycle = self._resumed = None
            self._build_for(self._rows, self.trainer.datamodule)
            self.train()

    def on_train_epoch_start(self) -> None:
        # Under active learning, the callback has started a round by now.
        if self._cycle is None:
            self._begin_search()
        if isinstance(self._cycle, Search):
            training.reseed_epoch(self.trainer, self._cycle.seed)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # A checkpoint from within an epoch resumes without `on_train_epoch_start`.
        if self._cycle is None:
            self._begin_search()
        assert self._cycle is not None
        rate = self._cycle.rate(self.global_step) if self.anneal else 1.0
        optimizer = self.trainer.optimizers[0]
        if self.anneal and self._refining:
            # A round's few steps at the full rate would undo what earlier rounds refined.
            rate *= FULL_RATE_STEPS / max(training.steps_taken(optimizer), FULL_RATE_STEPS)
        elif self.memorises and isinstance(self._cycle, Search) and self._cycle.polishing:
            # No rows are left to show if SOAP overfits.
            rate *= POLISHING_RATE
        self.tune(optimizer, rate)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        rows = training.as_batch(batch)
        bags = self.member_count if self._refining and self.resamples else 1
        loss = self.batch_loss(rows, self._hold_out.hidden(rows, bags) if self._hold_out else None)
        self._losses.append(loss.detach())
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        assert self._cycle is not None
        cycle_over = self.global_step >= self._cycle.end
        if not self.fitted:
            self.fitted = True
        if cycle_over:
            guard.require_finite(self)
            self._end_cycle()

    def on_train_epoch_end(self) -> None:
        if self._losses and not self.trainer.barebones:
            loss = torch.stack(self._losses).mean() + self.y_scaler.scale.log().sum()
            self.log("train_loss", loss.float(), sync_dist=True)
        self._losses.clear()

    def teardown(self, stage: str) -> None:
        self._rows = self._hold_out = None
        self.eval()

    @property
    def _refining(self) -> bool:
        """Whether a network goes over nearly the same rows round after round."""
        return self.memorises and not isinstance(self._cycle, Search)

    def _set_aside(self, rows: Rows) -> HoldOut | None:
        hold_out = HoldOut(rows)
        return hold_out if hold_out.possible else None

    def _begin_search(self) -> None:
        """Start, or take up again, a fit that stops by itself."""
        # A data module may have restored its rows from the checkpoint since `setup`.
        rows = getattr(self.trainer.datamodule, "labelled", None) or self._rows
        assert rows is not None
        self._rows = rows = rows.to(self.device)
        self.train_count, hold_out = len(rows.x), self._set_aside(rows)
        limit = self.trainer.estimated_stepping_batches
        if self._resumed:
            saved = Search(**self._resumed)
            finished = saved.final and self.global_step >= saved.end
            if not finished or limit <= saved.limit:
                if finished:
                    rank_zero_warn("The checkpoint's fit had finished: nothing is left to train.")
                    self.trainer.should_stop = True
                self._cycle, self._hold_out = saved, None if saved.final else hold_out
                self._note_step(rows)
                return
        if self.fitted:
            self.widener.keep_gain()
        fixed = self.fit_steps or (None if hold_out else STEPS_WITHOUT_HOLD_OUT)
        seed = ranks.first(self.trainer, new_seed())
        self._cycle = search = Search.begin(self.global_step, limit, seed, fixed, self.recipe)
        self._hold_out = None if search.final else hold_out
        self.adapt(rows)

    def _end_cycle(self) -> None:
        used = {name: torch.tensor(getattr(self.regulariser, name)) for name in RESPONSES}
        if self._hold_out is not None and self.widening:
            self._calibrate(self._hold_out)
        search = self._cycle
        if not isinstance(search, Search):
            return
        assert self._rows is not None
        if self._hold_out is None:
            if "optimism" in search.best_weights:
                # The last cycle has changed the members' widths, which the gain has to follow.
                optimism = search.best_weights.pop("optimism").to(self.device)
                self.widener.noise_gain.copy_(optimism * self._gain_on(self._rows))
                ranks.share_state(self.trainer, self)
            self.trainer.should_stop = True
            return
        held = self._dithered(self._hold_out.held)
        loss = self.trainer.strategy.reduce(-self.log_prob(*held).mean())
        state = dict(self.named_parameters()) | self.widener.calibrated("widener.") | used
        search.advance(float(loss), len(held.x), state, self.trainer.estimated_stepping_batches)
        if search.final:
            hold_out, self._hold_out = self._hold_out, None
            self.adapt(self._rows)
            search.best_weights = self._restore(search.best_weights, hold_out)

    @torch.no_grad()
    def _calibrate(self, hold_out: HoldOut) -> None:
        seen = self._gain_on(hold_out.kept) if self.recipe.tabular else None
        with evaluating(self):
            x, y = self._standard(self._dithered(hold_out.held))
            members = self.members(x)
            excess = self.widener.calibrate(members, x, y, seen)
            errors = _errors(members, y)
            if self.widener.error is not None:
                # The few held-out rows may lack a rare jump that the others show.
                x, y = self._standard(Rows(*map(thinned, hold_out.kept)))
                squares = (each.square().mean(0) for each in (errors, _errors(self.members(x), y)))
                self.widener.error.copy_(torch.maximum(*squares))
        ranks.share_state(self.trainer, self)
        self.regulariser.respond(*ranks.first(self.trainer, (excess, errors.cpu())), self.recipe)

    @torch.no_grad()
    def _gain_on(self, rows: Rows) -> Tensor:
        x, y = self._standard(self._dithered(Rows(*map(thinned, rows))))
        with evaluating(self):
            return self.widener.gain_on(self.members(x), x, y)

    def _restore(self, best: dict[str, Tensor], hold_out: HoldOut) -> dict[str, Tensor]:
        """Go back to the end of the best cycle. Return what to keep of it until the fit ends."""
        for name in best.keys() & RESPONSES:
            setattr(self.regulariser, name, float(best.pop(name)))
        self.load_state_dict(self.state_dict() | best)
        if not self.widening:
            return {}
        if self.memorises:
            # The same few rows chose the weights and measured their error, which flatters.
            # A gain that was kept from an earlier fit allows for that already.
            anew = self.widener.surplus <= 0
            self.widener.noise_gain *= 1 + anew * (SELECTION_ROWS / len(hold_out.held.x))
        return {"optimism": (self.widener.noise_gain / self._gain_on(hold_out.kept)).clamp_min(1)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = training.plain(dict(self.hparams))
        checkpoint[checkpoints.KEY] = {
            "format": checkpoints.FORMAT,
            "class": type(self).__name__,
            "built_in": self.built_in,
            "double": self.dtype == torch.float64,
            "decay_boost": self.regulariser.boost,
            "caution": self.regulariser.caution,
            "search": asdict(self._cycle) if isinstance(self._cycle, Search) else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoints.header(checkpoint)
        if header["class"] != type(self).__name__:
            raise InputError(
                f"the checkpoint holds a {header['class']}, not a {type(self).__name__}"
            )
        recipe = recipe_of(checkpoint["state_dict"])
        own = recipe.filled(training.plain(dict(self.hparams)))
        saved = recipe.filled(checkpoint["hyper_parameters"])
        resuming = self._trainer is not None and self.trainer.state.fn == "fit"
        for name in (own.keys() & saved.keys()) - (set() if resuming else FREE_SETTINGS):
            if own[name] != saved[name]:
                raise InputError(
                    f"the checkpoint has {name}={saved[name]}, but the model {own[name]}"
                )
        self._resumed, self.regulariser.boost = header["search"], header["decay_boost"]
        self.regulariser.caution = header["caution"]


def _errors(members: Members, y: Tensor) -> Tensor:
    return y - members.at(torch.zeros_like(y)).mean(0)
