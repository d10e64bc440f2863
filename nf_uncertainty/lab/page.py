"""A table's report as one HTML file that needs nothing else."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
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
TOO_FEW = (
    "No rows were held out, so the accuracy is unknown. That takes a fold and 5 distinct inputs."
)
# The browser draws the text, and a $ in a column's name is no formula.
DRAWING: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}


def write_page(
    output: Output, dataset: Dataset, model: TableModel, scored: Assessment | None
) -> None:
    pages = Environment(
        loader=PackageLoader("nf_uncertainty.lab", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["svg"] = _svg
    with matplotlib.rc_context(DRAWING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page = pages.get_template("report.html.jinja").render(
            source=Path(dataset.table.source).name,
            dataset=dataset,
            inputs=model.encoding.names,
            scored=scored,
            too_few=TOO_FEW,
            accuracy=_accuracy(scored) if scored else {},
            ignorance=figures.ignorance(model, take(dataset.values, dataset.labelled)),
            least_known=_least_known(dataset, model),
        )
    with output.draft() as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _accuracy(scored: Assessment) -> dict[str, Figure]:
    names = scored.targets[:MAX_PANELS]
    return {name: figures.accuracy(scored.model, place, name) for place, name in enumerate(names)}


def _least_known(dataset: Dataset, model: TableModel) -> list[tuple[object, ...]]:
    """The line, epistemic score and inputs of the unlabelled rows that score highest."""
    rows = np.flatnonzero(dataset.unlabelled)[:MAX_RANKED]
    if not len(rows):
        return []
    scores = model.model.epistemic(model.encoding.encode(take(dataset.values, rows)))
    best = scores.argsort(descending=True)[:LEAST_KNOWN].cpu()
    table = dataset.table.take(rows[best.numpy()])
    cells = (map(spelled, table.column(name)) for name in model.encoding.names)
    return list(zip(table.lines, scores[best].tolist(), *cells, strict=True))


def _svg(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()
