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
from gslfast.studies import Check
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry, search

TOLERANCE = 1e-9
NOISE = 0.15  # the standard deviation with which a control point is moved away
SECONDS = 2
_COLOURS = {"optimum": "C0", "poorer optimum": "C1", "saddle": "C2", "moved away": drawing.GREY}

Settings = FamilyCases


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Measure the Pythagorean identity at each table's stationary points, and at points moved from them."""
    for case in lab.cases(settings):
        points = search.stationary_points(case, case.tables(), searches=2)
        direction = geometry.random_direction(points.q, case.rng)
        moved = geometry.displaced(points.q, direction, np.full(len(points.p), NOISE))
        yield case.frame(points.table, kind=points.kind, **pythagorean_terms(points.p, points.q))
        yield case.frame(points.table, kind="moved away", **pythagorean_terms(points.p, moved))


def pythagorean_terms(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    """Return columns with D(P‖Q), D(Q‖P_X P_Y) and I, and the amount by which the first two exceed I."""
    kl = geometry.divergence(p, q.log_q())
    captured = geometry.divergence(geometry.joint(q), geometry.log_independent(p))
    information = geometry.mutual_information(p)
    return {
        "kl": kl,
        "captured": captured,
        "mutual_information": information,
        "pythagorean_residual": kl + captured - information,
    }


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the identity holds at every stationary point, and fails at points that were moved away."""
    is_moved = frame.kind == "moved away"
    residual = frame.pythagorean_residual.abs()
    optima, poorer_optima, saddles = [(frame.kind == kind).sum() for kind in search.KINDS]
    return [
        check_where(
            frame.kind[~is_moved] != search.UNFINISHED,
            "|D(P‖Q) + D(Q‖P_X P_Y) − I| at a stationary point",
            residual[~is_moved],
            tolerance=TOLERANCE,
            note=f"{optima:,} optima, {poorer_optima:,} poorer optima and {saddles:,} saddles. "
            "Unfinished fits are left out.",
        ),
        Check(
            "control: 1 if a point that was moved away still satisfies it",
            residual[is_moved] <= TOLERANCE,
            tolerance=0,
            note=f"Their median residual is {residual[is_moved].median():.2g}.",
            least_within=0.99,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Draw the paper's right triangle for one table, and plot the identity's residual for all tables."""
    titles = "Figure 2, for one table", "All tables"
    triangle_axes, residual_axes = drawing.add_panels(figure, *titles, width_ratios=[1.35, 1])
    frame = frame[frame.kind != search.UNFINISHED]

    first_case = next(iter(drawing.group_by_case(frame).values()))
    # Tables of several families share a replicate number, so their information tells them apart.
    by_table = first_case[first_case.replicate < 100].groupby("mutual_information")
    example = max((points for _, points in by_table), key=_example_quality)
    _draw_triangle(triangle_axes, example)

    groups = {kind.replace(" ", "\n"): frame.pythagorean_residual[frame.kind == kind] for kind in _COLOURS}
    drawing.strip_plot(residual_axes, groups, list(_COLOURS.values()))
    drawing.shade_right_of(residual_axes, TOLERANCE, bottom=1 / 4)
    residual_axes.set(xlabel="absolute residual (nats)")


def _example_quality(points: pd.DataFrame) -> tuple[int, float]:
    """Score one table's points as an illustration: by their number of kinds, then by their spacing."""
    stationary = points[points.kind != "moved away"]
    shares = np.sort(stationary.kl / stationary.mutual_information)
    return points.kind.nunique(), np.diff(shares).min(initial=1)


def _draw_triangle(axes: drawing.Axes, points: pd.DataFrame) -> None:
    """Draw one table's points at their root divergences from P and P_X P_Y, over the semicircle on those."""
    information = points.mutual_information.iloc[0]
    base = np.sqrt(information)
    radius = base / 2
    angle = np.linspace(0, np.pi, 200)
    axes.plot(radius * (1 + np.cos(angle)), radius * np.sin(angle), ":", color="black", linewidth=0.8)

    # P is at the origin and P_X P_Y at (base, 0). The law of cosines places each point.
    x = (information + points.kl - points.captured) / (2 * base)
    y = np.sqrt((points.kl - x**2).clip(lower=0))
    best = points.kl[points.kind != "moved away"].idxmin()
    axes.fill([0, x[best], base], [0, y[best], 0], facecolor=("C0", 0.1), edgecolor="C0")
    for kind, colour in _COLOURS.items():
        is_of_kind = points.kind == kind
        size = 10 if kind == "moved away" else 28
        axes.scatter(x[is_of_kind], y[is_of_kind], color=colour, s=size, zorder=3)

    numbers = f"{points.kl[best]:.3f} + {points.captured[best]:.3f} = {information:.3f}"
    axes.text(radius, -0.12 * base, f"D(P‖Q) + D(Q‖$P_X P_Y$) = I\n{numbers}", ha="center", va="top")
    towards_centre = -16 * np.array([x[best] - radius, y[best]]) / radius
    placing: dict = {"textcoords": "offset points", "ha": "center", "va": "center"}
    axes.annotate("$P$", (0, 0), (0, -12), **placing)
    axes.annotate("$P_X P_Y$", (base, 0), (0, -14), **placing)
    axes.annotate("$Q$", (x[best], y[best]), tuple(towards_centre), **placing)

    right = max(1.15 * base, x.max() + 0.05 * base)
    top = max(0.65 * base, y.max() + 0.05 * base)
    axes.set(xlim=(-0.1 * base, right), ylim=(-0.3 * base, top), aspect="equal")
    axes.set_axis_off()
