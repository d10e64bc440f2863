"""Berry and Meger's study: its runs, and the figures that they published."""

import csv
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from nf_uncertainty.study.grid import Row
from nf_uncertainty.study.runs import DEFAULT, FLOWS, TASKS, Run

MODELS = *FLOWS, "Nflows", "PNE", "MCDropout", "GP", "DeepEnsemble"
ONE_D = TASKS[:2]
# These stand in the `model` column, for measurements that are not active learning.
TRUTH, NO_CHANGE, TIMING, ENTROPY = "truth", "no change", "timing", "entropy"
FULL = "active.evaluate_every=10"
QUICK = "active.evaluate_every=5 active.rounds=10"
RECIPE_SEEDS, TIMING_SEEDS = 3, 5
RECIPE_ROUND = 10


class Suite:
    """Each method but `runs` gives runs of seed 0 by their names in the tables.

    Args:
        settings: Further options of `fit`, for every run.
    """

    def __init__(self, quick: bool = False, settings: str = "") -> None:
        self.quick, self.settings = quick, settings

    def runs(self, seeds: Sequence[int]) -> list[Run]:
        """The flow ensembles for all seeds, then the rest; each seed by seed."""
        first = [self.models(task)[model] for task in TASKS for model in FLOWS]
        runs = [run._replace(seed=seed) for seed in seeds for run in first]
        for place, seed in enumerate(seeds):
            rest = [run for task in TASKS for run in self.table(task).values()]
            rest += [run for model in FLOWS for run in self.criteria(model).values()]
            rest.append(self.entropy())
            if place < TIMING_SEEDS:
                rest += map(self.timing, TASKS)
            if place < RECIPE_SEEDS and not self.quick:
                rest += self.recipe().values()
            runs += [run._replace(seed=seed) for run in rest]
        return list(dict.fromkeys(runs))

    def models(self, task: str) -> dict[str, Run]:
        return {model: self._run(task, model) for model in MODELS}

    def table(self, task: str) -> dict[str, Run]:
        """The models, and what they are held against."""
        runs = self.models(task) | {"The true distribution": self._run(task, TRUTH)}
        if task not in ONE_D:
            runs["The state does not change"] = self._run(task, NO_CHANGE)
        return runs

    def criteria(self, model: str) -> dict[str, Run]:
        runs = {"epistemic": self._run("bimodal", model)}
        for criterion in "aleatoric", "total", "random":
            runs[criterion] = self._run("bimodal", model, criterion)
        runs["epistemic, diverse"] = self._run("bimodal", model, own="active.diverse=true")
        if model == "NflowsBase":
            runs["epistemic, output space"] = self._run("bimodal", model, own="model.space=output")
        return runs

    def recipe(self) -> dict[str, Run]:
        own = f"model.hidden=[20] active.rounds={RECIPE_ROUND}"
        overlays = zip(FLOWS, ("paper/nflows_base", "paper/nflows_out"), strict=True)
        return {m: self._run("hetero", m, own=f"config={name} {own}") for m, name in overlays}

    def timing(self, task: str) -> Run:
        # The cost of scoring hardly depends on how well a model is trained.
        own = "active.rounds=0 active.first_steps=200" + " active.candidates=100" * self.quick
        return self._run(task, TIMING, own=own)

    def entropy(self) -> Run:
        return Run("", ENTROPY)

    def _run(self, task: str, model: str, criterion: str = DEFAULT, own: str = "") -> Run:
        parts = QUICK if self.quick else FULL, own, self.settings
        return Run(task, model, criterion, 0, " ".join(filter(None, parts)))


def select(rows: Sequence[Row], run: Run) -> list[Row]:
    """The rows of this run under any seed."""
    wanted = {name: value for name, value in run._asdict().items() if name != "seed"}
    return [row for row in rows if wanted.items() <= row.items()]


@cache
def published() -> dict[tuple[str, str, str, str], tuple[str, str]]:
    """The mean and deviation as printed, by metric, task, model and round."""
    text = files(__package__).joinpath("paper_results.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(line for line in text.splitlines() if not line.startswith("#"))
    return {(r["metric"], r["task"], r["model"], r["round"]): (r["mean"], r["std"]) for r in rows}
