"""Berry and Meger's study: its runs, and the figures that they published."""

import csv
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from nf_uncertainty.study import tables
from nf_uncertainty.study.grid import Row
from nf_uncertainty.study.runs import DEFAULT, FLOWS, TASKS, Run

MODELS = *FLOWS, "Nflows", "PNE", "MCDropout", "GP", "DeepEnsemble"
ONE_D = TASKS[:2]
# These stand in the `model` column, for measurements that are not active learning.
TRUTH, NO_CHANGE, TRUE_GAUSSIAN = "truth", "no change", "true Gaussian"
TIMING, ENTROPY = "timing", "entropy"
ROUNDS = "10", "25", "50", "100"
FULL = "active.evaluate_every=10"
QUICK = "active.evaluate_every=5 active.rounds=10"
FIRST_TUNING_SEED = 100
RECIPE_SEEDS, TIMING_SEEDS = 3, 3
RECIPE_ROUND = 10


class Suite:
    """The study's runs. Its parts are runs of seed 0, by their names in the tables.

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
            rest += [run for task in TASKS for run in self.against_random(task).values()]
            rest.append(self.entropy())
            if place < TIMING_SEEDS:
                rest += map(self.timing, TASKS)
            if place < RECIPE_SEEDS and not self.quick:
                rest += self.recipe().values()
            runs += [run._replace(seed=seed) for run in rest]
        return list(dict.fromkeys(runs))

    def tuning_runs(self) -> list[Run]:
        """The runs that decide which flow ensemble stands for each task."""
        return [run for task in TASKS for runs in self.tuning(task).values() for run in runs]

    def tuning(self, task: str) -> dict[str, list[Run]]:
        # Wet Chicken's `kl` varies most between runs and test sets, so it gets more of both.
        varied = task == "wet_chicken"
        runs: dict[str, list[Run]] = {model: [] for model in FLOWS}
        for seed in range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + (5 if varied else 3)):
            # A dynamics task's test rows follow this seed, and not the run's.
            rows = f"data.buffer_seed={seed if varied else FIRST_TUNING_SEED}" * (task not in ONE_D)
            for model, own in runs.items():
                # Without the other runs' setting for curves, no table takes these for its own.
                own.append(Run(task, model, DEFAULT, seed, f"{self.settings} {rows}".strip()))
        return runs

    def models(self, task: str) -> dict[str, Run]:
        return {model: self._run(task, model) for model in MODELS}

    def table(self, task: str) -> dict[str, Run]:
        """The models, and what they are held against."""
        runs = self.models(task) | {"The true distribution": self._run(task, TRUTH)}
        if task not in ONE_D:
            runs["The state does not change"] = self._run(task, NO_CHANGE)
            runs["A Gaussian with the true moments"] = self._run(task, TRUE_GAUSSIAN)
        return runs

    def criteria(self, model: str) -> dict[str, Run]:
        runs = {"epistemic": self._run("bimodal", model)}
        for criterion in "aleatoric", "total", "random":
            runs[criterion] = self._run("bimodal", model, criterion)
        runs["epistemic, diverse"] = self._run("bimodal", model, own="active.diverse=true")
        if model == "NflowsBase":
            runs["epistemic, output space"] = self._run("bimodal", model, own="model.space=output")
        return runs

    def against_random(self, task: str) -> dict[str, Run]:
        criteria = {"epistemic": DEFAULT, "random": "random"}
        return {name: self._run(task, "NflowsOut", own) for name, own in criteria.items()}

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


def at_round(rows: Sequence[Row], number: str, metric: str) -> list[float]:
    """Each seed's value. The references have no rounds, and count for all."""
    return tables.numbers((row for row in rows if row.get("round", "") in (number, "")), metric)


def tuning_scores(suite: Suite, rows: Sequence[Row], task: str) -> dict[str, list[float]]:
    """Each flow ensemble's last `kl` on the tuning seeds. Nothing, until all have run."""
    scores = {}
    for model, runs in suite.tuning(task).items():
        each = [[row for row in select(rows, run) if row["seed"] == str(run.seed)] for run in runs]
        if not all(each):
            return {}
        scores[model] = [float(own[-1]["kl"]) for own in each]
    return scores


def chosen(suite: Suite, rows: Sequence[Row], task: str) -> Sequence[str]:
    """The flow ensemble with the lower mean of those scores. Without them, both."""
    scores = tuning_scores(suite, rows, task)
    return [min(scores, key=lambda model: sum(scores[model]))] if scores else FLOWS


def best_published(metric: str, task: str, number: str) -> str:
    """The mean of the paper's best model, as printed."""
    cells = (published().get((metric, task, model, number)) for model in MODELS)
    best = max if metric == "log_lik_unit" else min
    return best((cell[0] for cell in cells if cell), key=float)


@cache
def published() -> dict[tuple[str, str, str, str], tuple[str, str]]:
    """The mean and deviation as printed, by metric, task, model and round."""
    text = files(__package__).joinpath("paper_results.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(line for line in text.splitlines() if not line.startswith("#"))
    return {(r["metric"], r["task"], r["model"], r["round"]): (r["mean"], r["std"]) for r in rows}
