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

from gslfast.studies import Check, Count, Grid, Positive, Sizes
from gslfast.studies.lab import Lab
from gslfast.studies.tools import drawing, geometry

WIDE_EXTENT = 4  # standard deviations, from which the tails that are cut off change φ by under 0.2%
SECONDS = 1


class Settings(Sizes):
    """The grid has `points` points on each side, from −`extent` to `extent` standard deviations."""

    correlation: Grid[Annotated[Positive, Field(ge=0.01, le=0.9)]] = [step / 10 for step in range(1, 10)]
    extent: Grid[Annotated[Positive, Field(ge=0.5, le=6)]] = [2, 3, 4, 5]
    points: Annotated[Count, Field(ge=31, le=200)] = 41  # a coarser grid is no longer normal


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit gridded bivariate normals at k = 1, and compare the scores with lines and φ with its formula."""
    correlation = np.array(settings.correlation)
    limit_phi = correlation / (1 - correlation**2)
    for extent in settings.extent:
        x = np.linspace(-extent, extent, settings.points)
        p = normal_tables(x, correlation)
        p_x, p_y = p.sum(axis=2), p.sum(axis=1)
        fits = lab.fit(p, 1, starts=1)
        f = _increasing(fits.parameters.f[:, :, 0])
        g = _increasing(fits.parameters.g[:, :, 0])
        phi = np.sqrt((p_x * f**2).sum(axis=1) * (p_y * g**2).sum(axis=1))
        # The tables are symmetric, so P_X weighs g too.
        nonlinear_variance = np.maximum(_residual_variance(f, x, p_x), _residual_variance(g, x, p_x))
        yield pd.DataFrame(
            {
                "correlation": correlation,
                "extent": extent,
                "status": fits.columns["status"],
                "kl": geometry.kl(p, fits.parameters),
                "phi": phi,
                "grid_phi": limit_phi * (p_x @ x**2),
                "limit_phi": limit_phi,
                "nonlinearity": np.sqrt(nonlinear_variance / phi),
                "f": list(f),
            }
        )


def normal_tables(x: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Evaluate a standard bivariate normal of each correlation on the grid x × x, scaled to sum to 1."""
    rho = correlation[:, None, None]
    quadratic_form = x[:, None] ** 2 - 2 * rho * np.outer(x, x) + x**2
    return geometry.distribution(np.exp(-quadratic_form / (2 - 2 * rho**2)))


def _increasing(scores: np.ndarray) -> np.ndarray:
    """Flip the sign of each table's scores, if need be, so that the last one is positive."""
    return scores * np.sign(scores[:, -1:])


def _residual_variance(scores: np.ndarray, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Regress each table's scores on x through the origin, and return the weighted mean squared residual."""
    slope = (weights * scores) @ x / (weights @ x**2)
    residuals = scores - slope[:, None] * x
    return (weights * residuals**2).sum(axis=1)


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the fits are exact, that their scores are linear, and that φ follows its formula."""
    checks = [
        Check(
            "relative error of φ against ρ ÷ (1 − ρ²) times the variance on the grid",
            abs(frame.phi / frame.grid_phi - 1),
            tolerance=1e-6,
        ),
        Check(
            "distance of f and g from a straight line, relative to their spread",
            frame.nonlinearity,
            tolerance=1e-6,
        ),
        Check("D(P‖Q) at k = 1", frame.kl, tolerance=1e-12),
    ]
    wide = frame[frame.extent >= WIDE_EXTENT]
    if len(wide):
        what = f"relative error of φ against ρ ÷ (1 − ρ²), on grids that reach ±{WIDE_EXTENT}"
        checks.append(Check(what, abs(wide.phi / wide.limit_phi - 1), tolerance=0.002))
    return checks


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the scores on the widest grid, φ against the correlation, and φ's shortfall on each grid."""
    titles = "The scores", "The association", "The shortfall"
    score_axes, phi_axes, shortfall_axes = drawing.add_panels(figure, *titles, height=3)
    frame = frame.sort_values("correlation")

    widest = frame[frame.extent == frame.extent.max()]
    examples = widest.iloc[[0, len(widest) // 2, -1]]
    for grey, row in zip(("0.7", "0.45", "0"), examples.itertuples(), strict=True):
        x = np.linspace(-row.extent, row.extent, len(row.f))
        score_axes.plot(x, row.f, ".", markersize=3, color=grey, label=f"ρ = {row.correlation:g}")
    score_axes.set(xlabel="x", ylabel="f(x)")
    drawing.add_legend(score_axes, loc="upper left")

    rho = np.linspace(0, frame.correlation.max(), 100)
    phi_axes.plot(rho, rho / (1 - rho**2), label="ρ ÷ (1 − ρ²)", **drawing.THEORY_LINE)
    for extent, group in frame.groupby("extent"):
        phi_axes.plot(group.correlation, group.phi, "o", markersize=3, label=f"grid to ±{extent:g}")
        shortfall_axes.plot(group.correlation, abs(1 - group.phi / group.limit_phi), **drawing.MARKED_LINE)
    phi_axes.set(xlabel="correlation ρ", ylabel="φ")
    shortfall_axes.set(xlabel="correlation ρ", ylabel="relative shortfall of φ", yscale="log")
    drawing.add_legend(phi_axes, below=True)
