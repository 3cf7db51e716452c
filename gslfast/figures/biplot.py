"""Draw the scores of a fit: a map of two dimensions, or the sorted scores of one."""

from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gslfast.figures.labels import LABEL_SIZE, NotebookFigure, label_width, labelled_style, place_labels
from gslfast.figures.style import COLOURS, literal

_MARKERS = ("o", "^")
_DARK_GREY, _LIGHT_GREY = "#444444", "#bbbbbb"
_VARIABLE_COLOUR = "#000000"
_ARROW_REACH = 0.9  # the longest arrow, as a share of the distance to the outer points
_MOST_VECTOR_POINTS = 2000  # more points than this are rasterised, to keep a PDF small
_MOST_AVOIDED_POINTS = 200  # labels may cover a side that has more unlabelled points than this
_ANGLES = np.linspace(0, 2 * np.pi, 90)
_CIRCLE = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass
class LabelledScores:
    """The rows, or the columns, to draw."""

    title: str
    labels: np.ndarray
    scores: np.ndarray  # (points, dimensions)
    named: np.ndarray  # the positions of the points to label, the most important first
    intervals: np.ndarray | None = None  # (points, 2): low and high
    ellipses: np.ndarray | None = None  # (points, 2, 2): each maps the unit circle to its ellipse
    colour_by: pd.Series | None = None  # a number or a category for each point


@dataclass
class FeatureScores:
    """The variables of a constrained fit, with a row for each label and a column for each dimension."""

    correlations: pd.DataFrame  # with the scores
    centroids: pd.DataFrame  # the mean scores of each level of a factor


@labelled_style()
def draw_biplot(
    sides: list[LabelledScores], features: FeatureScores | None, title: str, axis_titles: list[str]
) -> Figure:
    """Draw two dimensions on equal scales, so that inner products can be read off."""
    every_score = np.vstack([side.scores for side in sides])
    is_crowded = sum(len(side.named) for side in sides) > 30 or len(every_score) > 200
    width = 10.0 if is_crowded else 7.0
    spans = np.ptp(every_score, axis=0) + 1e-12
    figure = NotebookFigure(figsize=(width, width * np.clip(spans[1] / spans[0], 0.62, 1)))
    axes = figure.subplots()
    axes.axhline(0, color="0.85", linewidth=0.6, zorder=0)
    axes.axvline(0, color="0.85", linewidth=0.6, zorder=0)

    # Where a side has no labels its points are the subject, and the other side's cloud would only hide them.
    has_subject = not all(len(side.named) for side in sides)
    keys, labels, obstacles = [], [], []
    for side, colour, marker in zip(sides, _side_colours(sides), _MARKERS, strict=False):
        point_colours, side_keys = _point_colours(axes, side, colour, marker)
        rest = np.delete(np.arange(len(side.labels)), side.named)
        if not (has_subject and len(side.named)):
            _draw_unlabelled(axes, side, rest, point_colours, marker)
            if has_subject or len(rest) <= _MOST_AVOIDED_POINTS:
                obstacles.append(side.scores[rest])
        _draw_labelled(axes, side, point_colours, marker)
        keys += side_keys
        # The sides take turns, so that neither gets all the room.
        labels += [(turn, side.scores[at], side.labels[at], colour) for turn, at in enumerate(side.named)]
    if features is not None:
        ends, feature_keys = _draw_features(axes, features, every_score)
        keys += feature_keys
        arrow_tips = ends[: len(features.correlations)]
        obstacles += [np.linspace((0, 0), tip, 60) for _, tip in arrow_tips]
        labels += [(-1, point, label, _VARIABLE_COLOUR) for label, point in ends]
    axes.set(title=title, xlabel=axis_titles[0], ylabel=axis_titles[1])
    axes.margins(0.08)
    axes.set_aspect("equal", adjustable="datalim")
    _add_legend(figure, keys)

    labels.sort(key=lambda label: label[0])
    turns, points, texts, colours = zip(*labels, strict=True) if labels else ([], [], [], [])
    is_placed = place_labels(
        axes, np.reshape(points, (-1, 2)), texts, colours, np.vstack([np.zeros((0, 2)), *obstacles])
    )
    placed = np.count_nonzero(is_placed[np.greater_equal(turns, 0)])
    if placed < len(every_score):
        note = f"{placed} of {len(every_score):,} points labelled, by their contributions"
        figure.text(0.99, 0.01, note, size=7, color="0.4", ha="right", transform=axes.transAxes)
    return figure


@labelled_style()
def draw_score_lines(
    sides: list[LabelledScores], features: FeatureScores | None, title: str, axis_titles: list[str]
) -> Figure:
    """Draw one dimension: a panel for each side, sorted by score, and one for any features."""
    labels = [side.labels[side.named] for side in sides]
    if features is not None:
        labels.append(features.correlations.index)
    heights = [len(each) or 12 for each in labels]
    margins = [max(map(label_width, each), default=20) / 72 for each in labels]
    is_stacked = sum(heights) <= 40
    if is_stacked:
        figure = NotebookFigure(figsize=(5.5 + max(margins), 0.6 + 0.6 * len(labels) + 0.22 * sum(heights)))
        panels = figure.subplots(len(labels), squeeze=False, height_ratios=heights)[:, 0]
    else:
        figure = NotebookFigure(figsize=(3.6 * len(labels) + sum(margins), 1.5 + 0.16 * max(heights)))
        panels = figure.subplots(1, len(labels), squeeze=False)[0]

    keys = []
    for axes, side, colour, marker in zip(panels, sides, _side_colours(sides), _MARKERS, strict=False):
        if is_stacked and axes is not panels[0]:
            axes.sharex(panels[0])
        point_colours, side_keys = _point_colours(axes, side, colour, marker)
        if side.colour_by is not None:
            keys += side_keys
        _draw_sorted(axes, side, point_colours, marker)
        axes.set_title(literal(side.title), loc="left", color=colour)
        if not is_stacked or side is sides[-1]:
            axes.set_xlabel(axis_titles[0])
    if features is not None:
        correlations = features.correlations
        every = np.arange(len(correlations))
        variables = LabelledScores("", correlations.index.to_numpy(), correlations.to_numpy(), every)
        _draw_sorted(panels[-1], variables, to_rgba_array([_VARIABLE_COLOUR] * len(every)), "s")
        panels[-1].set(xlabel="correlation with the scores", xlim=(-1.05, 1.05))
        panels[-1].set_title("features", loc="left")
    if len(keys) > 1:
        _add_legend(figure, keys)
    figure.suptitle(title, size=10)
    return figure


def _side_colours(sides: list[LabelledScores]) -> list[str]:
    """Return each side's own colour. Greys leave the hues to a variable that colours the points."""
    if all(side.colour_by is None for side in sides):
        return list(COLOURS[: len(sides)])
    return [_DARK_GREY if side.colour_by is None else "#777777" for side in sides]


def _point_colours(
    axes: Axes, side: LabelledScores, colour: str, marker: str
) -> tuple[np.ndarray, list[Line2D]]:
    """Return the colour (points, 4) of each point, and the side's keys for the legend.

    A side that is coloured by a number gets a colour bar.
    """
    values = side.colour_by
    if values is None:
        return to_rgba_array([colour] * len(side.labels)), [_key(side.title, colour, marker)]
    if not isinstance(values.dtype, pd.CategoricalDtype):
        colour_map = mpl.colormaps["viridis"].with_extremes(bad=_LIGHT_GREY)
        scale = ScalarMappable(Normalize(values.min(), values.max()), colour_map)
        axes.figure.colorbar(scale, ax=axes, label=literal(values.name), shrink=0.6, aspect=30)
        return scale.to_rgba(values.to_numpy()), [_key(side.title, colour_map(0.5), marker)]
    levels = values.cat.categories
    palette = COLOURS[:6] if len(levels) <= 6 else _many_colours()
    # A point without a level has the code −1, and so the last colour.
    colours = to_rgba_array([*palette[: len(levels)], _LIGHT_GREY])
    keys = [_key(f"{values.name}:", "none", marker)]
    keys += [_key(level, colours[code], marker) for code, level in enumerate(levels)]
    if values.isna().any():
        keys.append(_key("others", _LIGHT_GREY, marker))
    return colours[values.cat.codes], keys


def _many_colours() -> list[Any]:
    """Return 18 colours without greys, the strong ones first."""
    pairs = np.delete(mpl.colormaps["tab20"](np.arange(20)).reshape(10, 2, 4), 7, axis=0)
    return [*pairs[:, 0], *pairs[:, 1]]


def _key(label: object, colour: Any, marker: str) -> Line2D:
    """Make a legend entry that shows this marker and colour beside the label."""
    # A legend leaves out a label that starts with an underscore.
    return Line2D([], [], linestyle="", marker=marker, color=colour, markersize=5, label=literal(f" {label}"))


def _add_legend(figure: Figure, keys: list[Line2D]) -> None:
    """Put the keys below the figure, in as many columns as fit."""
    widest = max(label_width(str(key.get_label())) for key in keys) * 9 / LABEL_SIZE + 45
    columns = int(np.clip(figure.get_figwidth() * 72 // widest, 1, len(keys)))
    figure.legend(handles=keys, loc="outside lower center", ncols=columns, handletextpad=0)


def _draw_unlabelled(
    axes: Axes, side: LabelledScores, rest: np.ndarray, colours: np.ndarray, marker: str
) -> None:
    """Draw the points at these positions small, and the smaller the more there are."""
    is_subject = side.colour_by is not None or not len(side.named)
    axes.scatter(
        side.scores[rest, 0],
        side.scores[rest, 1],
        s=np.clip((400 if is_subject else 120) / np.sqrt(len(rest) + 1), 4, 18),
        c=colours[rest],
        marker=marker,
        alpha=0.75 if side.colour_by is not None else 0.3,
        linewidths=0,
        zorder=3 if is_subject else 2,
        rasterized=len(rest) > _MOST_VECTOR_POINTS,
    )


def _draw_labelled(axes: Axes, side: LabelledScores, colours: np.ndarray, marker: str) -> None:
    """Draw the labelled points large, with their ellipses."""
    x, y = side.scores[side.named].T
    axes.scatter(x, y, s=22, c=colours[side.named], marker=marker, linewidths=0, zorder=4)
    if side.ellipses is None:
        return
    fill = 0.6 / max(len(side.named), 6)
    for at in side.named:
        outline, colour = side.scores[at, :, None] + side.ellipses[at] @ _CIRCLE, tuple(colours[at, :3])
        axes.fill(*outline, facecolor=(colour, fill), edgecolor=(colour, 0.4), linewidth=0.5)


def _draw_features(
    axes: Axes, features: FeatureScores, scores: np.ndarray
) -> tuple[list[tuple[str, np.ndarray]], list[Line2D]]:
    """Draw an arrow for each number and a square for each level. Return their labelled ends, and keys."""
    correlations, keys = features.correlations, []
    if len(correlations):
        reach = _ARROW_REACH * np.quantile(np.linalg.norm(scores, axis=1), 0.95)
        correlations = correlations * reach / max(np.linalg.norm(correlations, axis=1).max(), 1e-12)
        style = {"arrowstyle": "-|>", "color": _VARIABLE_COLOUR, "shrinkA": 0, "shrinkB": 0, "linewidth": 1}
        for tip in correlations.to_numpy():
            axes.annotate("", tip, (0, 0), arrowprops=style, zorder=4)
        axes.update_datalim(correlations.to_numpy())
        keys.append(_key("feature, by its correlations", _VARIABLE_COLOUR, r"$\rightarrow$"))
        keys[-1].set_markersize(10)
    if len(features.centroids):
        axes.plot(*features.centroids.to_numpy().T, "s", color=_VARIABLE_COLOUR, markersize=4, zorder=4)
        keys.append(_key("level of a feature, at its mean", _VARIABLE_COLOUR, "s"))
    ends = pd.concat([correlations, features.centroids])
    return list(zip(ends.index, ends.to_numpy(), strict=True)), keys


def _draw_sorted(axes: Axes, side: LabelledScores, colours: np.ndarray, marker: str) -> None:
    """Draw a line for each labelled point, the highest score first. Without labels, draw all the points."""
    is_labelled = len(side.named) > 0
    shown = side.named if is_labelled else np.arange(len(side.labels))
    shown = shown[np.argsort(-side.scores[shown, 0], kind="stable")]
    ranks = np.arange(1, len(shown) + 1)
    axes.axvline(0, color="0.75", linewidth=0.6)
    if side.intervals is not None:
        alpha = 1 if is_labelled else 0.1
        axes.hlines(ranks, *side.intervals[shown].T, color=colours[shown], linewidth=1.2, alpha=alpha)
    axes.scatter(
        side.scores[shown, 0],
        ranks,
        s=24 if is_labelled else 6,
        c=colours[shown],
        marker=marker,
        linewidths=0,
        zorder=3,
        rasterized=len(shown) > _MOST_VECTOR_POINTS,
    )
    if is_labelled:
        axes.set_yticks(ranks, map(literal, side.labels[shown]), size=LABEL_SIZE)
        axes.set_ylim(len(shown) + 0.6, 0.4)
        axes.grid(axis="y", color="0.93")
        axes.set_axisbelow(True)
    else:
        axes.set_ylabel("rank")
        axes.invert_yaxis()
