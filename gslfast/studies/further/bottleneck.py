"""The softmax bottleneck: how much of the information k dimensions capture

The share (I − D(P‖Q)) ÷ I of the mutual information that the best member of E_k keeps. For the random
families, a line is the median and its band holds 80% of the tables. A planted table is captured whole at its
own rank, while a Dirichlet table has no low rank to find. The config's own tables, if any, stand beside them.
"""

from collections.abc import Iterator

import pandas as pd

from gslfast.errors import InputError
from gslfast.studies.lab import Lab, OwnTable
from gslfast.studies.protocol import Cases, Count, Grid, K, Shape, Starts
from gslfast.studies.tools import drawing
from gslfast.text import elided

USES_TABLES = True
MOST_NAMED = 8


class Settings(Cases):
    replicates: Count = 100
    shapes: Grid[Shape] = [(12, 10)]
    k: Grid[K] = [1, 2, 3, 4, 5, 6]
    planted_rank: K = 3
    starts: Starts = 8


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    families = {"planted": {"rank": settings.planted_rank}, "dirichlet": {}, "zipf": {}}
    for case in lab.cases(settings):
        for family, keys in families.items():
            fits = case.fit(case.sample(family, **keys), starts=settings.starts).frame()
            yield _with_share(
                case.frame(
                    source=family, is_own=False, **fits[["status", "error", "kl", "mutual_information"]]
                )
            )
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
    for (family, rows, columns), group in frame[~frame.is_own].groupby(
        ["source", "rows", "columns"], sort=False
    ):
        drawing.band(row[0], group, "k", "percent", label=f"{family}, {rows:.0f}×{columns:.0f}")
    for number, (name, group) in enumerate(own.groupby("source")):
        label = literal(elided(name, 36))
        style = {"label": f" {label}"} if number < MOST_NAMED else {"color": "0.8", "zorder": 1}
        share = group.groupby("k").percent.median()
        row[1].plot(share.index, share, marker="o", markersize=3, **style)
    for axes in row:
        axes.set(xlabel="k", ylabel="share of I captured (%)", ylim=(0, 103))
        axes.locator_params(axis="x", integer=True)
        drawing.legend(axes, loc="lower right")
