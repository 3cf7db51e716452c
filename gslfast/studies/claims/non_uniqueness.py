"""The optimum need not be unique

The 4×4 table with u on its diagonal and (1 − 4u)/12 elsewhere, at k = 1. (a) The paper's witness beats
independence, the only member of E_1 with the table's symmetry, so the optimum must break that symmetry and
have mirror images. (b) The number of distinct minimisers; a count of 1 would fail the claim. Below: every
minimiser Q, for one u of each count.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, Grid, Positive, Sizes, Starts
from gslfast.studies.tools import drawing, geometry, search

SECONDS = 1


class Settings(Sizes):
    u: Grid[Annotated[Positive, Field(gt=1 / 16, lt=1 / 4)]] = [step / 200 for step in range(14, 50)]
    starts: Starts = 500


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for u in settings.u:
        p, witness = example(u), np.full((1, 4, 4), (1 - u) / 15)
        witness[0, 0, 0] = u
        endings = search.random_descents(p, 1, settings.starts, lab.rng(u))
        optimum = endings.kl.min()
        minimisers = endings.q[endings.is_new & (endings.kl <= optimum + search.SAME_KL)]
        yield pd.DataFrame(
            {
                "u": u,
                "mutual_information": geometry.information(p)[0],
                "witness": geometry.divergence(p, np.log(witness))[0],
                "optimum": optimum,
                "minimisers": len(minimisers),
                "missing_images": _missing_images(minimisers) if len(minimisers) else np.nan,
                "q": list(minimisers.reshape(-1, 16)) or [None],
            }
        )


def example(u: float) -> np.ndarray:
    return np.where(np.eye(4), u, (1 - 4 * u) / 12)[None]


def _missing_images(minimisers: np.ndarray) -> int:
    """Relabelling or transposing leaves P alone, so a complete set of minimisers holds its own images."""
    images = np.concatenate(
        [minimisers[:, order][:, :, order] for order in map(list, permutations(range(4)))]
    )
    images = np.concatenate([images, images.mT])
    return int((abs(images[:, None] - minimisers).max((2, 3)).min(1) > 10 * search.SAME_Q).sum())


def check(frame: pd.DataFrame) -> list[Check]:
    each = frame.drop_duplicates("u")
    counts = ", ".join(map(str, sorted(set(each.minimisers))))
    return [
        Check("1 ÷ the number of distinct minimisers", 1 / each.minimisers, 0.5, f"Counts found: {counts}."),
        Check("D(P‖witness) ÷ I", each.witness / each.mutual_information, 1 - 1e-9),
        Check("least D(P‖Q) ÷ D(P‖witness)", each.optimum / each.witness, 1),
        Check("mirror images missing from the minimisers", each.missing_images, 0),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    each = frame.drop_duplicates("u").sort_values("u")
    shown = [group.u.iloc[len(group) // 2] for _, group in each[each.minimisers > 0].groupby("minimisers")]
    figure.set_size_inches(7.2, 2.7 + 0.95 * len(shown))
    top, *galleries = figure.subfigures(
        1 + len(shown), height_ratios=[2.7] + [0.95] * len(shown), squeeze=False
    ).flat
    values, counts = top.subplots(1, 2)
    for column, label in (
        ("mutual_information", "independence"),
        ("witness", "witness"),
        ("optimum", "optimum"),
    ):
        values.plot(each.u, each[column], marker="o", markersize=2, label=label)
    values.set(xlabel="u", ylabel="D(P‖Q) (nats)")
    values.set_title("(a) Three members of $E_1$", loc="left")
    drawing.legend(values)
    counts.plot(each.u, each.minimisers, "o", color="C2", markersize=3)
    counts.set(xlabel="u", ylabel="distinct optimal Q", ylim=(0, None), yticks=[0, *set(each.minimisers)])
    counts.set_title("(b) Minimisers", loc="left")

    for gallery, u in zip(galleries, shown, strict=True):
        minimisers = sorted(map(tuple, np.round(np.stack(frame.q[frame.u == u]), 6)), reverse=True)
        gallery.suptitle(
            f"The {len(minimisers)} minimisers at u = {u:g}; darker is more probable",
            x=0.01,
            ha="left",
            size=9,
        )
        # One mesh with gaps, since a panel for each minimiser is slow to lay out.
        cells = np.full((4, 5 * each.minimisers.max()), np.nan)
        for place, q in enumerate(minimisers):
            cells[:, 5 * place : 5 * place + 4] = np.reshape(q, (4, 4))[::-1]
        axes = gallery.subplots()
        axes.pcolormesh(cells, cmap="Blues", vmin=-0.1 * np.nanmax(cells), edgecolors="white", linewidth=0.5)
        axes.set_aspect("equal")
        axes.set_axis_off()
