"""The certificate: how often a fit is proved to be the best

Counts drawn from Dirichlet tables, and from tables with k planted dimensions. (a–c) The share of fits that
are certified. Proofs come where k dimensions leave little unexplained: even tables, planted ones and many
samples. (d–f) The gap that remains between the KL and its lower bound, as a share of the KL, averaged over
all fits. A sampled table with an empty cell has no quick certificate.
"""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.studies import Count, Grid, Positive, Samples, Shape
from gslfast.studies.lab import Lab
from gslfast.studies.settings import Cases
from gslfast.studies.tools import drawing

_FIT_COLUMNS = ("kl", "lower_bound", "certified", "status", "zero_cells", "starts")
SECONDS = 1


class Settings(Cases):
    """Each `concentration` gives Dirichlet tables, and planted ones are always added."""

    replicates: Count = 100
    shapes: Grid[Shape] = [(5, 4), (8, 6), (12, 10)]
    concentration: Grid[Annotated[Positive, Field(ge=0.01)]] = [3, 10, 30, 300]
    samples: Grid[Samples] = [1_000, 10_000, 1_000_000]
    certify: Literal["quick", "thorough"] = "quick"


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit sampled Dirichlet and planted tables, and record each fit's certificate and lower bound."""
    for case in lab.cases(settings):
        sources: list[tuple[str, dict[str, Any]]] = []
        for concentration in settings.concentration:
            sources.append(("dirichlet", {"concentration": concentration}))
        sources.append(("planted", {"rank": case.k}))
        for (family, keys), samples in itertools.product(sources, settings.samples):
            counts = case.sample(family, samples=samples, **keys)
            columns = case.fit(counts, certify=settings.certify).columns
            yield case.frame(
                family=family,
                concentration=float(keys.get("concentration", np.nan)),
                samples=samples,
                certify=settings.certify,
                **{name: columns[name] for name in _FIT_COLUMNS},
                gap=columns["kl"] - columns["lower_bound"],
            )


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the share of certified fits, and below it the remaining gap, against concentration and N."""
    gap_percent = (100 * frame.gap / frame.kl).mask(frame.certified, 0)
    frame = frame.assign(certified_percent=100.0 * frame.certified, gap_percent=gap_percent)
    dirichlet = frame[frame.family == "dirichlet"]
    most_samples = dirichlet.samples.max()
    most_even = dirichlet.concentration.max()
    # For each column of panels: its title, its fits, and the column on its x axis.
    views = {
        f"Dirichlet, N = {most_samples:,}": (dirichlet[dirichlet.samples == most_samples], "concentration"),
        f"Dirichlet({most_even:g})": (dirichlet[dirichlet.concentration == most_even], "samples"),
        "Planted": (frame[frame.family == "planted"], "samples"),
    }
    panels = drawing.add_panels(figure, *views, *views, height=2.4)
    for upper, lower, (fits, x) in zip(panels[:3], panels[3:], views.values(), strict=True):
        _plot_mean_percent(upper, fits, x, "certified_percent", f"certified, {frame.certify.iloc[0]} (%)")
        _plot_mean_percent(lower, fits, x, "gap_percent", "remaining gap (% of kl)")
    drawing.add_legend(panels[0], below=True, ncols=3)


def _plot_mean_percent(axes: drawing.Axes, fits: pd.DataFrame, x: str, y: str, y_label: str) -> None:
    """Plot the mean of column `y` against column `x` on a logarithmic axis, a line for each shape and k."""
    for label, group in drawing.group_by_case(fits).items():
        axes.plot(group.groupby(x)[y].mean(), label=label, **drawing.MARKED_LINE)
    axes.set(xscale="log", xlabel="N" if x == "samples" else x, ylabel=y_label, ylim=(-3, 103))
    if x == "concentration":
        drawing.set_x_ticks(axes, fits.concentration)
