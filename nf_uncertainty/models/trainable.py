"""What one training step of a model does."""

import torch
from torch import Tensor

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError
from nf_uncertainty.models.predictor import PredictiveModel
from nf_uncertainty.models.recipes import default
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.training import preparation as training
from nf_uncertainty.training.recording import dither, recording_step
from nf_uncertainty.training.regulariser import Regulariser

MAX_GRADIENT_NORM = 5.0
PIECE_ROWS, USUAL_MEMBERS = 2048, 5


class TrainableModel(PredictiveModel):
    """The part of `UncertaintyModel` that has its loss and its optimizer."""

    resamples = True
    """Whether `members` gives all members in training too, so that each can draw its own rows."""
    separable = False
    """Whether `members` also takes x (M, B, K) in training, with other rows for each member."""
    dithers = True
    """Whether targets on a grid are spread over their recording step."""

    regulariser: Regulariser
    train_count = 0
    _step: Tensor | None = None

    @default
    def lr(self) -> float:
        return self.recipe.lr

    def loss(self, members: Members, y: Tensor) -> Tensor:
        """Each member's loss (M, B) on standardised targets (B, D)."""
        return -members.log_prob(y)

    def batch_loss(self, batch: Rows, held_out: Tensor | None = None) -> Tensor:
        """The mean loss when each member draws its own rows from `batch`, with replacement."""
        x, y = self._standard(self._dithered(batch))
        draws = self.member_count if self.resamples else 1
        size = self.chunk_rows(PIECE_ROWS / max(draws / USUAL_MEMBERS, 1) / self.bulk)
        weights = training.bootstrap_counts(draws, x)
        if held_out is not None:
            weights = weights.masked_fill(held_out, 0)
        if len(x) > size and draws > 1 and self.separable:
            # Each member leaves over a third of a batch undrawn, and need not compute that part.
            weights, rows = training.without_zeros(weights)
            x, y, weights = x[rows], y[rows], weights * (rows.shape[1] / len(x))

        def loss_of(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
            losses = self.loss(self.members(x), y)
            if len(losses) != draws:
                raise InputError(f"set member_count = {len(losses)} on {type(self).__name__}")
            return (losses * weights.squeeze(-1)).mean()

        return training.in_pieces(loss_of, (x, y, weights[..., None]), self, size)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return training.optimizer(self, self.lr, self.recipe.refined)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val is None:
            training.clip_gradients(optimizer, MAX_GRADIENT_NORM)
        else:
            super().configure_gradient_clipping(
                optimizer, gradient_clip_val, gradient_clip_algorithm
            )

    def tune(self, optimizer: torch.optim.Optimizer, rate: float) -> None:
        """Set the next step's learning rate to the share `rate`, and its weight decay."""
        inputs = len(self.x_scaler.center)
        for group in optimizer.param_groups:
            group["lr"] = self.lr * rate
            group["weight_decay"] = self.regulariser.decay(
                self.train_count, inputs, group.get("decay", 1.0), self.recipe
            )

    def _note_step(self, rows: Rows) -> None:
        step = recording_step(rows.y)
        self._step = step if self.dithers and step.any() else None

    def _dithered(self, rows: Rows) -> Rows:
        return Rows(rows.x, dither(rows.y, self._step))
