"""The built-in optimizers, whose rate and weight decay a `Course` sets at each step."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from nf_uncertainty.networks.head import GaussianHead
from nf_uncertainty.training.soap import Soap

# The command line knows these two forms, and offers the options of the class that they name.
OptimizerFactory = Callable[[Iterable], Optimizer]
SchedulerFactory = Callable[[Optimizer], LRScheduler]


class _AdamW(torch.optim.AdamW):
    def _accelerator_graph_capture_health_check(self) -> None:
        """Without a GPU, torch looks for a driver in every step. That takes a twentieth of it."""
        if not self.param_groups[0]["params"][0].is_cpu:
            super()._accelerator_graph_capture_health_check()


def built_in(model: nn.Module, lr: float, soap: bool, spared: nn.Module) -> Optimizer:
    """AdamW or SOAP, with a group for each strength of weight decay.

    Only weights decay, and none of the `spared` part's.
    """
    groups: defaultdict[float, list[Tensor]] = defaultdict(list)
    free = set(spared.parameters())
    for path, parameter in model.named_parameters():
        owner, _, name = path.rpartition(".")
        decays = name == "weight" and parameter not in free
        groups[getattr(model.get_submodule(owner), "decay", 1.0) * decays].append(parameter)
    listed = [{"params": parameters, "decay": decay} for decay, parameters in groups.items()]
    heads = [module for module in model.modules() if isinstance(module, GaussianHead)]
    if soap and heads:
        return Soap(listed, lr, heads[0].matrices())
    return _AdamW(listed, lr, fused=True)


def own_groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    """The groups that `built_in` made. A user's keep the settings that they were given."""
    return [group for group in optimizer.param_groups if "decay" in group]


def steps_taken(optimizer: Optimizer) -> int:
    """A built-in optimizer's steps since it was made, which is when the weights were reset."""
    return next((int(state["step"]) for state in optimizer.state.values()), 0)
