"""Transitions as training rows: x is (state, action), and y the next state."""

from typing import Any

import torch

from nf_uncertainty.datamodules.array import ArrayDataModule
from nf_uncertainty.datamodules.autoreset import Autoreset
from nf_uncertainty.datamodules.base import BatchSize, PoolDataModule
from nf_uncertainty.datamodules.recordings import read_transitions
from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.arrays import Array, Rows, as_table


class DynamicsDataModule(PoolDataModule):
    """The base of data modules whose rows are transitions."""

    recipe = "refined"
    """The default of models that are built on it. Few rows may not show that they are dynamics."""
    paired = True
    """Target i is the next value of input i."""
    _added: Rows | None = None

    def add(
        self,
        states: Array,
        actions: Array,
        next_states: Array,
        dones: Array | None = None,
        autoreset: Autoreset | None = None,
    ) -> None:
        """Add transitions to the training rows, for the next fit.

        Args:
            dones: Marks each episode's last step. Those of a vector environment need it.
            autoreset: As in `TransitionDataModule`.
        """
        source = {"states": states, "actions": actions, "next_states": next_states}
        real = read_transitions(source if dones is None else source | {"dones": dones}, autoreset)
        self.setup()
        inputs, outputs = (part.shape[1] for part in self.labelled)
        rows = transition_rows(*real, outputs, inputs - outputs)
        self._added = rows if self._added is None else self._added.joined(rows)
        self._extend(rows)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"added": self._added and list(self._added)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._added is None and state_dict.get("added"):
            self._added = Rows(*(part.cpu() for part in state_dict["added"]))
        super().load_state_dict(state_dict)

    def _start(self, seed: int) -> None:
        super()._start(seed)
        if self._added is not None:
            self._extend(self._added)

    def _extend(self, rows: Rows) -> None:
        acquired = self.labelled.take(slice(len(self.splits.train.x), None))
        self.splits.train = self.splits.train.joined(rows)
        self.labelled, self._fingerprint = self.splits.train.joined(acquired), self.fingerprint()


class TransitionDataModule(DynamicsDataModule, ArrayDataModule):
    """Transitions that you recorded.

    Args:
        source: A tuple `(states, actions, next_states)`, an `.npz` file, or the name or folder of
            a local Minari data set.
        n_train: Replay active learning: start from this many random rows, the rest as the pool.
        val: The share of the rows to set aside for validation.
        test: The share to set aside for testing.
        autoreset: When the recorded environment reset itself, as in Gymnasium's `AutoresetMode`:
            `next_step`, `same_step` or `disabled`. By default it is told from where states jump.
    """

    def __init__(
        self,
        source: Any,
        n_train: int | None = None,
        val: float | None = None,
        test: float | None = None,
        batch_size: BatchSize = "auto",
        seed: int | None = None,
        autoreset: Autoreset | None = None,
    ) -> None:
        rows = transition_rows(*read_transitions(source, autoreset))
        options = {"val": val, "test": test, "batch_size": batch_size, "seed": seed}
        ArrayDataModule.__init__(self, *rows, n_train=n_train, **options)  # type: ignore[arg-type]


def transition_rows(
    states: Array,
    actions: Array,
    next_states: Array,
    state_size: int | None = None,
    action_size: int | None = None,
) -> Rows:
    """Check the three arrays against each other and the sizes, and join them into rows."""
    before = as_table("states", states, state_size)
    done = as_table("actions", actions, action_size)
    after = as_table("next_states", next_states, before.shape[1])
    if not len(before) == len(done) == len(after):
        raise InputError(
            f"there are {len(before)} states, {len(done)} actions and {len(after)} next states"
        )
    return Rows(torch.cat([before, done], 1).detach().cpu(), after.detach().cpu())
