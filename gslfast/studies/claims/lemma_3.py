"""Lemma 3: softmax models are exactly E_k^X

Random softmax models converted to GSL parameters, and random members of E_k^X converted to softmax models.
Each point is the largest error in a cell of one table, and all are rounding errors. As a control, members of
E_k that lack P's row marginal are converted too, and come back as other distributions.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.solvers.softmax.models import Models
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, FamilyCases, Grid, K
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.geometry import joint, largest

TOLERANCE = 1e-12
SECONDS = 1


class Settings(FamilyCases):
    k: Grid[K] = [1, 2, 3, 4]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        p = case.tables()
        model = Models.random(case.rng, p.shape, case.k, scale=1)
        model.b = case.rng.standard_normal(model.b.shape)
        converted = model.to_gsl(p)

        # Gauging mixes the scores into the intercepts, so the way back is more than the inverse of the above.
        free = geometry.gauged(geometry.random_member(p, case.k, case.rng), p)
        member = replace(free, a=free.a + np.log(p.sum(2) / joint(free).sum(2)))
        yield case.frame(
            to_gsl=largest(joint(converted) - _softmax_joint(model, p)),
            row_marginal=largest(joint(converted).sum(2) - p.sum(2)),
            to_softmax=largest(_softmax_joint(Models.from_gsl(member), p) - joint(member)),
            round_trip=largest(joint(Models.from_gsl(member).to_gsl(p)) - joint(member)),
            control=largest(_softmax_joint(Models.from_gsl(free), p) - joint(free)),
        )


def _softmax_joint(model: Models, p: np.ndarray) -> np.ndarray:
    """P_X(x) P(y|x), written out as the paper does."""
    odds = np.exp(np.einsum("txk,tyk->txy", model.f, model.g) + model.b[:, None, :])
    return p.sum(2, keepdims=True) * odds / odds.sum(2, keepdims=True)


def check(frame: pd.DataFrame) -> list[Check]:
    return [
        Check("softmax to GSL: largest error in a cell", frame.to_gsl, TOLERANCE),
        Check("softmax to GSL: largest error in the row marginal", frame.row_marginal, TOLERANCE),
        Check("E_k^X to softmax: largest error in a cell", frame.to_softmax, TOLERANCE),
        Check("there and back: largest error in a cell", frame.round_trip, TOLERANCE),
        Check("control: 1 if a member outside E_k^X comes back too", frame.control <= TOLERANCE, 0),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    [axes] = drawing.panels(figure, "Converting between softmax models and GSL parameters", height=2.6)
    groups = {
        "softmax → GSL": frame.to_gsl,
        "its row marginal": frame.row_marginal,
        "$E_k^X$ → softmax": frame.to_softmax,
        "there and back": frame.round_trip,
        "control: outside $E_k^X$": frame.control,
    }
    drawing.strips(axes, groups, ["C0", "C0", "C1", "C1", drawing.GREY], TOLERANCE, judged=4)
    axes.set(xlabel="largest error in a probability")
