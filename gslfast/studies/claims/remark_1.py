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
from gslfast.studies import Check
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import calculus, drawing, geometry, search

TOLERANCE = 1e-9
SECONDS = 1
_COLOURS = {"minimum": "C0", "saddle": "C2", "moved away": drawing.GREY}
_GRADIENT_LABELS = {"softmax": "softmax gradient", "gsl": "GSL gradient"}

Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Find stationary points of softmax regression and of GSL, and measure both gradients at each."""
    for case in lab.cases(settings):
        p = case.tables()
        table, models, is_finished = softmax_stationary_points(case, p)
        yield from measure_gradients(case, table, p[table], models.to_gsl(p[table]), is_finished, "softmax")

        points = search.stationary_points(case, p)
        is_finished = points.kind != search.UNFINISHED
        yield from measure_gradients(case, points.table, points.p, points.q, is_finished, "gsl")


def softmax_stationary_points(case: Case, p: np.ndarray) -> tuple[np.ndarray, Models, np.ndarray]:
    """Seek two stationary points of each table's softmax regression: a minimum, and one of any kind.

    Return the number of each point's table, the models, and whether each is stationary. A failed search is
    dropped, but a descent that falls short is kept, so that the claim counts it as left out.
    """
    minima = regression.pack(regression.regress(p, case.k, 1, case.rng))
    starts = regression.pack(Models.from_gsl(geometry.random_member(p, case.k, case.rng)))
    weights = regression.coordinate_weights(p, case.k)
    others = calculus.seek_zero_gradient(regression.derivatives, p, starts, case.k, weights)

    table = np.tile(np.arange(len(p)), 2)
    models = regression.unpack(np.concatenate([minima, others]), p[table].shape, case.k)
    is_stationary = regression.gradient_size(p[table], models) <= search.STATIONARY_GRADIENT
    is_descent = np.arange(len(table)) < len(minima)
    is_kept = is_stationary | is_descent
    return table[is_kept], models[is_kept], is_stationary[is_kept]


def measure_gradients(
    case: Case, table: np.ndarray, p: np.ndarray, q: Parameters, is_finished: np.ndarray, found_on: str
) -> Iterator[pd.DataFrame]:
    """Yield rows with the softmax and the GSL gradient at each point, and again after a small random step."""
    step = 10 ** case.rng.uniform(-7, -1, len(p))
    moved = geometry.displaced(q, geometry.random_direction(q, case.rng), step)
    is_saddle = calculus.least_curvature(p, q) < search.SADDLE_CURVATURE
    kinds = np.select([~is_finished, is_saddle], [search.UNFINISHED, "saddle"], default="minimum")
    for kind, points in ((kinds, q), ("moved away", moved)):
        yield case.frame(
            table,
            found_on=found_on,
            kind=kind,
            softmax_gradient=regression.gradient_size(p, Models.from_gsl(points)),
            gsl_gradient=calculus.gradient_size(p, points),
        )


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that each objective's gradient vanishes at the stationary points of the other."""
    points = frame[frame.kind != "moved away"]
    of_softmax = points[points.found_on == "softmax"]
    of_gsl = points[points.found_on == "gsl"]
    return [
        _check_gradient(
            of_softmax, "gsl_gradient", "GSL gradient at a stationary point of softmax regression"
        ),
        _check_gradient(of_gsl, "softmax_gradient", "softmax gradient at a stationary point of GSL"),
    ]


def _check_gradient(points: pd.DataFrame, column: str, what: str) -> Check:
    """Make the check that the gradient in this column vanishes at these points, but for unfinished fits."""
    saddles = (points.kind == "saddle").sum()
    note = f"{saddles:,} of them are saddles. Unfinished fits are left out."
    return check_where(points.kind != search.UNFINISHED, what, points[column], TOLERANCE, note=note)


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the two gradients against each other, in one panel for the points of each objective."""
    left, right = drawing.add_panels(figure, "Softmax regression → GSL", "GSL → softmax regression")
    _draw_gradients(left, frame, found_on="softmax", other="gsl")
    _draw_gradients(right, frame, found_on="gsl", other="softmax")
    drawing.add_legend(left, loc="lower right")


def _draw_gradients(axes: drawing.Axes, frame: pd.DataFrame, found_on: str, other: str) -> None:
    """Plot the gradient of the `other` objective against that of the one on which the points were found."""
    for kind, colour in _COLOURS.items():
        group = frame[(frame.found_on == found_on) & (frame.kind == kind)]
        x = group[f"{found_on}_gradient"].clip(lower=drawing.LOG_AXIS_FLOOR)
        y = group[f"{other}_gradient"].clip(lower=drawing.LOG_AXIS_FLOOR)
        drawing.scatter(axes, x, y, color=colour, label=kind, s=3)
    axes.set(xscale="log", xlabel=_GRADIENT_LABELS[found_on])
    axes.set(yscale="log", ylabel=f"{_GRADIENT_LABELS[other]}, once converted")
    left, right = axes.get_xlim()
    bottom, top = axes.get_ylim()
    axes.fill_between([left, search.STATIONARY_GRADIENT], TOLERANCE, top, **drawing.FAILURE_ZONE)
    drawing.label_failure_zone(axes, 0.02, 0.98)
    axes.set(xlim=(left, right), ylim=(bottom, top))
