"""A model as its user sees it: checked inputs, the user's units and bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from nf_uncertainty.distributions import Mixture, Prediction, quadrature
from nf_uncertainty.distributions.bijections import Units
from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import (
    InputError,
    NotFittedError,
    require_at_least,
    require_count,
    require_one_of,
)
from nf_uncertainty.metrics.evaluation import RowScores, truth_scores
from nf_uncertainty.models.recipes import PLAIN, RECIPES, Recipe, RecipeName, recipe_for, recipe_of
from nf_uncertainty.networks.features import Trend
from nf_uncertainty.networks.mlp import evaluating
from nf_uncertainty.networks.scaling import Scaler
from nf_uncertainty.posterior.widening import Widening
from nf_uncertainty.runtime.arrays import Array, Rows, as_rows, as_table
from nf_uncertainty.runtime.limits import require_within
from nf_uncertainty.runtime.precision import require_fine, without_autocast
from nf_uncertainty.runtime.seeding import seeded, turn
from nf_uncertainty.runtime.threads import settle, side_by_side

# Chunks of about this many numbers stay in a CPU's cache. A GPU wants far larger ones.
CHUNK = 2**18
MAX_CHUNK_ROWS = 4096
MAX_MEMBER_ROWS = 20 * MAX_CHUNK_ROWS
GPU_FACTOR = 32
FAR = 1e6

# glibc keeps freed memory up to twice the largest block that it has seen freed. Without this one,
# it hands each chunk's memory back, and page faults take longer than the arithmetic.
torch.empty(31 * 2**20, dtype=torch.uint8)


class PredictiveModel(LightningModule, ABC):
    """The part of `UncertaintyModel` that predicts, validates and tests."""

    member_count = 1
    """M, the number of members that `members` returns."""
    gaussian = True
    """Whether its members must stay Gaussians, and so get no heavy tails."""
    points = quadrature.FINE
    """Points per member and row that its moments take, which sizes the chunks."""
    bulk = 1.0
    """The memory that `members` itself takes for each member, row and output, in such points."""
    thread_safe = False
    """Whether several threads may call `members` at once in evaluation."""

    def __init__(self, widening: float, samples: int | None, recipe: RecipeName | None) -> None:
        super().__init__()
        if recipe is not None:
            require_one_of(tuple(RECIPES), recipe=recipe)
        self._chosen = RECIPES[recipe] if recipe else None
        self.recipe = self._chosen or PLAIN
        require_at_least(0, widening=widening)
        require_count(2, samples=samples)
        self.widening, self.samples = widening, samples
        self.sizes: tuple[int, int] | None = None
        self.fitted = False
        self.compare_in_base = True

    @property
    def built_in(self) -> bool:
        """Whether its class is one of this package's."""
        return type(self).__module__.startswith("nf_uncertainty.")

    @abstractmethod
    def build(self, inputs: int, outputs: int) -> None:
        """Create the layers for K `inputs` and D `outputs`."""

    @abstractmethod
    def members(self, x: Tensor) -> Members:
        """The members' distributions of standardised targets, given standardised x (B, K)."""

    def forward(self, x: Array) -> Mixture:
        """The predictive distribution at x (B, K). Unlike the methods below, it keeps gradients."""
        with evaluating(self):
            return self._mixture(as_table("x", x, self.fitted_sizes()[0]))

    def log_prob(self, x: Array, y: Array) -> Tensor:
        """The log density (B,) of each target y (B, D) given its x."""
        rows = as_rows(x, y, self.fitted_sizes())
        return torch.cat(self._in_chunks(Mixture.log_prob, 1, *rows))

    def sample(self, x: Array, n: int = 1) -> Tensor:
        """`n` draws (n, B, D) for each row of x."""
        require_count(1, n=n)
        return torch.cat(
            self._in_chunks(lambda p: p.rsample((n,)), n / self.member_count, x, random=True), 1
        )

    def aleatoric(self, x: Array) -> Tensor:
        """The noise (B,) in nats: the members' mean entropy, in the units of y."""
        points = quadrature.for_entropy(self.member_count) if self.points > 1 else 1
        return torch.cat(self._in_chunks(Mixture.aleatoric, points, x))

    def epistemic(self, x: Array) -> Tensor:
        """The ignorance (B,) in nats: total less aleatoric entropy. It has no unit."""
        points: float = (
            self.samples or quadrature.for_information(self.member_count) * self.member_count
        )

        def score(mixture: Mixture) -> Tensor:
            return mixture.epistemic(in_base=self.compare_in_base, samples=self.samples)

        if self.compare_in_base:
            # A point that passes no flow needs a fraction of the memory, and ours none per output.
            points /= 5 * (1 if self.samples else self.fitted_sizes()[1])
        return torch.cat(self._in_chunks(score, points, x))

    def disagreement(self, x: Array) -> Tensor:
        """The squared spread of the members (B,) in units of their noise. It never saturates."""

        def score(mixture: Mixture) -> Tensor:
            members = mixture.standard
            return (members.spread / members.noise.square().mean(0)).sum(-1) * (len(members) > 1)

        return torch.cat(self._in_chunks(score, 1, x))

    def predict(self, x: Array, quantiles: Sequence[float] = (0.05, 0.95)) -> Prediction:
        """The mean, the split standard deviation and the quantiles of each output."""
        levels = torch.as_tensor(quantiles, dtype=torch.float64).flatten().tolist()
        # Bisection takes many small operations, which need far more rows at a time than moments.
        apart = levels and not self.gaussian and self.fitted_sizes()[1] == 1
        shared = () if apart else levels
        parts = self._in_chunks(lambda p: p.summary(shared), max(self.points, len(levels)), x)
        found = Prediction(*(torch.cat(field, -2) for field in zip(*parts, strict=True)))
        if not apart:
            return found
        limits = self._in_chunks(lambda p: p.quantiles(levels), len(levels), x)
        return found._replace(quantiles=torch.cat(limits, -2))

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        if self.trainer.sanity_checking or self.trainer.barebones:
            return
        loss = -self.log_prob(*batch).mean()
        self.log("val_loss", loss, batch_size=len(batch[0]), prog_bar=True, sync_dist=True)

    def on_test_epoch_start(self) -> None:
        labelled = getattr(self.trainer.datamodule, "labelled", None)  # type: ignore[attr-defined]
        self._scores = RowScores(labelled.y if labelled else None)

    def test_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        with seeded(batch_idx, device=self.device):
            self._scores.update(self, as_rows(batch[0], batch[1], self.fitted_sizes()))

    def on_test_epoch_end(self) -> None:
        scores = self._scores.compute()
        if truth := getattr(self.trainer.datamodule, "truth", None):  # type: ignore[attr-defined]
            with seeded(0, 0, device=self.device):
                scores = truth_scores(self, truth, self.device) | scores
        self.log_dict({name: float(value) for name, value in scores.items()})

    def predict_step(self, batch: Tensor | Sequence[Tensor], batch_idx: int = 0) -> Prediction:
        return self.predict(batch if isinstance(batch, Tensor) else batch[0])

    def predictive_members(self, x: Tensor) -> Members:
        """`members` as they predict: after `Widening`."""
        members = self.members(x)
        return self.widener(members, x) if self.widening else members

    def observe(self, x: Tensor, y: Tensor) -> None:
        """Take note of the standardised training rows, before training on them."""
        if self.widening:
            self.widener.fit(x)

    def rescale(self, rows: Rows) -> None:
        """Fit all that stands between the user's units and the networks."""
        self.x_scaler.fit(rows.x)
        if self.trend is not None:
            self.trend.fit(*rows)
        self.y_scaler.fit(rows.y, self._trend(rows.x))

    def chunk_rows(self, on_cpu: float) -> int:
        """How many rows to handle at a time on this device."""
        return max(1, int(on_cpu * (1 if self.device.type == "cpu" else GPU_FACTOR)))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        inputs, outputs = (len(state_dict[f"{name}_scaler.center"]) for name in "xy")
        self._ensure_built(inputs, outputs, recipe_of(state_dict))
        if self.widener.error is not None:
            # Before format 4, Gaussians had no floor.
            state_dict = {"widener.error": torch.zeros(outputs), **state_dict}
        result = super().load_state_dict(state_dict, *args, **kwargs)
        self.fitted = True
        return result

    def _build_for(self, rows: Rows, data: object = None) -> None:
        recipe = self.recipe if self.sizes else self._chosen or recipe_for(rows, data)
        self._ensure_built(rows.x.shape[1], rows.y.shape[1], recipe)

    def _ensure_built(self, inputs: int, outputs: int, recipe: Recipe) -> None:
        """Build once, or again if weights that were saved under another recipe are coming."""
        if self.sizes not in (None, (inputs, outputs)):
            assert self.sizes is not None
            raise InputError(
                f"the model has {self.sizes[0]} inputs and {self.sizes[1]} outputs, "
                f"but got {inputs} and {outputs}"
            )
        if self.sizes is None or recipe != self.recipe:
            require_within(inputs=inputs, outputs=outputs)
            self.recipe = recipe
            self.x_scaler, self.y_scaler = Scaler(inputs), Scaler(outputs)
            self.trend = Trend(outputs) if self.recipe.refined else None
            self.widener = Widening(outputs, self.widening, recipe, self.gaussian)
            with turn():
                self.build(inputs, outputs)
            if self.dtype == torch.float64:
                self.double()
            self.to(self.device)
            self.sizes = inputs, outputs

    def fitted_sizes(self) -> tuple[int, int]:
        """K and D."""
        if not self.fitted or self.sizes is None:
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted: call Trainer().fit(model, data), "
                "or load a checkpoint"
            )
        return self.sizes

    def _scaling_suits(self, rows: Rows) -> bool:
        """Whether a refined model can keep it. Even a slight change spoils a precise fit."""
        return self.trend is not None and self.trend.suits(*rows) and self._scalers_suit(rows)

    def _scalers_suit(self, rows: Rows) -> bool:
        return self.x_scaler.suits(rows.x) and self.y_scaler.suits(rows.y, self._trend(rows.x))

    def _standard_x(self, x: Tensor) -> Tensor:
        # Beyond this bound nothing is known anyway, and squares would overflow.
        return self.x_scaler(x).clamp(-FAR, FAR).to(self.dtype)

    def _standard(self, rows: Rows) -> Rows:
        y = self.y_scaler(rows.y if self.trend is None else rows.y - self._trend(rows.x))
        return Rows(self._standard_x(rows.x), y.to(self.dtype))

    def _trend(self, x: Tensor) -> Tensor | float:
        if self.trend is None:
            return 0.0
        center, reach = self.x_scaler.center, FAR * self.x_scaler.scale
        return self.trend(x.double().clamp(center - reach, center + reach))

    @without_autocast
    def _mixture(self, x: Tensor) -> Mixture:
        require_fine(self)
        x = x.to(self.device)
        members = self.predictive_members(self._standard_x(x))
        double = self.y_scaler.was_double or torch.float64 in (x.dtype, self.dtype)
        outer = torch.float64 if double else torch.float32
        center = self.y_scaler.center + self._trend(x)
        return Mixture(members, Units(center, self.y_scaler.scale, members.loc.dtype, outer))

    @without_autocast
    def _in_chunks(
        self,
        function: Callable[..., Any],
        points: float,
        x: Array,
        *rest: Tensor,
        random: bool = False,
    ) -> list[Any]:
        """Apply `function` to the mixture of each chunk of x, and the same chunk of `rest`.

        Args:
            points: How many points `function` evaluates for each member and row.
            random: Whether it draws random numbers, so that the chunks' order matters.
        """
        settle()
        inputs, outputs = self.fitted_sizes()
        table = as_table("x", x, inputs)
        numbers = max(points, self.bulk) * self.member_count * outputs
        most = min(MAX_CHUNK_ROWS, MAX_MEMBER_ROWS / self.member_count)
        rows = self.chunk_rows(min(CHUNK / numbers, most))
        chunks = list(zip(*(values.split(rows) for values in (table, *rest)), strict=True))

        @torch.no_grad()
        def apply(chunk: tuple[Tensor, ...]) -> Any:
            return function(self._mixture(chunk[0]), *chunk[1:])

        with evaluating(self):
            if random or self.device.type != "cpu" or not self.thread_safe:
                return list(map(apply, chunks))
            return side_by_side(apply, chunks)
