"""Property 2 and Figure 2: Pythagoras at every stationary point

(a) Figure 2 from real numbers: the stationary points of one table, each placed at distance √D(P‖Q) from P
and √D(Q‖P_X P_Y) from P_X P_Y. The identity makes each angle a right angle, so all lie on a semicircle; the
grey points, moved a little from them, do not. (b) The residual D(P‖Q) + D(Q‖P_X P_Y) − I on all tables.
Saddles and poorer optima satisfy the identity too, so it shows stationarity and never optimality.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, FamilyCases
from gslfast.studies.tools import drawing, geometry, search

TOLERANCE = 1e-9
STEP = 0.15  # the deviation of the noise that moves a point


class Settings(FamilyCases):
    pass


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        points = search.stationary_points(case, case.sample(settings.family, **settings.keys), climbs=2)
        direction = geometry.random_direction(points.q, case.rng)
        moved = geometry.displaced(points.q, direction, np.full(len(points.p), STEP))
        yield case.frame(points.table, kind=points.kind, **measure(points.p, points.q))
        yield case.frame(points.table, kind="moved away", **measure(points.p, moved))


def measure(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    kl, information = geometry.divergence(p, q.log_q()), geometry.information(p)
    captured = geometry.divergence(geometry.joint(q), geometry.log_independent(p))
    return {
        "kl": kl,
        "captured": captured,
        "mutual_information": information,
        "pythagorean_residual": kl + captured - information,
    }


def check(frame: pd.DataFrame) -> list[Check]:
    moved, residual = frame.kind == "moved away", frame.pythagorean_residual.abs()
    optima, poorer, saddles = ((frame.kind == kind).sum() for kind in search.KINDS)
    return [
        Check(
            "|D(P‖Q) + D(Q‖P_X P_Y) − I| at a stationary point",
            residual[~moved],
            TOLERANCE,
            f"{optima:,} optima, {poorer:,} poorer optima and {saddles:,} saddles.",
        ),
        Check(
            "share of the points moved away that still satisfy it",
            [(residual[moved] <= TOLERANCE).mean()],
            0.01,
            f"Their median residual is {residual[moved].median():.2g}.",
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    triangle, residuals = drawing.panels(
        figure, "Figure 2, for one table", "All tables", width_ratios=[1.35, 1]
    )
    first = next(iter(drawing.by_case(frame).values()))
    variety = (
        first.groupby("replicate")
        .kind.agg(["nunique", "size"])
        .sort_values(["nunique", "size"], kind="stable")
    )
    _draw_triangle(triangle, first[first.replicate == variety.index[-1]])
    groups = {
        kind.replace(" ", "\n"): frame.pythagorean_residual[frame.kind == kind]
        for kind in (*search.KINDS, "moved away")
    }
    drawing.strips(residuals, groups, ["C0", "C1", "C2", drawing.GREY], TOLERANCE)
    residuals.set(xlabel="absolute residual (nats)")


def _draw_triangle(axes: drawing.Axes, points: pd.DataFrame) -> None:
    information = points.mutual_information.iloc[0]
    base, angle = np.sqrt(information), np.linspace(0, np.pi, 200)
    x = (information + points.kl - points.captured) / (2 * base)
    y = np.sqrt((points.kl - x**2).clip(lower=0))
    axes.plot(
        base / 2 * (1 + np.cos(angle)), base / 2 * np.sin(angle), color="black", linestyle=":", linewidth=0.8
    )
    best = points.kl[points.kind != "moved away"].idxmin()
    axes.fill([0, x[best], base], [0, y[best], 0], facecolor=("C0", 0.1), edgecolor="C0")
    for kind, colour in zip((*search.KINDS, "moved away"), ("C0", "C1", "C2", drawing.GREY), strict=True):
        chosen = points.kind == kind
        axes.scatter(x[chosen], y[chosen], color=colour, s=10 if kind == "moved away" else 28, zorder=3)
    sides = {
        rf"$D(P\,\|\,Q)$ = {points.kl[best]:.3f}": ((0, 0), (x[best], y[best])),
        rf"$D(Q\,\|\,P_X P_Y)$ = {points.captured[best]:.3f}": ((x[best], y[best]), (base, 0)),
        f"$I$ = {information:.3f}": ((0, 0), (base, 0)),
    }
    for text, (start, end) in sides.items():
        slope = np.degrees(np.arctan2(end[1] - start[1], end[0] - start[0]))
        above = -8 * np.sin(np.radians(slope)), 8 * np.cos(np.radians(slope))
        style: dict = {"rotation": slope, "ha": "center", "va": "center", "size": 8}
        axes.annotate(text, tuple(np.add(start, end) / 2), above, textcoords="offset points", **style)
    for name, place, offset in (
        ("$P$", (0, 0), -11),
        ("$P_X P_Y$", (base, 0), -13),
        ("$Q$", (x[best], y[best]), 6),
    ):
        axes.annotate(name, place, (0, offset), textcoords="offset points", ha="center")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
