"""The softmax bottleneck: how much of the information k dimensions capture

A softmax layer of width k can keep only so much of the mutual information I, however it is trained. The
lines show the share that the best member of E_k keeps, and what lies between a line and 100% is lost to the
bottleneck. A planted table is captured whole at its own rank, while Dirichlet and Zipf tables have no low
rank to find, and need nearly every dimension. Lines of random tables are medians, with bands that hold 80%.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import elided
from gslfast.studies import Count, Grid, K, Shape, Starts
from gslfast.studies.lab import ConfigTable, Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing

USES_TABLES = True
MOST_NAMED_TABLES = 8  # in the legend
SECONDS = 1


class Settings(FamilyCases):
    """The config's own tables are fitted at these values of k too, and not at their own."""

    replicates: Count = 100
    shapes: Grid[Shape] = [(12, 10)]
    k: Grid[K] = [1, 2, 3, 4, 5, 6]
    family: Grid[str] = ["planted", "dirichlet", "zipf"]
    rank: Grid[K] = [3]
    starts: Starts = 8


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit random tables and the config's own at each k, and measure the share of I that each fit captures."""
    for case in lab.cases(settings):
        fits = case.fit(case.tables(), starts=settings.starts).frame()
        frame = case.frame(is_own=False, **fits[["status", "error", "kl", "mutual_information"]])
        keys = ", ".join(f"{key} {value}" for key, value in case.keys.items())
        yield _with_captured_share(frame.assign(source=frame.family, keys=keys))
    for table in lab.tables:
        rows = [_fit_config_table(table, k) for k in settings.k]
        yield _with_captured_share(pd.DataFrame(rows))


def _fit_config_table(table: ConfigTable, k: int) -> dict[str, Any]:
    """Fit one of the config's tables, and return its row of results. Bad input gives a `failed` row."""
    row = {"k": k, "replicate": 0, "source": table.name, "is_own": True}
    try:
        fit = table.fit(k)
    except InputError as error:
        return row | {"status": "failed", "error": str(error), "kl": np.nan, "mutual_information": np.nan}
    row["rows"], row["columns"] = fit.table.shape
    return row | {"status": fit.status, "kl": fit.kl, "mutual_information": fit.mutual_information}


def _with_captured_share(frame: pd.DataFrame) -> pd.DataFrame:
    """Add the column `share`, which is 1 − kl ÷ I, or null for a table without any mutual information."""
    share = 1 - frame.kl / frame.mutual_information
    return frame.assign(share=share.where(frame.mutual_information > 1e-14))


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the share of I against k, in one panel for random tables and another for the config's."""
    from gslfast.figures.style import literal  # reading a config must not import Matplotlib

    frame = frame.assign(percent=100 * frame.share)
    sampled = frame[~frame.is_own]
    own = frame[frame.is_own].dropna(subset="share")
    titles = ["Random tables"]
    if len(own):
        titles.append("The config's tables")
    panels = drawing.add_panels(figure, *titles)

    by_source = sampled.groupby(["source", "keys", "rows", "columns"], sort=False)
    for (family, keys, rows, columns), group in by_source:
        label = ", ".join(part for part in (family, keys, f"{rows:.0f}×{columns:.0f}") if part)
        drawing.plot_median_band(panels[0], group, "k", "percent", label=literal(label))

    for number, (name, group) in enumerate(own.groupby("source")):
        style: dict[str, Any] = {"color": "0.8", "zorder": 1}
        if number < MOST_NAMED_TABLES:
            # The space keeps Matplotlib from hiding a name that begins with an underscore.
            style = {"label": " " + literal(elided(name, 36))}
        panels[1].plot(group.groupby("k").percent.median(), **drawing.MARKED_LINE, **style)

    for axes in panels:
        axes.axhline(100, label="no bottleneck", **drawing.THEORY_LINE)
        axes.set(xlabel="width k", ylabel="share of I captured (%)", ylim=(0, 103))
        axes.locator_params(axis="x", integer=True)
        drawing.add_legend(axes, loc="lower right")
