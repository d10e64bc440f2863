"""Write the committed results of the paper's study into README.md and docs/results.md.

Each table stands there between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from nf_uncertainty.study import paper, paper_tables, tables
from nf_uncertainty.study.grid import Grid, Row
from nf_uncertainty.study.paper import at_round, select
from nf_uncertainty.study.runs import FLOWS, TASKS, TITLES, Run

ROOT = Path(__file__).parents[1]
RESULTS = Grid(ROOT / "benchmarks/results/paper.csv", Run._fields)
PAGES = ROOT / "README.md", ROOT / "docs/results.md"
PLACE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
LAST = paper.ROUNDS[-1]


def summary(suite: paper.Suite, rows: Sequence[Row]) -> str:
    lines = {}
    for task in TASKS:
        (model,) = paper.chosen(suite, rows, task)
        kl = at_round(select(rows, suite.models(task)[model]), LAST, "kl")
        lines[TITLES[task]] = {
            "The paper's best": paper.best_published("kl", task, LAST),
            "Ours": tables.spread(kl),
            "Model": f"`{model}`",
        }
    return tables.markdown(f"KL divergence after {LAST} rounds", lines)


def last_round(metric: str, suite: paper.Suite, rows: Sequence[Row]) -> str:
    """Each model's mean on each task, with the paper's in brackets."""
    lines: tables.Cells = {}
    for task in TASKS:
        for name, run in suite.table(task).items():
            if values := at_round(select(rows, run), LAST, metric):
                theirs = paper.published().get((metric, task, name, LAST))
                cell = tables.counted(values) + (f" [{theirs[0]}]" if theirs else "")
                lines.setdefault(name, {})[TITLES[task]] = cell
    return tables.markdown(f"`{metric}`, round {LAST}", lines)


def criteria(suite: paper.Suite, rows: Sequence[Row]) -> str:
    return _side_by_side("`kl` on Bimodal", {m: suite.criteria(m) for m in FLOWS}, rows, "25", LAST)


def against_random(suite: paper.Suite, rows: Sequence[Row]) -> str:
    runs = {TITLES[task]: suite.against_random(task) for task in TASKS}
    return _side_by_side("`kl` of `NflowsOut`", runs, rows, LAST)


def _side_by_side(
    title: str, columns: Mapping[str, Mapping[str, Run]], rows: Sequence[Row], *rounds: str
) -> str:
    lines: tables.Cells = {}
    for column, runs in columns.items():
        for name, run in runs.items():
            for number in rounds:
                if kl := at_round(select(rows, run), number, "kl"):
                    label = f"{column}, round {number}" if len(rounds) > 1 else column
                    lines.setdefault(name, {})[label] = tables.counted(kl)
    return tables.markdown(title, lines)


TABLES = {
    "summary": summary,
    "headline": paper_tables.headline,
    "kl": partial(last_round, "kl"),
    "energy": partial(last_round, "energy"),
    "criteria": criteria,
    "random": against_random,
    "timings": paper_tables.timings,
    "recipe": paper_tables.recipe_check,
}


def filled(text: str) -> str:
    suite, rows = paper.Suite(), RESULTS.rows()
    return PLACE.sub(lambda found: f"{found[1]}{TABLES[found[2]](suite, rows)}\n{found[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
