"""Theorem 2: the projections on E_k, E_k^X and E_k^Y are the same

Three separate solves of each table: GSL, softmax regression of Y on X, and of X on Y. Each regression
minimises its own conditional objective from its own starts. (a) After the first few starts, a regression
sometimes sits in a poorer local optimum; those tables get more starts, in all three solves. (b) How far apart
the three results then are.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.solvers.softmax.regression import regress
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Check, FamilyCases, Starts
from gslfast.studies.tools import drawing, geometry, search

FIRST_STARTS = 4


class Settings(FamilyCases):
    most_starts: Starts = 1_000


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        p = case.sample(settings.family, **settings.keys)
        starts = np.full(len(p), min(FIRST_STARTS, settings.most_starts))
        q, kl = solve(case, p, starts[0])
        first_kl = kl.copy()
        while (more := ~(np.ptp(kl, axis=0) <= search.SAME_KL) & (starts < settings.most_starts)).any():
            starts[more] = min(4 * starts.max(), settings.most_starts)
            q[:, more], kl[:, more] = solve(case, p[more], starts.max())
        yield case.frame(
            **dict(zip(("kl", "kl_x", "kl_y"), kl, strict=True)),
            **dict(zip(("first_kl", "first_kl_x", "first_kl_y"), first_kl, strict=True)),
            starts=starts,
            q_spread=geometry.largest(np.ptp(q, axis=0)),
            is_unique=~search.random_descents(p, case.k, 16, case.rng).has_rival(q[0], kl[0]),
        )


def solve(case: Case, p: np.ndarray, starts: int) -> tuple[np.ndarray, np.ndarray]:
    """Q and D(P‖Q) of the three solves, stacked on a new first axis."""
    members = (
        case.fit(p, starts=16 * int(starts)).parameters,
        regress(p, case.k, starts, case.rng).to_gsl(p),
        regress(p.mT, case.k, starts, case.rng).to_gsl(p.mT).transposed(),
    )
    log_q = np.stack([q.log_q() for q in members])
    return np.exp(log_q), geometry.divergence(p, log_q)


def check(frame: pd.DataFrame) -> list[Check]:
    more = (frame.starts > FIRST_STARTS).sum()
    return [
        Check(
            "spread of the three least values of D(P‖Q)",
            np.ptp(frame[["kl", "kl_x", "kl_y"]].to_numpy(), axis=1),
            search.SAME_KL,
            f"{more:,} tables needed more than {FIRST_STARTS} starts, and the hardest {frame.starts.max()}.",
        ),
        Check(
            "spread of the three Q in any cell, where the optimum is unique",
            # With no unique optimum at all, as in the `diagonal` family, this part claims nothing.
            frame.q_spread.where(frame.is_unique, 0),
            search.SAME_Q,
            f"{(~frame.is_unique).sum():,} tables have tied optima.",
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    first, final = drawing.panels(figure, f"After {FIRST_STARTS} starts", "In the end")
    drawing.cloud(first, frame.kl, frame.first_kl_x, label="$E_k^X$: predict Y", s=7)
    drawing.cloud(first, frame.kl, frame.first_kl_y, label="$E_k^Y$: predict X", s=3)
    first.set(xlabel=r"least $D(P\,\|\,Q)$ over $E_k$", ylabel="the same, by softmax regression")
    drawing.legend(first)
    groups = {
        "$D$ on $E_k^X$": frame.kl_x - frame.kl,
        "$D$ on $E_k^Y$": frame.kl_y - frame.kl,
        "cells of Q": frame.q_spread[frame.is_unique],
    }
    drawing.strips(final, groups, ["C0", "C1", "C2"])
    final.set(xlabel="difference between the solves")
