"""Draw how well each value of the ridge predicted held-out counts."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from gslfast.figures.labels import NotebookFigure, labelled_style
from gslfast.figures.style import COLOURS


@labelled_style()
def draw_ridge_path(path: pd.DataFrame, chosen: float, title: str) -> Figure:
    """Plot the held-out loss and the dimensions in use against the ridge, and mark the chosen value."""
    figure = NotebookFigure(figsize=(5.6, 4.2))
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    for axes, name in ((above, "held_out_kl"), (below, "dimensions")):
        axes.plot(path["ridge"], path[name], "o-", color=COLOURS[0], markersize=4)
        axes.axvline(chosen, color=COLOURS[1], linestyle="--", linewidth=1, label=f"chosen: {chosen:.4g}")
    above.set(title=title, ylabel="held-out KL, nats (lower is better)", xscale="log")
    above.ticklabel_format(axis="y", useOffset=False)
    above.legend()
    below.set(xlabel="ridge", ylabel="dimensions\nin use", ylim=(-0.5, 1.1 * path["dimensions"].max() + 0.5))
    tick_step = 1 + len(path) // 10
    ticks = path["ridge"][::tick_step]
    below.set_xticks(ticks, [f"{value:.4g}" for value in ticks])
    below.xaxis.set_minor_locator(NullLocator())
    below.yaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
    return figure
