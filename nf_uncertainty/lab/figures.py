"""The pictures of a table's report."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from nf_uncertainty.lab.prediction import TableModel
from nf_uncertainty.lab.scores import Scores
from nf_uncertainty.plots.canvas import BLUE, INK, MAX_PANELS, RED
from nf_uncertainty.tables.columns import Column
from nf_uncertainty.tables.encoding import Values, take

MAX_POINTS = 500
BACKGROUND_ROWS = 32
SWEEP = 41
MARGIN = 0.25
MAX_LEVELS = 12


def accuracy(scores: Scores, output: int, name: str) -> Figure:
    """For one target on held-out rows: predictions, residuals and calibration."""
    figure, (fit, residuals, calibration) = _panels(3)
    shown = slice(None, None, math.ceil(len(scores.y) / MAX_POINTS))
    parts = scores.y, scores.mean, scores.low, scores.high, scores.covered
    y, mean, low, high, inside = (part[shown, output].numpy() for part in parts)
    fit.vlines(y, low, high, color=BLUE, alpha=0.25, linewidth=1)
    fit.plot(y, mean, ".", color=BLUE, markersize=4)
    fit.axline((y[0], y[0]), slope=1, color=INK, linewidth=0.8)
    fit.set(title="Predictions", xlabel=f"measured {name}", ylabel="mean and 90% interval")
    for chosen, color in (inside, BLUE), (~inside, RED):
        residuals.plot(mean[chosen], (y - mean)[chosen], ".", color=color, markersize=4)
    residuals.axhline(0, color=INK, linewidth=0.8)
    residuals.set(title="Residuals", xlabel=f"predicted {name}", ylabel="measured − predicted")
    promised, from_middle = np.linspace(0, 1, 21), (2 * scores.level[:, output] - 1).abs().numpy()
    luck = 2 * np.sqrt(promised * (1 - promised) / len(from_middle))
    calibration.fill_between(promised, promised - luck, promised + luck, color="0.88")
    calibration.plot(promised, (from_middle[:, None] <= promised).mean(0), color=BLUE)
    calibration.set(title="Calibration", xlim=(0, 1), ylim=(0, 1))
    calibration.set(xlabel="share that an interval should hold", ylabel="share that it held")
    return figure


def ignorance(model: TableModel, train: Values) -> Figure:
    """The mean epistemic score of some training rows as one input at a time is moved."""
    columns = model.encoding.columns[:MAX_PANELS]
    figure, panels = _panels(len(columns))
    rows = np.linspace(0, len(train[0]) - 1, BACKGROUND_ROWS).astype(int)
    for place, (column, axes) in enumerate(zip(columns, panels, strict=True)):
        known = train[place][~column.missing(train[place])]
        grid = _grid(column, known)
        values = take(train, np.tile(rows, len(grid)))
        values[place] = grid.repeat(len(rows))
        scores = model.model.epistemic(model.encoding.encode(values)).view(len(grid), -1).mean(1)
        _sweep(axes, column, grid, scores.tolist(), known)
        if place:
            axes.sharey(panels[0])
    panels[0].autoscale(axis="y")
    panels[0].set_ylim(bottom=0)
    return figure


def _grid(column: Column, known: np.ndarray) -> np.ndarray:
    if column.kind == "category":
        return np.array(column.levels[:MAX_LEVELS], object)
    margin = MARGIN * (np.ptp(known) or abs(known[0]) or 1)
    return np.linspace(known.min() - margin, known.max() + margin, SWEEP)


def _sweep(
    axes: Axes, column: Column, grid: np.ndarray, scores: Sequence[float], known: np.ndarray
) -> None:
    axes.set(xlabel=column.name, ylabel="epistemic (nats)")
    if column.kind == "category":
        axes.bar(range(len(grid)), scores, color=RED, alpha=0.7)
        labels = [column.spelled(level)[:16] or "(missing)" for level in grid]
        axes.set_xticks(range(len(grid)), labels, rotation=30, ha="right")
        return
    axes.plot(grid, scores, color=RED)
    marks = np.unique(known)
    marks = marks[:: math.ceil(len(marks) / MAX_POINTS)]
    axes.vlines(marks, 0, 0.04, color=INK, linewidth=0.6, transform=axes.get_xaxis_transform())
    if column.kind == "date":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / 3)
    figure = Figure((10.2, 3.1 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, min(count, 3), place + 1) for place in range(count)]
