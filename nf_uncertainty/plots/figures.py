"""Figures of fitted models. They are matplotlib `Figure`s, made without pyplot."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from nf_uncertainty.distributions import Mixture
from nf_uncertainty.metrics.evaluation import Predictor, Truth
from nf_uncertainty.plots.canvas import BLUE, INK, MAX_PANELS, ORANGE, RED, new_figure
from nf_uncertainty.runtime.arrays import Rows

GRID = 300
MAX_POINTS = 2000
Span = tuple[float, float]
TrueDistribution = Callable[[Tensor], Mixture]


def fit(model: Predictor, train: Rows, span: Span | None = None, added: int = 0) -> Figure:
    """Samples and the epistemic curve of a 1D model over its data, as in the paper's Figure 2.

    Args:
        span: The range of x to show. By default a little more than the data's.
        added: How many of the last training rows to mark as acquired.
    """
    figure, (axes,) = new_figure(1, (7.5, 4.4))
    twin = draw_fit(axes, model, train, span, added)
    handles = [*axes.get_legend_handles_labels()[0], *twin.get_lines()]
    figure.legend(handles=handles, loc="upper center", ncols=4, frameon=False, markerscale=2)
    return figure


def draw_fit(axes: Axes, model: Predictor, train: Rows, span: Span | None, added: int) -> Axes:
    """Draw `fit` into `axes`, and return the second axes, which hold the epistemic curve."""
    twin = _samples_and_epistemic(axes, model, _grid(train.x, span), _limits(train.y))
    start = len(train.x) - added
    _points(axes, train.take(slice(start)), INK, "starting rows" if added else "training rows")
    if added:
        _points(axes, train.take(slice(start, None)), ORANGE, "acquired rows")
    return twin


def comparison(
    models: Mapping[str, Predictor], train: Rows, truth: TrueDistribution, span: Span
) -> Figure:
    """The paper's Figures 2 and 3: the truth with the inputs' density, then each model."""
    figure, panels = new_figure(len(models) + 1, (4.4, 3.3), columns=4)
    x = _grid(train.x, span)
    samples = truth(x).sample((12,))
    limits = _limits(samples)
    _cloud(panels[0], x, samples, limits)
    panels[0].set_title("Truth")
    twin = panels[0].twinx()
    twin.hist(train.x[:, 0].numpy(), 40, range=span, density=True, color=RED, alpha=0.35)
    twin.set_ylabel("density of training inputs", color=RED)
    for axes, (name, model) in zip(panels[1:], models.items(), strict=True):
        _samples_and_epistemic(axes, model, x, limits)
        axes.set_title(name)
    return figure


def members(
    model: Any, train: Rows, span: Span | None = None, truth: TrueDistribution | None = None
) -> Figure:
    """Each member's mean ± its noise, beside the mixture's mean ± its whole standard deviation."""
    figure, (left, right) = new_figure(2, (5.2, 4.2))
    x = _grid(train.x, span)
    with torch.no_grad():
        each = model(x).members.with_ignorance(None)
    line = x[:, 0].numpy()
    for mean, std in zip(_numpy(each.mean)[..., 0], _numpy(each.stddev)[..., 0], strict=True):
        color = left.plot(line, mean, linewidth=1)[0].get_color()
        left.fill_between(line, mean - std, mean + std, color=color, alpha=0.15, linewidth=0)
    mean, std, noise = (_numpy(part)[:, 0] for part in model.predict(x, ())[:3])
    right.fill_between(line, mean - std, mean + std, color=RED, alpha=0.2, lw=0, label="± std")
    right.fill_between(
        line, mean - noise, mean + noise, color=BLUE, alpha=0.4, lw=0, label="± noise"
    )
    right.plot(line, mean, color=BLUE, label="mean")
    shown = train.y
    for axes, title in (left, "Members"), (right, "Mixture"):
        if truth is not None:
            true_mean = truth(x).mean
            shown = torch.cat([train.y, true_mean])
            axes.plot(
                line, true_mean[:, 0].numpy(), "--", color=INK, linewidth=1, label="true mean"
            )
        _points(axes, train, INK, "training rows")
        axes.set(title=title, xlabel="x", ylabel="y", xlim=line[[0, -1]], ylim=_limits(shown))
    right.legend(frameon=False)
    return figure


def predicted_against_true(model: Predictor, rows: Rows, change: bool = False) -> Figure:
    """For each output, the median and central 90% of the samples against the true value.

    Args:
        change: For dynamics: take the state, with which x begins, from both.
    """
    x, y = rows.take(slice(None, None, math.ceil(len(rows.x) / GRID)))
    samples, state = model.sample(_on(model, x), 99).cpu(), x[:, : y.shape[1]] if change else 0
    y, label = y - state, "true change of y" if change else "true y"
    low, median, high = np.quantile(_numpy(samples - state), [0.05, 0.5, 0.95], 0)
    figure, panels = new_figure(min(y.shape[1], MAX_PANELS), (3.4, 3.0), columns=4)
    for output, axes in enumerate(panels):
        true = y[:, output].numpy()
        axes.vlines(true, low[:, output], high[:, output], color=BLUE, alpha=0.2, linewidth=1)
        axes.plot(true, median[:, output], ".", color=BLUE, markersize=3)
        axes.axline((true[0], true[0]), slope=1, color=INK, linewidth=0.8)
        axes.set(xlabel=f"{label}{output}", ylabel="predicted", ylim=_limits(y[:, output]))
    return figure


def true_and_sampled(model: Predictor, truth: Truth) -> Figure:
    """Both kinds of samples at 8 inputs, from the least to the most noisy, in two noisy outputs."""
    spreads = truth.samples.std(0)
    shown = spreads.mean(0).argsort()[-2:].sort().values.tolist()
    rows = spreads.sum(1).argsort()[torch.linspace(0, len(spreads) - 1, 8).long()]
    samples = model.sample(_on(model, truth.x[rows]), 500).cpu()
    figure, panels = new_figure(len(rows), (3.4, 3.0), columns=4)
    for axes, sampled, true in zip(
        panels, samples.unbind(1), truth.samples[:500, rows].unbind(1), strict=True
    ):
        for values, color, size, label in (sampled, BLUE, 5, "model"), (true, RED, 2, "truth"):
            axes.plot(*values[:, shown].T, ".", color=color, ms=size, mew=0, label=label)
        axes.set(xlabel=f"y{shown[0]}", ylabel=f"y{shown[1]}")
        axes.locator_params(nbins=3)
    figure.legend(
        handles=panels[0].get_lines(), loc="upper center", ncols=2, frameon=False, markerscale=3
    )
    return figure


def acquired(x: Tensor, batches: Sequence[int]) -> Figure:
    """Where each round's rows went, for each input. The starting rows are round 0."""
    rounds = np.repeat(np.arange(len(batches) + 1), [len(x) - sum(batches), *batches])
    inputs = min(x.shape[1], MAX_PANELS)
    figure, panels = new_figure(inputs, (7.5, 4.4) if inputs == 1 else (3.4, 3.0), columns=4)
    for column, axes in enumerate(panels):
        for chosen, color in (rounds == 0, INK), (rounds > 0, ORANGE):
            axes.plot(x[:, column].numpy()[chosen], rounds[chosen], ".", color=color, markersize=4)
        axes.set(xlabel="x" if inputs == 1 else f"x{column}", ylabel="round acquired")
        axes.locator_params(axis="y", integer=True)
    return figure


def rounds(history: Sequence[Mapping[str, float]]) -> Figure:
    """The main metrics against the number of labels."""
    names = [name for name in ("kl", "log_lik", "rmse") if name in history[0]]
    history = [row for row in history if names[0] in row]
    figure, panels = new_figure(len(names), (3.8, 3.2))
    for axes, name in zip(panels, names, strict=True):
        axes.plot([row["n_train"] for row in history], [row[name] for row in history], color=BLUE)
        axes.set(xlabel="labels", ylabel=name)
    return figure


def _samples_and_epistemic(axes: Axes, model: Predictor, x: Tensor, limits: Span) -> Axes:
    _cloud(axes, x, model.sample(_on(model, x), 12), limits)
    twin = axes.twinx()
    epistemic = _numpy(model.epistemic(_on(model, x)))
    twin.plot(x[:, 0].numpy(), epistemic, color=RED, linewidth=1.5, label="epistemic")
    twin.set_ylabel("epistemic (nats)", color=RED)
    twin.set_ylim(0, max(1.05 * epistemic.max(), 0.01))
    return twin


def _cloud(axes: Axes, x: Tensor, samples: Tensor, limits: Span) -> None:
    across, up = _numpy(x.expand_as(samples)).ravel(), _numpy(samples).ravel()
    axes.plot(across, up, ".", color=BLUE, alpha=0.35, markersize=3, mew=0, label="model samples")
    axes.set(xlabel="x", ylabel="y", xlim=across[[0, -1]], ylim=limits)


def _points(axes: Axes, rows: Rows, color: str, label: str) -> None:
    x, y = rows.take(slice(None, None, math.ceil(len(rows.x) / MAX_POINTS)))
    size = 7 if len(x) < 50 else 4
    axes.plot(
        x[:, 0].numpy(), y[:, 0].numpy(), ".", color=color, markersize=size, mew=0, label=label
    )


def _grid(x: Tensor, span: Span | None) -> Tensor:
    return torch.linspace(*(span or _limits(x)), GRID, dtype=x.dtype)[:, None]


def _limits(values: Tensor) -> Span:
    low, high = float(values.min()), float(values.max())
    margin = 0.12 * (high - low) or 1.0
    return low - margin, high + margin


def _on(model: Predictor, x: Tensor) -> Tensor:
    return x.to(getattr(model, "device", x.device))


def _numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()
