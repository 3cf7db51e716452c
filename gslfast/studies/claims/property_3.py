"""Property 3: only independent tables have a single stationary distribution

The distinct stationary distributions that a fixed search finds, by descents and by seeking any zero of the
gradient. (a) An exactly independent table must have one, itself. Every dependent table must have more, since
P_X P_Y is stationary and is not optimal. (b) The gap in D(P‖Q) between a table's worst and best stationary
point: nothing for independent tables, and clearly something for the others.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.studies import Check, Count
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import Cases
from gslfast.studies.tools import calculus, drawing, geometry, search

TOLERANCE = 1e-12
WEAK_DEPENDENCE = 0.05  # the weight of a Dirichlet table in a weakly dependent one
SECONDS = 2
_BAR_WIDTH = 0.28


class Settings(Cases):
    """Each replicate gives three tables: an independent, a weakly dependent and a dependent one."""

    replicates: Count = 500


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Count the stationary distributions of independent, weakly dependent and dependent tables."""
    for case in lab.cases(settings):
        independent = case.sample("independent", concentration=5)
        dependent = case.sample("dirichlet")
        weakly_dependent = (1 - WEAK_DEPENDENCE) * independent + WEAK_DEPENDENCE * dependent
        yield count_stationary_points(case, independent).assign(tables="independent")
        yield count_stationary_points(case, weakly_dependent).assign(tables="weakly dependent")
        yield count_stationary_points(case, dependent).assign(tables="dependent")


def count_stationary_points(case: Case, p: np.ndarray) -> pd.DataFrame:
    """Return a row for each table, with its number of stationary distributions and their range of KL."""
    points = search.stationary_points(case, p)
    kl_by_table = pd.Series(points.kl).groupby(points.table)
    unfinished_tables = points.table[points.kind == search.UNFINISHED]
    return case.frame(
        distributions=np.bincount(points.table, minlength=len(p)),
        is_finished=~np.isin(np.arange(len(p)), unfinished_tables),
        least_kl=kl_by_table.min().to_numpy(),
        most_kl=kl_by_table.max().to_numpy(),
        mutual_information=geometry.mutual_information(p),
        gradient_at_independence=calculus.gradient_size(p, geometry.independence_model(p, case.k)),
    )


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that an independent table is its own only stationary distribution, and that others have more."""
    independent = frame[frame.tables == "independent"]
    dependent = frame[frame.tables != "independent"]
    return [
        check_where(
            independent.is_finished,
            "D(P‖Q) at any stationary point of an independent table",
            independent.most_kl,
            tolerance=TOLERANCE,
            note="Tables whose fit is unfinished are left out.",
        ),
        check_where(
            independent.is_finished,
            "stationary distributions of an independent table",
            independent.distributions,
            tolerance=1,
        ),
        check_where(
            dependent.is_finished,
            "1 ÷ the stationary distributions of a dependent table",
            1 / dependent.distributions,
            tolerance=0.5,
        ),
        Check("gradient at P_X P_Y", frame.gradient_at_independence, tolerance=TOLERANCE),
        check_where(
            dependent.is_finished,
            "least D(P‖Q) ÷ I, for a dependent table",
            dependent.least_kl / dependent.mutual_information,
            tolerance=1 - 1e-9,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot how many stationary distributions each kind of table has, and how much their D(P‖Q) differ."""
    titles = "Stationary distributions", "Worst less best stationary point"
    count_axes, gap_axes = drawing.add_panels(figure, *titles)
    groups = dict(list(frame.groupby("tables", sort=False)))
    for number, (tables, group) in enumerate(groups.items()):
        share = group.distributions.value_counts(normalize=True)
        # Only independent tables should have a count of 1, so that bar stays centred.
        shift = np.where(share.index > 1, _BAR_WIDTH * (number - 1), 0)
        count_axes.bar(share.index + shift, 100 * share, _BAR_WIDTH, label=tables)
    count_axes.set(xlabel="distinct distributions found", ylabel="tables (%)")
    count_axes.set_xticks(sorted(set(frame.distributions)))
    drawing.add_legend(count_axes)

    gaps = {tables.replace(" ", "\n"): group.most_kl - group.least_kl for tables, group in groups.items()}
    drawing.strip_plot(gap_axes, gaps, ["C0", "C1", "C2"])
    drawing.shade_right_of(gap_axes, TOLERANCE, bottom=2 / 3)
    drawing.shade_left_of(gap_axes, TOLERANCE, top=2 / 3)
    gap_axes.set(xlabel="difference in D(P‖Q) (nats)")
