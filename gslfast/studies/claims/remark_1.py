"""Remark 1: softmax regression and GSL have the same stationary points

Minima and saddles found on one objective, converted, and measured on the other. They sit in the lower left
corner, where both gradients are rounding error; one in the red zone would refute the remark. In grey, the
same points moved by random steps of many sizes: the two gradients vanish together and grow together.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.solvers.softmax import regression
from gslfast.solvers.softmax.models import Models
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Check, FamilyCases
from gslfast.studies.tools import calculus, drawing, geometry, search
from gslfast.studies.verdicts import where_judged

TOLERANCE = 1e-9
SECONDS = 1


Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        p = case.tables()
        table, models, stationary = softmax_points(case, p)
        yield from measure(case, table, p[table], models.to_gsl(p[table]), stationary, "softmax")
        points = search.stationary_points(case, p)
        yield from measure(case, points.table, points.p, points.q, points.kind != search.UNFINISHED, "gsl")


def softmax_points(case: Case, p: np.ndarray) -> tuple[np.ndarray, Models, np.ndarray]:
    """One descent and one search for any zero of the gradient, both on the conditional objective."""
    k, weights = case.k, regression.coordinate_weights(p, case.k)
    minima = regression.pack(regression.regress(p, k, 1, case.rng))
    starts = regression.pack(Models.from_gsl(geometry.random_member(p, k, case.rng)))
    points = np.concatenate([minima, calculus.settle(regression.derivatives, p, starts, k, weights)])
    table = np.tile(np.arange(len(p)), 2)
    models = regression.unpack(points, p[table].shape, k)
    stationary = regression.gradient_size(p[table], models) <= search.STATIONARY
    kept = stationary | (np.arange(len(table)) < len(p))  # a descent that falls short is counted
    return table[kept], models[kept], stationary[kept]


def measure(
    case: Case, table: np.ndarray, p: np.ndarray, q: Parameters, finished: np.ndarray, found_on: str
) -> Iterator[pd.DataFrame]:
    step = 10 ** case.rng.uniform(-7, -1, len(p))
    moved = geometry.displaced(q, geometry.random_direction(q, case.rng), step)
    is_saddle = calculus.least_curvature(p, q) < search.SADDLE_CURVATURE
    kinds = np.select([~finished, is_saddle], [search.UNFINISHED, "saddle"], "minimum")
    for kind, member in ((kinds, q), ("moved away", moved)):
        yield case.frame(
            table,
            found_on=found_on,
            kind=kind,
            softmax_gradient=regression.gradient_size(p, Models.from_gsl(member)),
            gsl_gradient=calculus.gradient_size(p, member),
        )


def check(frame: pd.DataFrame) -> list[Check]:
    points = frame[frame.kind != "moved away"]
    checks = []
    for found_on, what, column in (
        ("softmax", "GSL gradient at a stationary point of softmax regression", "gsl_gradient"),
        ("gsl", "softmax gradient at a stationary point of GSL", "softmax_gradient"),
    ):
        own = points[points.found_on == found_on]
        note = f"{(own.kind == 'saddle').sum():,} of them are saddles. Unfinished fits are left out."
        checks.append(where_judged(own.kind != search.UNFINISHED, what, own[column], TOLERANCE, note=note))
    return checks


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    forward, back = drawing.panels(figure, "Softmax regression → GSL", "GSL → softmax regression")
    names = {"softmax": "softmax gradient", "gsl": "GSL gradient"}
    for axes, found_on, other in ((forward, "softmax", "gsl"), (back, "gsl", "softmax")):
        for kind, colour in (("minimum", "C0"), ("saddle", "C2"), ("moved away", drawing.GREY)):
            group = frame[(frame.found_on == found_on) & (frame.kind == kind)]
            x, y = (group[f"{name}_gradient"].clip(lower=drawing.FLOOR) for name in (found_on, other))
            drawing.cloud(axes, x, y, color=colour, label=kind, s=3)
        axes.set(xscale="log", yscale="log", xlabel=names[found_on], ylabel=f"{names[other]}, once converted")
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        axes.fill_between([left, search.STATIONARY], TOLERANCE, top, **drawing.ZONE)
        axes.text(0.02, 0.98, "fails", transform=axes.transAxes, va="top", color=drawing.RED, size=8)
        axes.set(xlim=(left, right), ylim=(bottom, top))
    drawing.legend(forward, loc="lower right")
