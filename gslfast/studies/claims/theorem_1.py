"""Theorem 1: a positive table has an optimum

Tables of few sampled pairs have zeros. (a) With those zeros raised to a tiny probability the optimum is
finite, though in many tables its least cell sinks as that probability does. Grey points are fits that a limit
stopped first. (b) With the zeros left in place the theorem does not apply, and many fits run off to infinity.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Cases, Check, Count, Grid, Positive, Samples
from gslfast.studies.tools import calculus, drawing, geometry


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
        status=fits.columns["status"], depth=-q.log_q().min((1, 2)), gradient=calculus.gradient_size(p, q)
    )


def check(frame: pd.DataFrame) -> list[Check]:
    positive, zeros = frame[frame.tables != "zeros"], frame[frame.tables == "zeros"]
    ended = positive[positive.status != "stopped"]
    return [
        Check(
            "gradient at the fit of a positive table",
            ended.gradient,
            1e-9,
            f"{len(positive) - len(ended):,} of {len(positive):,} fits were stopped, and refute nothing.",
        ),
        Check(
            "1 if that fit is unbounded, failed or not finite",
            (ended.status != "converged") | ~np.isfinite(ended.depth),
            0,
            f"Of {len(zeros):,} tables with zeros, {(zeros.status == 'unbounded').mean():.0%} are unbounded.",
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    positive, zeros = drawing.panels(figure, "Positive tables: finite, but far out", "Tables with zeros")
    groups = dict(list(frame[frame.tables == "raised"].groupby("least_cell", sort=False)))
    depths = {f"{least_cell:g}".replace("e-0", "e-"): group.depth for least_cell, group in groups.items()}
    drawing.strips(positive, depths, ["C2"] * len(groups))
    for place, group in enumerate(groups.values()):
        drawing.strip(positive, place, group.depth[group.status == "stopped"], "0.3", median=False)
    positive.set(xlabel=r"$-\log\, \min Q$", ylabel="probability in place of each zero")
    for label, group in drawing.by_case(frame).items():
        share = (group.status == "unbounded").groupby(group.samples).mean()
        zeros.plot(share.index, 100 * share, marker="o", markersize=3, label=label)
    zeros.set(xscale="log", xlabel="sampled pairs N", ylabel="unbounded fits (%)", ylim=(0, None))
    drawing.legend(zeros)
