"""Proposition 1: the X→Y and the Y→X network learn the same features

Two networks per table, trained separately by minibatch Adam on the same sampled pairs, and then put in one
gauge. Newton's method, continued from each network, tells which local optimum it was heading for. (a) The
scores of the two networks, entry by entry, in the colours of (b): agreement is the diagonal. (b) Their
difference on every table, as Adam leaves them. The proposition speaks only of the first row, where both find
the optimum. Networks in different local optima differ outright, and are counted as left out.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, Count, FamilyCases, Grid
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.tools.networks import SAME_OPTIMUM, TrainingCases, landing, scores
from gslfast.studies.verdicts import where_judged

TOLERANCE = 0.02  # two networks, each allowed the 1% of Section V
OUTCOMES = ("both optimal", "same poorer optimum", "different optima", "no unique optimum")
SECONDS = 3


class Settings(TrainingCases, FamilyCases):
    replicates: Count = 500
    family: Grid[str] = ["uniform"]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        counts = case.tables(settings.samples)
        p, fits = geometry.distribution(counts), case.fit(counts)
        forward, backward = (landing(table, settings.train(case, table)) for table in (counts, counts.mT))
        best = np.minimum.reduce([fits.columns["kl"], forward.polished_kl, backward.polished_kl])
        rivals = search.random_descents(p, case.k, 16, case.rng).has_rival(
            geometry.joint(fits.parameters), best
        )
        same = abs(forward.polished_kl - backward.polished_kl) <= SAME_OPTIMUM
        outcome = np.select(
            [
                rivals | (fits.columns["status"] != "converged"),
                ~same,
                forward.polished_kl > best + SAME_OPTIMUM,
            ],
            [3, 2, 1],
        )
        one, other = scores(p, forward.models, backward.models)
        yield case.frame(
            outcome=np.array(OUTCOMES)[outcome],
            difference=geometry.relative_error(other, one),
            polished_difference=geometry.relative_error(*scores(p, forward.polished, backward.polished)),
            forward_scores=list(one.reshape(len(p), -1)),
            backward_scores=list(other.reshape(len(p), -1)),
        )


def check(frame: pd.DataFrame) -> list[Check]:
    optimal, counts = frame.outcome == OUTCOMES[0], frame.outcome.value_counts()
    others = "; ".join(f"{outcome}: {counts.get(outcome, 0):,}" for outcome in OUTCOMES[1:])
    note = f"Left out are {others}. Over all tables the worst is {frame.difference.max():.2g}."
    on_optimal = partial(where_judged, optimal, most_left_out=0.4)
    return [
        on_optimal(
            "relative difference of (f, g) as Adam leaves them, where both head for the optimum",
            frame.difference,
            TOLERANCE,
            note=note,
            least_within=0.75,
        ),
        on_optimal(
            "the same, once Newton's method has finished both",
            frame.polished_difference,
            1e-5,
            note="If this holds and the first check fails, give Adam more epochs.",
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    entries, spread = drawing.panels(figure, "Entries of f and g", "Every table", width_ratios=[1, 1.1])
    groups, colours = {}, ["C0", "C2", "C1", drawing.GREY]
    for outcome, colour in zip(OUTCOMES, colours, strict=True):
        group = frame[frame.outcome == outcome]
        groups[f"{outcome}\n({len(group):,})"] = group.difference
        if len(group) and outcome != OUTCOMES[-1]:
            x, y = np.concatenate(list(group.forward_scores)), np.concatenate(list(group.backward_scores))
            drawing.cloud(entries, x, y, color=colour, s=4, zorder=1 + (outcome == OUTCOMES[0]))
    entries.set(xlabel="learnt by X→Y", ylabel="learnt by Y→X")
    drawing.strips(spread, groups, colours)
    drawing.fails_right(spread, TOLERANCE, bottom=0.75, text="25% may lie here")
    spread.set(xlabel="relative difference of (f, g)")
