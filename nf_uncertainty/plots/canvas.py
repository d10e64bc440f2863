"""The colours and the grid of panels that all figures share."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from nf_uncertainty.errors import InputError
from nf_uncertainty.runtime.files import atomic

BLUE, RED, ORANGE, INK = "#3274b5", "#cc3333", "#f0a020", "#222222"
MAX_PANELS = 12


def save(figure: Figure, path: str | Path) -> None:
    kind = Path(path).suffix[1:].lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path} needs the ending of a picture format, such as .png or .pdf")
    with atomic(path) as draft:
        figure.savefig(draft, format=kind)


def new_figure(
    count: int, size: tuple[float, float], columns: int = 3
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width, height = size
    figure = Figure((width * columns, height * rows), dpi=110)
    FigureCanvasAgg(figure)
    # Fixed margins, in inches: automatic layout would draw every figure twice.
    figure.subplots_adjust(
        left=0.75 / width / columns,
        right=1 - 0.75 / width / columns,
        bottom=0.5 / height / rows,
        top=1 - 0.4 / height / rows,
        wspace=1.3 / (width - 1.3),
        hspace=0.85 / (height - 0.85),
    )
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
