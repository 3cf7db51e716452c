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
from gslfast.studies import Check, Grid, K
from gslfast.studies.lab import Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.geometry import joint, max_abs

TOLERANCE = 1e-12
SECONDS = 1


class Settings(FamilyCases):
    """Nothing is fitted, so the default covers more values of k than other claims do."""

    k: Grid[K] = [1, 2, 3, 4]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Convert random softmax models to GSL parameters and the reverse, and measure the errors in Q."""
    for case in lab.cases(settings):
        p = case.tables()
        model = Models.random(case.rng, p.shape, case.k, scale=1)
        model.b = case.rng.standard_normal(model.b.shape)
        converted = joint(model.to_gsl(p))

        # Gauging mixes the scores into the intercepts, so the way back is more than the inverse of the above.
        outside = geometry.in_standard_gauge(geometry.random_member(p, case.k, case.rng), p)
        row_factors = p.sum(axis=2) / joint(outside).sum(axis=2)
        inside = replace(outside, a=outside.a + np.log(row_factors))  # a member of E_k^X
        as_softmax = Models.from_gsl(inside)
        yield case.frame(
            to_gsl=max_abs(converted - _softmax_joint(model, p)),
            row_marginal=max_abs(converted.sum(axis=2) - p.sum(axis=2)),
            to_softmax=max_abs(_softmax_joint(as_softmax, p) - joint(inside)),
            round_trip=max_abs(joint(as_softmax.to_gsl(p)) - joint(inside)),
            control=max_abs(_softmax_joint(Models.from_gsl(outside), p) - joint(outside)),
        )


def _softmax_joint(model: Models, p: np.ndarray) -> np.ndarray:
    """Compute P_X(x) P(y|x) for a softmax model from the paper's formula, without the model's own methods."""
    logits = np.einsum("txk,tyk->txy", model.f, model.g) + model.b[:, None, :]
    odds = np.exp(logits)
    return geometry.row_marginal(p) * odds / odds.sum(axis=2, keepdims=True)


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that both conversions keep the distribution, and that a member outside E_k^X is changed."""
    return [
        Check("softmax to GSL: largest error in a cell", frame.to_gsl, TOLERANCE),
        Check("softmax to GSL: largest error in the row marginal", frame.row_marginal, TOLERANCE),
        Check("E_k^X to softmax: largest error in a cell", frame.to_softmax, TOLERANCE),
        Check("there and back: largest error in a cell", frame.round_trip, TOLERANCE),
        Check("control: 1 if a member outside E_k^X comes back too", frame.control <= TOLERANCE, tolerance=0),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the error of each conversion on every table, with that of the control beneath."""
    [axes] = drawing.add_panels(figure, "Converting between softmax models and GSL parameters", height=2.6)
    groups = {
        "softmax → GSL": frame.to_gsl,
        "its row marginal": frame.row_marginal,
        "$E_k^X$ → softmax": frame.to_softmax,
        "there and back": frame.round_trip,
        "control: outside $E_k^X$": frame.control,
    }
    drawing.strip_plot(axes, groups, ["C0", "C0", "C1", "C1", drawing.GREY])
    drawing.shade_right_of(axes, TOLERANCE, bottom=1 / 5)
    axes.set(xlabel="largest error in a probability")
