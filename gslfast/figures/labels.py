"""Draw users' labels in fonts that have their characters, and in places where they do not collide."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from gslfast.figures.style import literal, paper_style

LABEL_SIZE = 8
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic"),
)
_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_DISTANCES = (4.5, 12, 22, 34, 50, 70)  # points from a marker to its label, nearest first
_MARKER_RADIUS = 3


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        """Render the figure as PNG bytes, for notebooks."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


@contextmanager
def labelled_style() -> Iterator[None]:
    """Apply the usual style, with any installed fonts that have the scripts which the default one lacks."""
    installed = {font.name for font in fontManager.ttflist}
    families = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]
    with paper_style(), mpl.rc_context({"font.family": families, "text.usetex": False}):
        yield


def label_width(label: str) -> float:
    """Return the width of a label, in points."""
    return text_to_path.get_text_width_height_descent(label, FontProperties(size=LABEL_SIZE), False)[0]


def place_labels(
    axes: Axes,
    points: np.ndarray,
    labels: Sequence[str],
    colours: Sequence[str],
    obstacles: np.ndarray | None = None,
) -> np.ndarray:
    """Label the points in order, each at the nearest free place, and return which of them found one.

    No label covers one of the points, or of the further points in `obstacles`. This freezes the figure's
    layout, so call it last.
    """
    figure = axes.figure
    assert isinstance(figure, Figure)
    for _ in range(2):  # the first pass changes the limits, and so the ticks that the layout must fit
        figure.draw_without_rendering()
    figure.set_layout_engine("none")
    centres = axes.transData.transform(points) * 72 / figure.dpi
    frame = np.array(axes.bbox.extents) * 72 / figure.dpi
    taken = np.hstack([centres - _MARKER_RADIUS, centres + _MARKER_RADIUS])
    if obstacles is not None:
        others = axes.transData.transform(obstacles) * 72 / figure.dpi
        taken = np.vstack([taken, np.hstack([others - 1, others + 1])])
    placed = np.zeros(len(points), bool)
    for number, (label, colour) in enumerate(zip(labels, colours, strict=True)):
        half = np.array([label_width(label) + 2, LABEL_SIZE + 2]) / 2
        place = _free_place(centres[number], half, taken, frame)
        if place is None:
            continue
        anchor, middle = place
        placed[number] = True
        taken = np.vstack([taken, [*(middle - half), *(middle + half)]])
        end, (x, y) = axes.transData.inverted().transform(np.array([anchor, middle]) * figure.dpi / 72)
        axes.text(x, y, literal(label), color=colour, size=LABEL_SIZE, ha="center", va="center", zorder=5)
        if np.hypot(*(anchor - centres[number])) > _DISTANCES[0] * 2:
            line = np.array([points[number], end]).T
            axes.plot(*line, color=colour, linewidth=0.4, alpha=0.7, scalex=False, scaley=False)
    return placed


def _free_place(
    centre: np.ndarray, half: np.ndarray, taken: np.ndarray, frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Find room for a label near its marker. Return the nearest point of its box, and the box's middle."""
    for distance in _DISTANCES:
        for direction in _DIRECTIONS:
            anchor = centre + distance * direction / np.hypot(*direction)
            middle = anchor + half * direction
            low, high = middle - half, middle + half
            is_inside = (low >= frame[:2]).all() and (high <= frame[2:]).all()
            overlaps = ((low < taken[:, 2:]) & (high > taken[:, :2])).all(axis=1)
            if is_inside and not overlaps.any():
                return anchor, middle
    return None
