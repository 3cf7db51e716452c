"""The optimum need not be unique

The 4×4 table with u on its diagonal and (1 − 4u)/12 elsewhere, at k = 1. (a) The paper's witness beats
independence, the only member of E_1 with the table's symmetry, so the optimum must break that symmetry and
have mirror images. (b) The number of distinct minimisers; a count of 1 would fail the claim. Below: every
minimiser Q, for one u of each count.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.studies import Check, Grid, Positive, Sizes, Starts
from gslfast.studies.lab import Lab
from gslfast.studies.tools import drawing, geometry, search

SECONDS = 1
_PLOTS_HEIGHT = 2.7  # inches
_GALLERY_HEIGHT = 0.95


class Settings(Sizes):
    """The setting `u` is the probability of each diagonal cell, which must exceed that of the others."""

    u: Grid[Annotated[Positive, Field(gt=1 / 16, lt=1 / 4)]] = [step / 200 for step in range(14, 50)]
    starts: Starts = 500


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Find all the optima of the 4×4 example at each u from random starts, and yield a row for each."""
    for u in settings.u:
        p = example_table(u)
        descents = search.random_descents(p, 1, settings.starts, lab.rng(u))
        least_kl = descents.kl.min()
        is_optimal = descents.kl <= least_kl + search.SAME_KL
        minimisers = descents.q[descents.is_new & is_optimal]
        yield pd.DataFrame(
            {
                "u": u,
                "mutual_information": geometry.mutual_information(p)[0],
                "witness": geometry.divergence(p, np.log(_witness(u)))[0],
                "optimum": least_kl,
                "minimisers": len(minimisers),
                "missing_images": _count_missing_images(minimisers) if len(minimisers) else np.nan,
                "q": list(minimisers.reshape(-1, 16)) or [None],
            }
        )


def example_table(u: float) -> np.ndarray:
    """Return, as a stack of one, the 4×4 distribution with u on its diagonal and equal cells elsewhere."""
    return np.where(np.eye(4), u, (1 - 4 * u) / 12)[None]


def _witness(u: float) -> np.ndarray:
    """Return the paper's member of E_1 that beats independence: u in one cell, and equal cells elsewhere."""
    q = np.full((1, 4, 4), (1 - u) / 15)
    q[0, 0, 0] = u
    return q


def _count_missing_images(minimisers: np.ndarray) -> int:
    """Count the relabelled and transposed copies of the minimisers that are not among them.

    Those symmetries leave P alone, so the count is 0 for a complete set of minimisers.
    """
    orders = [list(order) for order in permutations(range(4))]
    relabelled = np.concatenate([minimisers[:, order][:, :, order] for order in orders])
    images = np.concatenate([relabelled, relabelled.mT])
    distances = abs(images[:, None] - minimisers).max(axis=(2, 3))
    is_missing = distances.min(axis=1) > 10 * search.SAME_Q
    return int(is_missing.sum())


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that each u has several minimisers, with all their images, and that the witness beats I."""
    by_u = frame.drop_duplicates("u")
    counts = ", ".join(str(count) for count in sorted(set(by_u.minimisers)))
    return [
        Check(
            "1 ÷ the number of distinct minimisers",
            1 / by_u.minimisers,
            tolerance=0.5,
            note=f"Counts found: {counts}.",
        ),
        Check("D(P‖witness) ÷ I", by_u.witness / by_u.mutual_information, tolerance=1 - 1e-9),
        Check("least D(P‖Q) ÷ D(P‖witness)", by_u.optimum / by_u.witness, tolerance=1),
        Check("mirror images missing from the minimisers", by_u.missing_images, tolerance=0),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the divergences and the number of minimisers against u, above heat maps of some minimisers."""
    by_u = frame.drop_duplicates("u").sort_values("u")
    by_count = by_u[by_u.minimisers > 0].groupby("minimisers")
    example_us = [group.u.iloc[len(group) // 2] for _, group in by_count]
    heights = [_PLOTS_HEIGHT] + [_GALLERY_HEIGHT] * len(example_us)
    figure.set_size_inches(drawing.FIGURE_WIDTH, sum(heights))
    plots, *galleries = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat

    kl_axes, count_axes = plots.subplots(1, 2)
    labels = {"mutual_information": "independence", "witness": "witness", "optimum": "optimum"}
    for column, label in labels.items():
        kl_axes.plot(by_u.u, by_u[column], marker="o", markersize=2, label=label)
    kl_axes.set(xlabel="u", ylabel="D(P‖Q) (nats)")
    kl_axes.set_title("(a) Three members of $E_1$", loc="left")
    drawing.add_legend(kl_axes)

    count_axes.plot(by_u.u, by_u.minimisers, "o", color="C2", markersize=3)
    count_axes.set(xlabel="u", ylabel="distinct optimal Q", ylim=(0, None), yticks=[0, *set(by_u.minimisers)])
    count_axes.set_title("(b) Minimisers", loc="left")

    for gallery, u in zip(galleries, example_us, strict=True):
        _draw_minimisers(gallery, u, np.stack(frame.q[frame.u == u]), by_u.minimisers.max())


def _draw_minimisers(subfigure: Any, u: float, minimisers: np.ndarray, places: int) -> None:
    """Draw the flattened minimisers of one u as 4×4 heat maps, in a row with room for `places` of them."""
    title = f"The {len(minimisers)} minimisers at u = {u:g}; darker is more probable"
    subfigure.suptitle(title, x=0.01, ha="left", size=9)
    # This is one mesh with gaps, since a panel for each minimiser is slow to lay out.
    cells = np.full((4, 5 * places), np.nan)
    for place, q in enumerate(sorted(np.round(minimisers, 6).tolist(), reverse=True)):
        cells[:, 5 * place : 5 * place + 4] = np.flipud(np.reshape(q, (4, 4)))
    axes = subfigure.subplots()
    axes.pcolormesh(cells, cmap="Blues", vmin=-0.1 * np.nanmax(cells), edgecolors="white", linewidth=0.5)
    axes.set_aspect("equal")
    axes.set_axis_off()
