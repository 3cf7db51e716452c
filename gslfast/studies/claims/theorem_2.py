"""Theorem 2: the projections on E_k, E_k^X and E_k^Y are the same

Three separate solves of each table: GSL, softmax regression of Y on X, and of X on Y. Each regression
minimises its own conditional objective from its own starts. (a) After its first start, a regression sometimes
sits in a poorer local optimum, above the diagonal. Whichever solve is behind gets more starts. (b) In the end
the three agree to rounding error, in D(P‖Q) and in every cell of Q.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.solvers.softmax.regression import regress
from gslfast.studies import Check, Starts
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry, search

SECONDS = 2


class Settings(FamilyCases):
    """A method that is behind the others gets more starts, up to `most_starts` in one round."""

    most_starts: Starts = 1_000


def solve_by_gsl(case: Case, p: np.ndarray, starts: int) -> np.ndarray:
    """Return log Q of each table's GSL fit. Its starts are cheap, so it gets 32 for each one asked for."""
    return case.fit(p, starts=32 * starts).parameters.log_q()


def solve_by_predicting_y(case: Case, p: np.ndarray, starts: int) -> np.ndarray:
    """Return log Q of each table's best softmax regression of columns on rows, from this many starts."""
    return regress(p, case.k, starts, case.rng).to_gsl(p).log_q()


def solve_by_predicting_x(case: Case, p: np.ndarray, starts: int) -> np.ndarray:
    """Return log Q of each table's best softmax regression of rows on columns, from this many starts."""
    return solve_by_predicting_y(case, p.mT, starts).mT


METHODS = (solve_by_gsl, solve_by_predicting_y, solve_by_predicting_x)


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit each table jointly, and by softmax regression in each direction, and compare D(P‖Q) and Q."""
    for case in lab.cases(settings):
        p = case.tables()
        first_log_q = np.stack([solve(case, p, 1) for solve in METHODS])
        first_kl = geometry.divergence(p, first_log_q)
        log_q, starts = _restart_until_agreed(case, p, first_log_q, settings.most_starts)
        kl = geometry.divergence(p, log_q)
        q = np.exp(log_q)
        descents = search.random_descents(p, case.k, 16, case.rng)
        yield case.frame(
            kl=kl[0],
            kl_x=kl[1],
            kl_y=kl[2],
            first_kl=first_kl[0],
            first_kl_x=first_kl[1],
            first_kl_y=first_kl[2],
            starts=starts,
            q_spread=geometry.max_abs(np.ptp(q, axis=0)),
            is_unique=~descents.has_rival(q[0], kl[0]),
        )


def _restart_until_agreed(
    case: Case, p: np.ndarray, log_q: np.ndarray, most_starts: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rerun each method, with three times the starts each round, on the tables where another has a lower KL.

    Return the improved `log_q`, which is (methods, tables, rows, columns), and each table's last starts.
    """
    log_q = log_q.copy()
    starts_of_table = np.ones(len(p), int)
    starts = 1
    while starts < most_starts:
        kl = geometry.divergence(p, log_q)
        # Both comparisons are negated so that a NaN counts as behind, and is replaced.
        is_behind = ~(kl <= kl.min(axis=0) + search.SAME_KL)
        if not is_behind.any():
            break
        starts = min(3 * starts, most_starts)
        starts_of_table[is_behind.any(axis=0)] = starts
        for method, solve in enumerate(METHODS):
            tables = np.flatnonzero(is_behind[method])
            if len(tables):
                found = solve(case, p[tables], starts)
                is_better = ~(geometry.divergence(p[tables], found) >= kl[method, tables])
                log_q[method, tables[is_better]] = found[is_better]
    return log_q, starts_of_table


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the three methods reach one D(P‖Q) on every table, and one Q wherever that is unique."""
    restarted = (frame.starts > 1).sum()
    checks = [
        Check(
            "spread of the three least values of D(P‖Q)",
            np.ptp(frame[["kl", "kl_x", "kl_y"]].to_numpy(), axis=1),
            tolerance=search.SAME_KL,
            note=f"{restarted:,} tables needed more starts, and the hardest {frame.starts.max()}.",
        )
    ]
    if frame.is_unique.any():
        checks.append(
            check_where(
                frame.is_unique,
                "spread of the three Q in any cell",
                frame.q_spread,
                tolerance=search.SAME_Q,
                note="Tables with tied optima are left out; the first check judges them.",
                most_left_out=1,
            )
        )
    return checks


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the regressions' D(P‖Q) after one start against GSL's, and the differences that remain at last."""
    first_axes, final_axes = drawing.add_panels(figure, "After one start", "In the end")
    drawing.scatter(first_axes, frame.kl, frame.first_kl_x, label="predicting Y", s=7)
    drawing.scatter(first_axes, frame.kl, frame.first_kl_y, label="predicting X", s=3)
    first_axes.set(xlabel="least D(P‖Q), by GSL", ylabel="the same, by softmax regression")
    drawing.add_legend(first_axes, loc="upper left")

    groups = {
        "D, predicting Y": frame.kl_x - frame.kl,
        "D, predicting X": frame.kl_y - frame.kl,
        "cells of Q": frame.q_spread[frame.is_unique],
    }
    drawing.strip_plot(final_axes, groups, ["C0", "C1", "C2"])
    _, right = final_axes.get_xlim()
    final_axes.set_xlim(right=max(right, 1e-2))  # so that both red zones end together
    drawing.shade_right_of(final_axes, search.SAME_KL, bottom=1 / 3)
    drawing.shade_right_of(final_axes, search.SAME_Q, top=1 / 3)
    final_axes.set(xlabel="difference between the solves")
