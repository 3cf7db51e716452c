"""Property 1: a stationary point stays stationary when a dimension of zeros is added

Optima, poorer optima and saddles of E_k, with f and g padded to k + 1. (a) The gradient stays at rounding
error. As a control, padding f with noise and g with zeros leaves Q the same, yet is not stationary. (b) What
padding does change is the curvature: local minima become saddles of the larger family.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, FamilyCases
from gslfast.studies.tools import calculus, drawing, search

TOLERANCE = 1e-9


class Settings(FamilyCases):
    pass


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        points = search.stationary_points(case, case.sample(settings.family, **settings.keys))
        p, q = points.p, points.q
        yield case.frame(
            points.table,
            kind=points.kind,
            kl=points.kl,
            gradient=calculus.gradient_size(p, q),
            padded_gradient=calculus.gradient_size(p, padded(q, np.zeros_like(q.a))),
            control_gradient=calculus.gradient_size(p, padded(q, case.rng.standard_normal(q.a.shape))),
            padded_curvature=calculus.least_curvature(p, padded(q, np.zeros_like(q.a))),
        )


def padded(q: Parameters, new_f: np.ndarray) -> Parameters:
    return replace(q, f=np.dstack([q.f, new_f]), g=np.dstack([q.g, np.zeros_like(q.b)]))


def check(frame: pd.DataFrame) -> list[Check]:
    minima = frame[frame.kind != "saddle"]
    saddles = (minima.padded_curvature < search.SADDLE_CURVATURE).sum()
    note = f"{saddles:,} of {len(minima):,} local minima become saddles."
    return [Check("gradient in E_(k+1) at a padded stationary point", frame.padded_gradient, TOLERANCE, note)]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    gradients, curvature = drawing.panels(figure, "The gradient", "The curvature after padding")
    groups = {
        "in $E_k$": frame.gradient,
        "padded\nwith zeros": frame.padded_gradient,
        "control": frame.control_gradient,
    }
    drawing.strips(gradients, groups, ["C0", "C0", drawing.GREY], TOLERANCE)
    gradients.set(xlabel="largest entry of the gradient")
    for number, kind in reversed(list(enumerate(search.KINDS))):
        group = frame[frame.kind == kind]
        drawing.cloud(curvature, group.kl, group.padded_curvature, color=f"C{number}", label=kind, s=3)
    curvature.axhline(0, color="black", linewidth=0.8)
    curvature.set(xlabel=r"$D(P\,\|\,Q)$ (nats)", ylabel="least eigenvalue of the Hessian")
    drawing.legend(curvature, loc="lower left", reverse=True)
