"""The exact Gaussian process."""

from typing import Any

import torch
from torch import Tensor

from nf_uncertainty.distributions.members import HALF_LOG_TAU, Members
from nf_uncertainty.errors import DivergedError, InputError
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.models.recipes import Recipe, RecipeName
from nf_uncertainty.networks.bounds import Limits
from nf_uncertainty.posterior import Posterior
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.modules import Stored, default
from nf_uncertainty.runtime.precision import KeepsFloat64
from nf_uncertainty.training.optimizers import OptimizerFactory, SchedulerFactory

MAX_CELLS = 2 * 10**8
STEP_ROWS = 512
MIN_NOISE = 1e-6
USUAL_NOISE = 0.3


class GP(KeepsFloat64, UncertaintyModel):
    """An exact GP for each output, with a constant mean and an RBF kernel, in float64.

    Its latent variance is the ignorance, so epistemic is Σ ½ log(1 + latent / noise variance).
    A step on the hyperparameters takes at most 512 random rows; the posterior takes all.
    """

    round_steps = (100, 5)
    fit_steps = 150

    def __init__(
        self,
        lr: float | None = None,
        anneal: bool = True,
        recipe: RecipeName | Recipe | None = None,
        optimizer: OptimizerFactory | None = None,
        scheduler: SchedulerFactory | None = None,
        bounds: Limits | None = None,
        piles: bool | None = None,
        warp: bool | None = None,
    ) -> None:
        own: dict[str, Any] = {"optimizer": optimizer, "scheduler": scheduler}
        own |= {"bounds": bounds, "piles": piles, "warp": warp}
        super().__init__(lr=lr, anneal=anneal, widening=0.0, recipe=recipe, **own)
        self.recipe_options |= {"dither": False, "hold_out": False}
        self._factors: tuple[Tensor, Tensor, Tensor] | None = None

    def default_lr(self, recipe: Recipe) -> float:
        return 0.2

    def make_posterior(self, outputs: int) -> Posterior:
        """`members` is exact, and needs nothing added."""
        return Posterior()

    def build(self, inputs: int, outputs: int) -> None:
        import gpytorch as gp

        batch = torch.Size([outputs])
        self.train_x, self.train_y = Stored(torch.float64), Stored(torch.float64)
        self.mean = gp.means.ConstantMean(batch_shape=batch).double()
        rbf = gp.kernels.RBFKernel(ard_num_dims=inputs, batch_shape=batch)
        self.kernel = gp.kernels.ScaleKernel(rbf, batch_shape=batch).double()
        floor = gp.constraints.GreaterThan(MIN_NOISE)
        self.likelihood = gp.likelihoods.GaussianLikelihood(
            batch_shape=batch, noise_constraint=floor
        )
        self.likelihood.double().noise = USUAL_NOISE
        rbf.lengthscale = 0.5 * inputs**0.5

    @default
    def bulk(self) -> float:
        # Each row has a covariance with every training row.
        return max(1, len(self.train_x.rows) / 4)

    def require_room(self, rows: int, outputs: int) -> None:
        if rows**2 * outputs > MAX_CELLS:
            limit = int((MAX_CELLS / outputs) ** 0.5)
            raise InputError(f"GP takes at most {limit} rows with {outputs} output(s), got {rows}")

    def observe(self, rows: Rows, count: int) -> None:
        self.require_room(*rows.y.shape)
        x, y = self.standard(rows)
        self.train_x.set(x)
        self.train_y.set(y)
        self._factors = None

    def batch_loss(self, batch: Rows, hidden: Tensor | None = None) -> Tensor:
        """The negative log marginal likelihood per row. It is joint, so `batch` has no part."""
        x, y = self.train_x.rows, self.train_y.rows
        rows = torch.randperm(len(x), device=x.device)[:STEP_ROWS]
        # Without log-normal priors, a few rows are often fitted exactly, with no noise at all.
        noise = (self.likelihood.noise / USUAL_NOISE).log()
        lengths = (self.kernel.base_kernel.lengthscale / x.shape[1] ** 0.5).log() / 2
        prior = (noise.square().sum() + lengths.square().sum()) / 2
        return self._surprise(x[rows], y[rows]) / len(rows) + prior / len(x)

    def members(self, x: Tensor) -> Members:
        root, whitened = self._cached_factor()
        x = x.double()
        cross = self._covariance(self.train_x.rows, x)
        explained = torch.linalg.solve_triangular(root, cross, upper=False)
        loc = self.mean(x) + (whitened.mT @ explained).squeeze(1)
        latent = (self.kernel.outputscale[:, None] - explained.square().sum(1)).clamp_min(0)
        return Members(loc.T[None], self.likelihood.noise.sqrt().T, ignorance=latent.T)

    def _surprise(self, x: Tensor, y: Tensor) -> Tensor:
        """-log p(y | x), with the gradient of Rasmussen and Williams' Eq. 5.9.

        That is twice as fast as autograd through the kernel and its Cholesky factor.
        """
        with torch.no_grad():
            covariance = self._covariance(x, x)
            root, whitened = self._factor(covariance.clone(), x, y)
            log_det = root.diagonal(dim1=1, dim2=2).log().sum()
            value = whitened.square().sum() / 2 + log_det + y.numel() * HALF_LOG_TAU
            alpha = torch.linalg.solve_triangular(root.mT, whitened, upper=True)
            # The derivatives by each covariance, and by its logarithm.
            slopes = root.cholesky_inverse().baddbmm_(alpha, alpha.mT, beta=0.5, alpha=-0.5)
            by_noise = slopes.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
            by_log = covariance.mul_(slopes)
        # log k(a, b) = log scale - |a|² / 2 - |b|² / 2 + a · b, in units of the lengthscales.
        points = (x - x.mean(0)) / self.kernel.base_kernel.lengthscale
        own = self.kernel.outputscale.log()[:, None] - points.square().sum(2)
        linear = (by_log.sum(2) * own).sum() + (points * (by_log @ points)).sum()
        linear += (by_noise * self.likelihood.noise).sum() - (alpha[..., 0] * self.mean(x)).sum()
        return value + (linear - linear.detach())

    def _covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """The kernel (D, A, B). gpytorch's own call compares its arguments, which no graph can."""
        lengths, center = self.kernel.base_kernel.lengthscale, a.mean(0)
        a, b = (a - center) / lengths, (b - center) / lengths
        halves = (a.square().sum(2, keepdim=True) + b.square().sum(2)[:, None]) / -2
        return (
            torch.baddbmm(halves, a, b.mT).clamp_max(0).exp()
            * self.kernel.outputscale[:, None, None]
        )

    def _factor(self, covariance: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """L with L Lᵀ = K + σ² I, and L⁻¹ (y - mean). It adds σ² I to `covariance` in place.

        gpytorch's own solver would turn to random iterations above 800 rows.
        """
        covariance.diagonal(dim1=1, dim2=2).add_(self.likelihood.noise)
        root, failed = torch.linalg.cholesky_ex(covariance)
        if not torch.compiler.is_compiling() and failed.any():
            raise DivergedError("the kernel matrix is not positive definite")
        residual = (y.T - self.mean(x))[..., None]
        return root, torch.linalg.solve_triangular(root, residual, upper=False)

    def _cached_factor(self) -> tuple[Tensor, Tensor]:
        x, y = self.train_x.rows, self.train_y.rows
        if torch.compiler.is_compiling():
            # A graph cannot tell whether the weights have changed.
            return self._factor(self._covariance(x, x), x, y)
        key = torch.cat([parameter.detach().flatten() for parameter in self.parameters()])
        cached = self._factors
        if cached is None or cached[0].device != key.device or not cached[0].equal(key):
            # Tensors made in inference mode could not take part in a later backward pass.
            with torch.inference_mode(False), torch.no_grad():
                cached = self._factors = key, *self._factor(self._covariance(x, x), x, y)
        return cached[1], cached[2]

    def _load_from_state_dict(self, *args: Any) -> None:
        self._factors = None
        super()._load_from_state_dict(*args)
