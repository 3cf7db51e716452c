"""Weight decay: the ridge path, from overfitting to independence

Sampled tables are fitted with more dimensions than they have, under a growing ridge that weighs each score by
its count. (a) The ridge removes dimensions one by one. (b) On fresh pairs a moderate ridge predicts best:
a small one overfits, and a large one leaves independence. (c) Each table's last dimension vanishes exactly
where the ridge reaches its maximal correlation. (d) The information splits three ways,
D(P‖Q) + D(Q‖P_X P_Y) + penalty = I, so the three areas fill the panel. Lines are medians of the converged
fits, and their bands hold 80% of them.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.measures.fits import Fits
from gslfast.studies import Check, Count, Grid, K, Positive, Samples, Shape
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry

LEAST_PHI = 1e-6  # of a dimension that counts as in use
MARGIN = 0.001  # on either side of the maximal correlation, relative to it
RIDGES = [0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.45, 0.7, 1]
SECONDS = 1


class Settings(FamilyCases):
    """By default k exceeds the planted `rank`, so that a fit without a ridge would overfit."""

    replicates: Count = 50
    shapes: Grid[Shape] = [(10, 8)]
    k: Grid[K] = [5]
    family: Grid[str] = ["planted"]
    rank: Grid[K] = [2]
    samples: Samples = 1_000
    ridge: Grid[Annotated[Positive, Field(ge=1e-4)]] = RIDGES


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit sampled tables at each ridge of the grid, and just below and above their maximal correlation."""
    options = {"ridge_weights": "counts", "starts": 2}
    for case in lab.cases(settings):
        counts = case.tables(settings.samples)
        # A row or column that was never drawn has no scores, so it is given one pair.
        counts[:, :, 0] += counts.sum(axis=2) == 0
        counts[:, 0] += counts.sum(axis=1) == 0
        p = geometry.distribution(counts)
        truth = case.tables()
        fresh_counts = case.rng.multinomial(settings.samples, truth.reshape(len(truth), -1))
        held_out = geometry.distribution(fresh_counts.reshape(truth.shape))

        for ridge in settings.ridge:
            fits = [case.fit(counts, ridge=ridge, **options)]
            yield case.frame(is_on_grid=True, **measure_ridge_fits(p, held_out, fits, np.full(len(p), ridge)))

        for factor in (1 - MARGIN, 1 + MARGIN):
            ridges = factor * maximal_correlation(p)
            fits = []
            for table, ridge in zip(counts, ridges, strict=True):
                fits.append(case.fit(table[None], ridge=ridge, **options))
            yield case.frame(is_on_grid=False, **measure_ridge_fits(p, held_out, fits, ridges))


def maximal_correlation(p: np.ndarray) -> np.ndarray:
    """Compute each table's maximal (Rényi) correlation: the second singular value of P/√(P_X P_Y)."""
    scaled = p / np.exp(geometry.log_independent(p) / 2)
    return np.linalg.svd(scaled, compute_uv=False)[:, 1]


def measure_ridge_fits(
    p: np.ndarray, held_out: np.ndarray, fits: list[Fits], ridge: np.ndarray
) -> dict[str, np.ndarray]:
    """Return columns with each ridge fit's rank, divergences, penalty and held-out loss, from its Q alone.

    `fits` holds the fits of the tables of `p`, in order, in one or more parts.
    """
    log_q = np.concatenate([part.parameters.log_q() for part in fits])
    log_independent = geometry.log_independent(p)
    centred = log_q - (geometry.row_marginal(p) * log_q).sum(axis=1, keepdims=True)
    centred -= (geometry.column_marginal(p) * centred).sum(axis=2, keepdims=True)
    weighted = np.nan_to_num(np.exp(log_independent / 2) * centred)
    phi = np.linalg.svd(weighted, compute_uv=False)
    return {
        "ridge": ridge,
        "status": np.concatenate([part.columns["status"] for part in fits]),
        "maximal_correlation": maximal_correlation(p),
        "dimensions": (phi > LEAST_PHI).sum(axis=1),
        "phi": phi[:, 0],
        "kl": geometry.divergence(p, log_q),
        "captured": geometry.divergence(np.exp(log_q), log_independent),
        "penalty": ridge * phi.sum(axis=1),  # the least over all scores that give this Q: a nuclear norm
        "mutual_information": geometry.mutual_information(p),
        "held_out_loss": (held_out * (log_independent - log_q)).sum(axis=(1, 2)),
    }


def check(frame: pd.DataFrame) -> list[Check]:
    """Check Pythagoras with a penalty, and that fits are independent from the maximal correlation on."""
    is_converged = frame.status == "converged"
    relative_ridge = frame.ridge / frame.maximal_correlation
    is_clear_of_threshold = abs(relative_ridge - 1) > MARGIN / 2
    best_ridge = frame[frame.is_on_grid].groupby("ridge").held_out_loss.median().idxmin()
    return [
        check_where(
            is_converged,
            "|D(P‖Q) + D(Q‖P_X P_Y) + penalty − I|",
            abs(frame.kl + frame.captured + frame.penalty - frame.mutual_information),
            tolerance=1e-8,
            note=f"A ridge of {best_ridge:g} predicts best. Unfinished fits are left out.",
        ),
        check_where(
            is_converged & is_clear_of_threshold,
            "1 if the fit is independent below the maximal correlation, or is not above it",
            (frame.dimensions == 0) != (relative_ridge > 1),
            tolerance=0,
            note=f"Each table is also fitted {MARGIN:.1%} to either side of it. Nearer fits are left out.",
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot along the ridge path the rank, the held-out loss, the largest φ and the three parts of I."""
    titles = "The rank", "The held-out loss", "The end of the path", "Pythagoras, with a penalty"
    rank_axes, loss_axes, phi_axes, parts_axes = drawing.add_panels(figure, *titles, height=2.5)
    ridges = frame.ridge[frame.is_on_grid]
    for axes in (rank_axes, loss_axes, parts_axes):
        axes.set(xscale="log", xlabel="ridge", xlim=(ridges.min() / 1.1, ridges.max() * 1.1))
    converged = frame[frame.status == "converged"]
    on_grid = converged[converged.is_on_grid]

    drawing.plot_median_band(rank_axes, on_grid, "ridge", "dimensions")
    rank_axes.set(ylabel="dimensions in use")
    rank_axes.locator_params(axis="y", integer=True)

    drawing.plot_median_band(loss_axes, on_grid, "ridge", "held_out_loss")
    loss_axes.axhline(0, color="black", linewidth=0.8)
    loss_axes.set(ylabel="nats above independence")

    drawing.scatter(phi_axes, converged.ridge / converged.maximal_correlation, converged.phi, s=7)
    phi_axes.axvline(1, **drawing.THEORY_LINE)
    phi_axes.set(xlim=(0, 2), xlabel="ridge ÷ maximal correlation", ylabel="largest φ")

    labels = {"captured": "D(Q‖$P_X P_Y$)", "penalty": "penalty", "kl": "D(P‖Q)"}
    percent = 100 * on_grid[list(labels)].div(on_grid.mutual_information, axis=0)
    means = percent.groupby(on_grid.ridge).mean()
    parts_axes.stackplot(means.index, means.T, labels=labels.values(), colors=["C5", "C4", "0.8"])
    parts_axes.set(ylabel="mean share of I (%)", ylim=(0, 100))
    drawing.add_legend(parts_axes, loc="lower left", frameon=True, framealpha=1)
