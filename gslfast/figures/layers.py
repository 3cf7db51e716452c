"""Draw the layers' coefficients, with their intervals."""

import pandas as pd
from matplotlib.figure import Figure

from gslfast.figures.labels import NotebookFigure, labelled_style
from gslfast.figures.style import COLOURS


@labelled_style()
def draw_layer_coefficients(panels: dict[str, pd.DataFrame], layers: list[str], title: str) -> Figure:
    """Draw a panel for each table of `estimate`, `low` and `high`, which has a row for each layer."""
    places = range(len(layers))
    figure = NotebookFigure(figsize=(2 + 3.2 * len(panels), min(1.4 + 0.28 * len(layers), 30)))
    [row] = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (name, table) in zip(row, panels.items(), strict=True):
        estimate = table["estimate"]
        reach = [estimate - table["low"], table["high"] - estimate]
        axes.axvline(1, color=COLOURS[-1], linestyle="--", linewidth=1)
        axes.errorbar(estimate, places, xerr=reach, fmt="o", color=COLOURS[0], capsize=2)
        axes.set(title=name, xlabel="ratio to the first layer", ylim=(len(layers) - 0.5, -0.5))
    row[0].set_yticks(places, layers, parse_math=False)
    figure.suptitle(title)
    return figure
