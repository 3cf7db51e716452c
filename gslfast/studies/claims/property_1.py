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

from gslfast.studies import Check
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import calculus, drawing, geometry, search

TOLERANCE = 1e-9
SECONDS = 1

Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Pad each table's stationary points with a dimension of zeros, and measure their gradient at k + 1."""
    for case in lab.cases(settings):
        tables = case.tables()
        points = search.stationary_points(case, tables)
        wider_fits = lab.fit(tables, case.k + 1)
        p, q = points.p, points.q

        padded = q.padded(case.k + 1)
        mixed = geometry.in_random_gauge(padded, case.rng)
        noise = case.rng.standard_normal(q.a.shape)
        control = geometry.in_random_gauge(replace(padded, f=np.dstack([q.f, noise])), case.rng)
        yield case.frame(
            points.table,
            kind=points.kind,
            kl=points.kl,
            wider_kl=geometry.kl(tables, wider_fits.parameters)[points.table],
            gradient=calculus.gradient_size(p, q),
            padded_gradient=calculus.gradient_size(p, mixed),
            control_gradient=calculus.gradient_size(p, control),
            padded_curvature=calculus.least_curvature(p, mixed),
        )


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that padded points are still stationary, and that a fit at k + 1 is no worse than one at k."""
    is_finished = frame.kind != search.UNFINISHED
    minima = frame[is_finished & (frame.kind != "saddle")]
    new_saddles = (minima.padded_curvature < search.SADDLE_CURVATURE).sum()
    fits = frame[frame.kind.isin(["optimum", search.UNFINISHED])]
    return [
        check_where(
            is_finished,
            "gradient in E_(k+1) at a padded stationary point",
            frame.padded_gradient,
            tolerance=TOLERANCE,
            note=f"{new_saddles:,} of {len(minima):,} local minima become saddles. "
            "Unfinished fits are left out.",
        ),
        check_where(
            fits.kind == "optimum",
            "D(P‖Q) of a separate fit at k + 1, less that at k",
            fits.wider_kl - fits.kl,
            tolerance=search.SAME_KL,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the gradients before and after padding, and the least D(P‖Q) at k + 1 against that at k."""
    gradient_axes, kl_axes = drawing.add_panels(figure, "Still stationary", "But no longer best")
    frame = frame[frame.kind != search.UNFINISHED]
    groups = {"before": frame.gradient, "padded": frame.padded_gradient, "control": frame.control_gradient}
    drawing.strip_plot(gradient_axes, groups, ["C0", "C0", drawing.GREY])
    drawing.shade_right_of(gradient_axes, TOLERANCE, bottom=1 / 3)
    gradient_axes.set(xlabel="largest entry of the gradient")

    optima = frame[frame.kind == "optimum"]
    for number, (k, group) in enumerate(optima.groupby("k"), start=1):
        drawing.scatter(kl_axes, group.kl, group.wider_kl, color=f"C{number}", label=f"k = {k}", s=7)
    top = 1.05 * optima.kl.to_numpy().max(initial=1e-12)
    kl_axes.fill([0, top, 0], [0, top, top], **drawing.FAILURE_ZONE)
    kl_axes.plot([0, top], [0, top], **drawing.FAILURE_LINE)
    drawing.label_failure_zone(kl_axes, 0.04, 0.96)
    kl_axes.set(xlabel="least D(P‖Q) at k", ylabel="least D(P‖Q) at k + 1", xlim=(0, top), ylim=(0, top))
    # Without a frame, the legend's points would look like failures.
    drawing.add_legend(kl_axes, loc="upper center", frameon=True, framealpha=1)
