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
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Check, FamilyCases, Starts
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.verdicts import where_judged

SECONDS = 2


class Settings(FamilyCases):
    most_starts: Starts = 1_000


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        p = case.tables()
        first = [solve(case, p, which, 1) for which in range(3)]
        log_q, starts = np.stack(first), np.ones(len(p), int)
        first_kl = kl = geometry.divergence(p, log_q)
        while (behind := ~(kl <= kl.min(0) + search.SAME_KL)).any() and starts.max() < settings.most_starts:
            starts[behind.any(0)] = more = min(3 * starts.max(), settings.most_starts)
            for which in np.flatnonzero(behind.any(1)).tolist():
                tables = np.flatnonzero(behind[which])
                found = solve(case, p[tables], which, more)
                better = ~(geometry.divergence(p[tables], found) >= kl[which, tables])
                log_q[which, tables[better]] = found[better]
            kl = geometry.divergence(p, log_q)
        q = np.exp(log_q)
        yield case.frame(
            **dict(zip(("kl", "kl_x", "kl_y"), kl, strict=True)),
            **dict(zip(("first_kl", "first_kl_x", "first_kl_y"), first_kl, strict=True)),
            starts=starts,
            q_spread=geometry.largest(np.ptp(q, axis=0)),
            is_unique=~search.random_descents(p, case.k, 16, case.rng).has_rival(q[0], kl[0]),
        )


def solve(case: Case, p: np.ndarray, which: int, starts: int) -> np.ndarray:
    """log Q by GSL (0), whose starts are cheap, or by predicting Y (1) or X (2)."""
    if which == 0:
        return case.fit(p, starts=32 * int(starts)).parameters.log_q()
    if which == 1:
        return regress(p, case.k, starts, case.rng).to_gsl(p).log_q()
    return solve(case, p.mT, 1, starts).mT


def check(frame: pd.DataFrame) -> list[Check]:
    values = Check(
        "spread of the three least values of D(P‖Q)",
        np.ptp(frame[["kl", "kl_x", "kl_y"]].to_numpy(), axis=1),
        search.SAME_KL,
        f"{(frame.starts > 1).sum():,} tables needed more starts, and the hardest {frame.starts.max()}.",
    )
    cells = where_judged(
        frame.is_unique,
        "spread of the three Q in any cell",
        frame.q_spread,
        search.SAME_Q,
        note="Tables with tied optima are left out; the first check judges them.",
        most_left_out=1,
    )
    return [values, cells] if frame.is_unique.any() else [values]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    first, final = drawing.panels(figure, "After one start", "In the end")
    drawing.cloud(first, frame.kl, frame.first_kl_x, label="predicting Y", s=7)
    drawing.cloud(first, frame.kl, frame.first_kl_y, label="predicting X", s=3)
    first.set(xlabel="least D(P‖Q), by GSL", ylabel="the same, by softmax regression")
    drawing.legend(first)
    groups = {
        "D, predicting Y": frame.kl_x - frame.kl,
        "D, predicting X": frame.kl_y - frame.kl,
        "cells of Q": frame.q_spread[frame.is_unique],
    }
    drawing.strips(final, groups, ["C0", "C1", "C2"])
    final.set_xlim(right=max(final.get_xlim()[1], 1e-2))
    drawing.fails_right(final, search.SAME_KL, bottom=1 / 3)
    drawing.fails_right(final, search.SAME_Q, top=1 / 3)
    final.set(xlabel="difference between the solves")
