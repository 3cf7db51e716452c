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
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, Count, FamilyCases, Grid, K, Positive, Samples, Shape
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.verdicts import where_judged

USED = 1e-6  # the least φ of a dimension that counts
MARGIN = 0.001  # on either side of the maximal correlation, relative to it
RIDGES = [0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.45, 0.7, 1]
SECONDS = 1


class Settings(FamilyCases):
    replicates: Count = 50
    shapes: Grid[Shape] = [(10, 8)]
    k: Grid[K] = [5]
    family: Grid[str] = ["planted"]
    rank: Grid[K] = [2]
    samples: Samples = 1_000
    ridge: Grid[Annotated[Positive, Field(ge=1e-4)]] = RIDGES


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    options = {"ridge_weights": "counts", "starts": 2}
    for case in lab.cases(settings):
        counts, truth = case.tables(settings.samples), case.tables()
        # A row or column that was never drawn has no scores, so it is given one pair.
        counts[:, :, 0] += counts.sum(2) == 0
        counts[:, 0] += counts.sum(1) == 0
        fresh = case.rng.multinomial(settings.samples, truth.reshape(len(truth), -1)).reshape(truth.shape)
        p, held_out = geometry.distribution(counts), geometry.distribution(fresh)
        for ridge in settings.ridge:
            fits = [case.fit(counts, ridge=ridge, **options)]
            yield case.frame(is_on_grid=True, **measure(p, held_out, fits, np.full(len(p), ridge)))
        for side in (1 - MARGIN, 1 + MARGIN):
            ridges = side * maximal_correlation(p)
            fits = [
                case.fit(table[None], ridge=ridge, **options)
                for table, ridge in zip(counts, ridges, strict=True)
            ]
            yield case.frame(is_on_grid=False, **measure(p, held_out, fits, ridges))


def maximal_correlation(p: np.ndarray) -> np.ndarray:
    """Hirschfeld, Gebelein and Rényi's."""
    return np.linalg.svd(p / np.exp(geometry.log_independent(p) / 2), compute_uv=False)[:, 1]


def measure(
    p: np.ndarray, held_out: np.ndarray, fits: list[Fits], ridge: np.ndarray
) -> dict[str, np.ndarray]:
    """From Q alone: its least penalty is the nuclear norm of its weighted, centred logarithm."""
    log_q = np.concatenate([each.parameters.log_q() for each in fits])
    log_independent = geometry.log_independent(p)
    centred = log_q - (p.sum(2, keepdims=True) * log_q).sum(1, keepdims=True)
    centred -= (p.sum(1, keepdims=True) * centred).sum(2, keepdims=True)
    phi = np.linalg.svd(np.nan_to_num(np.exp(log_independent / 2) * centred), compute_uv=False)
    return {
        "ridge": ridge,
        "status": np.concatenate([each.columns["status"] for each in fits]),
        "maximal_correlation": maximal_correlation(p),
        "dimensions": (phi > USED).sum(1),
        "phi": phi[:, 0],
        "kl": geometry.divergence(p, log_q),
        "captured": geometry.divergence(np.exp(log_q), log_independent),
        "penalty": ridge * phi.sum(1),
        "mutual_information": geometry.information(p),
        "held_out_loss": (held_out * (log_independent - log_q)).sum((1, 2)),
    }


def check(frame: pd.DataFrame) -> list[Check]:
    ended, ratio = frame.status == "converged", frame.ridge / frame.maximal_correlation
    loss = frame[frame.is_on_grid].groupby("ridge").held_out_loss.median()
    return [
        where_judged(
            ended,
            "|D(P‖Q) + D(Q‖P_X P_Y) + penalty − I|",
            abs(frame.kl + frame.captured + frame.penalty - frame.mutual_information),
            1e-8,
            note=f"A ridge of {loss.idxmin():g} predicts best. Unfinished fits are left out.",
        ),
        where_judged(
            ended & (abs(ratio - 1) > MARGIN / 2),
            "1 if the fit is independent below the maximal correlation, or is not above it",
            (frame.dimensions == 0) != (ratio > 1),
            0,
            note=f"Each table is also fitted {MARGIN:.1%} to either side of it. Nearer fits are left out.",
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    titles = "The rank", "The held-out loss", "The end of the path", "Pythagoras, with a penalty"
    rank, loss, end, split = drawing.panels(figure, *titles, height=2.5)
    ridges = frame.ridge[frame.is_on_grid]
    for axes in (rank, loss, split):
        axes.set(xscale="log", xlabel="ridge", xlim=(ridges.min() / 1.1, ridges.max() * 1.1))
    frame = frame[frame.status == "converged"]
    grid = frame[frame.is_on_grid]
    drawing.band(rank, grid, "ridge", "dimensions")
    rank.set(ylabel="dimensions in use")
    rank.locator_params(axis="y", integer=True)
    drawing.band(loss, grid, "ridge", "held_out_loss")
    loss.axhline(0, color="black", linewidth=0.8)
    loss.set(ylabel="nats above independence")
    drawing.cloud(end, frame.ridge / frame.maximal_correlation, frame.phi, s=7)
    end.axvline(1, color="black", linestyle="--", linewidth=0.8)
    end.set(xlim=(0, 2), xlabel="ridge ÷ maximal correlation", ylabel="largest φ")
    parts = {"captured": "D(Q‖$P_X P_Y$)", "penalty": "penalty", "kl": "D(P‖Q)"}
    shares = (100 * grid[list(parts)].div(grid.mutual_information, axis=0)).groupby(grid.ridge).mean()
    split.stackplot(shares.index, shares.T, labels=parts.values(), colors=["C5", "C4", "0.8"])
    split.set(ylabel="mean share of I (%)", ylim=(0, 100))
    drawing.legend(split, loc="lower left", frameon=True, framealpha=1)
