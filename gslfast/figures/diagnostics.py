"""Figures of ranks, residuals and scores, from rows that come here as dictionaries."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gslfast.figures.labels import place_labels
from gslfast.figures.panels import Row, grouped, panels, short_text
from gslfast.figures.style import COLOURS
from gslfast.text import elided

_MOST_LABELS = 30  # in a panel: those farthest from the origin


def ranks(histograms: list[Row]) -> Figure:
    figure = Figure(figsize=(4.8, 4))
    axes = figure.add_subplot(xlabel="interaction rank", ylabel="PMI rank")
    cells = [row for row in histograms if row["histogram"] == "ranks"]
    if not cells:
        return _noted(axes, figure, "No table is positive, so none has ranks.")
    x, y, counts = (np.array([row[name] for row in cells]) for name in ("x", "y", "count"))
    ends = np.array([x.min() - 0.7, x.max() + 0.7])
    axes.fill_between(ends, ends, ends + 2, color="0.92", linewidth=0, label="from equal to two higher")
    axes.scatter(x, y, s=20 + 200 * np.sqrt(counts / counts.max()), label="tables, with their number")
    for row in cells if len(cells) <= 40 else ():
        place = {"xytext": (0, 9), "textcoords": "offset points", "ha": "center", "fontsize": 7}
        axes.annotate(f"{row['count']:,}", (row["x"], row["y"]), **place)  # type: ignore[arg-type]
    axes.set(xlim=ends, ylim=(min(y.min(), x.min()) - 0.7, max(y.max(), x.max() + 2) + 0.9))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="lower right", markerscale=0.5, fontsize=8)
    return figure


def residuals(histograms: list[Row]) -> Figure:
    figure = Figure(figsize=(5.6, 3.3))
    axes = figure.add_subplot(xlabel="|D(P‖Q) + D(Q‖P$_X$P$_Y$) − I|, nats", ylabel="fits")
    by_status = grouped(histograms, lambda row: row["histogram"].removeprefix("residuals of "))
    by_status.pop("ranks", None)
    if not by_status:
        return _noted(axes, figure, "Every fit failed.")
    for colour, status in zip(COLOURS, ("converged", "unbounded", "stopped"), strict=False):
        if bins := by_status.get(status):
            x, counts = ([row[name] for row in bins] for name in ("x", "count"))
            axes.bar(
                x, counts, 0.5, align="edge", color=colour, alpha=0.7, label=f"{status}: {sum(counts):,}"
            )
    axes.axvline(-9, color="0.3", linestyle="--", linewidth=0.8, label="limit for converged")
    axes.set_yscale("log")
    axes.set_ylim(0.5, max(axes.get_ylim()[1], 10))
    axes.set_xlim(-20.3, max(axes.get_xlim()[1], -7.5))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{'≤' * int(x <= -20)}$10^{{{x:.0f}}}$"))
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, columnspacing=1, handlelength=1.4)
    return figure


def scores(rows: list[Row]) -> Figure:
    tables = grouped((row for row in rows if row["score"] is not None), lambda row: row["table"])
    figure, grid = panels(max(len(tables), 1), height=3.4, most_across=2 if len(tables) <= 4 else 3)
    figure.set_figwidth(1.4 * figure.get_figwidth())
    if not tables:
        return _noted(grid[0], figure, "No table was fitted.")
    labelled = [_draw_scores(axes, table) for axes, table in zip(grid, tables.values(), strict=True)]
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    for axes, (points, labels, colours) in zip(grid, labelled, strict=True):
        place_labels(axes, points, labels, colours)
    return figure


def _draw_scores(axes: Axes, table: list[Row]) -> tuple[np.ndarray, list[str], list[str]]:
    """Draw one table's points, and give the place, label and colour of those that are to be labelled."""
    rows, columns = ([row["score"] for row in table if row["side"] == each] for each in ("row", "column"))
    if len(rows) == len(columns) and np.allclose(rows, columns):  # equal scores
        table = [row for row in table if row["side"] == "row"]
    first, second = ([row for row in table if row["dimension"] == each] for each in (1, 2))
    is_row, is_plane = np.array([row["side"] == "row" for row in first]), any(row["score"] for row in second)
    heights = [row["score"] for row in second] if is_plane else -np.arange(len(first))
    points = np.column_stack([[row["score"] for row in first], heights])
    style: Any = {"s": 18 if len(points) < 200 else 3, "rasterized": len(points) > 2000}
    style["alpha"] = 1 if len(points) < 200 else 0.2
    axes.scatter(*points[is_row].T, marker="o", color=COLOURS[0], label="rows", **style)
    axes.scatter(*points[~is_row].T, marker="s", color=COLOURS[1], label="columns", **style)
    axes.set(title=f"{short_text(table[0]['table'], 40)}, k = {table[0]['k']}", xlabel="dimension 1")
    axes.axvline(0, color="0.85", linewidth=0.8, zorder=0)
    axes.margins(0.15)
    if is_plane:
        axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        axes.set_ylabel("dimension 2")
        axes.set_aspect("equal", adjustable="datalim")  # or the angles between points would mislead
    else:
        axes.set(yticks=[], ylabel="in the table's order")
    chosen = np.argsort(-np.linalg.norm(points[:, : 1 + is_plane], axis=1))[:_MOST_LABELS]
    labels = [elided(first[number]["label"], 20) for number in chosen]
    return points[chosen], labels, [COLOURS[0 if is_row[number] else 1] for number in chosen]


def _noted(axes: Axes, figure: Figure, text: str) -> Figure:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)
    return figure
