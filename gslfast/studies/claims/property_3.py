"""Property 3: only independent tables have a single stationary distribution

The distinct stationary distributions that a fixed search finds, by descents and by seeking any zero of the
gradient. (a) An exactly independent table must have one, itself. Every dependent table must have more, since
P_X P_Y is stationary and is not optimal. (b) The gap in D(P‖Q) between a table's worst and best stationary
point: nothing for independent tables, and clearly something for the others.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Cases, Check, Count
from gslfast.studies.tools import calculus, drawing, geometry, search
from gslfast.studies.verdicts import where_judged

TOLERANCE = 1e-12
WEAK = 0.05  # the weight of a Dirichlet table in a weakly dependent one
SECONDS = 2


class Settings(Cases):
    replicates: Count = 500


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        independent, dependent = case.sample("independent", concentration=5), case.sample("dirichlet")
        yield measure(case, independent).assign(tables="independent")
        yield measure(case, (1 - WEAK) * independent + WEAK * dependent).assign(tables="weakly dependent")
        yield measure(case, dependent).assign(tables="dependent")


def measure(case: Case, p: np.ndarray) -> pd.DataFrame:
    points = search.stationary_points(case, p)
    kl = pd.Series(points.kl).groupby(points.table).agg(["min", "max"]).reindex(range(len(p)))
    return case.frame(
        distributions=np.bincount(points.table, minlength=len(p)),
        is_finished=np.bincount(points.table, points.kind == search.UNFINISHED, len(p)) == 0,
        least_kl=kl["min"],
        most_kl=kl["max"],
        mutual_information=geometry.information(p),
        gradient_at_independence=calculus.gradient_size(p, geometry.independent(p, case.k)),
    )


def check(frame: pd.DataFrame) -> list[Check]:
    independent, dependent = frame[frame.tables == "independent"], frame[frame.tables != "independent"]
    on_independent, on_dependent = (
        partial(where_judged, each.is_finished) for each in (independent, dependent)
    )
    note = "Tables whose fit is unfinished are left out."
    return [
        on_independent(
            "D(P‖Q) at any stationary point of an independent table",
            independent.most_kl,
            TOLERANCE,
            note=note,
        ),
        on_independent("stationary distributions of an independent table", independent.distributions, 1),
        on_dependent(
            "1 ÷ the stationary distributions of a dependent table", 1 / dependent.distributions, 0.5
        ),
        Check("gradient at P_X P_Y", frame.gradient_at_independence, TOLERANCE),
        on_dependent(
            "least D(P‖Q) ÷ I, for a dependent table",
            dependent.least_kl / dependent.mutual_information,
            1 - 1e-9,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    counts, gaps = drawing.panels(figure, "Stationary distributions", "Worst less best stationary point")
    groups = dict(list(frame.groupby("tables", sort=False)))
    for number, (tables, group) in enumerate(groups.items()):
        share = group.distributions.value_counts(normalize=True)
        counts.bar(share.index + 0.28 * (number - 1) * (share.index > 1), 100 * share, 0.28, label=tables)
    counts.set(
        xlabel="distinct distributions found", ylabel="tables (%)", xticks=sorted(set(frame.distributions))
    )
    drawing.legend(counts)
    spread = {tables.replace(" ", "\n"): group.most_kl - group.least_kl for tables, group in groups.items()}
    drawing.strips(gaps, spread, ["C0", "C1", "C2"], TOLERANCE, judged=1)
    drawing.fails_left(gaps, TOLERANCE, top=2 / 3)
    gaps.set(xlabel="difference in D(P‖Q) (nats)")
