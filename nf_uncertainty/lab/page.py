"""A table's report as one HTML file that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from nf_uncertainty.lab import figures
from nf_uncertainty.lab.assessment import Assessment
from nf_uncertainty.lab.prediction import TableModel
from nf_uncertainty.plots.canvas import MAX_PANELS
from nf_uncertainty.runtime.files import Output
from nf_uncertainty.tables import Dataset
from nf_uncertainty.tables.cells import spelled
from nf_uncertainty.tables.encoding import take

LEAST_KNOWN = 10
MAX_RANKED = 20_000
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem }
h2 { margin-top: 2.2rem } img { width: 100% } div { overflow-x: auto }
table { border-collapse: collapse } th { background: #f2f4f7 }
th, td { padding: .25rem .8rem; text-align: left; border-bottom: 1px solid #ddd }
"""
TOO_FEW = (
    "No rows were held out, so the accuracy is unknown. That takes a fold and 5 distinct inputs."
)
# The browser draws the text, and a $ in a column's name is no formula.
DRAWING: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}


def write_page(
    output: Output, dataset: Dataset, model: TableModel, scored: Assessment | None
) -> None:
    title = escape(f"{', '.join(dataset.targets)} in {Path(dataset.table.source).name}")
    with matplotlib.rc_context(DRAWING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        body = [*_accuracy(scored), *_ignorance(dataset, model), *_columns(dataset)]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    parts = [
        f'<!doctype html>\n<html lang="en"><head>{head}<title>{title}</title>',
        f"<style>{STYLE}</style></head><body><h1>{title}</h1>",
        *body,
        "</body></html>\n",
    ]
    with output.draft() as draft:
        draft.write_text("\n".join(parts), encoding="utf-8", errors="replace")


def _accuracy(scored: Assessment | None) -> Iterator[str]:
    yield "<h2>Accuracy on unseen rows</h2>"
    yield _paragraph(scored.method if scored else TOO_FEW)
    if scored is None:
        return
    yield _table(["", "Target", "Model", "Baseline"], scored.lines())
    yield _paragraph(scored.legend())
    yield "<h2>Residuals and calibration</h2>"
    yield _paragraph(
        "Red rows fell outside their 90% interval, as one in ten should. A calibration curve below "
        "the grey band means that the model is too sure, and one above it too cautious."
    )
    for output, name in enumerate(scored.targets[:MAX_PANELS]):
        yield _image(figures.accuracy(scored.model, output, name), f"Accuracy for {name}")


def _ignorance(dataset: Dataset, model: TableModel) -> Iterator[str]:
    yield "<h2>Where the model is ignorant</h2>"
    yield _paragraph(
        "The epistemic score is the part of the uncertainty that more measurements would remove. "
        "Each panel moves one input of the labelled rows; the ticks mark its measured values."
    )
    figure = figures.ignorance(model, take(dataset.values, dataset.labelled))
    yield _image(figure, "Epistemic score along each input")
    rows = np.flatnonzero(dataset.unlabelled)[:MAX_RANKED]
    if len(rows):
        scores = model.model.epistemic(model.encoding.encode(take(dataset.values, rows)))
        best, names = scores.argsort(descending=True)[:LEAST_KNOWN].cpu(), model.encoding.names
        table = dataset.table.take(rows[best.numpy()])
        cells = (map(spelled, table.column(name)) for name in names)
        lines = zip(table.lines, scores[best].tolist(), *cells, strict=True)
        yield _paragraph("The unlabelled rows that it knows least about:")
        yield _table(["Line", "epistemic", *names], lines)


def _columns(dataset: Dataset) -> Iterator[str]:
    yield "<h2>Rows and columns</h2>"
    yield from map(_paragraph, dataset.row_notes())
    yield _table(["Column", "Used as"], dataset.uses().items())


def _paragraph(words: str) -> str:
    return f"<p>{escape(words)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        shown = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in shown) + "</tr>"

    lines = "\n".join([line("th", header), *(line("td", row) for row in rows)])
    return f"<div><table>{lines}</table></div>"


def _image(figure: Figure, about: str) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(about)}" src="data:image/svg+xml;base64,{data}">'
