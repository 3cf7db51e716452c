"""Lemma 2: the PMI rank decides membership of E_k, but for a gap of two

Tables built to have each PMI rank from k to k + 3, and the least D(P‖Q) over E_k for each. A table on the
left is fitted exactly, so it is a member. Rank k must always be one and rank k + 3 never: a point in a red
zone would refute the lemma. In the gap between, both happen, and the interaction rank (the colour) decides.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Cases, Check, Count, Grid, K
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.verdicts import where_judged

MEMBER_KL = 1e-12
# D(P‖Q) falls as the square of the rank gap, so below this a fit cannot tell a near member from a member.
CLEAR_GAP = 1e-3
SECONDS = 1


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
        for rank in (k, k + 1):  # the interaction rank; the PMI rank is two higher
            yield measure(case, case.sample("planted", rank=rank)).assign(
                tables="planted", built_rank=rank + 2
            )


def blocks(case: Case, size: int) -> np.ndarray:
    """Constant blocks: PMI rank `size`, and interaction rank one less."""
    values = case.lab.sample("dirichlet", (size, size), case.replicates, concentration=3)
    rows, columns = (np.arange(side) * size // side for side in case.shape)
    return geometry.distribution(values[:, rows][:, :, columns])


def measure(case: Case, p: np.ndarray) -> pd.DataFrame:
    fits = case.fit(p)
    columns = {name: fits.columns[name] for name in ("status", "pmi_rank", "interaction_rank", "rank_gap")}
    return case.frame(kl=geometry.kl(p, fits.parameters), **columns)


def check(frame: pd.DataFrame) -> list[Check]:
    close = (frame.interaction_rank > frame.k) & (frame.rank_gap < CLEAR_GAP)
    clear, member = ~close & (frame.status == "converged"), frame.kl <= MEMBER_KL
    high = frame.pmi_rank > frame.k + 2
    return [
        Check("D(P‖Q) where the PMI rank is at most k", frame.kl[frame.pmi_rank <= frame.k], MEMBER_KL),
        where_judged(clear[high], "1 if a table of PMI rank above k + 2 is fitted exactly", member[high], 0),
        where_judged(
            clear,
            "1 if the interaction rank and the fit disagree",
            member != (frame.interaction_rank <= frame.k),
            0,
            note="Unfinished fits are left out, and so are tables too near E_k for a fit to tell.",
        ),
        Check(
            "1 if a table lacks the PMI rank it was built for",
            frame.pmi_rank != frame.built_rank,
            0,
            least_within=0.99,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    [axes] = drawing.panels(figure, "Membership by rank against membership by fitting")
    excess, member = frame.pmi_rank - frame.k, frame.interaction_rank <= frame.k
    for place in range(4):
        drawing.strip(axes, place, frame.kl[(excess == place) & member], "C0")
        drawing.strip(axes, place, frame.kl[(excess == place) & ~member], "C1")
    drawing.key(axes, {"interaction rank ≤ k": "C0", "interaction rank > k": "C1"})
    axes.set(xscale="log", xlabel="least D(P‖Q) (nats)", ylabel="PMI rank", ylim=(3.5, -0.5))
    axes.set_yticks(range(4), ["k", "k + 1", "k + 2", "k + 3"])
    drawing.fails_right(axes, MEMBER_KL, bottom=0.75)
    drawing.fails_left(axes, MEMBER_KL, top=0.25)
    drawing.legend(axes, below=True)
