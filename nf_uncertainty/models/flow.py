"""Berry and Meger's flow ensembles, and the single flow that they are compared with."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from nflows.transforms import Transform
from torch import Tensor, nn

from nf_uncertainty.distributions import Mixture, information, quadrature, quantiles
from nf_uncertainty.distributions.bijections import Affine, Bijection, Chain
from nf_uncertainty.distributions.members import Members, spread
from nf_uncertainty.errors import InputError, require_at_least, require_count, require_one_of
from nf_uncertainty.flows.couplings import Elementwise, SplineFlow
from nf_uncertainty.flows.splines import SPLINES
from nf_uncertainty.flows.transform import TransformFlow
from nf_uncertainty.models.ensemble import Ensemble
from nf_uncertainty.runtime.arrays import Array

MAX_BINS = 128
SHORTLIST = 10


class FlowEnsemble(Ensemble):
    """A conditional affine map around conditional splines.

    The affine map carries location, scale and the correlation between outputs. The splines add
    what is not Gaussian, and strong weight decay keeps them plain where data is thin.

    Args:
        spline: The kind of spline; the paper's is cubic.
        bins: Pieces in each spline.
        bound: Where the splines turn linear, in units of the affine map's scale.
        layers: Splines that each output passes through.
        transform: An nflows transform to use instead of the splines. It gets D features and the
            K standardised inputs as context, and is copied, not trained in place.
    """

    shares_flow: ClassVar[bool]
    gaussian = False

    def __init__(
        self,
        spline: Literal["rational_quadratic", "cubic"] = "rational_quadratic",
        bins: int = 8,
        bound: float = 5.5,
        layers: int = 1,
        transform: Transform | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_one_of(tuple(SPLINES), spline=spline)
        require_count(1, layers=layers, bins=bins)
        require_at_least(1, bound=bound)
        if not 2 <= bins <= MAX_BINS:
            raise InputError(f"bins must be from 2 to {MAX_BINS}, got {bins}")
        self.spline_settings = SPLINES[spline], bins, bound, layers
        # In a list, so that this template is not registered as a submodule.
        self._transform = [transform]
        self.compare_in_base = False
        self.separable = not self.shares_flow and transform is None
        self.thread_safe &= transform is None

    def build(self, inputs: int, outputs: int) -> None:
        spline, bins, _, layers = self.spline_settings
        # The affine map has a matrix of outputs × outputs for each member and row.
        self.bulk = max(1, outputs / 16)
        if outputs > 1:
            # Quantiles take as many points from few members as from many.
            self.points = max(quadrature.FINE, quantiles.POINTS // (2 * self.member_count))
        self.flow: nn.Module | None
        settings = self.recipe.flow
        if settings.knot_gain and outputs == 1 and self._transform[0] is None:
            # The splines' knots then come from the features that the mean has found.
            self.head = self.make_head(inputs, outputs, layers * spline.parameter_count(bins))
            self.flow = None
            return
        self.head = self.make_head(inputs, outputs, outputs * (outputs - 1) // 2)
        if (transform := self._transform[0]) is not None:
            copies = 1 if self.shares_flow else self.member_count
            self.flow = TransformFlow(transform, copies, inputs, outputs)
        else:
            decay = max(inputs, outputs**1.5) if settings.decay is None else settings.decay
            options: dict[str, Any] = {"output_gain": 0.01, "decay": decay}
            network = partial(self.network, units=[32, 32], shared=self.shares_flow, **options)
            self.flow = SplineFlow(inputs, outputs, network, *self.spline_settings, settings.shifts)

    def bend(self, x: Tensor, extra: Tensor) -> Bijection:
        """The map after the affine one, given the head's `extra` outputs (M, B, any)."""
        if self.flow is not None:
            return self.flow(x)
        spline, bins, bound, layers = self.spline_settings
        parts = (extra.mT * (self.recipe.flow.knot_gain or 0)).chunk(layers, -2)
        return Chain(*(Elementwise(partial(spline, raw, bins, bound), len(raw)) for raw in parts))

    def affine(self, loc: Tensor, scale: Tensor, below_diagonal: Tensor) -> Affine:
        outputs = loc.shape[-1]
        if outputs == 1:
            return Affine(loc, scale, blur=self.draw_blur(scale))
        mixing = torch.diag_embed(torch.ones_like(loc))
        row, column = torch.tril_indices(outputs, outputs, -1, device=loc.device)
        # States list velocities last, and noise reaches the positions through them.
        upper = self.recipe.flow.later_first
        (mixing.mT if upper else mixing)[..., row, column] = below_diagonal
        return Affine(loc, scale, mixing, self.draw_blur(scale), upper)

    def shortlist(self, x: Tensor, count: int) -> Tensor:
        """Positions of the rows among which the `count` highest `epistemic` scores should be."""
        if self.compare_in_base or self.samples:
            return torch.arange(len(x), device=x.device)
        return self._promising(_rough_epistemic, quadrature.ROUGH * self.member_count, x, count)

    def entropy_shortlist(self, x: Tensor, count: int, total: bool) -> Tensor:
        """As `shortlist`, for `aleatoric`, or for its sum with `epistemic` if `total`."""
        points = quadrature.for_rough_entropy(self.member_count)

        def score(mixture: Mixture) -> Tensor:
            members = mixture.standard
            noise = members.entropy(points).mean(0) - information.within_members(members)
            return noise + _rough_epistemic(mixture) if total else noise

        return self._promising(score, max(points, quadrature.ROUGH * self.member_count), x, count)

    def _promising(
        self, score: Callable[[Mixture], Tensor], points: int, x: Tensor, count: int
    ) -> Tensor:
        # Only couplings, which call a network for every point, make a first pass worth its cost.
        if self.fitted_sizes()[1] == 1:
            return torch.arange(len(x), device=x.device)
        rough = torch.cat(self._in_chunks(score, points, x))
        return rough.argsort(descending=True, stable=True)[: SHORTLIST * count]

    def loss(self, members: Members, y: Tensor) -> Tensor:
        settings = self.recipe.flow
        apart = settings.joint_outputs is not None and y.shape[-1] > settings.joint_outputs
        if not apart and not settings.gaussian_rows:
            return super().loss(members, y)
        affine, *splines = members.steps
        z, log_det = affine.to_base(y if y.dim() > 2 else y[None])
        plain = members.replace(flow=()).log_prob(z)
        if not apart:
            # On few rows, splines would take over the mean and the scale, and fit both worse.
            share = settings.gaussian_rows / (settings.gaussian_rows + self.regulariser.rows)
            return -(log_det + members.replace(flow=splines).log_prob(z).lerp(plain, share))
        # Gradients through many sharp splines drown those that place the mean. So the affine map
        # learns as if there were no splines, and they learn the shape of what it leaves.
        fixed = members.replace(
            loc=members.loc.detach(), noise=members.noise.detach(), flow=splines
        )
        return -(log_det + fixed.log_prob(z.detach()) + plain - plain.detach())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        splines = not any(key.startswith("flow.transforms.") for key in checkpoint["state_dict"])
        if splines != (self._transform[0] is None):
            raise InputError(
                "the checkpoint was trained with the built-in splines, not a transform"
                if splines
                else "the checkpoint was trained with your own transform: pass it as transform="
            )


class NflowsBase(FlowEnsemble):
    """Members differ in their Gaussian base and share one flow.

    The flow's affine map is that of the mean member, so the bases hold how each member departs
    from it.

    Args:
        space: Where to compare the members. The result is the same, and `base` is faster.
    """

    shares_flow = True

    def __init__(self, space: Literal["base", "output"] = "base", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_one_of(("base", "output"), space=space)
        self.compare_in_base = space == "base"

    def members(self, x: Tensor) -> Members:
        loc, scale, extra = self.head(x)
        middle = [each.mean(0, keepdim=True) for each in (loc, scale, extra)]
        affine = self.affine(*middle)
        flow = affine, self.bend(x, middle[-1])
        offsets = affine.whiten(loc - affine.loc)
        lone = spread(offsets, 1 / affine.scale) if len(loc) == 1 else None
        return Members(offsets, scale / affine.scale, flow, spread=lone)

    def base_entropy(self, x: Array) -> Tensor:
        """The members' mean ½ log det(2πeΣ) in base space (B,): the paper's Eq. 12 with its e."""

        def score(mixture: Mixture) -> Tensor:
            return mixture.standard.with_ignorance(None).base_entropy().mean(0)

        return torch.cat(self._in_chunks(score, 1, x))


class NflowsOut(FlowEnsemble):
    """Members differ in their flows and share one standard normal base."""

    shares_flow = False

    def members(self, x: Tensor) -> Members:
        loc, scale, extra = self.head(x)
        affine = self.affine(loc, scale, extra)
        apart = None
        if not self.training:
            apart = spread(affine.whiten(affine.loc - affine.loc.mean(0)), 1 / affine.scale)
        zeros = torch.zeros_like(affine.loc)
        return Members(zeros, zeros.new_ones(()), [affine, self.bend(x, extra)], spread=apart)


class Nflows(NflowsOut):
    """One flow. Its epistemic term is 0, so it acquires by total entropy."""

    def __init__(self, members: Literal[1] = 1, **kwargs: Any) -> None:
        if members != 1:
            raise InputError(f"Nflows has one member, got members={members}: use NflowsOut")
        super().__init__(members=1, **kwargs)


def _rough_epistemic(mixture: Mixture) -> Tensor:
    between = information.between_members(mixture.standard, quadrature.ROUGH)
    return between + information.within_members(mixture.standard)
