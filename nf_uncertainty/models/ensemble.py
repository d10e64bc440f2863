"""What the neural ensembles share."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nf_uncertainty.distributions.members import Members
from nf_uncertainty.errors import InputError, require_at_least, require_count, require_one_of
from nf_uncertainty.models.base import UncertaintyModel
from nf_uncertainty.networks.head import GaussianHead
from nf_uncertainty.networks.mlp import ACTIVATIONS, Activation, MemberMLP
from nf_uncertainty.runtime.arrays import Rows, thinned
from nf_uncertainty.runtime.limits import require_within
from nf_uncertainty.training.optimizers import own_groups

MAX_PIECES = 256


class Ensemble(UncertaintyModel):
    """A model whose members are networks.

    Args:
        members: The size of the ensemble.
        hidden: Units in each hidden layer, before masking. By default each member has three
            layers of 64 units, or of 32 for one input and one output.
        independent: Give each member a network of its own instead of a mask on a shared one.
        activation: The function between layers.
        min_scale: The narrowest that a member's Gaussian gets, as a share of the target's
            standard deviation. By default the recipe's.
        blur: Training adds noise to the targets, of `blur` / rows times the usual scale.
            With several inputs it is more on few rows, up to 0.4 of that scale. It keeps a
            member from collapsing onto single rows.
        lasso: Drive the weights of needless inputs to 0. By default the recipe's choice.
        jitter: Add noise to the hidden units in training. By default the recipe's choice.
    """

    head: GaussianHead

    def __init__(
        self,
        members: int = 5,
        hidden: Sequence[int] | None = None,
        independent: bool = False,
        activation: Activation = "silu",
        min_scale: float | None = None,
        blur: float = 8.0,
        lasso: bool | None = None,
        jitter: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_count(1, members=members)
        require_within(members=members)
        require_at_least(0, blur=blur)
        require_at_least(1e-6, min_scale=min_scale)
        require_one_of(tuple(ACTIVATIONS), activation=activation)
        if hidden is not None and (not isinstance(hidden, Sequence) or min(hidden, default=0) < 1):
            raise InputError(f"hidden must list each layer's units, such as [64, 64]; got {hidden}")
        self.member_count, self.hidden = members, hidden
        if self.built_in and not self.encoded:
            # A user's code may keep state, and has to vouch for itself.
            self.thread_safe = True
        self.default_criterion = "epistemic" if members > 1 else "total"
        self.masked = members > 1 and not independent
        self.activation, self.blur = activation, blur
        self.recipe_options |= {"min_scale": min_scale, "lasso": lasso, "jitter": jitter}

    @property
    def memorises(self) -> bool:
        return self.pace.memorises

    def network(
        self,
        inputs: int,
        outputs: int,
        units: Sequence[int],
        *,
        shared: bool = False,
        **options: Any,
    ) -> MemberMLP:
        """A network for all members, or a single one if `shared`.

        Args:
            units: The hidden layers that one member gets, unless the user chose `hidden`.
        """
        masked = self.masked and not shared
        hidden = self.hidden or [2 * count if masked else count for count in units]
        sizes, members = [inputs, *hidden, outputs], 1 if shared else self.member_count
        return MemberMLP(sizes, members, masked=masked, activation=self.activation, **options)

    def make_head(self, inputs: int, outputs: int, extra: int = 0, **options: Any) -> GaussianHead:
        """A network that gives each member's mean and scale, and `extra` numbers more."""
        settings = self.recipe.head
        units = settings.curve_units if inputs == outputs == 1 else settings.units
        pieces = min(settings.pieces, MAX_PIECES // inputs)
        network = self.network(inputs * (1 + pieces), 2 * outputs + extra, [units] * 3, **options)
        return GaussianHead(network, inputs, outputs, settings)

    def rescale(self, rows: Rows) -> None:
        super().rescale(rows)
        if self.head.pieces is not None:
            self.head.pieces.fit(self.features(thinned(rows.x)))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.recipe.regulariser.jitter:
            self.head.network.jitter, self.head.jitter = self.regulariser.jitter()

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, *args: Any) -> None:
        super().optimizer_step(epoch, batch_idx, optimizer, *args)
        # Its size follows the learning rate, as only Adam's kind of steps do.
        if self.recipe.regulariser.lasso and (groups := own_groups(optimizer)):
            self.head.shrink(self.regulariser.lasso() * groups[0]["lr"])

    def draw_blur(self, scale: Tensor) -> Tensor | None:
        """Noise (B, D) to add to the targets in training, given the members' scales (M, B, D)."""
        return self.regulariser.blur(scale, self.blur) if self.training and self.blur else None

    def gaussians(self, loc: Tensor, scale: Tensor) -> Members:
        """Gaussian members, blurred in training."""
        blur = self.draw_blur(scale)
        return Members(loc if blur is None else loc + blur, scale)
