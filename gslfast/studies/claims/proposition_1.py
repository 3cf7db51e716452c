"""Proposition 1: the X→Y and the Y→X network learn the same features

Two networks per table, trained separately by minibatch Adam on the same sampled pairs, and then put in one
gauge. Newton's method, continued from each network, tells which local optimum it was heading for. (a) The
scores of the two networks, entry by entry, in the colours of (b): agreement is the diagonal. (b) Their
difference on every table, as Adam leaves them. The proposition speaks only of the first row, where both find
the optimum. Networks in different local optima differ outright, and are counted as left out.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.studies import Check, Count, Grid
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.tools.networks import SAME_OPTIMUM, TrainingCases, aligned_scores, polish

TOLERANCE = 0.02  # two networks, each allowed the 1% of Section V
MOST_LEFT_OUT = 0.4
BOTH_OPTIMAL = "both optimal"
SAME_POORER = "same poorer optimum"
DIFFERENT = "different optima"
NOT_UNIQUE = "no unique optimum"
SECONDS = 7
_COLOURS = {BOTH_OPTIMAL: "C0", SAME_POORER: "C2", DIFFERENT: "C1", NOT_UNIQUE: drawing.GREY}


class Settings(TrainingCases, FamilyCases):
    """The default tables have uniformly drawn cells, as in the authors' demonstration."""

    replicates: Count = 256
    family: Grid[str] = ["uniform"]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Train an X→Y and a Y→X network on each table, and compare their scores as trained and once polished."""
    for case in lab.cases(settings):
        counts = case.tables(settings.samples)
        p = geometry.distribution(counts)
        forward = settings.train(case, counts)
        backward = settings.train(case, counts.mT)
        polished_forward, forward_kl = polish(counts, forward)
        polished_backward, backward_kl = polish(counts.mT, backward)

        forward_scores, backward_scores = aligned_scores(p, forward, backward)
        polished_scores = aligned_scores(p, polished_forward, polished_backward)
        yield case.frame(
            outcome=_classify_outcomes(case, counts, forward_kl, backward_kl),
            difference=geometry.relative_error(backward_scores, forward_scores),
            polished_difference=geometry.relative_error(*polished_scores),
            forward_scores=list(forward_scores.reshape(len(p), -1)),
            backward_scores=list(backward_scores.reshape(len(p), -1)),
        )


def _classify_outcomes(
    case: Case, counts: np.ndarray, forward_kl: np.ndarray, backward_kl: np.ndarray
) -> np.ndarray:
    """Label each table by whether it has a unique optimum, and by which local optima its networks reach."""
    fits = case.fit(counts)
    best_kl = np.min([fits.columns["kl"], forward_kl, backward_kl], axis=0)
    descents = search.random_descents(geometry.distribution(counts), case.k, 16, case.rng)
    has_rival = descents.has_rival(geometry.joint(fits.parameters), best_kl)
    is_unique = ~has_rival & (fits.columns["status"] == "converged")
    is_same = abs(forward_kl - backward_kl) <= SAME_OPTIMUM
    is_poorer = forward_kl > best_kl + SAME_OPTIMUM
    conditions = [~is_unique, ~is_same, is_poorer]
    return np.select(conditions, [NOT_UNIQUE, DIFFERENT, SAME_POORER], default=BOTH_OPTIMAL)


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the two networks learn the same scores, wherever both head for a unique optimum."""
    are_both_optimal = frame.outcome == BOTH_OPTIMAL
    counts = frame.outcome.value_counts()
    others = "; ".join(f"{name}: {counts.get(name, 0):,}" for name in (SAME_POORER, DIFFERENT, NOT_UNIQUE))
    return [
        check_where(
            are_both_optimal,
            "relative difference of (f, g) as Adam leaves them, where both head for the optimum",
            frame.difference,
            tolerance=TOLERANCE,
            note=f"Left out are {others}. Over all tables the worst is {frame.difference.max():.2g}.",
            most_left_out=MOST_LEFT_OUT,
            least_within=0.75,
        ),
        check_where(
            are_both_optimal,
            "the same, once Newton's method has finished both",
            frame.polished_difference,
            tolerance=1e-5,
            note="If this holds and the first check fails, give Adam more epochs.",
            most_left_out=MOST_LEFT_OUT,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot one network's scores against the other's, and their relative difference for each outcome."""
    titles = "Entries of f and g", "Every table"
    score_axes, difference_axes = drawing.add_panels(figure, *titles, width_ratios=[1, 1.1])
    differences = {}
    for outcome, colour in _COLOURS.items():
        group = frame[frame.outcome == outcome]
        differences[f"{outcome}\n({len(group):,})"] = group.difference
        if len(group) and outcome != NOT_UNIQUE:
            x = np.concatenate(list(group.forward_scores))
            y = np.concatenate(list(group.backward_scores))
            drawing.scatter(score_axes, x, y, color=colour, s=4, zorder=2 if outcome == BOTH_OPTIMAL else 1)
    score_axes.set(xlabel="learnt by X→Y", ylabel="learnt by Y→X")

    drawing.strip_plot(difference_axes, differences, list(_COLOURS.values()))
    difference_axes.set(xlabel="relative difference of (f, g)", ylim=(3.5, -0.75))  # with room for the label
    drawing.shade_right_of(difference_axes, TOLERANCE, bottom=3 / 4.25, text="25% may lie here")
