"""The study's pictures, from whatever rows there are."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from nf_uncertainty.plots.canvas import BLUE, INK, RED, new_figure
from nf_uncertainty.study import paper, tables
from nf_uncertainty.study.grid import Row
from nf_uncertainty.study.paper import Suite, select
from nf_uncertainty.study.runs import TASKS, TITLES, Run

CURVES = {4: "kl", 6: "sample_error", 7: "log_lik_unit"}
CRITERIA = {8: "NflowsOut", 9: "NflowsBase"}
ESTIMATORS = {"error_sampled": ("1000 samples, as in the paper", RED), "error_ours": ("ours", BLUE)}
LEGEND = "mean ± std (seeds)"
SIZE = 4.8, 3.6
# A likelihood this far below 0 would flatten all other curves.
OUTLIER = -50
Panel = tuple[str, Mapping[str, Run], str]


def figures(suite: Suite, rows: Sequence[Row]) -> Iterator[tuple[int, Figure]]:
    """Each figure that has rows, with its number in the paper."""
    tasks = [t for t in TASKS if any(select(rows, run) for run in suite.models(t).values())]
    for number, metric in CURVES.items():
        if tasks:
            panels = [(TITLES[task], suite.models(task), metric) for task in tasks]
            yield number, _curves(rows, panels, beside_paper=True)
    for number, model in CRITERIA.items():
        runs = suite.criteria(model)
        if any(select(rows, run) for run in runs.values()):
            yield number, _curves(rows, [(f"{model} on Bimodal", runs, m) for m in CURVES.values()])
    if errors := select(rows, suite.entropy()):
        yield 11, _entropy_error(errors)


def action_noise(noise: np.ndarray) -> Figure:
    figure, (axes,) = new_figure(1, (6.4, 4.0))
    axes.hist(noise, 150, density=True, color=BLUE)
    axes.set(xlabel="added to the action", ylabel="density", title="Action noise")
    return figure


def _curves(rows: Sequence[Row], panels: Sequence[Panel], beside_paper: bool = False) -> Figure:
    """Learning curves. Each panel is a title, its runs by name, and a metric."""
    figure, (*all_axes, key) = new_figure(len(panels) + 1, SIZE, 2 if len(panels) == 3 else 3)
    lines: dict[str, Line2D] = {}
    seeds: dict[str, set[int]] = {}
    marks: list[Line2D] = []
    for axes, (title, runs, metric) in zip(all_axes, panels, strict=True):
        drawn: list[Row] = []
        for place, (name, run) in enumerate(runs.items()):
            if own := select(rows, run):
                drawn += own
                lines[name] = band(axes, own, "n_train", metric, f"C{place}")
                seeds.setdefault(name, set()).add(seed_count(own))
        if beside_paper:
            marks = [papers_best(axes, drawn, metric)]
        axes.set(title=title, xlabel="labels", ylabel=metric)
        low, high = axes.dataLim.intervaly
        if metric != "log_lik_unit" and 0 < 10 * low < high:
            logarithmic(axes)
        elif low < OUTLIER:
            span = 2 * max(abs(high), 5)
            axes.set(ylim=(high - span, high + span / 20), title=f"{title} (cut off below)")
    # A panel of its own, since seven curves leave no free corner.
    counts = ("–".join(map(str, sorted({min(n), max(n)}))) for n in seeds.values())
    labels = [f"{name} ({count})" for name, count in zip(seeds, counts, strict=True)]
    labels += [str(mark.get_label()) for mark in marks]
    key.legend([*lines.values(), *marks], labels, title=LEGEND, loc="center", frameon=False)
    key.set_axis_off()
    return figure


def logarithmic(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter("{x:g}")


def papers_best(axes: Axes, rows: Sequence[Row], metric: str) -> Line2D:
    """Mark the paper's best model at each of its rounds that these rows of one task reach."""
    labels = {row["round"]: float(row["n_train"]) for row in rows if row["round"] in paper.ROUNDS}
    best = [float(paper.best_published(metric, rows[0]["task"], number)) for number in labels]
    across = list(labels.values())
    return axes.plot(across, best, "*", color=INK, markersize=9, label="the paper's best")[0]


def _entropy_error(rows: Sequence[Row]) -> Figure:
    figure, (axes,) = new_figure(1, (6.4, 4.4))
    for name, (label, color) in ESTIMATORS.items():
        band(axes, rows, "outputs", name, color).set_label(f"{label} ({seed_count(rows)})")
    axes.set(xscale="log", yscale="log", xlabel="dimensions", ylabel="absolute error (nats)")
    axes.set_title("Error in the entropy of five Gaussian members' mixture")
    axes.legend(title=LEGEND)
    return figure


def band(axes: Axes, rows: Sequence[Row], x: str, y: str, color: str) -> Line2D:
    points = tables.gather(rows, lambda _: y, lambda row: row[x], y).get(y, {})
    across = [float(value) for value in points]
    mean, std = np.reshape([tables.mean_and_std(values) for values in points.values()], (-1, 2)).T
    (line,) = axes.plot(across, mean, ".-", color=color)
    # The means alone set the limits: a wide band may reach below 0 on a log axis.
    limits = axes.dataLim.frozen()
    axes.fill_between(across, mean - std, mean + std, color=color, alpha=0.15, linewidth=0)
    axes.dataLim.set(limits)
    return line


def seed_count(rows: Sequence[Row]) -> int:
    return len({row["seed"] for row in rows})
