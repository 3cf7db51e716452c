"""Draw a run's ranks, residuals and scores. Each function returns a `Drawing`, or None if there are none."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gslfast.common.text import elided
from gslfast.figures.labels import place_labels
from gslfast.figures.style import COLOURS, literal, power_of_ten
from gslfast.figures.summary import Summary
from gslfast.figures.sweeps import Drawing

_MOST_TABLES = 12
_MOST_RANKS = 20  # that get a tick each
_MOST_LABELS = 30  # in a panel: those farthest from the origin
_SMALLEST_EXPONENT = -20  # of the bin that also holds the smaller residuals
_KINDS_OF_FIT = {
    "converged": ("converged", COLOURS[0]),
    "unbounded": ("unbounded", COLOURS[1]),
    "stopped": ("stopped", COLOURS[2]),
    "approximate": ("other solvers' approximations", "0.7"),
}


def ranks(histograms: pd.DataFrame) -> Drawing | None:
    """Return a function that draws the tables' counts by interaction rank and PMI rank, or None."""
    cells = histograms[histograms.histogram == "ranks"]
    return partial(_ranks, cells) if len(cells) else None


def _ranks(cells: pd.DataFrame) -> Figure:
    """Draw a disc for each pair of ranks. The interaction ranks that occur are evenly spaced."""
    present, places = np.unique(cells.x, return_inverse=True)
    excess, counts = cells.y - cells.x, cells["count"]
    figure = Figure(figsize=(np.clip(1 + 0.42 * len(present), 4, 8), 2.8))
    axes = figure.add_subplot(xlabel="interaction rank", ylabel="PMI rank − interaction rank")
    axes.axhspan(-0.5, 2.5, color="0.94", linewidth=0)
    axes.scatter(places, excess, s=20 + 200 * np.sqrt(counts / counts.max()))
    if len(present) <= _MOST_RANKS:
        for point, count in zip(zip(places, excess, strict=True), counts, strict=True):
            axes.annotate(f"{count:,}", point, (0, 9), textcoords="offset points", ha="center", fontsize=7)
    step = math.ceil(len(present) / _MOST_RANKS)
    axes.set_xticks(range(0, len(present), step), [f"{rank:.0f}" for rank in present[::step]])
    axes.set(xlim=(-0.6, len(present) - 0.4), ylim=(min(excess.min(), 0) - 0.8, max(excess.max(), 2) + 0.8))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def residuals(histograms: pd.DataFrame) -> Drawing | None:
    """Return a function that draws a histogram of the Pythagorean residuals, or None if none exist."""
    bins = histograms[histograms.histogram.isin(_KINDS_OF_FIT)]
    return partial(_residuals, bins) if len(bins) else None


def _residuals(bins: pd.DataFrame) -> Figure:
    """Draw the histogram of the sizes of the Pythagorean residuals, with a colour for each kind of fit."""
    figure = Figure(figsize=(5.6, 3.3))
    axes = figure.add_subplot(xlabel="|D(P‖Q) + D(Q‖P$_X$P$_Y$) − I|, nats", ylabel="fits", yscale="log")
    for kind, (name, colour) in _KINDS_OF_FIT.items():
        own = bins[bins.histogram == kind]
        if len(own):
            label = f"{name}: {own['count'].sum():,}"
            axes.bar(own.x, own["count"], 0.5, align="edge", color=colour, alpha=0.7, label=label)
    axes.axvline(-9, color="0.3", linestyle="--", linewidth=0.8, label="default limit for converged")
    axes.set_ylim(0.5, max(axes.get_ylim()[1], 10))
    axes.set_xlim(_SMALLEST_EXPONENT - 0.3, max(axes.get_xlim()[1], -7.5))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_residual_tick))
    figure.legend(loc="outside upper center", ncols=2, fontsize=8, handlelength=1.4)
    return figure


def _residual_tick(exponent: float, _: Any) -> str:
    """Label a tick as ten to this exponent, with ≤ before it at the lowest bin."""
    text = power_of_ten(10.0**exponent)
    return f"≤{text}" if exponent <= _SMALLEST_EXPONENT else text


def fits_to_show(summary: Summary) -> list[int]:
    """Choose, for up to 12 tables, the summary row whose scores to draw: by gsl and at k ≥ 2, if any."""
    fitted = summary.only(
        lambda row: "table" in row.position and row.position["k"] and not row.values["failed"]
    )
    tables = list(fitted.groups(["table"]).values())[:_MOST_TABLES]
    return [max(own, key=lambda row: (row.is_gsl, min(row.position["k"], 2))).number for own in tables]


def scores(rows: pd.DataFrame) -> Drawing | None:
    """Return a function that draws each table's scores in two dimensions, or None if none exist."""
    rows = rows.dropna(subset="score")
    return partial(_scores, rows) if len(rows) else None


def _scores(rows: pd.DataFrame) -> Figure:
    """Draw a panel of labelled row and column scores for each table."""
    tables = [table for _, table in rows.groupby("summary_row")]
    down = math.ceil(len(tables) / (2 if len(tables) <= 4 else 3))
    across = math.ceil(len(tables) / down)
    figure = Figure(figsize=(max(3.9 * across, 5.8), 3.4 * down))
    grid = [figure.add_subplot(down, across, number + 1) for number in range(len(tables))]
    labelled = [_draw_scores(axes, table) for axes, table in zip(grid, tables, strict=True)]
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    for axes, (points, labels, colours) in zip(grid, labelled, strict=True):
        place_labels(axes, points, labels, colours)
    return figure


def _draw_scores(axes: Axes, table: pd.DataFrame) -> tuple[np.ndarray, list[str], list[str]]:
    """Draw one table's points, and return the place, label and colour of those that are to be labelled."""
    rows, columns = (table.score[table.side == side] for side in ("row", "column"))
    if len(rows) == len(columns) and np.allclose(rows, columns):  # equal scores
        table = table[table.side == "row"]
    first, second = table[table.dimension == 1], table[table.dimension == 2]
    is_plane = bool(second.score.any())
    if is_plane:
        points = np.column_stack([first.score, second.score])
        axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        axes.set_ylabel("dimension 2")
        axes.set_aspect("equal", adjustable="datalim")  # or the angles between points would mislead
    else:
        first = first.sort_values("score", kind="stable")
        points = np.column_stack([first.score, np.arange(len(first))])
        axes.set(yticks=[], ylabel="in the order of the scores")
    is_row = (first.side == "row").to_numpy()
    is_crowded = len(points) >= 200
    style: Any = {"s": 3, "alpha": 0.2, "rasterized": True} if is_crowded else {"s": 18}
    axes.scatter(*points[is_row].T, marker="o", color=COLOURS[0], label="rows", **style)
    axes.scatter(*points[~is_row].T, marker="s", color=COLOURS[1], label="columns", **style)
    axes.set(title=f"{literal(elided(table.table.iloc[0], 40))}, k = {table.k.iloc[0]}", xlabel="dimension 1")
    axes.axvline(0, color="0.85", linewidth=0.8, zorder=0)
    axes.margins(0.15)
    distances = np.linalg.norm(points, axis=1) if is_plane else abs(points[:, 0])
    chosen = np.argsort(-distances)[:_MOST_LABELS]
    labels = [elided(label, 20) for label in first.label.iloc[chosen]]
    return points[chosen], labels, [COLOURS[0] if each else COLOURS[1] for each in is_row[chosen]]
