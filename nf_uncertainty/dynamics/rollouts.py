"""Particles that each follow one belief about the dynamics (Chua et al., 2018)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.models import UncertaintyModel
from nf_uncertainty.runtime.arrays import Array, as_tensor
from nf_uncertainty.runtime.seeding import turn


class Rollout(NamedTuple):
    """H steps of P particles for each start or plan in a batch (*).

    Attributes:
        states: (H + 1, P, *, D), the start first.
        actions: (H, P, *, A).
        members: The member (P,) that each particle follows.
        aleatoric: The noise (H, P, *) of each step in nats, if it was asked for.
        epistemic: The ignorance, likewise.
    """

    states: Tensor
    actions: Tensor
    members: Tensor
    aleatoric: Tensor | None
    epistemic: Tensor | None


def rollout(
    model: UncertaintyModel,
    start: Array,
    actions: Array | Callable[[Tensor], Tensor],
    horizon: int | None = None,
    particles: int = 20,
    uncertainty: bool = True,
) -> Rollout:
    """Sample trajectories, whose states carry gradients to the start, the actions and the model.

    A particle keeps its member, and its draw of that member's ignorance. Only noise is drawn anew.

    Args:
        start: States (*, D).
        actions: Plans (H, *, A), or a policy that maps states (P, *, D), of the type and
            on the device of `start`, to actions (P, *, A).
        horizon: The number of steps H, which a policy needs.
        uncertainty: Also score each step, which costs far more than taking it.
    """
    require_count(1, particles=particles, horizon=horizon)
    size, action_size = sizes_of(model)
    state = _vectors("start", start, size, model)
    batch, home = state.shape[:-1], start.device if isinstance(start, Tensor) else model.device
    if callable(actions):
        if horizon is None:
            raise InputError("a rollout of a policy needs a horizon")
    else:
        plans = _vectors("actions", actions, action_size, model)
        if plans.dim() < 2 or len(plans) < (horizon or 1):
            raise InputError(f"actions must have shape (steps, ..., {action_size}) for all steps")
        horizon, batch = horizon or len(plans), _common(batch, plans.shape[1:-1])
    states, taken = [state.expand(particles, *batch, size)], []
    with turn():
        first = torch.randint(model.member_count, ())
        shift = torch.randn(particles * batch.numel(), size, device=model.device)
    members = ((first + torch.arange(particles)) % model.member_count).to(model.device)
    member_of_row = members.repeat_interleave(batch.numel())
    for step in range(horizon):
        action = actions(states[-1].to(home, state.dtype)) if callable(actions) else plans[step]
        action = _vectors("the policy's actions", action, action_size, model)
        taken.append(action.expand(*_common(action.shape[:-1], states[0].shape[:-1]), -1))
        x = torch.cat([states[-1], taken[-1]], -1).flatten(0, -2)
        with turn():
            noise = torch.randn_like(shift)
        y = model(x).draw(member_of_row, shift, noise)
        states.append(y.view(states[0].shape))
    result = Rollout(torch.stack(states), torch.stack(taken), members, None, None)
    if not uncertainty:
        return result
    x = torch.cat([result.states[:-1], result.actions], -1)
    rows, shape = x.flatten(0, -2), x.shape[:-1]
    return result._replace(
        aleatoric=model.aleatoric(rows).view(shape), epistemic=model.epistemic(rows).view(shape)
    )


def sizes_of(model: UncertaintyModel) -> tuple[int, int]:
    """The numbers of state values and of actions."""
    inputs, outputs = model.fitted_sizes()
    if inputs <= outputs:
        raise InputError(
            f"a model of dynamics maps (state, action) to the next state, but this one has "
            f"{inputs} inputs and {outputs} outputs"
        )
    return outputs, inputs - outputs


def _vectors(name: str, values: Array, size: int, model: UncertaintyModel) -> Tensor:
    tensor = as_tensor(name, values)
    if tensor.shape[-1:] != (size,):
        raise InputError(f"{name} must have shape (..., {size}), got {tuple(tensor.shape)}")
    return tensor.to(model.device)


def _common(one: torch.Size, other: torch.Size) -> torch.Size:
    try:
        return torch.broadcast_shapes(one, other)
    except RuntimeError:
        raise InputError(
            f"states and actions come in batches of {tuple(one)} and {tuple(other)}"
        ) from None
