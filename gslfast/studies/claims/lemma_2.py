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

from gslfast.studies import Check, Count, Grid, K
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import Cases
from gslfast.studies.tools import drawing, geometry

MEMBER_KL = 1e-12  # a table that is fitted this closely is a member of E_k
# D(P‖Q) falls as the square of the rank gap, so below this a fit cannot tell a near member from a member.
LEAST_RANK_GAP = 1e-3
SECONDS = 1


class Settings(Cases):
    """The shapes must leave room for tables of PMI rank k + 3."""

    replicates: Count = 500
    k: Grid[K] = [1, 2, 3]

    @model_validator(mode="after")
    def _check_ranks_exist(self) -> Self:
        """Refuse settings under which no table can have PMI rank k, or a shape cannot have rank k + 3."""
        shortest_side = min(min(shape) for shape in self.shapes)
        if max(self.k) < 2 or max(self.k) + 3 > shortest_side:
            raise ValueError("needs a k of 2 or more, and every shape needs k + 3 rows and columns")
        return self


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Build tables of each PMI rank from k to k + 3, and fit them at k."""
    for case in lab.cases(settings):
        for pmi_rank in range(max(case.k, 2), case.k + 3):  # no distribution has PMI rank 1
            p = block_tables(case, pmi_rank)
            yield fit_and_rank(case, p).assign(tables="blocks", built_rank=pmi_rank)
        for interaction_rank in (case.k, case.k + 1):
            p = case.sample("planted", rank=interaction_rank)
            yield fit_and_rank(case, p).assign(tables="planted", built_rank=interaction_rank + 2)


def block_tables(case: Case, rank: int) -> np.ndarray:
    """Draw tables of `rank` × `rank` constant blocks. Their PMI rank is `rank`."""
    blocks = case.lab.sample("dirichlet", (rank, rank), case.replicates, concentration=3)
    rows, columns = case.shape
    block_of_row = np.arange(rows) * rank // rows
    block_of_column = np.arange(columns) * rank // columns
    return geometry.distribution(blocks[:, block_of_row][:, :, block_of_column])


def fit_and_rank(case: Case, p: np.ndarray) -> pd.DataFrame:
    """Fit each table, and return a row with its D(P‖Q), its status and its PMI and interaction ranks."""
    fits = case.fit(p)
    columns = {name: fits.columns[name] for name in ("status", "pmi_rank", "interaction_rank", "rank_gap")}
    return case.frame(kl=geometry.kl(p, fits.parameters), **columns)


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that a table's ranks tell whether it can be fitted exactly, as Lemma 2 says."""
    is_member_by_fit = frame.kl <= MEMBER_KL
    is_member_by_rank = frame.interaction_rank <= frame.k
    is_near_member = (frame.interaction_rank > frame.k) & (frame.rank_gap < LEAST_RANK_GAP)
    is_clear = ~is_near_member & (frame.status == "converged")
    has_low_rank = frame.pmi_rank <= frame.k
    has_high_rank = frame.pmi_rank > frame.k + 2
    return [
        Check("D(P‖Q) where the PMI rank is at most k", frame.kl[has_low_rank], tolerance=MEMBER_KL),
        check_where(
            is_clear[has_high_rank],
            "1 if a table of PMI rank above k + 2 is fitted exactly",
            is_member_by_fit[has_high_rank],
            tolerance=0,
        ),
        check_where(
            is_clear,
            "1 if the interaction rank and the fit disagree",
            is_member_by_fit != is_member_by_rank,
            tolerance=0,
            note="Unfinished fits are left out, and so are tables too near E_k for a fit to tell.",
        ),
        Check(
            "1 if a table lacks the PMI rank it was built for",
            frame.pmi_rank != frame.built_rank,
            tolerance=0,
            least_within=0.99,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot each table's least D(P‖Q) in a row for its PMI rank, coloured by its interaction rank."""
    [axes] = drawing.add_panels(figure, "Membership by rank against membership by fitting")
    is_member = frame.interaction_rank <= frame.k
    for excess in range(4):
        has_this_rank = frame.pmi_rank == frame.k + excess
        drawing.draw_strip(axes, excess, frame.kl[has_this_rank & is_member], "C0")
        drawing.draw_strip(axes, excess, frame.kl[has_this_rank & ~is_member], "C1")
    drawing.add_legend_entries(axes, {"interaction rank ≤ k": "C0", "interaction rank > k": "C1"})
    axes.set(xscale="log", xlabel="least D(P‖Q) (nats)", ylabel="PMI rank", ylim=(3.5, -0.5))
    axes.set_yticks(range(4), ["k", "k + 1", "k + 2", "k + 3"])
    drawing.shade_right_of(axes, MEMBER_KL, bottom=0.75)
    drawing.shade_left_of(axes, MEMBER_KL, top=0.25)
    drawing.add_legend(axes, below=True)
