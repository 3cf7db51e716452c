"""Figures of summary.parquet, whose rows come here as dictionaries. `setting` has a row's axes.

Within a figure's legend a colour has one meaning, and every line is told apart by its colour and its panel.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from gslfast.figures.panels import Row, grouped, panels, short_text
from gslfast.figures.style import COLOURS, literal

_LABELS = {
    "kl": "D(P‖Q), nats",
    "bounded_kl_to_truth": "D(distribution‖Q), nats",
    "excess_kl": "kl above the best solver's",
    "first_start_missed": "first start missed the best",
    "seconds_per_fit": "seconds per fit",
}
SHARES = ("first_start_missed", "certified")
_ZERO = 1e-12  # a smaller divergence is rounding
_MOST_LINES, _MOST_PANELS = 16, 16
_SHAPE = ("shapes", "rows", "columns")
_MARKERS = "os^vDPX*"


def kl_by_k(rows: list[Row]) -> Figure:
    drawn, notes = {}, []
    for name, every in _experiments(rows).items():
        own = [row for row in every if row["solver"] == "gsl"] or every
        if any((row["kl_median"] or 0) > _ZERO for row in own):
            drawn[name] = own
        else:
            notes.append(f"{name}: " + ("0 at every k" if any(map(_fitted, own)) else "no fit"))
    return _by_experiment(drawn, "kl", notes)


def first_start(rows: list[Row]) -> Figure:
    drawn, notes = {}, []
    for name, own in _experiments([row for row in rows if row["solver"] == "gsl" and row["k"]]).items():
        missed, fitted = sum(row["first_start_missed"] for row in own), sum(map(_fitted, own))
        if _has_shares(own):
            drawn[name] = own
        else:
            notes.append(f"{name}: missed in {missed:,} of {fitted:,} fits")
    return _by_experiment(drawn, "first_start_missed", notes)


def sweep(rows: list[Row]) -> Figure:
    rows = [row for row in rows if row["family"]]  # a table may have the sweep's name
    measures = ["kl"] + ["bounded_kl_to_truth"] * any(row["samples"] for row in rows)
    measures += ["first_start_missed"] * _has_shares(rows)
    return _grid(rows, measures, colour="solver" if _count(rows, "solver") > 1 else None)


def solvers(rows: list[Row]) -> Figure:
    return _grid(rows, ["excess_kl", "seconds_per_fit"], colour="solver")


def lines(rows: list[Row], x: str, y: str, colour: str | None, panel: str | None) -> Figure:
    return _grid(rows, [y], x, colour, panel)


def _experiments(rows: list[Row]) -> dict[str, list[Row]]:
    return grouped(rows, lambda row: row["experiment"] if row["family"] else "real tables")


def _by_experiment(experiments: dict[str, list[Row]], measure: str, notes: list[str]) -> Figure:
    """A panel against k for each, with its own legend."""
    shown = _thinned(experiments, _MOST_PANELS, "experiments", notes)
    figure, grid = panels(len(shown), height=2.6, most_across=3) if shown else (Figure((5.6, 0.9)), [])
    heights = [0.0]
    for axes, (name, rows) in zip(grid, shown.items(), strict=True):
        settings: dict[str, list[Row]] = {}
        for table, own in grouped(rows, lambda row: row["table"]).items():
            settings |= _by_label(
                own, ["table"] * bool(table) + [each for each in _varied(own) if each != "k"]
            )
        settings = _thinned(settings, len(COLOURS), f"settings of {name}", notes)
        styles = _styles(settings)
        _draw(axes, settings, styles, "k", measure)
        _y_scale([axes], measure, rows)
        axes.set(title=short_text(name, 30), xlabel="k", ylabel=_LABELS[measure])
        columns = 1 if max(map(len, styles)) > 20 else 2
        heights.append(_legend(axes, styles, columns, loc="upper center", bbox_to_anchor=(0.5, -0.27)))
    figure.set_figheight(figure.get_figheight() + max(heights) * math.ceil(len(shown) / 3))
    return _with_notes(figure, notes if notes or shown else ["No fit has a search to show."])


def _grid(
    rows: list[Row],
    measures: list[str],
    x: str | None = None,
    colour: str | None = None,
    panel: str | None = None,
) -> Figure:
    """A row of panels for each measure. Axes that are given no place are shared among x, colour and panel."""
    free = [name for name in _varied(rows) if name not in (x, colour, panel)]
    if {x, colour, panel} & set(_SHAPE):
        free = [name for name in free if name not in _SHAPE]
        for side in ("rows", "columns"):
            free += [side] * _splits(rows, side, [x, colour, panel, *free])
    x = x or _best_x(rows, free) or colour or "k"
    free = [name for name in free if name != x and _is_axis(rows[0], x)]
    coloured = [colour] if colour else []
    for name in sorted(free, key=lambda name: -_count(rows, name)):
        is_key = not all(name in row["setting"] for row in rows)  # of one family or solver
        if (
            (is_key and colour in ("family", "solver"))
            or not coloured
            or (not colour and len(_by_label(rows, [*coloured, name])) <= 6)
        ):
            coloured.append(name)
    notes: list[str] = []
    styles = _styles(_thinned(_by_label(rows, coloured), _MOST_LINES, "lines", notes))
    apart = [*filter(None, [panel]), *(name for name in free if name not in coloured)]
    parts = _thinned(_by_label(rows, apart), _MOST_PANELS, "panels", notes)

    across = len(measures) if len(parts) == 1 else math.ceil(len(parts) / math.ceil(len(parts) / 4))
    down = 1 if len(parts) == 1 else len(measures) * math.ceil(len(parts) / across)
    figure = Figure(figsize=(max(2.9 * across, 4.6), 0.7 + 2.2 * down))
    for level, measure in enumerate(measures):
        same = []
        for number, (title, own) in enumerate(parts.items()):
            block, column = divmod(number, across)
            place = level if len(parts) == 1 else (block * len(measures) + level) * across + column
            same.append(axes := figure.add_subplot(down, across, place + 1))
            _draw(axes, _by_label(own, coloured), styles, x, measure)
            axes.set(xlabel=literal(x), ylabel="" if column else literal(_LABELS.get(measure, measure)))
            axes.set_title("" if level else textwrap.fill(title, 34))
        _y_scale(same, measure, rows)
    columns = max(1, min(int(figure.get_figwidth() / (0.6 + 0.06 * max(map(len, styles)))), 6))
    figure.set_figheight(
        figure.get_figheight() + _legend(figure, styles, columns, loc="outside upper center")
    )
    return _with_notes(figure, notes + _left_out(rows, measures))


def _left_out(rows: list[Row], measures: list[str]) -> list[str]:
    counts = {"failed fits left out": sum(row["failed"] for row in rows)}
    if "bounded_kl_to_truth" in measures:
        counts["unbounded fits left out of D(distribution‖Q)"] = sum(row["unbounded"] for row in rows)
    counts["infinite medians left out"] = sum(
        np.isinf(_values(row, each)[1]) for row in rows for each in measures
    )
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def _draw(axes: Axes, settings: dict[str, list[Row]], styles: dict[str, Row], x: str, measure: str) -> None:
    every = [row for rows in settings.values() for row in rows]
    is_axis = _is_axis(every[0], x)

    def position(row: Row) -> Any:
        return row["setting"].get(x) if is_axis else _values(row, x)[1]

    values = list(dict.fromkeys(map(position, every)))
    is_numeric = all(type(value) in (int, float) for value in values) or not is_axis
    places = _numeric_x(axes, values) if is_numeric else _categorical_x(axes, values)
    for number, (label, style) in enumerate(styles.items()):
        if rows := sorted(settings.get(label, []), key=lambda row: places[position(row)]):
            xs = np.array([places[position(row)] for row in rows], float)
            low, middle, high = np.ma.masked_invalid(
                np.array([_values(row, measure) for row in rows], float).T
            )
            is_line = is_numeric and is_axis and len(rows) > 1
            xs += 0 if is_numeric else 0.5 * (number + 0.5) / len(styles) - 0.25
            size = 3.5 if len(rows) < 30 else 1
            axes.plot(
                xs, middle, "-" if is_line else " ", label=label, markersize=size, clip_on=False, **style
            )
            if is_line:
                axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
            else:
                axes.vlines(xs, low, high, color=style["color"], alpha=0.4)


def _values(row: Row, measure: str) -> list[float]:
    """The low end of the band, the line, and the high end."""
    if row["failed"] == row["replicates"]:
        return [np.nan] * 3
    if measure in SHARES:
        return row["shares"][measure]
    ends = ("q05", "median", "q95") if measure == "excess_kl" else ("q25", "median", "q75")
    values = [row[measure]] * 3 if measure == "seconds_per_fit" else [row[f"{measure}_{end}"] for end in ends]
    zero = _ZERO if _is_divergence(measure) else 0
    return [np.nan if value is None else 0.0 if abs(value) < zero else value for value in values]


def _numeric_x(axes: Axes, values: list[Any]) -> dict[Any, float]:
    """Set up the x axis, and say where each value lies on it."""
    finite = [value for value in values if math.isfinite(value)] or [0]
    if (
        (least := min((each for each in finite if each > 0), default=0))
        and min(finite) >= 0
        and max(finite) >= (30 if type(least) is int else 10) * least
    ):
        if min(finite) > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=least, linscale=0.5)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _number(value)))
        axes.xaxis.set_minor_locator(NullLocator())
    elif len(finite) <= 6 and all(len(_text(value)) < 6 for value in finite):
        axes.set_xticks(finite, map(_text, finite))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=type(finite[0]) is int))
    return {value: value for value in values}


def _categorical_x(axes: Axes, values: list[Any]) -> dict[Any, float]:
    step = math.ceil(len(values) / 20)
    axes.set_xticks(range(0, len(values), step), map(_text, values[::step]), rotation=30, ha="right")
    axes.set_xlim(-0.5, len(values) - 0.5)
    return {value: number for number, value in enumerate(values)}


def _y_scale(same: Sequence[Axes], measure: str, rows: list[Row]) -> None:
    """One scale for these panels. A logarithmic one has a place for 0 at its foot."""
    values = np.array([_values(row, measure) for row in rows])
    lines, every = (each[np.isfinite(each)] for each in (values[:, 1], values))
    positive = lines[lines > 0] if (lines > 0).any() else every[every > 0]
    low, high = (every.min(), every.max()) if every.size else (0, 0)
    is_wide = (
        low >= 0
        and positive.size
        and (
            high > 30 * positive.min()
            or measure == "seconds_per_fit"
            or (_is_divergence(measure) and low == 0)
        )
    )
    for axes in same:
        if measure in SHARES:
            axes.set_ylim(0, min(max(1.05 * high, 0.05), 1))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        elif is_wide:
            first, last = math.floor(math.log10(positive.min())), math.ceil(math.log10(high))
            step = max(1, math.ceil((last - first) / 5))
            ticks = [0.0] * bool(lines.min(initial=1) == 0) + [
                10.0**power for power in range(first, last + 1, step)
            ]
            axes.set_yscale("symlog", linthresh=10.0**first, linscale=0.7 * step)
            axes.set_yticks(ticks, map(_number, ticks))
            axes.yaxis.set_minor_locator(NullLocator())
            axes.set_ylim(ticks[0], 10.0**last)
        else:
            foot, margin = 0 if 0 <= low <= high / 2 else low, 0.05 * (high - low) or 0.05 * abs(high) or 1e-3
            axes.set_ylim(foot - margin * bool(foot), high + margin)
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _styles(labels: Iterable[str]) -> dict[str, Row]:
    names = list(labels)
    colours = (
        COLOURS if len(names) <= len(COLOURS) else mpl.colormaps["viridis"](np.linspace(0, 0.9, len(names)))
    )
    return {
        name: {"color": colours[n], "marker": _MARKERS[n % len(_MARKERS)], "linewidth": 1.3}
        for n, name in enumerate(names)
    }


def _legend(owner: Axes | Figure, styles: dict[str, Row], columns: int, **place: Any) -> float:
    """Gives its height in inches, roughly."""
    if not any(styles):
        return 0
    handles = [Line2D([], [], markersize=3.5, **style) for style in styles.values()]
    width = 36 if isinstance(owner, Axes) else 44
    texts = [textwrap.fill(f" {label}", width) for label in styles]  # the space keeps a leading _
    owner.legend(handles, texts, ncols=columns, fontsize=7.5, columnspacing=1, handletextpad=0.3, **place)
    return 0.17 * math.ceil(sum(1 + text.count("\n") for text in texts) / columns)


def _with_notes(figure: Figure, notes: list[str]) -> Figure:
    if notes:
        text = textwrap.fill(literal("; ".join(notes[:20])), int(15 * figure.get_figwidth()))
        figure.supxlabel(text, fontsize=8)
    return figure


def _thinned(groups: dict[str, list[Row]], most: int, what: str, notes: list[str]) -> dict[str, list[Row]]:
    """Evenly spaced ones, with a note if any is left out."""
    if len(groups) <= most:
        return groups
    notes.append(f"{most} of {len(groups):,} {what} are shown")
    names = list(groups)
    return {names[n]: groups[names[n]] for n in np.linspace(0, len(names) - 1, most).round().astype(int)}


def _varied(rows: list[Row]) -> list[str]:
    """The axes that tell these grid points apart. A shape is one, or its side if that says all."""
    names = dict.fromkeys(name for row in rows for name in row["setting"])
    varied = [name for name in names if _count(rows, name) > 1]
    sides = [name for name in ("rows", "columns") if name in varied]
    is_oblong = len(sides) == 2 and any(row["rows"] != row["columns"] for row in rows)
    dropped = set(_SHAPE) - {"shapes" if is_oblong or not sides else sides[0]}
    if not any(row["family"] for row in rows):
        dropped.add("experiment")  # a table's name tells it
    return [name for name in varied if name not in dropped]


def _best_x(rows: list[Row], names: list[str]) -> str | None:
    """Of the axes that all rows have: a numeric one, with many values."""

    def merit(name: str) -> tuple[bool, int, bool]:
        return (
            all(type(row["setting"][name]) in (int, float) for row in rows),
            _count(rows, name),
            name == "k",
        )

    return max(
        (name for name in names if all(name in row["setting"] for row in rows)), key=merit, default=None
    )


def _splits(rows: list[Row], name: str, others: list[Any]) -> bool:
    return len(_by_label(rows, [*others, name])) > len(_by_label(rows, others))


def _count(rows: list[Row], name: str) -> int:
    return len({row["setting"][name] for row in rows if name in row["setting"]})


def _by_label(rows: list[Row], names: list[str]) -> dict[str, list[Row]]:
    """Values that would print alike are numbered."""
    groups: dict[str, list[Row]] = {}
    for own in grouped(rows, lambda row: tuple(map(row["setting"].get, names))).values():
        setting = own[0]["setting"]
        label = ", ".join(_named(name, setting[name]) for name in names if name in setting)
        groups[f"{label} ({len(groups) + 1})" if label in groups else label] = own
    return groups


def _named(name: str, value: Any) -> str:
    if name in ("table", "family", "solver", "shapes", "experiment"):
        return _text(Path(value).stem if name == "family" and value else value)
    return f"{literal(name)} = {_text(value)}"


def _text(value: Any) -> str:
    if type(value) in (int, float):
        return f"{value:,}" if type(value) is int else f"{value:g}"
    return "none" if value is None else short_text(value, 28)


def _number(value: float) -> str:
    return (
        f"{value:g}"
        if value == 0 or 1e-3 <= value < 1e4
        else f"{value:.0e}".replace("e+0", "e").replace("e-0", "e-")
    )


def _is_axis(row: Row, name: str) -> bool:
    return name in row["setting"] or not (f"{name}_median" in row or name in (*SHARES, "seconds_per_fit"))


def _is_divergence(measure: str) -> bool:
    return "kl" in measure.split("_")


def _fitted(row: Row) -> int:
    return row["replicates"] - row["failed"]


def _has_shares(rows: list[Row]) -> bool:
    """Whether some first start missed, among enough tables for a share to mean something."""
    return any(_values(row, "first_start_missed")[1] > 0 for row in rows)
