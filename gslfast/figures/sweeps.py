"""Draw the summary of a run: measures against the axes of its grid, and the convergence of its solvers.

Each public function returns a `Drawing`, or None if the figure would have nothing to show. Within a legend a
colour has one meaning, and every line is told apart by its colour and its panel.
"""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter, SymmetricalLogLocator

from gslfast.figures.style import COLOURS, literal, mathtext_or_literal
from gslfast.figures.summary import ZERO, GridRow, Summary, value_text

Drawing = Callable[[], Figure]
Styles = dict[str, dict[str, Any]]

_LABELS = {
    "kl": "D(P‖Q), nats",
    "bounded_kl_to_truth": "D(distribution‖Q), nats",
    "excess_kl": "excess over the best fit, nats",
    "first_start_missed": "first start missed the best",
    "seconds_per_fit": "seconds per fit",
}
_SHARES = ("first_start_missed", "certified")
_MOST_LINES, _MOST_PANELS, _MOST_PROBLEMS = 32, 16, 4
_MARKERS = "os^vDPX*"
_PANEL_WIDTH, _PANEL_HEIGHT = 3.1, 2.5  # inches
_REFERENCE_DASHES = ("--", ":", "-.")


@dataclass(frozen=True)
class Layout:
    """What goes where in a figure of lines. These are the keys of an entry of `figures:`."""

    x: str | None = None
    colour: str | None = None
    panel: str | None = None
    statistic: str = "median"
    reference: Sequence[str] = ()
    size: tuple[float, float] | None = None
    overrides: dict[str, Any] = field(default_factory=dict)  # for `Axes.set`: labels, scales and limits


def kl_by_k(summary: Summary) -> Drawing | None:
    """Return a function that draws D(P‖Q) against k for each experiment that varies k, or None.

    If any experiment has over three values of k, only such experiments are drawn.
    """
    experiments = {}
    for name, own in _experiments(summary).items():
        own = own.only(lambda row: row.is_gsl) or own.at_best_settings()
        if own.count("k") > 1 and own.medians("kl").any():
            experiments[name] = own
    longer = {name: own for name, own in experiments.items() if own.count("k") > 3}
    return partial(_against_k, longer or experiments, "kl") if experiments else None


def first_start(summary: Summary) -> Drawing | None:
    """Return a function that draws, against k, how often the first start missed the best, or None."""
    searched = summary.only(lambda row: row.is_gsl and row.position["k"])
    experiments = {name: own for name, own in _experiments(searched).items() if _has_misses(own)}
    with_lines = {name: own for name, own in experiments.items() if own.count("k") > 1}
    return partial(_against_k, with_lines or experiments, "first_start_missed") if experiments else None


def sweep(summary: Summary) -> Drawing | None:
    """Return a function that draws a sweep's measures over the axes that it varies, or None."""
    sampled = summary.only(lambda row: "family" in row.position).at_best_settings()
    if not len(sampled.medians("kl")):
        return None
    measures = ["kl"]
    if any(row.position["samples"] for row in sampled) and len(sampled.medians("bounded_kl_to_truth")):
        measures.append("bounded_kl_to_truth")
    if _has_misses(sampled) and len(sampled.medians("first_start_missed")) > 1:
        measures.append("first_start_missed")
    if sampled.count("shapes") > 2:
        measures.append("seconds_per_fit")
    return partial(_grid, sampled, measures, Layout(colour="solver" if sampled.count("solver") > 1 else None))


def solvers(summary: Summary) -> Drawing | None:
    """Return a function that draws each solver's excess KL over the best fit and its time, or None."""
    best = summary.at_best_settings()
    if not len(best.medians("excess_kl")):
        return None
    return partial(_grid, best, ["excess_kl", "seconds_per_fit"], Layout(colour="solver"))


def lines(summary: Summary, y: str, where: dict[str, list[Any]], settings: str, **keys: Any) -> Drawing:
    """Return a function that draws the measure `y` as an entry of `figures:` lays it out."""
    names = [f"{side}{what}" for what in ("label", "scale", "lim") for side in "xy"]
    overrides = {name: value for name in names if (value := keys.pop(name)) is not None}
    # An unbounded fit's distance from the truth is arbitrary, and one such value would flatten the rest.
    if y == "kl_to_truth":
        y = "bounded_kl_to_truth"
    if keys["x"] == "kl_to_truth":
        keys["x"] = "bounded_kl_to_truth"
    layout = Layout(**keys, overrides=overrides)
    summary = summary.where(where)
    if settings == "best":
        summary = summary.at_best_settings({layout.x, layout.colour, layout.panel, *where})
    return partial(_grid, summary, [y], layout)


def convergence(summary: Summary, curves: pd.DataFrame) -> Drawing | None:
    """Return a function that draws each solver's excess KL against time and steps, or None."""
    best = summary.at_best_settings()
    own = curves[curves.summary_row.isin([row.number for row in best])]
    if not (own.groupby("summary_row").size() > 1).any():
        return None
    return partial(_convergence, best, dict(list(own.groupby("summary_row"))))


def _experiments(summary: Summary) -> dict[str, Summary]:
    """Split the rows by sweep, with all the real tables as one more."""
    sweeps = summary.only(lambda row: "family" in row.position).groups(["experiment"])
    tables = summary.only(lambda row: "table" in row.position)
    return (sweeps | {"real tables": tables}) if tables else sweeps


def _has_misses(summary: Summary) -> bool:
    """Say whether any grid point has fits whose first start missed the best optimum."""
    return bool(summary.medians("first_start_missed").any())


def _against_k(experiments: dict[str, Summary], measure: str) -> Figure:
    """Draw a measure against k, in a panel with its own legend for each experiment."""
    notes: list[str] = []
    shown = _thinned(experiments, _MOST_PANELS // 2, "experiments", notes)
    across = min(len(shown), 2)
    down = math.ceil(len(shown) / across)
    figure = Figure(figsize=(_PANEL_WIDTH * across, _PANEL_HEIGHT * down))
    widths = np.zeros(across)
    height = _PANEL_HEIGHT
    for number, (name, own) in enumerate(shown.items()):
        axes = figure.add_subplot(down, across, number + 1, title=name, ylabel=_LABELS[measure])
        named = ["table"] if own.is_shared("table") else []
        groups = own.groups(named + own.varied([*named, "k"]))
        groups = _thinned(groups, len(COLOURS), f"lines of {name}", notes)
        styles = _styles(groups)
        _draw_lines(axes, groups, styles, own, measure, Layout(x="k"))
        _set_y_scale([axes], measure, [row.band(measure) for row in own])
        if any(styles):
            handles, labels = _legend_entries(styles)
            legend = axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
            legend_width, legend_height = _inches(legend)
            widths[number % across] = max(widths[number % across], legend_width)
            height = max(height, legend_height + 0.8)  # with room for the title and the x axis
    figure.set_size_inches(figure.get_figwidth() + widths.sum() + 0.3, height * down)
    _add_notes(figure, notes)
    return figure


def _grid(summary: Summary, measures: list[str], layout: Layout) -> Figure:
    """Draw a row of panels for each measure, giving the unassigned grid axes to x, colours or panels."""
    x, coloured, apart = _places(summary, layout)
    layout = replace(layout, x=x)
    notes: list[str] = []
    lines = _thinned(summary.groups(coloured), _MOST_LINES, "lines", notes)
    styles = _styles(lines)
    parts = _thinned(summary.groups(apart), _MOST_PANELS, "panels", notes)
    if len(parts) == 1:
        across = len(measures) if len(measures) < 4 else 2
        down = math.ceil(len(measures) / across)
    else:
        across = math.ceil(len(parts) / math.ceil(len(parts) / 3))
        down = len(measures) * math.ceil(len(parts) / across)
    figure = Figure(figsize=(max(_PANEL_WIDTH * across, 4), 0.4 + _PANEL_HEIGHT * down))
    for level, measure in enumerate(measures):
        panels = []
        bands = [row.band(measure, layout.statistic) for row in summary]
        for number, (title, own) in enumerate(parts.items()):
            block, column = divmod(number, across)
            place = level if len(parts) == 1 else (block * len(measures) + level) * across + column
            axes = figure.add_subplot(down, across, place + 1)
            if level == 0:
                axes.set_title(textwrap.fill(title, 34))
            groups = {label: rows.shared_with(own) for label, rows in lines.items()}
            bands += _draw_lines(axes, groups, styles, summary, measure, layout)
            if column == 0:
                axes.set_ylabel(_LABELS.get(measure, literal(measure)))
            panels.append(axes)
        _set_y_scale(panels, measure, bands)
        for axes in panels:
            _override(axes, layout.overrides)
    references = {
        each.replace("**", "^").replace("*", "·"): _reference_style(number, "0.3")
        for number, each in enumerate(layout.reference)
    }
    _add_legend(figure, {label: style for label, style in styles.items() if label} | references)
    _add_notes(figure, notes + _left_out(summary, measures, layout.statistic))
    if layout.size:
        figure.set_size_inches(layout.size)
    return figure


def _places(summary: Summary, layout: Layout) -> tuple[str, list[str], list[str]]:
    """Decide which axis is x, which get the colours, and which get the panels."""
    coloured = [layout.colour] if layout.colour else []
    apart = [layout.panel] if layout.panel else []
    x = layout.x or _best_x(summary, coloured + apart) or layout.colour or "k"
    if summary.rows[0].has(x) and not summary.count(x):  # a measure, so the points need no lines to join them
        return x, coloured or summary.varied(apart)[:1], apart
    for axis in sorted(summary.varied([x, *coloured, *apart]), key=summary.count, reverse=True):
        owners = {"family", "solver"} & {x, *coloured}
        belongs_to_colour = bool(owners) and not summary.is_shared(axis)
        fits_among_colours = not layout.colour and len(summary.groups([*coloured, axis])) <= 6
        if not coloured or belongs_to_colour or fits_among_colours:
            coloured.append(axis)
        else:
            apart.append(axis)
    return x, coloured, apart


def _best_x(summary: Summary, placed: list[str]) -> str | None:
    """Choose the x axis among the varied axes that all rows have, preferring numbers and many values."""

    def merit(axis: str) -> tuple[bool, int, bool]:
        """Rank an axis as a choice for x: by being numeric, then by its count of values, then by being k."""
        return _are_numbers([row.position[axis] for row in summary]), summary.count(axis), axis == "k"

    return max(filter(summary.is_shared, summary.varied(placed)), key=merit, default=None)


def _draw_lines(
    axes: Axes, groups: dict[str, Summary], styles: Styles, whole: Summary, measure: str, layout: Layout
) -> list[list[float]]:
    """Draw a line with its band for each group, and return the values of any reference lines, as bands."""
    x = str(layout.x)
    is_axis = bool(whole.count(x)) or not whole.rows[0].has(x)

    def value(row: GridRow) -> Any:
        """Return a row's x value: its position on the x axis, or its statistic if x is a measure."""
        return row.position.get(x) if is_axis else row.band(x, layout.statistic)[1]

    values = list(dict.fromkeys(map(value, whole)))
    is_numeric = _are_numbers(values)
    if x == "solver":
        values.sort(key=lambda name: name != "gsl")
    places = _numeric_x(axes, values) if is_numeric else _categorical_x(axes, values)
    axes.set_xlabel(literal(x) if is_axis else _LABELS.get(x, literal(x)))
    references: dict[tuple[Any, ...], list[str]] = {}
    for number, (label, group) in enumerate(groups.items()):
        rows = sorted(group, key=lambda row: places(value(row)))
        if not rows:
            continue
        style = styles[label]
        xs = np.array([places(value(row)) for row in rows], float)
        low, middle, high = np.ma.masked_invalid([row.band(measure, layout.statistic) for row in rows]).T
        if is_numeric and is_axis and len(rows) > 1:
            axes.plot(xs, middle, label=label, markersize=3.5 if len(rows) < 30 else 1, **style)
            axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
        else:
            if not is_numeric and x != layout.colour:  # side by side, so that none hides another
                xs += 0.5 * (number + 0.5) / len(groups) - 0.25
            axes.plot(xs, middle, label=label, markersize=4.5, linestyle="none", **style)
            axes.vlines(xs, low, high, color=style["color"], alpha=0.4)
        for index, formula in enumerate(layout.reference):
            line = (index, tuple(xs), tuple(_evaluated(formula, row) for row in rows))
            references.setdefault(line, []).append(style["color"])
    for (index, xs, ys), colours in references.items():
        style = _reference_style(index, colours[0] if len(colours) == 1 < len(groups) else "0.3")
        if len(set(ys)) == 1:
            axes.axhline(ys[0], **style)
        else:
            axes.plot(xs, ys, **style)
    return [[y] * 3 for _, _, ys in references for y in ys]


def _evaluated(formula: str, row: GridRow) -> float:
    """Evaluate a reference line at a grid point. The config has checked that it is mere arithmetic."""
    numbers = {name: float(value) for name, value in row.position.items() if _are_numbers([value])}
    numbers |= {name: row.values[name] for name in ("df", "N")}
    try:
        return float(eval(formula, {"__builtins__": {}}, numbers))
    except (ArithmeticError, NameError, TypeError):
        return math.nan


def _convergence(summary: Summary, curves: dict[int, pd.DataFrame]) -> Figure:
    """Draw two panels for each problem. `curves` has the steps of each row that has any, by its number."""
    own_axes = ["solver", *dict.fromkeys(axis for row in summary for axis in row.solver_axes)]
    problem_axes = summary.varied(own_axes)
    notes: list[str] = []
    setting_axes = summary.varied(["solver", *problem_axes])
    lines = _thinned(summary.groups(["solver", *setting_axes]), _MOST_LINES, "lines", notes)
    styles = _styles(lines)
    labels = {row.number: label for label, rows in lines.items() for row in rows}
    has_curve = {number for number, curve in curves.items() if len(curve) > 1}
    problems = {
        name: own
        for name, own in summary.groups(problem_axes).items()
        if any(row.number in has_curve for row in own)
    }
    problems = _thinned(problems, _MOST_PROBLEMS, "problems", notes)
    figure = Figure(figsize=(2.2 * _PANEL_WIDTH, 0.4 + _PANEL_HEIGHT * len(problems)))
    grid = figure.subplots(len(problems), 2, squeeze=False)
    for (title, own), (by_time, by_step) in zip(problems.items(), grid, strict=True):
        bands = []
        for row in own.only(lambda row: row.number in labels):
            label = labels[row.number]
            style = styles[label] | {"label": label}
            if row.number in curves:
                curve = curves[row.number]
                low, middle, high = (_rounded_to_zero(curve[name]) for name in ("low", "median", "high"))
                for axes, xs in ((by_time, curve.seconds), (by_step, curve.step)):
                    axes.plot(xs, middle, markersize=4.5, markevery=[-1], clip_on=False, **style)
                    axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
                bands += np.column_stack([low, middle, high]).tolist()
            else:
                band = row.band("excess_kl")
                seconds = row.band("seconds_per_fit")[1]
                by_time.plot(seconds, band[1], markersize=4.5, clip_on=False, **style)
                by_time.vlines(seconds, band[0], band[2], color=style["color"], alpha=0.4)
                bands.append(band)
        by_time.set(xscale="log", xlabel="seconds per fit", ylabel=_LABELS["excess_kl"])
        by_time.set_title(textwrap.fill(title, 44), loc="left")
        by_step.set(xscale="log", xlabel="steps")
        _set_y_scale([by_time, by_step], "excess_kl", bands)
    for column in grid.T:
        _span_whole_decades(column)
    _add_legend(figure, styles)
    _add_notes(figure, notes + _left_out(summary, [], "median"))
    return figure


def _span_whole_decades(panels: Sequence[Axes]) -> None:
    """Give these panels one logarithmic x axis, from one power of ten to another."""
    ends = [end for axes in panels for end in (axes.dataLim.minposx, axes.dataLim.x1) if 0 < end < math.inf]
    first = math.floor(math.log10(min(ends, default=1)))
    last = max(math.ceil(math.log10(max(ends, default=1))), first + 1)
    for axes in panels:
        axes.set_xlim(10.0**first / 1.1, 1.1 * 10.0**last)


def _rounded_to_zero(excess: pd.Series) -> np.ndarray:
    """Replace excess divergences below 1e-12, negative ones too, by 0."""
    return np.where(excess < ZERO, 0, excess)


def _are_numbers(values: list[Any]) -> bool:
    """Say whether every value is an int or a float. Booleans do not count."""
    return all(type(value) in (int, float) for value in values)


def _numeric_x(axes: Axes, values: list[Any]) -> Callable[[Any], float]:
    """Set up a numeric x axis, which is logarithmic if the values span a wide range."""
    finite = sorted(filter(math.isfinite, values)) or [0]
    are_whole = all(type(value) is int for value in finite)
    least = min((value for value in finite if value > 0), default=math.inf)
    is_wide = finite[0] >= 0 and finite[-1] >= (30 if are_whole and least < 4 else 10) * least
    if is_wide and finite[0] > 0:
        axes.set_xscale("log")
    elif is_wide:
        axes.set_xscale("symlog", linthresh=least, linscale=0.5)
    if len(finite) <= 7 and all(len(value_text(value)) < 6 for value in finite):
        axes.set_xticks(finite, map(value_text, finite))
        axes.xaxis.set_minor_locator(NullLocator())
    elif not is_wide:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=are_whole))
    return float


def _categorical_x(axes: Axes, values: list[Any]) -> Callable[[Any], float]:
    """Set up an x axis with a place for each value, and return the function that gives a value's place."""
    step = math.ceil(len(values) / 20)
    labels = [value_text(value) for value in values[::step]]
    is_crowded = len(labels) * max(map(len, labels)) > 30
    slant: Any = {"rotation": 30, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(0, len(values), step), labels, **slant)
    axes.set_xlim(-0.5, len(values) - 0.5)
    return {value: number for number, value in enumerate(values)}.__getitem__


def _set_y_scale(panels: Sequence[Axes], measure: str, bands: list[list[float]]) -> None:
    """Give these panels one scale. A logarithmic one has a place for 0 at its foot, if a line goes there."""
    values = np.array(bands)
    middles, every = values[np.isfinite(values[:, 1]), 1], values[np.isfinite(values)]
    if not len(middles):
        return
    positive = middles[middles > 0]
    has_zero = middles.min() == 0
    is_wide = len(positive) and every.max() > 30 * positive.min()
    is_log = middles.min() >= 0 and len(positive) and (is_wide or measure in ("seconds_per_fit", "excess_kl"))
    for axes in panels:
        if measure in _SHARES:
            axes.set_ylim(0, min(max(1.05 * every.max(), 0.05), 1))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        elif is_log:
            first = math.floor(math.log10(positive.min()))
            last = max(math.ceil(math.log10(every.max())), first + 1)
            top = max(10.0**last, 1.3 * every.max())  # with room for a marker
            if has_zero:
                step = math.ceil((last - first) / 5)
                axes.set_yscale("symlog", linthresh=10.0**first, linscale=0.7 * step)
                axes.set_yticks([0, *10.0 ** np.arange(first, last + 1, step)])
                axes.set_ylim(-0.1 * 10.0**first, top)
            else:
                axes.set(yscale="log", ylim=(min(10.0**first, positive.min() / 1.3), top))
        else:
            low, high = every.min(), every.max()
            foot = 0 if 0 <= low <= high / 2 else low
            margin = 0.04 * (high - foot) or 0.05 * abs(high) or 1e-3
            axes.set_ylim(foot - margin, high + margin)
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _override(axes: Axes, overrides: dict[str, Any]) -> None:
    """Apply the labels, scales and limits that the config gives. A label may hold mathematics."""
    for side, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        scale = overrides.get(f"{side}scale")
        if scale and scale != axis.get_scale():
            axes.set(**{f"{side}scale": scale})
            axes.autoscale(axis=side)  # type: ignore[arg-type]
        if f"{side}lim" in overrides:
            axes.set(**{f"{side}lim": overrides[f"{side}lim"]})
            if axis.get_scale() == "symlog":
                axis.set_major_locator(SymmetricalLogLocator(axis.get_transform()))
        if f"{side}label" in overrides and axis.get_label_text():
            axis.set_label_text(mathtext_or_literal(overrides[f"{side}label"]))


def _styles(groups: dict[str, Summary]) -> Styles:
    """Give each line a colour and a marker. Beyond the palette, the colours run through a colour map."""
    colours: Any = COLOURS
    if len(groups) > len(COLOURS):
        colours = list(map(tuple, mpl.colormaps["viridis"](np.linspace(0, 0.9, len(groups)))))
    return {
        label: {"color": colours[number], "marker": _MARKERS[number % len(_MARKERS)], "linewidth": 1.3}
        for number, label in enumerate(groups)
    }


def _reference_style(number: int, colour: Any) -> dict[str, Any]:
    """Return the line style of the reference line with this number, in this colour."""
    return {"color": colour, "linestyle": _REFERENCE_DASHES[number % 3], "linewidth": 0.9}


def _legend_entries(styles: Styles) -> tuple[list[Line2D], list[str]]:
    """Make a legend's handles and wrapped labels from the styles of the lines."""
    handles = [Line2D([], [], markersize=3.5, **style) for style in styles.values()]
    return handles, [textwrap.fill(label, 30) for label in styles]


def _add_legend(figure: Figure, styles: Styles) -> None:
    """Put a legend to the right of the panels, and enlarge the figure by the room that it takes."""
    if styles:
        columns = math.ceil(len(styles) / 16)
        legend = figure.legend(*_legend_entries(styles), loc="outside right upper", ncols=columns, fontsize=8)
        width, height = _inches(legend)
        figure.set_size_inches(figure.get_figwidth() + width, max(figure.get_figheight(), height + 0.2))


def _inches(legend: Any) -> np.ndarray:
    """Return the width and the height of a legend, in inches."""
    return legend.get_window_extent().size / legend.get_figure(root=True).dpi


def _add_notes(figure: Figure, notes: list[str]) -> None:
    """Write any notes below the figure, and make it taller to hold them."""
    if notes:
        text = textwrap.fill("; ".join(notes), int(15 * figure.get_figwidth()))
        figure.supxlabel(text, fontsize=8)
        figure.set_figheight(figure.get_figheight() + 0.16 * len(text.splitlines()))


def _left_out(summary: Summary, measures: list[str], statistic: str) -> list[str]:
    """List notes that count the fits and the values that a figure of these measures leaves out."""
    counts = {"failed fits left out": summary.total("failed")}
    if "bounded_kl_to_truth" in measures:
        counts["unbounded fits left out of D(distribution‖Q)"] = summary.total("unbounded")
    middles = [row.band(measure, statistic)[1] for row in summary for measure in measures]
    counts[f"infinite {statistic}s left out"] = int(np.isinf(middles).sum())
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def _thinned(groups: dict[str, Summary], most: int, what: str, notes: list[str]) -> dict[str, Summary]:
    """Keep evenly spaced groups, and add a note if any is left out."""
    if len(groups) <= most:
        return groups
    notes.append(f"{most} of {len(groups):,} {what} are shown")
    names = list(groups)
    chosen = np.linspace(0, len(names) - 1, most).round().astype(int)
    return {names[number]: groups[names[number]] for number in chosen}
