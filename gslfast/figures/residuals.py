"""Draw a heat map of residuals."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gslfast.figures.labels import LABEL_SIZE, NotebookFigure, label_width, labelled_style
from gslfast.figures.style import literal

_MOST_NUMBERED = 16  # rows or columns, for each cell to show its value
_HUGE = 1e100  # a colour bar that reached the largest float would overflow


@labelled_style()
def draw_residuals(residuals: pd.DataFrame, title: str, axis_titles: list[str], least_limit: float) -> Figure:
    """Colour a cell red if the table has more than the fit, blue if less, and grey if it is excluded.

    The colours reach at least to ±`least_limit`.
    """
    values, (n, m) = residuals.to_numpy(), residuals.shape
    is_numbered = max(n, m) <= _MOST_NUMBERED
    # These sizes are in inches.
    cell = max(0.42 if is_numbered else 0.16, 2.6 / max(n, m))
    row_labels, column_labels = (max(map(label_width, labels)) / 72 for labels in residuals.axes)
    is_rotated = column_labels > 0.9 * cell
    width = max(m * cell, 2.2) + row_labels + 1.6
    height = max(n * cell, 1.5) + (column_labels if is_rotated else 0.15) + 0.9
    figure = NotebookFigure(figsize=(width, height))
    axes = figure.subplots()

    finite = np.abs(values[np.isfinite(values)])
    # One wild cell must not bleach the rest.
    limit = np.clip(np.quantile(finite, 0.98, method="higher") if finite.size else 0, least_limit, _HUGE)
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.6")
    shown = np.clip(values, -limit, limit)
    mesh = axes.pcolormesh(shown, cmap=colours, vmin=-limit, vmax=limit, edgecolors="white", linewidth=0.3)
    figure.colorbar(mesh, ax=axes, extend="both" if (np.abs(values) > limit).any() else "neither", aspect=30)
    rotation = 90 if is_rotated else 0
    axes.set_xticks(np.arange(m) + 0.5, map(literal, residuals.columns), size=LABEL_SIZE, rotation=rotation)
    axes.set_yticks(np.arange(n) + 0.5, map(literal, residuals.index), size=LABEL_SIZE)
    axes.set(ylim=(n, 0), ylabel=literal(axis_titles[0]), xlabel=literal(axis_titles[1]))
    if np.isnan(values).any():
        title += "\ngrey cells are excluded"
    axes.set_title(title)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if is_numbered:
        _write_values(axes, values, limit)
    return figure


def _write_values(axes: Axes, values: np.ndarray, limit: float) -> None:
    """Print each residual in its cell of the heat map, in white where the colour is dark."""
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        text = f"{value:z.1f}" if limit >= 1 and abs(value) < 1000 else f"{value:z.0e}"
        ink = "white" if abs(value) > 0.6 * limit else "black"
        axes.text(
            column + 0.5, row + 0.5, text.replace("-", "−", 1), color=ink, size=7, ha="center", va="center"
        )
