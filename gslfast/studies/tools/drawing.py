"""The kinds of panel that several studies draw."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:  # Reading a config imports the studies, and must not import Matplotlib.
    Axes = Figure = Any

GREY = "0.55"
RED = "#B3261E"  # only ever for what would fail a claim
ZONE: dict[str, Any] = {"color": RED, "alpha": 0.09, "linewidth": 0, "zorder": 0}
FLOOR = 1e-17  # where a logarithmic axis shows an exact 0
_WIDTH = 7.2  # inches: a journal's two columns
_MOST_POINTS = 5_000


def panels(figure: Figure, *titles: str, height: float = 2.9, **options: Any) -> list[Axes]:
    """Lettered panels, at most three to a row."""
    rows = -(-len(titles) // 3)
    figure.set_size_inches(_WIDTH, height * rows)
    slots = list(figure.subplots(rows, -(-len(titles) // rows), squeeze=False, **options).flat)
    for number, (axes, title) in enumerate(zip(slots, titles, strict=False)):
        axes.set_title(f"({chr(ord('a') + number % 26)}) {title}" if len(titles) > 1 else title, loc="left")
    for axes in slots[len(titles) :]:
        axes.remove()
    return slots[: len(titles)]


def by_case(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    groups = frame.groupby(["rows", "columns", "k"])
    return {f"{rows}×{columns}, k = {k}": group for (rows, columns, k), group in groups}


def cloud(axes: Axes, x: Any, y: Any, **style: Any) -> None:
    """A scatter plot, thinned evenly if it has very many points."""
    step = 1 + len(x) // _MOST_POINTS
    style = {"s": 5, "alpha": 0.45, "linewidths": 0, "rasterized": True, **style}
    axes.scatter(np.asarray(x)[::step], np.asarray(y)[::step], **style)


def strips(
    axes: Axes,
    groups: dict[str, Any],
    colours: list[str],
    tolerance: float | None = None,
    judged: int = 0,
    median: bool = True,
) -> None:
    """The whole spread of each group along a logarithmic axis, with a bar at its median.

    The tolerance applies to the first `judged` groups, or to all.
    """
    for place, (values, colour) in enumerate(zip(groups.values(), colours, strict=True)):
        strip(axes, place, values, colour, median)
    axes.set(xscale="log", ylim=(len(groups) - 0.5, -0.5))
    axes.set_yticks(range(len(groups)), list(groups))
    axes.tick_params(axis="y", length=0)
    if tolerance is not None:
        fails_right(axes, tolerance, bottom=1 - (judged or len(groups)) / len(groups))


def fails_right(axes: Axes, tolerance: float, bottom: float = 0, top: float = 1, text: str = "fails") -> None:
    """Shade what lies beyond the tolerance on a logarithmic x axis, between two heights of the panel."""
    left, right = axes.get_xlim()
    left = min(left, tolerance / 10)
    right = max(right, tolerance * (tolerance / left) ** 0.3)
    axes.axvspan(tolerance, right, bottom, top, **ZONE)
    axes.axvline(tolerance, bottom, top, color=RED, linestyle="--", linewidth=0.8)
    axes.set_xlim(left, right)
    axes.text(0.98, top - 0.02, text, transform=axes.transAxes, ha="right", va="top", color=RED, size=8)


def fails_left(axes: Axes, tolerance: float, bottom: float = 0, top: float = 1) -> None:
    left, right = axes.get_xlim()
    axes.axvspan(left, tolerance, bottom, top, **ZONE)
    axes.axvline(tolerance, bottom, top, color=RED, linestyle="--", linewidth=0.8)
    axes.set_xlim(left, right)
    axes.text(0.02, top - 0.02, "fails", transform=axes.transAxes, va="top", color=RED, size=8)


def strip(axes: Axes, place: float, values: Any, colour: str, median: bool = True, **style: Any) -> None:
    values = np.maximum(abs(np.asarray(values, dtype=float)), FLOOR)
    if len(values):
        # Sorted, largest first, so that thinning keeps the worst case.
        jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(values))
        cloud(axes, -np.sort(-values), place + jitter, color=colour, **style)
    if len(values) and median:
        axes.vlines(np.nanmedian(values), place - 0.36, place + 0.36, color="black", linewidth=1)


def band(axes: Axes, frame: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """The median of `y` against `x`, inside a band from the 10th to the 90th percentile."""
    low, median, high = (frame.groupby(x)[y].quantile(level) for level in (0.1, 0.5, 0.9))
    [line] = axes.plot(median.index, median, marker="o", markersize=3, **style)
    axes.fill_between(median.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def key(axes: Axes, colours: dict[str, str]) -> None:
    """Entries for the legend, of points that were drawn without a label."""
    for label, colour in colours.items():
        cloud(axes, [], [], color=colour, label=label)


def legend(axes: Axes, below: bool = False, **options: Any) -> None:
    """A legend, in the panel or below the figure, whose points are large and solid enough to tell apart."""
    owner: Any = axes.figure if below else axes
    place = {"loc": "outside lower center", "ncols": 5, "columnspacing": 1.2} if below else {}
    drawn = owner.legend(*axes.get_legend_handles_labels(), fontsize=8, handletextpad=0.4, **place | options)
    for handle in drawn.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set(sizes=[18], alpha=1)
