"""Property 1: a stationary point stays stationary when a dimension of zeros is added

So a wider model inherits every stationary point of a narrower one, and descent can stall there. (a) Fits,
poorer optima and saddles of E_k are padded to k + 1, and their scores mixed at random so that none is zero.
The gradient must stay out of the red zone. The control, padded with noise in f, has the same Q and is not
stationary. (b) An inherited optimum is a saddle, so there is a way down: a fit at k + 1 does better.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, FamilyCases
from gslfast.studies.tools import calculus, drawing, geometry, search
from gslfast.studies.verdicts import where_judged

TOLERANCE = 1e-9
SECONDS = 1


Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        tables = case.tables()
        points, wider = search.stationary_points(case, tables), case.lab.fit(tables, case.k + 1)
        p, q = points.p, points.q
        padded = geometry.regauged(q.padded(case.k + 1), case.rng)
        control = replace(q.padded(case.k + 1), f=np.dstack([q.f, case.rng.standard_normal(q.a.shape)]))
        yield case.frame(
            points.table,
            kind=points.kind,
            kl=points.kl,
            wider_kl=geometry.kl(tables, wider.parameters)[points.table],
            gradient=calculus.gradient_size(p, q),
            padded_gradient=calculus.gradient_size(p, padded),
            control_gradient=calculus.gradient_size(p, geometry.regauged(control, case.rng)),
            padded_curvature=calculus.least_curvature(p, padded),
        )


def check(frame: pd.DataFrame) -> list[Check]:
    found, optima = frame.kind != search.UNFINISHED, frame[frame.kind.isin(["optimum", search.UNFINISHED])]
    minima = frame[found & (frame.kind != "saddle")]
    saddles = (minima.padded_curvature < search.SADDLE_CURVATURE).sum()
    return [
        where_judged(
            found,
            "gradient in E_(k+1) at a padded stationary point",
            frame.padded_gradient,
            TOLERANCE,
            note=f"{saddles:,} of {len(minima):,} local minima become saddles. Unfinished fits are left out.",
        ),
        where_judged(
            optima.kind == "optimum",
            "D(P‖Q) of a separate fit at k + 1, less that at k",
            optima.wider_kl - optima.kl,
            search.SAME_KL,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    gradients, gains = drawing.panels(figure, "Still stationary", "But no longer best")
    frame = frame[frame.kind != search.UNFINISHED]
    groups = {"before": frame.gradient, "padded": frame.padded_gradient, "control": frame.control_gradient}
    drawing.strips(gradients, groups, ["C0", "C0", drawing.GREY], TOLERANCE, judged=2)
    gradients.set(xlabel="largest entry of the gradient")
    optima = frame[frame.kind == "optimum"]
    for number, (k, group) in enumerate(optima.groupby("k"), start=1):
        drawing.cloud(gains, group.kl, group.wider_kl, color=f"C{number}", label=f"k = {k}", s=7)
    top = 1.05 * max(optima.kl.to_numpy().max(initial=0), 1e-12)
    gains.fill([0, top, 0], [0, top, top], **drawing.ZONE)
    gains.plot([0, top], [0, top], "--", color=drawing.RED, linewidth=0.8)
    gains.text(0.04, 0.96, "fails", transform=gains.transAxes, va="top", color=drawing.RED, size=8)
    gains.set(xlabel="least D(P‖Q) at k", ylabel="least D(P‖Q) at k + 1", xlim=(0, top), ylim=(0, top))
    drawing.legend(gains, loc="upper center")
