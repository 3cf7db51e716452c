"""Stationarity and Figure 1: optima ⊂ E_k^0 ⊂ E_k^X ∩ E_k^Y ⊂ E_k

For each table, one member of each region of Figure 1. (a) The regions, with the number of members whose
measurements put them there. (b) The median amount by which each kind of member misses each condition. An
optimum must meet all five, and each step outwards gives up more, so every inclusion is strict. The least
D(P‖Q) is the best that either the fit or a separate softmax regression finds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.solvers.softmax.regression import regress
from gslfast.studies import Check
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry, search

TOLERANCE = 1e-7  # the solver's 1e-9, over a marginal of 0.01
CONDITIONS = ["row_marginal", "column_marginal", "mean_of_f", "mean_of_g"]
SECONDS = 2

Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Build a member of each region of Figure 1 for each table, and measure which conditions it meets."""
    for case in lab.cases(settings):
        p = case.tables()
        fits = case.fit(p)
        random_q = geometry.random_member(p, case.k, case.rng)
        members = {
            "optimum": fits.parameters,
            "stationary": geometry.independence_model(p, case.k),
            "both marginals": geometry.with_marginals(random_q, p),
            "row marginal": geometry.with_row_marginal(random_q, p),
            "column marginal": geometry.with_column_marginal(random_q, p),
            "neither": random_q,
        }
        softmax_kl = regress(p, case.k, 1, case.rng).kl(p)
        least_kl = np.fmin(geometry.kl(p, fits.parameters), softmax_kl)
        for member, q in members.items():
            yield case.frame(
                member=member,
                status=fits.columns["status"],
                excess_kl=geometry.kl(p, q) - least_kl,
                **condition_errors(p, q),
            )


def condition_errors(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    """Return the largest difference between Q and P in each marginal, in E[f|Y] and in E[g|X]."""
    cells = geometry.joint(q)
    residual = cells - p
    return {
        "row_marginal": geometry.max_abs(residual.sum(axis=2)),
        "column_marginal": geometry.max_abs(residual.sum(axis=1)),
        "mean_of_f": _conditional_mean_error(p.mT, cells.mT, q.f),
        "mean_of_g": _conditional_mean_error(p, cells, q.g),
    }


def _conditional_mean_error(p: np.ndarray, q: np.ndarray, column_scores: np.ndarray) -> np.ndarray:
    """Return the largest difference between Q's and P's mean of the column scores, given a row."""
    difference = q / geometry.row_marginal(q) - p / geometry.row_marginal(p)
    return geometry.max_abs(difference @ column_scores)


def smallest_region(frame: pd.DataFrame) -> np.ndarray:
    """Name the smallest region of Figure 1 in which each row's measurements put its member."""
    is_met = frame[CONDITIONS] <= TOLERANCE
    is_stationary = is_met.all(axis=1)
    regions = {
        "optimum": is_stationary & (frame.excess_kl <= search.SAME_KL),
        "stationary": is_stationary,
        "both marginals": is_met.row_marginal & is_met.column_marginal,
        "row marginal": is_met.row_marginal,
        "column marginal": is_met.column_marginal,
    }
    return np.select(list(regions.values()), list(regions), default="neither")


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that fits are stationary and unbeaten, and that every other member lies in its own region."""
    optima = frame[frame.member == "optimum"]
    others = frame[frame.member != "optimum"]
    is_finished = optima.status != "stopped"
    return [
        check_where(
            is_finished,
            "largest miss of the four conditions at an optimum",
            optima[CONDITIONS].max(axis=1, skipna=False),
            tolerance=TOLERANCE,
            note="Fits that a limit stopped are left out.",
        ),
        check_where(
            is_finished,
            "by how much a separate softmax regression beats that optimum",
            optima.excess_kl,
            tolerance=search.SAME_KL,
            note="No search is sure to find the global optimum of every table.",
            least_within=0.99,
        ),
        Check(
            "1 if another member is outside the region it was built for",
            smallest_region(others) != others.member,
            tolerance=0,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Draw the nested regions of Figure 1, beside a table of how far each member misses each condition."""
    titles = "Figure 1, with members", "Median miss of each condition"
    region_axes, error_axes = drawing.add_panels(figure, *titles, width_ratios=[1, 1.1])
    _draw_regions(region_axes, pd.Series(smallest_region(frame)).value_counts())
    _draw_median_errors(error_axes, frame)


def _draw_regions(axes: drawing.Axes, counts: pd.Series) -> None:
    """Draw the regions of Figure 1 as nested ellipses, each labelled with its count of members."""
    from matplotlib.patches import Ellipse  # reading a config must not import Matplotlib

    regions = {  # the centre, size and colour of each ellipse, then its label and where that stands
        "neither": ((0, 0), (10.6, 8.6), drawing.GREY, "$E_k$", (0, 3.55)),
        "row marginal": ((-0.9, -0.3), (7.4, 6.1), "C0", "$E_k^X$", (-3.7, -0.3)),
        "column marginal": ((0.9, -0.3), (7.4, 6.1), "C1", "$E_k^Y$", (3.7, -0.3)),
        "both marginals": ((0, 0), (0, 0), "none", r"$E_k^X \cap E_k^Y$", (0, 1.7)),
        "stationary": ((0, -1), (4.2, 3.7), "C2", "$E_k^0$", (0, 0.05)),
        "optimum": ((0, -1.65), (2.5, 1.8), "C2", "optima", (0, -1.65)),
    }
    for member, (centre, size, colour, label, place) in regions.items():
        axes.add_patch(Ellipse(centre, *size, facecolor=(colour, 0.13), edgecolor=colour))
        axes.text(*place, f"{label}\n{counts.get(member, 0):,}", ha="center", va="center", size=8)
    axes.set(xlim=(-5.4, 5.4), ylim=(-4.4, 4.4))
    axes.set_axis_off()


def _draw_median_errors(axes: drawing.Axes, frame: pd.DataFrame) -> None:
    """Draw a shaded table of the median amount by which each kind of member misses each condition."""
    medians = frame.groupby("member", sort=False)[[*CONDITIONS, "excess_kl"]].median()
    axes.pcolormesh(medians > TOLERANCE, cmap="Oranges", vmin=-0.05, vmax=2.5, edgecolors="white")
    for (row, column), value in np.ndenumerate(medians):
        text = f"{value:.2g}" if value > TOLERANCE else "met"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8)
    labels = ["$Q_X$", "$Q_Y$", r"$\mathrm{E}[f|Y]$", r"$\mathrm{E}[g|X]$", "least $D$"]
    axes.set_xticks(np.arange(len(labels)) + 0.5, labels, size=8)
    axes.set_yticks(np.arange(len(medians)) + 0.5, medians.index)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
