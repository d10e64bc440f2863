"""The study's tables, beside the paper's, from whatever rows there are."""

from collections.abc import Iterator, Mapping, Sequence

from nf_uncertainty.study import tables
from nf_uncertainty.study.grid import Row
from nf_uncertainty.study.paper import RECIPE_ROUND, Suite, published, select
from nf_uncertainty.study.runs import FLOWS, TASKS, Run

ROUNDS = "10", "25", "50", "100"
METRICS = {
    "kl": "Table 1: `kl`",
    "sample_error": "Table 3: `sample_error`, which the paper calls RMSE",
    "log_lik_unit": "Table 4: `log_lik_unit`",
    "kl_exact": "`kl_exact`",
    "energy": "`energy`",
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
        title: "".join(_by_round(f"{t}, `{metric}`", suite.table(t), rows, metric) for t in TASKS)
        for metric, title in METRICS.items()
    }
    sections["Criteria and diverse batches on Bimodal"] = "".join(
        _by_round(f"{model}, `{metric}`", suite.criteria(model), rows, metric)
        for model in FLOWS
        for metric in ("kl", "kl_exact")
    )
    sections["Table 5: seconds to choose a batch"] = tables.markdown(
        "task", dict(_timings(suite, rows))
    )
    sections["The paper's recipe on Hetero"] = tables.markdown(
        f"`kl`, round {RECIPE_ROUND}", dict(_recipe_check(suite, rows))
    )
    title = "# The paper's study" + ", in rough form" * suite.quick
    parts = [f"## {name}\n{text}" for name, text in sections.items() if text]
    return "\n".join([f"{title}\n", LEGEND, *parts])


def _by_round(title: str, runs: Mapping[str, Run], rows: Sequence[Row], metric: str) -> str:
    """A line for each run that has begun, with the paper's figure in the next column."""
    own = {name: select(rows, run) for name, run in runs.items()}
    reached = {row.get("round") for of_run in own.values() for row in of_run}
    shown = [number for number in ROUNDS if number in reached]
    lines: tables.Cells = {}
    for name, of_run in own.items():
        for number in shown:
            # The references have no rounds.
            values = tables.numbers(
                (row for row in of_run if row.get("round", "") in (number, "")), metric
            )
            theirs = published().get((metric, runs[name].task, name, number))
            if values or theirs:
                line = lines.setdefault(name, {})
                line[f"round {number}"] = tables.counted(values) if values else ""
                if theirs:
                    line[f"paper, {number}"] = " ± ".join(theirs)
    return tables.markdown(title, lines)


def _timings(suite: Suite, rows: Sequence[Row]) -> Iterator[tuple[str, dict[str, str]]]:
    for task in TASKS:
        if own := select(rows, suite.timing(task)):
            line = {"candidates": own[0]["candidates"]}
            line |= {title: tables.counted(tables.numbers(own, k)) for k, title in SECONDS.items()}
            saved = [float(row["out_paper"]) - float(row["base_paper"]) for row in own]
            line["Out − Base, the paper's estimator"] = tables.counted(saved)
            line["Out − Base, in the paper"] = " ± ".join(
                published()["seconds_saved", task, "", ""]
            )
            yield task, line


def _recipe_check(suite: Suite, rows: Sequence[Row]) -> Iterator[tuple[str, dict[str, str]]]:
    number = str(RECIPE_ROUND)
    for model, run in suite.recipe().items():
        if kl := tables.numbers((r for r in select(rows, run) if r["round"] == number), "kl"):
            mean, std = published()["kl", "hetero", model, number]
            holds = tables.mean_and_std(kl)[0] <= float(mean) + 2 * float(std)
            line = {"ours": tables.counted(kl), "paper": f"{mean} ± {std}"}
            yield model, line | {"within two deviations, or better": "yes" if holds else "no"}
