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

from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Cases, Check, Count, Grid, Positive, Samples
from gslfast.studies.tools import calculus, drawing, geometry, search
from gslfast.studies.verdicts import where_judged

MOST_STOPPED = 0.15
SECONDS = 2


class Settings(Cases):
    replicates: Count = 300
    samples: Grid[Samples] = [200, 500, 2_000, 10_000]
    least_cell: Grid[Positive] = [1e-3, 1e-6, 1e-9, 1e-12]  # what replaces the zeros, at the first `samples`


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        yield measure(case, case.sample("dirichlet")).assign(tables="dirichlet")
        sparse = geometry.distribution(case.sample("dirichlet", samples=settings.samples[0]))
        for least_cell in settings.least_cell:
            yield measure(case, raised(sparse, least_cell)).assign(tables="raised", least_cell=least_cell)
        for samples in settings.samples:
            fits = case.fit(case.sample("dirichlet", samples=samples), starts=4).columns
            frame = case.frame(tables="zeros", samples=samples, status=fits["status"])
            yield frame[fits["zero_cells"] > 0]


def raised(p: np.ndarray, least_cell: float) -> np.ndarray:
    return geometry.distribution(np.where(p > 0, p, least_cell))


def measure(case: Case, p: np.ndarray) -> pd.DataFrame:
    fits = case.fit(p, starts=4)
    q = fits.parameters
    return case.frame(
        status=fits.columns["status"],
        depth=-q.log_q().min((1, 2)),
        gradient=calculus.gradient_size(p, q),
        curvature=calculus.least_curvature(p, q),
    )


def check(frame: pd.DataFrame) -> list[Check]:
    positive, zeros = frame[frame.tables != "zeros"], frame[frame.tables == "zeros"]
    measures = {
        "gradient at the fit of a positive table": (positive.gradient, 1e-9),
        "1 if that fit is unbounded, failed or not finite": (
            (positive.status != "converged") | ~np.isfinite(positive.depth),
            0,
        ),
        "negative curvature at that fit": (-positive.curvature.clip(upper=0), -search.SADDLE_CURVATURE),
    }
    notes = [
        "Fits that a limit stopped are left out.",
        f"Of {len(zeros):,} tables with zeros, {(zeros.status == 'unbounded').sum():,} are unbounded.",
        "A saddle would be no optimum.",
    ]
    return [
        where_judged(positive.status != "stopped", what, *measured, note=note, most_left_out=MOST_STOPPED)
        for (what, measured), note in zip(measures.items(), notes, strict=True)
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    endings, depths = drawing.panels(figure, "How the fits end", "How far out the optimum is", height=3.3)
    raised, zeros = frame[frame.tables == "raised"], frame[frame.tables == "zeros"]
    positive = {"never zero": frame[frame.tables == "dirichlet"]} | {
        f"raised to {cell:g}".replace("e-0", "e-"): group
        for cell, group in raised.groupby("least_cell", sort=False)
    }
    groups = positive | {f"zeros, N = {samples:,.0f}": group for samples, group in zeros.groupby("samples")}
    left = np.zeros(len(groups))
    for status, colour in {"converged": "C0", "stopped": "0.7", "unbounded": "C1", "failed": "black"}.items():
        share = np.array([100 * (group.status == status).mean() for group in groups.values()])
        endings.barh(list(groups), share, left=left, color=colour, label=status if share.any() else None)
        left += share
    endings.axhline(len(positive) - 0.5, color="black", linewidth=0.8)
    endings.set(xlabel="fits (%)", xlim=(0, 100), ylim=(len(groups) - 0.5, -0.5))
    drawing.legend(endings, below=True)
    converged = {label: group.depth[group.status == "converged"] for label, group in positive.items()}
    drawing.strips(depths, converged, ["C0"] * len(converged))
    depths.set(xlabel="−log(least cell of Q), converged fits")
