"""What a model needs from its `Trainer` and optimizer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DistributedSampler

from nf_uncertainty import checkpoints
from nf_uncertainty.errors import InputError, require_count
from nf_uncertainty.networks.head import GaussianHead
from nf_uncertainty.runtime import precision, ranks
from nf_uncertainty.runtime.arrays import Rows, as_rows
from nf_uncertainty.runtime.seeding import reseed
from nf_uncertainty.training import guard
from nf_uncertainty.training.soap import Soap

MIN_ROWS = 2


def prepare(trainer: Trainer) -> None:
    """Refuse what would give a wrong fit or none, and set up safe checkpoints."""
    guard.attach(trainer)
    precision.prepare(trainer)
    checkpoints.keep_last(trainer)
    if trainer.state.fn != "fit":
        return
    require_count(1, accumulate_grad_batches=trainer.accumulate_grad_batches)
    if trainer.global_step and (
        trainer.global_step == trainer.max_steps or trainer.current_epoch == trainer.max_epochs
    ):
        raise InputError(
            "this Trainer has reached its limit and would train nothing: make a new one"
        )


def read_rows(trainer: Trainer) -> Rows:
    """All training rows, from one of our data modules or from one pass over any loader."""
    rows = getattr(trainer.datamodule, "labelled", None)  # type: ignore[attr-defined]
    if rows is None:
        loader = trainer.fit_loop._data_source.dataloader()
        if not hasattr(loader, "__len__"):
            raise InputError("the training loader must have a length")
        batches = [as_batch(batch) for batch in loader]
        if not batches:
            raise InputError("the training loader gives no batch")
        x, y = (torch.cat(part) for part in zip(*batches, strict=True))
        if trainer.world_size > 1 and isinstance(getattr(loader, "sampler", 0), DistributedSampler):
            shards = ranks.gather((x.cpu(), y.cpu()))
            x, y = (torch.cat(part) for part in zip(*shards, strict=True))
        # Each rank may have shuffled them differently, and dropped other rows.
        rows = as_rows(*ranks.first(trainer, (x, y)))
    require_enough(len(rows.x))
    require_room(trainer.lightning_module, *rows.y.shape)
    return rows


def require_room(model: nn.Module, rows: int, outputs: int) -> None:
    """Let a model that has a limit on its rows refuse before any work."""
    if callable(check := getattr(model, "require_room", None)):
        check(rows, outputs)


def reseed_epoch(trainer: Trainer, seed: int) -> None:
    """Give the coming epoch a random stream that differs by rank, and that a resume finds again."""
    rank = [trainer.global_rank] if trainer.global_rank else []
    reseed(seed, trainer.global_step, *rank, device=trainer.lightning_module.device)
    loop = trainer.fit_loop
    if loop.is_resuming and trainer.current_epoch and loop._data_fetcher is not None:
        # Starting a `DataLoader` draws from the stream. Only on a resume has Lightning done so yet.
        iter(loop._data_fetcher)


def require_enough(count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(f"training needs at least {MIN_ROWS} rows, got {count}")


def as_batch(batch: Any) -> Rows:
    """A loader's (x, y), with vectors as columns."""
    if not isinstance(batch, Sequence) or len(batch) != 2:
        raise InputError("each batch must be a pair (x, y)")
    return Rows(*(part[:, None] if part.dim() == 1 else part for part in batch))


def optimizer(model: nn.Module, lr: float, soap: bool) -> torch.optim.Optimizer:
    """AdamW or SOAP, with a group for each strength of weight decay. Only weights decay."""
    groups: defaultdict[float, list[Tensor]] = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            groups[getattr(module, "decay", 1.0) if name == "weight" else 0.0].append(parameter)
    listed = [{"params": parameters, "decay": decay} for decay, parameters in groups.items()]
    heads = [module for module in model.modules() if isinstance(module, GaussianHead)]
    if soap and heads:
        return Soap(listed, lr, heads[0].matrices())
    return torch.optim.AdamW(listed, lr, fused=True)


def steps_taken(optimizer: torch.optim.Optimizer) -> int:
    """Steps since the weights were last reset, which is when a new optimizer is made."""
    return next((int(state["step"]) for state in optimizer.state.values()), 0)


def bootstrap_counts(members: int, x: Tensor) -> Tensor:
    """How often (M, B) each member draws each row of x. A lone member takes each once."""
    ones = x.new_ones(members, len(x))
    if members == 1:
        return ones
    drawn = torch.randint(len(x), ones.shape, device=x.device)
    return torch.zeros_like(ones).scatter_add_(1, drawn, ones)


def without_zeros(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's nonzero weights and their row numbers, padded with zero weights."""
    lists = [own.nonzero()[:, 0] for own in weights]
    kept = [own[rows] for own, rows in zip(weights, lists, strict=True)]
    return pad_sequence(kept, batch_first=True), pad_sequence(lists, batch_first=True)


def in_pieces(
    mean_loss: Callable[..., Tensor], columns: Sequence[Tensor], model: nn.Module, size: int
) -> Tensor:
    """`mean_loss` of all rows of `columns` (..., B, any), with `size` rows in memory at a time.

    Each piece is differentiated at once. The result has the whole's value and gradient.
    """
    rows = columns[0].shape[-2]
    if rows <= size:
        return mean_loss(*columns)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    value, gradients = columns[0].new_zeros(()), [torch.zeros_like(p) for p in parameters]
    for piece in zip(*(column.split(size, -2) for column in columns), strict=True):
        loss = mean_loss(*piece) * (piece[0].shape[-2] / rows)
        value += loss.detach()
        torch._foreach_add_(
            gradients, torch.autograd.grad(loss, parameters, materialize_grads=True)
        )
    return value + sum(
        ((p - p.detach()) * g).sum() for p, g in zip(parameters, gradients, strict=True)
    )


def clip_gradients(optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    """As `clip_grad_norm_`, whose checks take a tenth of a small model's step."""
    grads = [
        p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None
    ]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    torch._foreach_mul_(grads, (max_norm / norm).clamp_max_(1))


def plain(value: Any) -> Any:
    """Settings as built-in Python values, which load without unpickling a class."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
