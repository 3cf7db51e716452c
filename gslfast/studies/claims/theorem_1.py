"""Theorem 1: a positive table has an optimum

Tables of few sampled pairs have zeros. (a) How fits end, with the zeros raised to a tiny probability and with
the zeros left in place. A fit that runs off to infinity is unbounded: above the line, where all cells are
positive, a single one would refute the theorem, while below it they are common. A fit that the solver's
limits stopped shows nothing either way, and too many of those fail the claim. (b) The optimum is finite but
can be far out: its least cell sinks as the zeros are approached.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.studies import Check, Count, Grid, Positive, Samples
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import Cases
from gslfast.studies.tools import calculus, drawing, geometry, search

MOST_STOPPED = 0.15
SECONDS = 2
_STATUS_COLOURS = {"converged": "C0", "stopped": "0.7", "unbounded": "C1", "failed": "black"}


class Settings(Cases):
    """Each `least_cell` in turn replaces the zeros of the tables that are drawn with the first `samples`."""

    replicates: Count = 300
    samples: Grid[Samples] = [200, 500, 2_000, 10_000]
    least_cell: Grid[Positive] = [1e-3, 1e-6, 1e-9, 1e-12]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit positive tables, tables whose zeros are raised to a tiny probability, and tables with zeros."""
    for case in lab.cases(settings):
        yield fit_and_examine(case, case.sample("dirichlet")).assign(tables="dirichlet")

        with_zeros = geometry.distribution(case.sample("dirichlet", samples=settings.samples[0]))
        for least_cell in settings.least_cell:
            p = raise_zeros(with_zeros, least_cell)
            yield fit_and_examine(case, p).assign(tables="raised", least_cell=least_cell)

        for samples in settings.samples:
            fits = case.fit(case.sample("dirichlet", samples=samples), starts=4)
            frame = case.frame(tables="zeros", samples=samples, status=fits.columns["status"])
            yield frame[fits.columns["zero_cells"] > 0]


def raise_zeros(p: np.ndarray, least_cell: float) -> np.ndarray:
    """Replace each zero by `least_cell`, and scale each table to sum to 1 again."""
    return geometry.distribution(np.where(p > 0, p, least_cell))


def fit_and_examine(case: Case, p: np.ndarray) -> pd.DataFrame:
    """Fit each table, and return a row with its status, −log of its least cell, gradient and curvature."""
    fits = case.fit(p, starts=4)
    q = fits.parameters
    return case.frame(
        status=fits.columns["status"],
        depth=-q.log_q().min(axis=(1, 2)),
        gradient=calculus.gradient_size(p, q),
        curvature=calculus.least_curvature(p, q),
    )


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the fit of every positive table is a finite local minimum, unless a limit stopped it."""
    positive = frame[frame.tables != "zeros"]
    with_zeros = frame[frame.tables == "zeros"]
    is_finished = positive.status != "stopped"
    unbounded = (with_zeros.status == "unbounded").sum()
    return [
        check_where(
            is_finished,
            "gradient at the fit of a positive table",
            positive.gradient,
            tolerance=1e-9,
            note="Fits that a limit stopped are left out.",
            most_left_out=MOST_STOPPED,
        ),
        check_where(
            is_finished,
            "1 if that fit is unbounded, failed or not finite",
            (positive.status != "converged") | ~np.isfinite(positive.depth),
            tolerance=0,
            note=f"Of {len(with_zeros):,} tables with zeros, {unbounded:,} are unbounded.",
            most_left_out=MOST_STOPPED,
        ),
        check_where(
            is_finished,
            "negative curvature at that fit",
            -positive.curvature.clip(upper=0),
            tolerance=-search.SADDLE_CURVATURE,
            note="A saddle would be no optimum.",
            most_left_out=MOST_STOPPED,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the share of each status for each kind of table, and the least cell of the converged fits."""
    titles = "How the fits end", "How far out the optimum is"
    status_axes, depth_axes = drawing.add_panels(figure, *titles, height=3.3)
    positive = {"never zero": frame[frame.tables == "dirichlet"]}
    for least_cell, group in frame[frame.tables == "raised"].groupby("least_cell", sort=False):
        positive[f"raised to {least_cell:g}".replace("e-0", "e-")] = group
    with_zeros = {}
    for samples, group in frame[frame.tables == "zeros"].groupby("samples"):
        with_zeros[f"zeros, N = {samples:,.0f}"] = group

    _draw_status_shares(status_axes, positive | with_zeros)
    status_axes.axhline(len(positive) - 0.5, color="black", linewidth=0.8)

    depths = {label: group.depth[group.status == "converged"] for label, group in positive.items()}
    drawing.strip_plot(depth_axes, depths, ["C0"] * len(depths))
    depth_axes.set(xlabel="−log(least cell of Q), converged fits")


def _draw_status_shares(axes: drawing.Axes, groups: dict[str, pd.DataFrame]) -> None:
    """Draw a stacked horizontal bar for each group, with the percentage of its fits that have each status."""
    left = np.zeros(len(groups))
    for status, colour in _STATUS_COLOURS.items():
        percent = np.array([100 * (group.status == status).mean() for group in groups.values()])
        axes.barh(list(groups), percent, left=left, color=colour, label=status if percent.any() else None)
        left += percent
    axes.set(xlabel="fits (%)", xlim=(0, 100), ylim=(len(groups) - 0.5, -0.5))
    drawing.add_legend(axes, below=True)
