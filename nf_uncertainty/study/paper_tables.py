"""The study's tables, beside the paper's, from whatever rows there are."""

from collections.abc import Mapping, Sequence

from nf_uncertainty.study import paper, tables
from nf_uncertainty.study.grid import Row
from nf_uncertainty.study.paper import RECIPE_ROUND, ROUNDS, Suite, at_round, published, select
from nf_uncertainty.study.runs import FLOWS, TASKS, TITLES, Run

METRICS = {
    "kl": "Table 1: `kl`",
    "sample_error": "Table 3: `sample_error`, which the paper calls RMSE",
    "log_lik_unit": "Table 4: `log_lik_unit`",
    "kl_exact": "`kl_exact`",
    "energy": "`energy`",
    "rmse": "`rmse`",
    "coverage": "`coverage` of the 90% interval",
}
SECONDS = {
    "base_paper": "Base, the paper's estimator",
    "out_paper": "Out, the paper's estimator",
    "base_ours": "Base, ours",
    "out_ours": "Out, ours",
}
LEGEND = """\
Mean ± standard deviation (seeds). The paper's figures are from Berry and Meger, *Normalizing Flow
Ensembles for Rich Aleatoric and Epistemic Uncertainty Modeling*, over ten seeds. It used
Pendulum-v0, Hopper-v2 and its own policies, so the three dynamics tests are alike but not the same.
"""


def page(suite: Suite, rows: Sequence[Row]) -> str:
    sections = {
        "The flow ensembles against the paper's best": headline(suite, rows),
        "Which flow ensemble stands for a task": _choice(suite, rows),
    }
    for metric, title in METRICS.items():
        each = (_by_round(f"{TITLES[t]}, `{metric}`", suite.table(t), rows, metric) for t in TASKS)
        sections[title] = "".join(each)
    sections["Criteria and diverse batches on Bimodal"] = "".join(
        _by_round(f"{model}, `{metric}`", suite.criteria(model), rows, metric)
        for model in FLOWS
        for metric in ("kl", "kl_exact")
    )
    sections["NflowsOut against random choice"] = "".join(
        _by_round(f"{TITLES[task]}, `{metric}`", suite.against_random(task), rows, metric)
        for task in TASKS
        for metric in ("kl", "energy")
        if select(rows, suite.against_random(task)["random"])
    )
    sections["Table 5: seconds to choose a batch"] = timings(suite, rows)
    sections["The paper's recipe on Hetero"] = recipe_check(suite, rows)
    title = "# The paper's study" + ", in rough form" * suite.quick
    parts = [f"## {name}\n{text}" for name, text in sections.items() if text]
    return "\n".join([f"{title}\n", LEGEND, *parts])


def headline(suite: Suite, rows: Sequence[Row]) -> str:
    """The `kl` of each task's chosen flow ensemble, beside that of the paper's best model."""
    lines: tables.Cells = {}
    for task in TASKS:
        for model in paper.chosen(suite, rows, task):
            own = select(rows, suite.models(task)[model])
            for number in ROUNDS:
                if kl := at_round(own, number, "kl"):
                    line = lines.setdefault(f"{TITLES[task]}, {model}", {})
                    line[f"round {number}"] = tables.counted(kl)
                    line[f"paper, {number}"] = paper.best_published("kl", task, number)
    return tables.markdown("`kl`", lines)


def _choice(suite: Suite, rows: Sequence[Row]) -> str:
    lines = {
        TITLES[task]: {model: tables.counted(kl) for model, kl in scores.items()}
        | {"chosen": paper.chosen(suite, rows, task)[0]}
        for task in TASKS
        if (scores := paper.tuning_scores(suite, rows, task))
    }
    return tables.markdown(f"Last `kl`, seeds from {paper.FIRST_TUNING_SEED}", lines)


def _by_round(title: str, runs: Mapping[str, Run], rows: Sequence[Row], metric: str) -> str:
    """A line for each run that has begun, with the paper's figure in the next column."""
    own = {name: select(rows, run) for name, run in runs.items()}
    reached = {row.get("round") for of_run in own.values() for row in of_run}
    shown = [number for number in ROUNDS if number in reached]
    lines: tables.Cells = {}
    for name, of_run in own.items():
        for number in shown:
            values = at_round(of_run, number, metric)
            theirs = published().get((metric, runs[name].task, name, number))
            if values or theirs:
                line = lines.setdefault(name, {})
                line[f"round {number}"] = tables.counted(values) if values else ""
                if theirs:
                    line[f"paper, {number}"] = " ± ".join(theirs)
    return tables.markdown(title, lines)


def timings(suite: Suite, rows: Sequence[Row]) -> str:
    lines = {}
    for task in TASKS:
        if own := select(rows, suite.timing(task)):
            line = lines[TITLES[task]] = {"candidates": own[0]["candidates"]}
            line |= {title: tables.counted(tables.numbers(own, k)) for k, title in SECONDS.items()}
            saved = [float(row["out_paper"]) - float(row["base_paper"]) for row in own]
            line["Out − Base, the paper's estimator"] = tables.counted(saved)
            line["Out − Base, in the paper"] = " ± ".join(
                published()["seconds_saved", task, "", ""]
            )
    return tables.markdown("Seconds", lines)


def recipe_check(suite: Suite, rows: Sequence[Row]) -> str:
    number, lines = str(RECIPE_ROUND), {}
    for model, run in suite.recipe().items():
        if kl := at_round(select(rows, run), number, "kl"):
            mean, std = published()["kl", "hetero", model, number]
            holds = tables.mean_and_std(kl)[0] <= float(mean) + 2 * float(std)
            line = {"ours": tables.counted(kl), "paper": f"{mean} ± {std}"}
            lines[model] = line | {"within two deviations, or better": "yes" if holds else "no"}
    return tables.markdown(f"`kl`, round {RECIPE_ROUND}", lines)
