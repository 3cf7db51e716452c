"""The softmax bottleneck: how much of the information k dimensions capture

A softmax layer of width k can keep only so much of the mutual information I, however it is trained. The
lines show the share that the best member of E_k keeps, and what lies between a line and 100% is lost to the
bottleneck. A planted table is captured whole at its own rank, while Dirichlet and Zipf tables have no low
rank to find, and need nearly every dimension. Lines of random tables are medians, with bands that hold 80%.
"""

from collections.abc import Iterator

import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import elided
from gslfast.studies.lab import Lab, OwnTable
from gslfast.studies.protocol import Count, FamilyCases, Grid, K, Shape, Starts
from gslfast.studies.tools import drawing

USES_TABLES = True
MOST_NAMED = 8
SECONDS = 1


class Settings(FamilyCases):
    replicates: Count = 100
    shapes: Grid[Shape] = [(12, 10)]
    k: Grid[K] = [1, 2, 3, 4, 5, 6]
    family: Grid[str] = ["planted", "dirichlet", "zipf"]
    rank: Grid[K] = [3]
    starts: Starts = 8


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        fits = case.fit(case.tables(), starts=settings.starts).frame()
        frame = case.frame(is_own=False, **fits[["status", "error", "kl", "mutual_information"]])
        keys = ", ".join(f"{key} {value}" for key, value in case.keys.items())
        yield _with_share(frame.assign(source=frame.family, keys=keys))
    for table in lab.tables:
        yield _with_share(pd.DataFrame([_own_row(table, k) for k in settings.k]))


def _own_row(table: OwnTable, k: int) -> dict:
    row = {"k": k, "replicate": 0, "source": table.name, "is_own": True}
    try:
        fit = table.fit(k)
    except InputError as error:
        return row | {
            "status": "failed",
            "error": str(error),
            "kl": float("nan"),
            "mutual_information": float("nan"),
        }
    row |= {"rows": fit.table.shape[0], "columns": fit.table.shape[1]}
    return row | {"status": fit.status, "kl": fit.kl, "mutual_information": fit.mutual_information}


def _with_share(frame: pd.DataFrame) -> pd.DataFrame:
    """An independent table has no information to share out."""
    return frame.assign(
        share=(1 - frame.kl / frame.mutual_information).where(frame.mutual_information > 1e-14)
    )


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    from gslfast.figures.style import literal

    frame = frame.assign(percent=100 * frame.share)
    own = frame[frame.is_own].dropna(subset="share")
    row = drawing.panels(figure, "Random tables", *["The config's tables"] * bool(len(own)))
    for (family, keys, rows, columns), group in frame[~frame.is_own].groupby(
        ["source", "keys", "rows", "columns"], sort=False
    ):
        label = ", ".join(filter(None, (family, keys, f"{rows:.0f}×{columns:.0f}")))
        drawing.band(row[0], group, "k", "percent", label=literal(label))
    for number, (name, group) in enumerate(own.groupby("source")):
        label = literal(elided(name, 36))
        style = {"label": f" {label}"} if number < MOST_NAMED else {"color": "0.8", "zorder": 1}
        share = group.groupby("k").percent.median()
        row[1].plot(share.index, share, marker="o", markersize=3, **style)
    for axes in row:
        axes.axhline(100, color="black", linestyle="--", linewidth=0.8, label="no bottleneck")
        axes.set(xlabel="width k", ylabel="share of I captured (%)", ylim=(0, 103))
        axes.locator_params(axis="x", integer=True)
        drawing.legend(axes, loc="lower right")
