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
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, FamilyCases
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.tools.geometry import joint, largest
from gslfast.studies.verdicts import where_judged

TOLERANCE = 1e-7  # the solver's 1e-9, over a marginal of 0.01
CONDITIONS = ["row_marginal", "column_marginal", "mean_of_f", "mean_of_g"]
SECONDS = 2


Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        p = case.tables()
        fits, free = case.fit(p), geometry.random_member(p, case.k, case.rng)
        members = {
            "optimum": fits.parameters,
            "stationary": geometry.independent(p, case.k),
            "both marginals": geometry.with_marginals(free, p),
            "row marginal": geometry.with_row_marginal(free, p),
            "column marginal": geometry.with_column_marginal(free, p),
            "neither": free,
        }
        least = np.fmin(geometry.kl(p, fits.parameters), regress(p, case.k, 1, case.rng).kl(p))
        for member, q in members.items():
            excess = geometry.kl(p, q) - least
            yield case.frame(member=member, status=fits.columns["status"], excess_kl=excess, **measure(p, q))


def measure(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    """By how much Q misses each of the four conditions."""
    cells = joint(q)

    def mean_gap(p: np.ndarray, cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return largest((cells / cells.sum(2, keepdims=True) - p / p.sum(2, keepdims=True)) @ scores)

    marginals = largest((cells - p).sum(2)), largest((cells - p).sum(1))
    return dict(
        zip(CONDITIONS, (*marginals, mean_gap(p.mT, cells.mT, q.f), mean_gap(p, cells, q.g)), strict=True)
    )


def region(frame: pd.DataFrame) -> np.ndarray:
    """The smallest family of Figure 1 that each member belongs to, by its measurements."""
    rows, columns, f, g = (frame[condition] <= TOLERANCE for condition in CONDITIONS)
    stationary = rows & columns & f & g
    regions = {
        "optimum": stationary & (frame.excess_kl <= search.SAME_KL),
        "stationary": stationary,
        "both marginals": rows & columns,
        "row marginal": rows,
        "column marginal": columns,
    }
    return np.select(list(regions.values()), list(regions), "neither")


def check(frame: pd.DataFrame) -> list[Check]:
    optima, others = frame[frame.member == "optimum"], frame[frame.member != "optimum"]
    ended = optima.status != "stopped"
    return [
        where_judged(
            ended,
            "largest miss of the four conditions at an optimum",
            optima[CONDITIONS].max(axis=1, skipna=False),
            TOLERANCE,
            note="Fits that a limit stopped are left out.",
        ),
        where_judged(
            ended,
            "by how much a separate softmax regression beats that optimum",
            optima.excess_kl,
            search.SAME_KL,
            note="No search is sure to find the global optimum of every table.",
            least_within=0.99,
        ),
        Check(
            "1 if another member is outside the region it was built for", region(others) != others.member, 0
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    nesting, misses = drawing.panels(
        figure, "Figure 1, with members", "Median miss of each condition", width_ratios=[1, 1.1]
    )
    _draw_regions(nesting, pd.Series(region(frame)).value_counts())
    medians = frame.groupby("member", sort=False)[[*CONDITIONS, "excess_kl"]].median()
    misses.pcolormesh(medians > TOLERANCE, cmap="Oranges", vmin=-0.05, vmax=2.5, edgecolors="white")
    for (row, column), value in np.ndenumerate(medians):
        text = f"{value:.2g}" if value > TOLERANCE else "met"
        misses.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8)
    labels = ["$Q_X$", "$Q_Y$", r"$\mathrm{E}[f|Y]$", r"$\mathrm{E}[g|X]$", "least $D$"]
    misses.set_xticks(np.arange(5) + 0.5, labels, size=8)
    misses.set_yticks(np.arange(len(medians)) + 0.5, medians.index)
    misses.invert_yaxis()
    misses.tick_params(length=0)
    misses.spines[:].set_visible(False)


def _draw_regions(axes: drawing.Axes, counts: pd.Series) -> None:
    from matplotlib.patches import Ellipse

    shapes = {  # the centre, size and colour of each ellipse, then its name and where that stands
        "neither": ((0, 0), (10.6, 8.6), drawing.GREY, "$E_k$", (0, 3.55)),
        "row marginal": ((-0.9, -0.3), (7.4, 6.1), "C0", "$E_k^X$", (-3.7, -0.3)),
        "column marginal": ((0.9, -0.3), (7.4, 6.1), "C1", "$E_k^Y$", (3.7, -0.3)),
        "both marginals": ((0, 0), (0, 0), "none", r"$E_k^X \cap E_k^Y$", (0, 1.7)),
        "stationary": ((0, -1), (4.2, 3.7), "C2", "$E_k^0$", (0, 0.05)),
        "optimum": ((0, -1.65), (2.5, 1.8), "C2", "optima", (0, -1.65)),
    }
    for member, (centre, size, colour, name, place) in shapes.items():
        axes.add_patch(Ellipse(centre, *size, facecolor=(colour, 0.13), edgecolor=colour))
        axes.text(*place, f"{name}\n{counts.get(member, 0):,}", ha="center", va="center", size=8)
    axes.set(xlim=(-5.4, 5.4), ylim=(-4.4, 4.4))
    axes.set_axis_off()
