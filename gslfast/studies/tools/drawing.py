"""Draw the kinds of panel that several studies share."""

import math
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:  # Reading a config imports the studies, and must not import Matplotlib.
    Axes = Figure = Any

GREY = "0.55"
RED = "#B3261E"  # reserved for what would fail a claim
FAILURE_ZONE: dict[str, Any] = {"color": RED, "alpha": 0.09, "linewidth": 0, "zorder": 0}
FAILURE_LINE: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 0.8}
THEORY_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
MARKED_LINE: dict[str, Any] = {"marker": "o", "markersize": 3}
LOG_AXIS_FLOOR = 1e-17  # where a logarithmic axis shows an exact 0
FIGURE_WIDTH = 7.2  # inches: a journal's two columns
_MAX_PANELS_PER_ROW = 3
_MAX_POINTS = 5_000


def add_panels(figure: Figure, *titles: str, height: float = 2.9, **options: Any) -> list[Axes]:
    """Size the figure and add a lettered panel for each title, in rows of up to three and `height` inches."""
    rows = math.ceil(len(titles) / _MAX_PANELS_PER_ROW)
    columns = math.ceil(len(titles) / rows)
    figure.set_size_inches(FIGURE_WIDTH, height * rows)
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes, letter, title in zip(panels, ascii_lowercase, titles, strict=False):
        axes.set_title(f"({letter}) {title}" if len(titles) > 1 else title, loc="left")
    for unused in panels[len(titles) :]:
        unused.remove()
    return panels[: len(titles)]


def group_by_case(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Split a study's table by shape and k, under labels such as "8×6, k = 1"."""
    groups = frame.groupby(["rows", "columns", "k"])
    return {f"{rows}×{columns}, k = {k}": group for (rows, columns, k), group in groups}


def scatter(axes: Axes, x: Any, y: Any, **style: Any) -> None:
    """Draw a scatter plot of small translucent points, thinned evenly if there are very many."""
    step = 1 + len(x) // _MAX_POINTS
    style = {"s": 5, "alpha": 0.45, "linewidths": 0, "rasterized": True} | style
    axes.scatter(np.asarray(x)[::step], np.asarray(y)[::step], **style)


def strip_plot(axes: Axes, groups: dict[str, Any], colours: list[str], show_median: bool = True) -> None:
    """Draw each group's absolute values as a labelled row of jittered points on a logarithmic x axis."""
    for row, (values, colour) in enumerate(zip(groups.values(), colours, strict=True)):
        draw_strip(axes, row, values, colour, show_median)
    axes.set(xscale="log", ylim=(len(groups) - 0.5, -0.5))
    axes.set_yticks(range(len(groups)), list(groups))
    axes.tick_params(axis="y", length=0)


def draw_strip(
    axes: Axes, y: float, values: Any, colour: str, show_median: bool = True, **style: Any
) -> None:
    """Draw absolute values as a horizontal strip of jittered points at `y`, with a bar at their median."""
    values = np.maximum(abs(np.asarray(values, dtype=float)), LOG_AXIS_FLOOR)
    if not len(values):
        return
    largest_first = -np.sort(-values)  # so that thinning keeps the worst case
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(values))
    scatter(axes, largest_first, y + jitter, color=colour, **style)
    if show_median:
        axes.vlines(np.nanmedian(values), y - 0.36, y + 0.36, color="black", linewidth=1)


def shade_right_of(
    axes: Axes, tolerance: float, bottom: float = 0, top: float = 1, text: str = "fails"
) -> None:
    """Shade in red the part of a logarithmic x axis above the tolerance, widening the axis to show it.

    `bottom` and `top` limit the shading, as shares of the panel's height.
    """
    left, right = axes.get_xlim()
    left = min(left, tolerance / 10)
    right = max(right, tolerance * (tolerance / left) ** 0.3)
    axes.axvspan(tolerance, right, bottom, top, **FAILURE_ZONE)
    axes.axvline(tolerance, bottom, top, **FAILURE_LINE)
    axes.set_xlim(left, right)
    label_failure_zone(axes, 0.98, top - 0.02, text, align="right")


def shade_left_of(axes: Axes, tolerance: float, top: float) -> None:
    """Shade in red the part of the x axis below the tolerance, up to the share `top` of the height."""
    left, right = axes.get_xlim()
    axes.axvspan(left, tolerance, 0, top, **FAILURE_ZONE)
    axes.axvline(tolerance, 0, top, **FAILURE_LINE)
    axes.set_xlim(left, right)
    label_failure_zone(axes, 0.02, top - 0.02)


def label_failure_zone(axes: Axes, x: float, y: float, text: str = "fails", align: str = "left") -> None:
    """Write a small red label below the point (x, y), given as shares of the panel's width and height."""
    axes.text(x, y, text, transform=axes.transAxes, ha=align, va="top", color=RED, size=8)


def plot_median_band(axes: Axes, frame: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Plot the median of column `y` against column `x`, in a band from the 10th to the 90th percentile."""
    values = frame.groupby(x)[y]
    median = values.quantile(0.5)
    [line] = axes.plot(median.index, median, **MARKED_LINE, **style)
    low, high = values.quantile(0.1), values.quantile(0.9)
    axes.fill_between(median.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def set_x_ticks(axes: Axes, values: Any) -> None:
    """Put the ticks of the x axis at the distinct `values`, or at an even choice of six if there are more."""
    distinct = sorted(set(values))
    ticks = distinct[:: max(1, math.ceil(len(distinct) / 6))]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xticks([], minor=True)


def add_legend_entries(axes: Axes, colours: dict[str, str]) -> None:
    """Give the legend a point for each label and colour, without drawing any data."""
    for label, colour in colours.items():
        scatter(axes, [], [], color=colour, label=label)


def add_legend(axes: Axes, below: bool = False, **options: Any) -> None:
    """Add the panel's legend, inside it or below the figure, with points large enough to tell apart."""
    owner: Any = axes
    if below:
        owner = axes.figure
        options = {"loc": "outside lower center", "ncols": 5, "columnspacing": 1.2} | options
    handles, labels = axes.get_legend_handles_labels()
    legend = owner.legend(handles, labels, fontsize=8, handletextpad=0.4, **options)
    for handle in legend.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set(sizes=[18], alpha=1)
