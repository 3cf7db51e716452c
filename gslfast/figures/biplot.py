"""The scores of a fit: a map of two dimensions, or a line per label for one."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gslfast.figures.labels import LABEL_SIZE, NotebookFigure, label_width, labelled_style, place_labels
from gslfast.figures.style import COLOURS, literal

_MARKERS = ("o", "^")
_MOST_LABELS = 45  # on each side
_CIRCLE = np.array([np.cos(np.linspace(0, 2 * np.pi, 90)), np.sin(np.linspace(0, 2 * np.pi, 90))])


@dataclass
class LabelledScores:
    """The rows, or the columns."""

    title: str
    labels: np.ndarray
    scores: np.ndarray  # (points, dimensions)
    masses: np.ndarray
    intervals: np.ndarray | None = None  # (points, 2): low and high
    ellipses: np.ndarray | None = None  # (points, 2, 2): each maps the unit circle to its ellipse


@labelled_style()
def draw_biplot(sides: list[LabelledScores], title: str, axis_titles: list[str]) -> Figure:
    """Equal scales on both axes, so that inner products can be read off."""
    named = [_to_label(side) for side in sides]
    width = 7.0 if sum(map(len, named)) <= 30 else 10.0
    spans = np.ptp(np.vstack([side.scores for side in sides]), axis=0) + 1e-12
    figure = NotebookFigure(figsize=(width, width * np.clip(spans[1] / spans[0], 0.62, 1)))
    axes = figure.subplots()
    for side, chosen, colour, marker in zip(sides, named, COLOURS, _MARKERS, strict=False):
        _draw_side(axes, side, chosen, colour, marker)
    for draw_line in (axes.axhline, axes.axvline):
        draw_line(0, color="0.85", linewidth=0.6, zorder=0)
    axes.set(title=title, xlabel=axis_titles[0], ylabel=axis_titles[1])
    axes.margins(0.1)
    axes.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside lower center", ncols=2)

    labels = np.concatenate([side.labels[chosen] for side, chosen in zip(sides, named, strict=True)])
    points = np.vstack([side.scores[chosen] for side, chosen in zip(sides, named, strict=True)])
    colours = np.repeat(COLOURS[: len(sides)], list(map(len, named)))
    # The sides take turns, so that neither gets all the room.
    order = np.argsort(np.concatenate([np.arange(len(chosen)) for chosen in named]), kind="stable")
    placed = place_labels(axes, points[order], labels[order].tolist(), colours[order].tolist()).sum()
    count = sum(len(side.labels) for side in sides)
    if placed < count:
        note = f"{placed} of {count:,} points labelled, by their share of the association"
        figure.text(0.99, 0.01, note, size=7, color="0.4", ha="right", transform=axes.transAxes)
    return figure


@labelled_style()
def draw_score_lines(sides: list[LabelledScores], title: str, axis_titles: list[str]) -> Figure:
    """A panel for each side on one scale, with the labels in the table's order."""
    lines = [len(side.labels) for side in sides]
    margin = max(label_width(label) for side in sides for label in side.labels) / 72
    if sum(lines) <= 40:
        figure = NotebookFigure(figsize=(5.5 + margin, 1.5 + 0.22 * sum(lines)))
        panels = figure.subplots(len(sides), sharex=True, squeeze=False, height_ratios=lines)[:, 0]
    else:
        figure = NotebookFigure(figsize=(len(sides) * (4 + margin), 1.3 + 0.16 * max(lines)))
        panels = figure.subplots(1, len(sides), sharex=True, squeeze=False)[0]
    for axes, side, colour, marker in zip(panels, sides, COLOURS, _MARKERS, strict=False):
        heights = np.arange(len(side.labels))
        axes.axvline(0, color="0.75", linewidth=0.6)
        if side.intervals is not None:
            axes.hlines(heights, *side.intervals.T, color=colour, linewidth=1.2)
        axes.plot(side.scores[:, 0], heights, marker, color=colour, markersize=4.5)
        axes.set_yticks(heights, map(literal, side.labels), size=LABEL_SIZE)
        axes.set_ylim(len(heights) - 0.4, -0.6)
        axes.set_title(literal(side.title), loc="left", color=colour)
        axes.grid(axis="y", color="0.93")
        axes.set_axisbelow(True)
        if axes.get_subplotspec().is_last_row():
            axes.set_xlabel(axis_titles[0])
    figure.suptitle(title, size=10)
    return figure


def _to_label(side: LabelledScores) -> np.ndarray:
    """The points that add most to the association shown, most first."""
    return np.argsort(-side.masses * (side.scores**2).sum(axis=1), kind="stable")[:_MOST_LABELS]


def _draw_side(axes: Axes, side: LabelledScores, chosen: np.ndarray, colour: str, marker: str) -> None:
    rest = np.delete(side.scores, chosen, axis=0)
    axes.scatter(
        rest[:, 0],
        rest[:, 1],
        s=5,
        color=colour,
        marker=marker,
        alpha=0.18,
        linewidths=0,
        rasterized=len(rest) > 2000,
    )
    # A legend leaves out a label that starts with an underscore.
    label, (x, y) = literal(f" {side.title}"), side.scores[chosen].T
    axes.scatter(x, y, s=20, color=colour, marker=marker, linewidths=0, zorder=4, label=label)
    if side.ellipses is not None:
        for outline in side.scores[chosen, :, None] + side.ellipses[chosen] @ _CIRCLE:
            axes.fill(
                *outline,
                facecolor=(colour, 0.6 / max(len(chosen), 6)),
                edgecolor=(colour, 0.4),
                linewidth=0.5,
            )
