"""How every method of every model scales with rows, inputs, outputs and members.

Each method is timed on 10, 100, … up to a million rows, until a call takes over `LONG` seconds.
A case is inputs x outputs x members. `step` is a loss and its gradient, `sample` draws 10 for each
row, and `choose` picks 10 rows as active learning does. The models are fitted on 300 rows.
"""

from collections.abc import Callable
from functools import partial

import torch
from common import fit, grid_options, run_grid, seconds, show

from nf_uncertainty.acquisition import choose
from nf_uncertainty.datamodules import ArrayDataModule
from nf_uncertainty.models import BUILT_IN
from nf_uncertainty.runtime.arrays import Rows

CASES = ["1x1x5", "8x1x5", "100x1x5", "8x10x5", "8x50x5", "8x1x50"]
METHODS = "step", "log_prob", "sample", "predict", "aleatoric", "epistemic", "choose"
LONG = 0.1
SINGLE = "GP", "Nflows"


def draw(rows: int, inputs: int, outputs: int) -> Rows:
    x = torch.randn(rows, inputs)
    return Rows(x, (x[:, :1] * torch.arange(2, 2 + outputs)).sin() + torch.randn(rows, outputs) / 5)


def call(model, method: str, rows: Rows) -> Callable[[], object]:
    model.train(method == "step")
    return {
        "step": lambda: model.batch_loss(rows).backward(),
        "log_prob": partial(model.log_prob, *rows),
        "sample": partial(model.sample, rows.x, 10),
        "choose": partial(
            choose, model, rows.x, 10, getattr(model, "default_criterion", "epistemic")
        ),
    }.get(method) or partial(getattr(model, method), rows.x)


def measure(name: str, case: str, seed: int) -> list[dict[str, float]]:
    inputs, outputs, members = map(int, case.split("x"))
    torch.manual_seed(seed)
    model = BUILT_IN[name](**{} if name in SINGLE else {"members": members})
    fit(model, ArrayDataModule(*draw(300, inputs, outputs)), max_steps=10)
    # A GP's step takes its own rows.
    found, left = [], [method for method in METHODS if (name, method) != ("GP", "step")]
    for count in (10**power for power in range(1, 7)):
        rows = draw(count, inputs, outputs)
        times = {method: seconds(call(model, method, rows), LONG / 2) for method in left}
        found.append({"rows": count} | times)
        if not (left := [method for method in left if times[method] < LONG]):
            break
    return found


def largest(rows: list[dict], method: str) -> list[dict]:
    """At each run's most rows: the time for a row, and the growth from a tenth as many."""
    runs: dict[tuple, list[dict]] = {}
    for row in rows:
        if row.get(method):
            runs.setdefault((row["model"], row["case"], row["seed"]), []).append(row)
    return [
        last
        | {"micro": float(last[method]) / float(last["rows"]) * 1e6}
        | ({"growth": float(last[method]) / float(before[-1][method])} if before else {})
        for *before, last in runs.values()
    ]


if __name__ == "__main__":
    options = grid_options(__doc__, list(BUILT_IN), CASES, "sizes.csv", seeds=1)
    rows = run_grid(measure, options, lambda name, case: name not in SINGLE or case.endswith("x5"))
    for method in METHODS:
        for value, title in ("micro", "µs a row"), ("growth", "time for 10x the rows"):
            show(f"`{method}`, {title}", largest(rows, method), lambda row: row["case"], value)
