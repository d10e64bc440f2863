"""Markdown tables of mean ± standard deviation over seeds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from nf_uncertainty.study.grid import Row

Label = Callable[[Row], str]
Values = dict[str, dict[str, list[float]]]
Cells = dict[str, dict[str, str]]


def gather(rows: Iterable[Row], line: Label, column: Label, value: str) -> Values:
    """Each seed's `value`, by line and column, in the order in which they first occur."""
    values: Values = {}
    for row in rows:
        if row.get(value):
            values.setdefault(line(row), {}).setdefault(column(row), []).append(float(row[value]))
    return values


def numbers(rows: Iterable[Row], name: str) -> list[float]:
    return [float(row[name]) for row in rows if row.get(name)]


def mean_and_std(values: Sequence[float]) -> tuple[float, float]:
    """One value has the deviation 0. Unlike in `statistics`, NaN and infinity pass through."""
    mean = sum(values) / len(values)
    if len(set(values)) == 1:
        # The sum's rounding would pass for a deviation.
        mean = values[0]
    return mean, math.hypot(*(v - mean for v in values)) / math.sqrt(max(len(values) - 1, 1))


def spread(values: Sequence[float], style: str | None = None) -> str:
    """By default the mean has three digits or a decimal place, and the deviation its places.

    Example:
        >>> spread([0.001, 0.002]), spread([107.0, 109.0]), spread([2.5])
        ('0.00150 ± 0.00071', '108.0 ± 1.4', '2.50')
        >>> spread([-5.7e-6] * 10)
        '-5.7e-06 ± 0'
    """
    mean, std = mean_and_std(values)
    if style is None:
        usual = 1e-5 <= abs(mean) < 1e5
        style = f".{max(1, 2 - math.floor(math.log10(abs(mean))))}f" if usual else ".2g"
    return f"{mean:{style}}" + (f" ± {std:{style}}" if len(values) > 1 else "")


def counted(values: Sequence[float]) -> str:
    """`spread`, with the number of seeds."""
    return f"{spread(values)} ({len(values)})"


def cells(values: Values, cell: Callable[[list[float]], str] = counted) -> Cells:
    return {line: {name: cell(v) for name, v in own.items()} for line, own in values.items()}


def markdown(title: str, lines: Mapping[str, Mapping[str, str]]) -> str:
    """A table after an empty line, or nothing if it has no cells."""
    columns = list(dict.fromkeys(name for line in lines.values() for name in line))
    if not columns:
        return ""
    table = [[title, *columns], ["---"] * (len(columns) + 1)]
    table += [[label, *(line.get(name, "") for name in columns)] for label, line in lines.items()]
    return "\n" + "".join(f"| {' | '.join(row)} |\n" for row in table)
