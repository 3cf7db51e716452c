"""The layers' coefficients, with their intervals."""

import pandas as pd
from matplotlib.figure import Figure

from gslfast.figures.labels import NotebookFigure, labelled_style
from gslfast.figures.style import COLOURS

_Z = 1.959964  # of a 95% interval


@labelled_style()
def draw_layer_coefficients(panels: dict[str, pd.DataFrame], layers: list[str], title: str) -> Figure:
    """A panel for each table of `estimate` and `se`, which has a row for each layer."""
    places = range(len(layers))
    figure = NotebookFigure(figsize=(2 + 3.2 * len(panels), min(1.4 + 0.28 * len(layers), 30)))
    [row] = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (name, table) in zip(row, panels.items(), strict=True):
        axes.axvline(1, color=COLOURS[-1], linestyle="--", linewidth=1)
        axes.errorbar(table["estimate"], places, xerr=_Z * table["se"], fmt="o", color=COLOURS[0], capsize=2)
        axes.set(title=name, xlabel="ratio to the first layer", ylim=(len(layers) - 0.5, -0.5))
    row[0].set_yticks(places, layers, parse_math=False)
    figure.suptitle(title)
    return figure
