"""Gaussian pairs: linear scores, and φ = ρ ÷ (1 − ρ²)

A bivariate normal with correlation ρ, on a square grid, is fitted at k = 1. The solver is not told that x is
a number. (a) Its scores f(x) come out as straight lines, on the widest grid. (b) Its association φ follows
ρ ÷ (1 − ρ²), which grows without bound, where the maximal correlation is just ρ. A narrow grid cuts off the
tails, and lowers φ. (c) That shortfall vanishes as the grid grows.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, Count, Grid, Positive, Sizes
from gslfast.studies.tools import drawing, geometry

WIDE = 4  # standard deviations, from which the tails that are cut off change φ by under 0.2%
SECONDS = 1


class Settings(Sizes):
    correlation: Grid[Annotated[Positive, Field(ge=0.01, le=0.9)]] = [step / 10 for step in range(1, 10)]
    extent: Grid[Annotated[Positive, Field(ge=0.5, le=6)]] = [2, 3, 4, 5]
    points: Annotated[Count, Field(ge=31, le=200)] = 41  # a coarser grid is no longer normal


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    rho = np.array(settings.correlation)
    for extent in settings.extent:
        x = np.linspace(-extent, extent, settings.points)
        p = table(x, rho)
        fits, p_x = lab.fit(p, 1, starts=1), p.sum(2)
        f, g = (scores[:, :, 0] * np.sign(scores[:, -1]) for scores in (fits.parameters.f, fits.parameters.g))
        variance, limit = p_x @ x**2, rho / (1 - rho**2)
        bends = [scores - ((p_x * scores) @ x / variance)[:, None] * x for scores in (f, g)]
        phi = np.sqrt((p_x * f**2).sum(1) * (p.sum(1) * g**2).sum(1))
        yield pd.DataFrame(
            {
                "correlation": rho,
                "extent": extent,
                "status": fits.columns["status"],
                "kl": geometry.kl(p, fits.parameters),
                "phi": phi,
                "grid_phi": limit * variance,
                "limit_phi": limit,
                "nonlinearity": np.sqrt(np.max([(p_x * bend**2).sum(1) for bend in bends], axis=0) / phi),
                "f": list(f),
            }
        )


def table(x: np.ndarray, rho: np.ndarray) -> np.ndarray:
    rho = rho[:, None, None]
    return geometry.distribution(
        np.exp(-(x[:, None] ** 2 - 2 * rho * np.outer(x, x) + x**2) / (2 - 2 * rho**2))
    )


def check(frame: pd.DataFrame) -> list[Check]:
    wide = frame[frame.extent >= WIDE]
    checks = [
        Check(
            "relative error of φ against ρ ÷ (1 − ρ²) times the variance on the grid",
            abs(frame.phi / frame.grid_phi - 1),
            1e-6,
        ),
        Check("distance of f and g from a straight line, relative to their spread", frame.nonlinearity, 1e-6),
        Check("D(P‖Q) at k = 1", frame.kl, 1e-12),
    ]
    if len(wide):
        what = f"relative error of φ against ρ ÷ (1 − ρ²), on grids that reach ±{WIDE}"
        checks.append(Check(what, abs(wide.phi / wide.limit_phi - 1), 0.002))
    return checks


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    scores, association, shortfall = drawing.panels(
        figure, "The scores", "The association", "The shortfall", height=3
    )
    widest = frame[frame.extent == frame.extent.max()].sort_values("correlation")
    for shade, row in zip(
        ("0.7", "0.45", "0"), widest.iloc[[0, len(widest) // 2, -1]].itertuples(), strict=True
    ):
        x = np.linspace(-row.extent, row.extent, len(row.f))
        scores.plot(x, row.f, ".", markersize=3, color=shade, label=f"ρ = {row.correlation:g}")
    scores.set(xlabel="x", ylabel="f(x)")
    drawing.legend(scores, loc="upper left")
    rho = np.linspace(0, frame.correlation.max(), 100)
    association.plot(rho, rho / (1 - rho**2), "--", color="black", linewidth=0.8, label="ρ ÷ (1 − ρ²)")
    for extent, group in frame.sort_values("correlation").groupby("extent"):
        association.plot(group.correlation, group.phi, "o", markersize=3, label=f"grid to ±{extent:g}")
        shortfall.plot(group.correlation, abs(1 - group.phi / group.limit_phi), marker="o", markersize=3)
    association.set(xlabel="correlation ρ", ylabel="φ")
    shortfall.set(xlabel="correlation ρ", ylabel="relative shortfall of φ", yscale="log")
    drawing.legend(association, below=True)
