"""Property 2 and Figure 2: Pythagoras at every stationary point

(a) Figure 2 from real numbers: the stationary points of one table, in the colours of (b), each placed at
distance √D(P‖Q) from P and √D(Q‖P_X P_Y) from P_X P_Y. The identity makes each angle a right angle, so all
lie on a semicircle; the grey points, moved a little from them, do not. (b) The residual D(P‖Q) + D(Q‖P_X P_Y)
− I on all tables. Saddles and poorer optima satisfy the identity too, so it shows stationarity and never
optimality.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, FamilyCases
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.verdicts import where_judged

TOLERANCE = 1e-9
STEP = 0.15  # the deviation of the noise that moves a point
SECONDS = 2


Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        points = search.stationary_points(case, case.tables(), climbs=2)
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
        where_judged(
            frame.kind[~moved] != search.UNFINISHED,
            "|D(P‖Q) + D(Q‖P_X P_Y) − I| at a stationary point",
            residual[~moved],
            TOLERANCE,
            note=f"{optima:,} optima, {poorer:,} poorer optima and {saddles:,} saddles. "
            "Unfinished fits are left out.",
        ),
        Check(
            "control: 1 if a point that was moved away still satisfies it",
            residual[moved] <= TOLERANCE,
            0,
            f"Their median residual is {residual[moved].median():.2g}.",
            least_within=0.99,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    triangle, residuals = drawing.panels(
        figure, "Figure 2, for one table", "All tables", width_ratios=[1.35, 1]
    )
    frame = frame[frame.kind != search.UNFINISHED]
    first = next(iter(drawing.by_case(frame).values()))
    tables = [table for _, table in first[first.replicate < 100].groupby("mutual_information")]
    _draw_triangle(triangle, max(tables, key=_clarity))
    groups = {
        kind.replace(" ", "\n"): frame.pythagorean_residual[frame.kind == kind]
        for kind in (*search.KINDS, "moved away")
    }
    drawing.strips(residuals, groups, ["C0", "C1", "C2", drawing.GREY], TOLERANCE, judged=3)
    residuals.set(xlabel="absolute residual (nats)")


def _clarity(points: pd.DataFrame) -> tuple[int, float]:
    """The best example has points of every kind, and far apart."""
    shares = np.sort((points.kl / points.mutual_information)[points.kind != "moved away"])
    return points.kind.nunique(), np.diff(shares).min(initial=1)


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
    sums = f"{points.kl[best]:.3f} + {points.captured[best]:.3f} = {information:.3f}"
    axes.text(base / 2, -0.12 * base, f"D(P‖Q) + D(Q‖$P_X P_Y$) = I\n{sums}", ha="center", va="top")
    inwards = -16 * np.array([x[best] - base / 2, y[best]]) / (base / 2)
    for name, place, offset in (
        ("$P$", (0, 0), (0, -12)),
        ("$P_X P_Y$", (base, 0), (0, -14)),
        ("$Q$", (x[best], y[best]), inwards),
    ):
        axes.annotate(name, place, offset, textcoords="offset points", ha="center", va="center")
    axes.set(xlim=(-0.1 * base, 1.15 * base), ylim=(-0.3 * base, 0.65 * base), aspect="equal")
    axes.set_axis_off()
