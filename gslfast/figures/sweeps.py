"""Figures of summary.parquet, whose rows come here as dictionaries."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from gslfast.figures.style import COLOURS, literal
from gslfast.text import elided

Row = dict[str, Any]

_MEASURES = {
    "kl": "D(P‖Q), nats",
    "kl_to_truth": "D(distribution‖Q), nats",
    "first_start_missed": "first start missed the best",
}
_SMALLEST_SCALE = 1e-3  # so that rounding noise is drawn as the zero that it is


def kl_by_k(summary: list[Row]) -> Figure:
    return _by_family(summary, "kl")


def first_start(summary: list[Row]) -> Figure:
    return _by_family(summary, "first_start_missed")


def one_sweep(summary: list[Row], experiment: str) -> Figure:
    rows = [row for row in summary if row["experiment"] == experiment and row["family"]]
    varied, keys = _varied(rows), _family_keys(rows[0])
    measures = [name for name in _MEASURES if name != "kl_to_truth" or any(row["samples"] for row in rows)]
    figure = Figure(figsize=(0.8 + 2.9 * len(varied), 1.4 + 1.9 * len(measures)))
    grid = figure.subplots(len(measures), len(varied), sharex="col", squeeze=False)
    for column, x in zip(grid.T, varied, strict=True):
        for axes, measure in zip(column, measures, strict=True):
            _draw_lines(axes, [row for row in rows if x not in keys or row[x] is not None], x, measure)
        column[-1].set_xlabel(literal(x))
        _legend_below(column[-1])
    for axes, measure in zip(grid[:, 0], measures, strict=True):
        axes.set_ylabel(_MEASURES[measure])
    figure.suptitle(short_text(experiment, 30 * len(varied)))
    return figure


def panels(count: int, height: float, most_across: int = 4) -> tuple[Figure, list[Axes]]:
    down = math.ceil(count / most_across)
    across = math.ceil(count / down)
    figure = Figure(figsize=(max(2.8 * across, 4.2), height * down))
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


def short_text(text: Any, most: int) -> str:
    return literal(elided(text, most))


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _by_family(summary: list[Row], measure: str) -> Figure:
    families = grouped(summary, lambda row: row["family"] or "real tables")
    figure, grid = panels(len(families), height=3.3)
    for axes, (family, rows) in zip(grid, families.items(), strict=True):
        _draw_lines(axes, rows, "k", measure)
        axes.set(title=short_text(family, 30), xlabel="k", ylabel=_MEASURES[measure])
        _legend_below(axes)
    return figure


def _draw_lines(axes: Axes, rows: list[Row], x: str, measure: str) -> None:
    """A line for each setting of the other axes. If they outnumber the colours, one axis sets the colour."""
    others = [name for name in _varied(rows) if name != x]
    place = _x_scale(axes, [row[x] for row in rows])
    lines = grouped(sorted(rows, key=lambda row: place[row[x]]), lambda row: tuple(map(row.get, others)))
    is_crowded, is_categorical = len(lines) > len(COLOURS), isinstance(rows[0][x], str)
    named = [name for name in others if _count(rows, name) <= len(COLOURS)][:1] if is_crowded else others
    style: Any = {"marker": "o", "markersize": 3, "linewidth": 0.7 if is_crowded else 1.4, "clip_on": False}
    for label, members in grouped(rows, lambda row: _label(row, named)).items():
        # The lines of one colour are drawn as one, with gaps: thousands of separate ones would take minutes.
        points = []
        for setting in dict.fromkeys(tuple(map(row.get, others)) for row in members):
            points += [*([place[row[x]], *_values(row, measure)] for row in lines[setting]), [None] * 4]
        xs, low, middle, high = np.ma.masked_invalid(np.array(points[:-1], float).T)
        (drawn,) = axes.plot(xs, middle, linestyle="none" if is_categorical else "-", label=label, **style)
        if len(xs) == 1 or (is_categorical and not is_crowded):
            axes.vlines(xs, low, high, color=drawn.get_color(), alpha=0.4)
        elif not is_crowded:
            axes.fill_between(xs, low, high, color=drawn.get_color(), alpha=0.15, linewidth=0)
    _y_scale(axes, measure)


def _values(row: Row, measure: str) -> list[float | None]:
    if measure != "first_start_missed":
        return [row[f"{measure}_{each}"] for each in ("q25", "median", "q75")]
    fitted = row["replicates"] - row["failed"]
    return [row[measure] / fitted if fitted else None] * 3


def _x_scale(axes: Axes, given: list[Any]) -> dict[Any, float]:
    """Set up the x axis, and say where each value lies on it."""
    values = list(dict.fromkeys(given))
    if not all(type(value) in (int, float) for value in values):
        values.sort(key=lambda value: value is None)
        axes.set_xticks(range(len(values)), [_text(value) for value in values], rotation=30, ha="right")
        axes.set_xlim(-0.4, len(values) - 0.6)
        return {value: number for number, value in enumerate(values)}
    if min(values) > 0 and max(values) >= 30 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    elif len(values) <= 6:
        axes.set_xticks(values, map(_text, values))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=type(values[0]) is int))
    return {value: value for value in values}


def _y_scale(axes: Axes, measure: str) -> None:
    lowest, highest = axes.dataLim.intervaly
    if measure != "first_start_missed" and lowest > 1e-9 and highest > 30 * lowest:
        axes.set_yscale("log")
        return
    is_share = measure == "first_start_missed"
    if not is_share and highest > 10:  # diverging fits, which would flatten all the others
        axes.set_yscale("symlog", linthresh=_SMALLEST_SCALE)
        axes.set_ylim(0, 3 * highest)
        return
    axes.set_ylim(0, max(1.05 * highest, 0.05 if is_share else _SMALLEST_SCALE if highest < 1e-9 else 0))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _legend_below(axes: Axes) -> None:
    lines = {line.get_label(): line for line in axes.get_lines() if not str(line.get_label()).startswith("_")}
    if lines:
        texts = [textwrap.fill(str(label), 48) for label in lines]
        below = axes.xaxis.get_tightbbox().transformed(axes.transAxes.inverted()).y0  # type: ignore[union-attr]
        axes.legend(lines.values(), texts, loc="upper center", bbox_to_anchor=(0.5, below - 0.04), fontsize=7)


def _varied(rows: list[Row]) -> list[str]:
    """The columns that tell these grid points apart."""
    names = list(rows[0])
    names = [name for name in names[: names.index("columns") + 1] if name not in ("experiment", "path")]
    # A family's key is null in other families' rows, and a real table's shape comes with its name.
    keys = _family_keys(rows[0])
    names = [name for name in names if rows[0]["family"] or name not in ("rows", "columns")]
    if all(row["rows"] == row["columns"] for row in rows):
        names = [name for name in names if name != "columns"]
    return [
        name
        for name in names
        if _count([r for r in rows if name not in keys or r[name] is not None], name) > 1
    ]


def _family_keys(row: Row) -> list[str]:
    names = list(row)
    return names[names.index("family") + 1 : names.index("samples")]


def _count(rows: list[Row], name: str) -> int:
    return len({row[name] for row in rows})


def _label(row: Row, names: list[str]) -> str:
    parts = (
        _text(row[name]) if name in ("table", "family") else f"{name} = {_text(row[name])}"
        for name in names
        if row[name] is not None
    )
    return (
        f" {', '.join(parts) or 'no ' + ' or '.join(names)}" if names else "_"
    )  # the space keeps a leading _ in the legend


def _text(value: Any) -> str:
    if type(value) in (int, float):
        return f"{value:,}" if type(value) is int else f"{value:g}"
    return "none" if value is None else short_text(value, 28)
