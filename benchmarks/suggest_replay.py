"""`suggest` against random choice, from 10 random settings in batches of 10.

Each round writes a table in which only the measured settings have a target, and calls `suggest`.
A label is one random measurement of a setting; for agnp, all its measurements. The learning cases
score an ordinary fit on a fifth of the settings. The search cases count the experiments until
half of the best 5% of the settings, by their mean, are found.
"""

import math
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from common import run_grid, show
from table_sets import read_set, summary, table_options

from nf_uncertainty.lab import suggest
from nf_uncertainty.lab.fitting import fit_copy
from nf_uncertainty.lab.scores import score
from nf_uncertainty.runtime.arrays import Rows
from nf_uncertainty.runtime.files import write_csv
from nf_uncertainty.tables.encoding import settings

BATCH = 10
LABELS = dict.fromkeys(["crossed_barrel", "concrete", "energy", "yacht"], 100) | {"agnp": 50}
SEARCHES = {"crossed_barrel-maximize": 1, "agnp-minimize": -1}


class Replay:
    """A fully measured table, whose settings are numbered."""

    def __init__(self, data: Path, name: str, seed: int) -> None:
        dataset, rng = read_set(data, name), np.random.default_rng(seed)
        self.x, self.y = np.column_stack(dataset.values), dataset.y
        self.setting, self.seed = settings(dataset.values), seed
        groups = [np.flatnonzero(self.setting == n) for n in range(self.setting.max() + 1)]
        self.means = np.array([self.y[rows].mean() for rows in groups])
        self.revealed = [rows if name == "agnp" else rng.choice(rows, 1) for rows in groups]
        self.shuffled = rng.permutation(len(groups))

    def rows(self, numbers: list[int]) -> np.ndarray:
        return np.concatenate([self.revealed[number] for number in numbers])

    def order(self, method: str, pool: np.ndarray, **options) -> Iterator[int]:
        """The settings of `pool`, in the order in which `method` has them measured."""
        done = pool.tolist() if method == "random" else pool[:BATCH].tolist()
        yield from done
        header = ["id", *(f"x{i}" for i in range(self.x.shape[1])), "y"]
        while left := sorted(set(pool.tolist()) - set(done)):
            lines = [["", *self.x[row], self.y[row, 0]] for row in self.rows(done)]
            lines += [[number, *self.x[self.revealed[number][0]], ""] for number in left]
            with tempfile.TemporaryDirectory() as folder:
                write_csv(path := Path(folder, "table.csv"), header, lines)
                batch = suggest(path, "y", BATCH, inputs=header[1:-1], seed=self.seed, **options)
            done += (chosen := [int(row[0]) for row in batch.rows])
            yield from chosen


def learning(method: str, name: str, replay: Replay, max_steps: int | None) -> Iterator[dict]:
    held, pool = np.split(replay.shuffled, [len(replay.shuffled) // 5])
    test = np.isin(replay.setting, held)
    test_rows = Rows(torch.from_numpy(replay.x[test]), torch.from_numpy(replay.y[test]))
    counts = [LABELS[name], 2 * LABELS[name]] if method == "random" else [LABELS[name]]
    order = list(islice(replay.order(method, pool, max_steps=max_steps), counts[-1]))
    for labels in counts:
        rows = replay.rows(order[:labels])
        x, y = replay.x[rows], replay.y[rows]
        model = fit_copy("NflowsBase", x, y, replay.seed, max_steps=max_steps or -1)
        yield {"labels": labels} | summary(score(model, test_rows, torch.zeros(1)))


def search(method: str, case: str, replay: Replay, max_steps: int | None) -> Iterator[dict]:
    best = np.argsort(-SEARCHES[case] * replay.means)[: round(0.05 * len(replay.means))]
    goal = {case.partition("-")[2]: "y"}
    order = replay.order(method, replay.shuffled, max_steps=max_steps, **goal)
    hits = (count for count, number in enumerate(order, 1) if number in best)
    yield {"experiments": next(islice(hits, math.ceil(len(best) / 2) - 1, None))}


def measure(method: str, case: str, seed: int, data: Path, max_steps: int | None) -> list[dict]:
    replay = Replay(data, case.partition("-")[0], seed)
    return list((search if case in SEARCHES else learning)(method, case, replay, max_steps))


if __name__ == "__main__":
    cases = [*LABELS, *SEARCHES]
    options, shared = table_options(__doc__, ["suggest", "random"], cases, "suggest_replay.csv")
    rows = run_grid(partial(measure, **shared), options)
    for name in LABELS:
        for metric in "rmse", "crps":
            of_set = [row for row in rows if row["case"] == name]
            show(f"`{metric}`, {name}", of_set, lambda row: f"{row['labels']} labels", metric)
    show("Experiments", rows, lambda row: row["case"], "experiments")
