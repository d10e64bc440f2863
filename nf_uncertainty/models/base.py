"""A model as an assembly of parts. docs/architecture.md has the picture."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from nf_uncertainty import checkpoints
from nf_uncertainty.distributions import Members, Mixture
from nf_uncertainty.distributions.bijections import Units
from nf_uncertainty.errors import (
    InputError,
    NotFittedError,
    require_at_least,
    require_count,
    require_one_of,
)
from nf_uncertainty.models import saving
from nf_uncertainty.models.layout import Layout
from nf_uncertainty.models.predictor import PredictiveModel
from nf_uncertainty.models.recipes import PLAIN, RECIPES, Recipe, RecipeName
from nf_uncertainty.networks.bounds import Limits, as_limits
from nf_uncertainty.networks.inputs import Encoded, InputTransform
from nf_uncertainty.networks.targets import TargetTransform
from nf_uncertainty.posterior import Evidence, Posterior, Widening
from nf_uncertainty.posterior.base import MAX_ROWS
from nf_uncertainty.runtime.arrays import Form, Rows, thinned
from nf_uncertainty.runtime.modules import default, evaluating
from nf_uncertainty.runtime.precision import require_fine, without_autocast
from nf_uncertainty.runtime.seeding import turn
from nf_uncertainty.training import guard, optimizers, preparation
from nf_uncertainty.training.bagging import bagged_loss
from nf_uncertainty.training.course import Course
from nf_uncertainty.training.optimizers import OptimizerFactory, SchedulerFactory
from nf_uncertainty.training.recording import dither
from nf_uncertainty.training.regulariser import Regulariser
from nf_uncertainty.training.rows import as_batch, read
from nf_uncertainty.training.schedule import Pace

MAX_GRADIENT_NORM = 5.0
PIECE_ROWS, USUAL_MEMBERS = 2048, 5
CODE = "transform", "encoder", "optimizer", "scheduler"
"""The options that hold a user's code, which a checkpoint leaves out."""


class UncertaintyModel(PredictiveModel):
    """A model of p(y | x). A subclass defines `build`, `members` and `member_count`.

    Args:
        lr: The highest learning rate. By default the recipe's, or that of `optimizer`.
        weight_decay: The weight decay for 200 rows of one input; it adapts to other sizes.
        anneal: Let the learning rate fall to 0 over each round or cycle.
        widening: How strongly members widen away from the data. 0 predicts with them as trained.
        samples: Estimate the epistemic term as the paper does, from this many draws per row.
        recipe: `plain`, `refined`, `tabular` or `encoded`, or in Python a `Recipe`. By default
            the one that suits the rows.
        encoder: A module from x (B, ...) to features (B, K). The model trains a copy.
        optimizer: Makes the optimizer from the parameters. Its settings are left as given.
        scheduler: Makes a scheduler from the optimizer, in the place of `anneal`.
        dither: Spread targets that lie on a grid over their recording step. By default, yes.
        hold_out: With several inputs, keep rows aside under active learning to calibrate by. By
            default, yes.
        bounds: For each target, the lowest and highest value, or `None` for an open end. No mean,
            quantile or sample leaves them.
        piles: Also take an extreme target that the rows pile up on for a bound.
        warp: Put an input over decades, or with far-off values, on a bent scale. Both are by
            default the recipe's choice.
    """

    fit_steps: int | None = None
    """Optimizer steps of an ordinary fit. `None` finds them on held-out rows."""
    resamples = True
    """Whether `members` gives all members in training too, so that each can draw its own rows."""
    separable = False
    """Whether `members` also takes x (M, B, K) in training, with other rows for each member."""

    x_transform: InputTransform | Encoded
    y_transform: TargetTransform
    posterior: Posterior

    def __init__(
        self,
        lr: float | None = None,
        weight_decay: float = 0.015,
        anneal: bool = True,
        widening: float = 1.0,
        samples: int | None = None,
        recipe: RecipeName | Recipe | None = None,
        encoder: nn.Module | None = None,
        optimizer: OptimizerFactory | None = None,
        scheduler: SchedulerFactory | None = None,
        dither: bool | None = None,
        hold_out: bool | None = None,
        bounds: Limits | None = None,
        piles: bool | None = None,
        warp: bool | None = None,
    ) -> None:
        super().__init__()
        require_at_least(0, lr=lr, weight_decay=weight_decay, widening=widening)
        require_count(2, samples=samples)
        self.save_hyperparameters(ignore=CODE, logger=False)
        if recipe is not None and not isinstance(recipe, Recipe):
            require_one_of(tuple(RECIPES), recipe=recipe)
            recipe = RECIPES[recipe]
        if lr is not None:
            self.lr = float(lr)
        self.anneal, self.widening, self.samples = anneal, widening, samples
        for name, make in ("optimizer", optimizer), ("scheduler", scheduler):
            if make is not None and not callable(make):
                raise InputError(
                    f"{name} must be a class or a function that makes one, got {make!r}"
                )
        if bounds is not None:
            as_limits(bounds)
        self.bounds = bounds
        self.make_optimizer, self.make_scheduler = optimizer, scheduler
        self.recipe_options: dict[str, Any] = {"dither": dither, "hold_out": hold_out}
        self.recipe_options |= {"piles": piles, "warp": warp}
        # In a list, so that this template is not registered as a submodule.
        self._chosen, self._encoder, self.encoded = recipe, [encoder], encoder is not None
        self.regulariser, self.course = Regulariser(float(weight_decay)), Course()
        self.layout: Layout | None = None
        self.fitted, self._loss_count = False, 0
        self._loss_sum: Tensor | float = 0.0

    # What a subclass defines, or may.

    @abstractmethod
    def build(self, inputs: int, outputs: int) -> None:
        """Create the layers for K `inputs` and D `outputs`."""

    @abstractmethod
    def members(self, x: Tensor) -> Members:
        """The members' distributions of standardised targets, given the features x (B, K)."""

    def loss(self, members: Members, y: Tensor) -> Tensor:
        """Each member's loss (M, B) on standardised targets (B, D)."""
        return -members.log_prob(y)

    def make_posterior(self, outputs: int) -> Posterior:
        if self.recipe.widening is None:
            return Posterior()
        # It also judges a fit, which `widening=0` must not change.
        return Widening(outputs, self.widening or 1.0, self.recipe.widening, self.gaussian)

    def predictive_members(self, x: Tensor) -> Members:
        return self.posterior(self.members(x), x) if self.widening else self.members(x)

    def default_lr(self, recipe: Recipe) -> float:
        return recipe.pace.lr

    # What follows from the layout.

    @property
    def recipe(self) -> Recipe:
        return self.layout.recipe if self.layout else self._chosen or PLAIN

    @property
    def pace(self) -> Pace:
        return self.recipe.pace

    @property
    def sizes(self) -> tuple[int, int] | None:
        return (self.layout.x.shape[0], self.layout.y.shape[0]) if self.layout else None

    @property
    def forms(self) -> tuple[Form, Form]:
        if not self.fitted or self.layout is None:
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted: call Trainer().fit(model, data), "
                "or load a checkpoint"
            )
        return self.layout.x, self.layout.y

    @property
    def bounded(self) -> bool:
        return self.y_transform.bounds.any

    @property
    def built_in(self) -> bool:
        """Whether its class is one of this package's."""
        return type(self).__module__.startswith("nf_uncertainty.")

    @property
    def memorises(self) -> bool:
        """Whether it learns rows by heart if it sees them for long, and never gets over it."""
        return False

    @default
    def lr(self) -> float:
        return self.default_lr(self.recipe)

    @default
    def restarts(self) -> bool:
        """Whether active learning starts it afresh each time that the rows have doubled."""
        return self.memorises

    @default
    def round_steps(self) -> tuple[int, int]:
        """Optimizer steps in the first round of active learning, and in each later one."""
        pace, outputs = self.pace, self.sizes[1] if self.sizes else 1
        share = 2 if pace.many_outputs and outputs >= pace.many_outputs else 1
        return pace.first_steps // share, pace.round_steps // share

    def assemble(self, layout: Layout) -> None:
        """Create the parts, unless they exist. Weights of another recipe need them anew."""
        layout = replace(layout, recipe=layout.recipe.with_options(self.recipe_options))
        layout.require_encoder(self.encoded)
        before, self.layout = self.layout, layout
        if before and (before.recipe, before.paired) == (layout.recipe, layout.paired):
            return
        inputs, (outputs,) = layout.features, layout.y.shape
        self.x_transform = layout.input_transform(self._encoder[0], self.dtype)
        self.y_transform = layout.target_transform(self.bounds)
        self.posterior = self.make_posterior(outputs)
        self.regulariser.settings, self.regulariser.inputs = layout.recipe.regulariser, inputs
        with turn():
            self.build(inputs, outputs)
        if self.dtype == torch.float64:
            self.double()
        self.to(self.device)

    # The way of a row through the parts.

    @without_autocast
    def mixture(self, x: Tensor) -> Mixture:
        require_fine(self)
        x, targets = x.to(self.device), self.y_transform
        members = self.predictive_members(self.x_transform(x, self.dtype))
        double = targets.scaler.was_double or torch.float64 in (x.dtype, self.dtype)
        outer = torch.float64 if double else torch.float32
        units = Units(targets.center(x), targets.scale, members.loc.dtype, outer)
        return Mixture(members, units, targets.bounds.limits if self.bounded else None)

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        """What the members see (B, K) of checked inputs, in evaluation."""
        with evaluating(self):
            return self.x_transform(x.to(self.device), self.dtype)

    def standard(self, rows: Rows) -> Rows:
        """The features, and standardised targets as they may have been before recording."""
        y = self.y_transform.bounds.freed(rows.y, dither(rows.y, self.regulariser.step))
        y = self.y_transform(rows.x, y)
        return Rows(self.x_transform(rows.x, self.dtype), y.to(self.dtype))

    @torch.no_grad()
    def evidence(self, rows: Rows) -> Evidence:
        with evaluating(self):
            x, y = self.standard(rows)
            return Evidence(self.members(x), x, y)

    def batch_loss(self, batch: Rows, hidden: Tensor | None = None) -> Tensor:
        """The mean loss when each member draws its own rows from `batch`, but for `hidden` ones."""
        return bagged_loss(
            lambda x, y: self.loss(self.members(x), y),
            self.standard(batch),
            hidden,
            self,
            members=self._bags,
            separable=self.separable,
            size=self.chunk_rows(PIECE_ROWS / max(self._bags / USUAL_MEMBERS, 1) / self.bulk),
        )

    @property
    def _bags(self) -> int:
        return self.member_count if self.resamples else 1

    # What the parts read off the training rows. `Course` calls these.

    def adapt(self, rows: Rows, kept: Rows, count: int, keep_scaling: bool = False) -> None:
        """Prepare for `count` training rows: these `rows`, or a stream that they are a sample of.

        Args:
            kept: Those of the rows that are not held out.
        """
        # Even a slight change of scaling spoils a fit that a trend has made precise.
        if not keep_scaling and not (self.y_transform.holds(rows) and self.scaling_suits(rows)):
            self.rescale(rows)
        self.y_transform.bounds.fit(rows)
        self.regulariser.note(rows.y, count)
        self.observe(kept, count * len(kept.x) // len(rows.x))

    def rescale(self, rows: Rows) -> None:
        """Fit all that stands between the user's units and the networks."""
        self.x_transform.fit(rows.x)
        self.y_transform.fit(rows)

    def scaling_suits(self, rows: Rows) -> bool:
        return self.x_transform.suits(rows.x) and self.y_transform.suits(rows)

    def observe(self, rows: Rows, count: int) -> None:
        """Take note of the rows that it is about to train on."""
        self.posterior.observe(self.features(thinned(rows.x, MAX_ROWS)), count)

    def learned(self) -> dict[str, Tensor]:
        """The entries of its state that training and calibration change."""
        calibrated = {f"posterior.{k}": v for k, v in self.posterior.calibrated().items()}
        inputs = self.x_transform.state_dict(prefix="x_transform.")
        return dict(self.named_parameters()) | inputs | calibrated

    def start_round(self, x: Tensor, y: Tensor) -> None:
        """Train on these rows for exactly one epoch. `ActiveLearning` calls this every round."""
        self.course.start_round(self.trainer, self, Rows(x, y).to(self.device))

    # Lightning's hooks.

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None:
            guard.attach(trainer)
        # A fit stops by itself. No hook runs before Lightning turns "no limit" into 1000 epochs.
        if trainer is not None and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1

    def setup(self, stage: str) -> None:
        preparation.prepare(self.trainer)
        if stage != "fit":
            return
        data, module = read(self.trainer), self.trainer.datamodule
        if self.layout is None:
            self.assemble(Layout.of(data, module, self._chosen, self._encoder[0]))
            # An encoder's lazy layers get their weights in its first call.
            self.features(data.rows.x[:2])
        else:
            self.layout.require_shapes(*data.forms)
            self.layout.require_names(*data.forms)
        self.course.join(self.trainer, data)
        self.train()

    def configure_optimizers(self) -> Any:
        if self.make_optimizer is None:
            optimizer = optimizers.built_in(self, self.lr, self.pace.soap, self.x_transform)
        else:
            optimizer = self.make_optimizer(self.parameters())
            for group in optimizer.param_groups:
                group["lr"] = vars(self).get("lr", group["lr"])
        if self.make_scheduler is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": self.make_scheduler(optimizer)}

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val is None:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
        else:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def on_train_start(self) -> None:
        if self.course not in self.trainer.callbacks:
            # `lr_find` trains without the callbacks.
            rows = self.course.data.rows.to(self.device)
            self.adapt(rows, rows, self.course.data.count)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        rows = as_batch(batch)
        loss = self.batch_loss(rows, self.course.hidden(self, rows, self._bags))
        self._loss_sum, self._loss_count = self._loss_sum + loss.detach(), self._loss_count + 1
        return loss

    def on_train_epoch_end(self) -> None:
        if self._loss_count and not self.trainer.barebones:
            loss = self._loss_sum / self._loss_count + self.y_transform.scale.log().sum()
            self.log("train_loss", loss.float(), sync_dist=True)
        self._loss_sum, self._loss_count = 0.0, 0

    def teardown(self, stage: str) -> None:
        self.eval()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.describe(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        resuming = self._trainer is not None and self.trainer.state.fn == "fit"
        saving.take_over(self, checkpoint, resuming)

    def get_extra_state(self) -> Tensor:
        layout = self.layout and asdict(self.layout)
        return checkpoints.packed({"layout": layout, "fitted": self.fitted})

    def set_extra_state(self, state: Tensor) -> None:
        saved = checkpoints.unpacked(state)
        if saved["layout"] is not None:
            layout = Layout.from_plain(saved["layout"])
            (self.layout or layout).require_shapes(layout.x, layout.y)
            self.assemble(layout)
        self.fitted = saved["fitted"]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """The parts must exist before torch looks for their weights."""
        own = saving.migrated_part(state, prefix, dict(self.hparams))
        if checkpoints.LAYOUT in own:
            self.set_extra_state(own[checkpoints.LAYOUT])
        super()._load_from_state_dict(state, prefix, *args)
