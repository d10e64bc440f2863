"""All that users ask of a fitted model, derived from its predictive `Mixture`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from nf_uncertainty.distributions import Mixture, Prediction, quadrature
from nf_uncertainty.errors import require_count
from nf_uncertainty.metrics.evaluation import RowScores, truth_scores
from nf_uncertainty.runtime.arrays import Array, Form, as_rows
from nf_uncertainty.runtime.chunks import CHUNK, in_chunks, rows_on
from nf_uncertainty.runtime.modules import evaluating
from nf_uncertainty.runtime.precision import without_autocast
from nf_uncertainty.runtime.seeding import seeded

MAX_CHUNK_ROWS = 4096
MAX_MEMBER_ROWS = 20 * MAX_CHUNK_ROWS


class PredictiveModel(LightningModule, ABC):
    """Gives `mixture` checked inputs and bounded memory. It knows nothing of parts or training."""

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

    samples: int | None = None
    """If set, the epistemic term is estimated as the paper does, from this many draws."""
    compare_in_base = True
    """Whether members that share a flow are compared before it."""

    @property
    @abstractmethod
    def forms(self) -> tuple[Form, Form]:
        """What its inputs and targets look like. Only a fitted model knows."""

    @property
    @abstractmethod
    def bounded(self) -> bool:
        """Whether its predictions are clipped."""

    @abstractmethod
    def mixture(self, x: Tensor) -> Mixture:
        """The predictive distribution at checked inputs, in the user's units."""

    def fitted_sizes(self) -> tuple[int, int]:
        """K and D. For rows of any shape, K is the length of their first axis."""
        x, y = self.forms
        return x.shape[0], y.shape[0]

    def forward(self, x: Array) -> Mixture:
        """The predictive distribution at x (B, K). Unlike the methods below, it keeps gradients."""
        with evaluating(self):
            return self.mixture(self.forms[0].read("x", x))

    def log_prob(self, x: Array, y: Array) -> Tensor:
        """The log density (B,) of each target y (B, D) given its x."""
        return torch.cat(self._in_chunks(Mixture.log_prob, 1, *as_rows(x, y, self.forms)))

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
        apart = self.fitted_sizes()[1] == 1 and levels and not self.gaussian
        shared = () if apart else levels
        points = max(self.points, len(levels), quadrature.FINE * self.bounded)
        parts = self._in_chunks(lambda p: p.summary(shared), points, x)
        found = Prediction(*(torch.cat(field, -2) for field in zip(*parts, strict=True)))
        if not apart:
            return found
        limits = self._in_chunks(lambda p: p.quantiles(levels), len(levels), x)
        return found._replace(quantiles=torch.cat(limits, -2))

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if self.trainer.sanity_checking or self.trainer.barebones:
            return
        loss = -self.log_prob(*self._arranged(batch)).mean()
        self.log("val_loss", loss, batch_size=len(batch[0]), prog_bar=True, sync_dist=True)

    def on_test_epoch_start(self) -> None:
        labelled = getattr(self.trainer.datamodule, "labelled", None)  # type: ignore[attr-defined]
        loaders = self.trainer.num_test_batches
        self._scores = [RowScores(labelled.y if labelled else None) for _ in loaders]

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        x, y = self._arranged(batch)
        with seeded(batch_idx, device=self.device):
            self._scores[dataloader_idx].update(self, as_rows(x, y, self.forms))

    def on_test_epoch_end(self) -> None:
        if truth := getattr(self.trainer.datamodule, "truth", None):  # type: ignore[attr-defined]
            with seeded(0, 0, device=self.device):
                known = truth_scores(self, truth, self.device)
            self.log_dict({name: float(value) for name, value in known.items()})
        for index, scores in enumerate(self._scores):
            suffix = f"/dataloader_idx_{index}" if len(self._scores) > 1 else ""
            named = {name + suffix: value for name, value in scores.compute().items()}
            self.log_dict(named, add_dataloader_idx=False)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Prediction:
        return self.predict(batch if isinstance(batch, Tensor) else self._arranged(batch)[0])

    def _arranged(self, batch: Any) -> Any:
        """A batch of the data module, whose columns may have the model's names in another order."""
        data = self._trainer and self.trainer.datamodule  # type: ignore[attr-defined]
        if (given := getattr(data, "forms", None)) is None:
            return batch[:2]
        sides = zip("xy", self.forms, batch, given, strict=False)
        return [own.arranged(name, rows, form) for name, own, rows, form in sides]

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this one forty times in a step, and torch's checks then take a twentieth.
        (object if name == "_current_fx_name" else LightningModule).__setattr__(self, name, value)

    def chunk_rows(self, on_cpu: float) -> int:
        """How many rows to handle at a time on this device."""
        return rows_on(self.device, on_cpu)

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
        table, outputs = self.forms[0].read("x", x), self.fitted_sizes()[1]

        def apply(x: Tensor, *rest: Tensor) -> Any:
            return function(self.mixture(x), *rest)

        with evaluating(self):
            if torch.compiler.is_compiling():
                # One graph then serves any number of rows.
                with torch.no_grad():
                    return [apply(table, *rest)]
            numbers = max(points, self.bulk) * self.member_count * outputs
            most = min(MAX_CHUNK_ROWS, MAX_MEMBER_ROWS / self.member_count)
            rows = self.chunk_rows(min(CHUNK / numbers, most))
            threads = self.thread_safe and not random and self.device.type == "cpu"
            return in_chunks(apply, (table, *rest), rows, threads)
