"""Lemma 2: the PMI rank decides membership of E_k, but for a gap of two

Tables built to have each PMI rank from k to k + 3, and the least D(P‖Q) over E_k for each. Left of the
dashed line a table is a member by fitting. Rank k always is and rank k + 3 never is. In the gap between, the
interaction rank, which is the colour, decides. A table of r×r constant blocks has PMI rank r and interaction
rank r − 1; a planted table of rank r has PMI rank r + 2 and interaction rank r.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Cases, Check, Count, Grid, K
from gslfast.studies.tools import drawing, geometry

MEMBER_KL = 1e-12
# D(P‖Q) falls as the square of the rank gap, so below this a fit cannot tell a near member from a member.
CLEAR_GAP = 1e-3


class Settings(Cases):
    replicates: Count = 500
    k: Grid[K] = [1, 2, 3]

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if max(self.k) + 3 > min(map(min, self.shapes)) or max(self.k) < 2:
            raise ValueError("needs a k of 2 or more, and every shape needs k + 3 rows and columns")
        return self


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        k = case.k
        for rank in range(max(k, 2), k + 3):  # no distribution has PMI rank 1
            yield measure(case, blocks(case, rank)).assign(tables="blocks", built_rank=rank)
        for rank in (k, k + 1):
            yield measure(case, case.sample("planted", rank=rank)).assign(
                tables="planted", built_rank=rank + 2
            )


def blocks(case: Case, size: int) -> np.ndarray:
    values = case.lab.sample("dirichlet", (size, size), case.replicates, concentration=3)
    rows, columns = (np.arange(side) * size // side for side in case.shape)
    return geometry.distribution(values[:, rows][:, :, columns])


def measure(case: Case, p: np.ndarray) -> pd.DataFrame:
    fits = case.fit(p).frame()
    return case.frame(**fits[["kl", "pmi_rank", "interaction_rank", "rank_gap"]].astype(float))


def check(frame: pd.DataFrame) -> list[Check]:
    close = (frame.interaction_rank > frame.k) & (frame.rank_gap < CLEAR_GAP)
    clear = frame[~close]
    member = clear.kl <= MEMBER_KL
    return [
        Check("D(P‖Q) where the PMI rank is at most k", frame.kl[frame.pmi_rank <= frame.k], MEMBER_KL),
        Check(
            "1 if a table of PMI rank above k + 2 is fitted exactly", member[clear.pmi_rank > clear.k + 2], 0
        ),
        Check(
            "1 if the interaction rank and the fit disagree",
            member != (clear.interaction_rank <= clear.k),
            0,
            f"{close.sum():,} tables lie too near E_k for a fit to tell, and are not judged.",
        ),
        Check(
            "share of tables without the PMI rank they were built for",
            [(frame.pmi_rank != frame.built_rank).mean()],
            0.01,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    [axes] = drawing.panels(figure, "Membership by rank against membership by fitting")
    excess, member = frame.pmi_rank - frame.k, frame.interaction_rank <= frame.k
    for place in range(4):
        drawing.strip(axes, place, frame.kl[(excess == place) & member], "C0")
        drawing.strip(axes, place, frame.kl[(excess == place) & ~member], "C1")
    drawing.cloud(axes, [], [], color="C0", label="interaction rank ≤ k")
    drawing.cloud(axes, [], [], color="C1", label="interaction rank > k")
    axes.axvline(MEMBER_KL, color="black", linestyle="--", linewidth=0.8)
    axes.set(
        xscale="log", xlabel=r"least $D(P\,\|\,Q)$ over $E_k$ (nats)", ylabel="PMI rank", ylim=(3.6, -0.6)
    )
    axes.set_yticks(range(4), ["k", "k + 1", "k + 2", "k + 3"])
    drawing.legend(axes, loc="upper right")
