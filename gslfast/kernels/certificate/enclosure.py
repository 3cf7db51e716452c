"""Bound how far the witness Q (1 + z) − P must move to stay valid while the column scores range over a box.

z is its value at the centre, plus a part that is linear in the scores, plus a remainder that is bounded cell
by cell. A side of the box is one coordinate of one free column's scores. An imbalance is the amount by which
row x of the witness fails to be orthogonal to score j, and has the index x·k + j − 1.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.algebra import EPSILON, cholesky_solve, lane_zeros
from gslfast.kernels.certificate.centre import CentreFit
from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import maximum, splat, where

_SERIES_TERMS = 4  # of the series for the remainder, before a geometric series bounds its tail


class Enclosure(NamedTuple):
    """Holds the range of z over a box, and the terms of the box's bound, for one box in each lane."""

    radius: Any  # (sides,): half the length of each side
    z_by_side: Any  # (sides,): roughly how much each side adds to the range of z
    loss_by_side: Any  # (sides,): how much each side takes from the bound
    linear: Any  # (n, m): the most that the linear part of z can be
    remainder: Any  # (n, m): the most that the remainder can be, or NaN if no bound was found
    estimate: Any  # (n, m): an estimate of linear + remainder that is finite even then
    z_gradient: Any  # (n, m): the coefficient of −z in each cell's term of the bound
    z_curvature: Any  # (n, m): the coefficient of −z²
    response: Any  # (imbalances, cells): L, the z that cancels a unit imbalance
    slopes: Any  # (sides, cells): the linear part of z at the end of each side
    feedback: Any  # (imbalances, imbalances): the most imbalance that cancelling another can cause
    series: Any  # (_SERIES_TERMS, imbalances): the imbalances after each round of feedback
    row_feedback: Any  # (n,): each row's feedback on itself
    hessian: Any  # (sides, sides): the quadratic part of the bound, as a function of the scores


def new_enclosure(n: int, m: int, k: int) -> Enclosure:
    """Allocate an `Enclosure` of zeros for an n × m table with k dimensions."""
    sides = k * (m - k - 1)
    imbalances = n * k
    return Enclosure(
        radius=lane_zeros(sides),
        z_by_side=lane_zeros(sides),
        loss_by_side=lane_zeros(sides),
        linear=lane_zeros(n, m),
        remainder=lane_zeros(n, m),
        estimate=lane_zeros(n, m),
        z_gradient=lane_zeros(n, m),
        z_curvature=lane_zeros(n, m),
        response=lane_zeros(imbalances, n * m),
        slopes=lane_zeros(sides, n * m),
        feedback=lane_zeros(imbalances, imbalances),
        series=lane_zeros(_SERIES_TERMS, imbalances),
        row_feedback=lane_zeros(n),
        hessian=lane_zeros(sides, sides),
    )


@subroutine
def enclose(centre: CentreFit, box: Enclosure, condition: Any) -> None:
    """Bound z over the box, cell by cell, and store the bounds in `box.linear` and `box.remainder`.

    `condition` is the reciprocal condition number of the centre's Newton system, which sets the margin for
    rounding. The remainder is NaN where its series diverges or that margin is too large.
    """
    n, m = centre.p.shape
    _fill_responses(centre, box)
    _fill_linear_part(centre, box)
    tail_factor = _fill_feedback_series(centre, box)

    largest_z = splat(1.0)
    for x in range(n):
        for y in range(m):
            box.estimate[x, y] = box.linear[x, y]
            box.remainder[x, y] = 0 * tail_factor  # NaN where the series diverges
    for imbalance in range(len(box.response)):
        first = total = box.series[0, imbalance]
        for term in range(1, _SERIES_TERMS - 1):
            total += box.series[term, imbalance]
        total += tail_factor * box.series[_SERIES_TERMS - 1, imbalance]
        for cell in range(n * m):
            box.estimate.flat[cell] += abs(box.response[imbalance, cell]) * first
            box.remainder.flat[cell] += abs(box.response[imbalance, cell]) * total
    for x in range(n):
        for y in range(m):
            size = abs(centre.z[x, y]) + box.linear[x, y] + box.remainder[x, y]
            largest_z = maximum(centre.kept[x, y] * size, largest_z)
    rounding = 4 * (n + m) * EPSILON * largest_z / condition
    for cell in range(n * m):
        box.remainder.flat[cell] += where(rounding < 0.01, rounding, np.nan)


@subroutine
def _fill_responses(centre: CentreFit, box: Enclosure) -> None:
    """Fill in `box.response`: for each unit imbalance, the change of z in every cell that cancels it.

    Each is a solution of the centre's factored Newton system. It overwrites `centre.b_step`.
    """
    solved_h, b_response, b_step = centre.solved_h, centre.b_response, centre.b_step
    n, m, width = solved_h.shape
    for x in range(n):
        for j in range(1, width):
            response = box.response[x * (width - 1) + j - 1]
            for other in range(m - width):
                y = width + other
                b_step[other] = centre.q[x, y] * (solved_h[x, y, j] - solved_h[x, y, 0])
            cholesky_solve(centre.schur, b_step)
            for row in range(n):
                for y in range(m):
                    total = solved_h[x, y, 0] - solved_h[x, y, j] if row == x else splat(0.0)
                    for other in range(m - width):
                        total += b_response[row, y, other] * b_step[other]
                    response[row * m + y] = total


@subroutine
def _fill_linear_part(centre: CentreFit, box: Enclosure) -> None:
    """Compute the first-order change of z from the centre of the box to the end of each side.

    The changes go to `box.slopes`, the sum of their sizes in each cell to `box.linear`, and a measure of
    each side's largest effect to `box.z_by_side`.
    """
    p, q = centre.p, centre.q
    n, m, width = centre.solved_h.shape
    k = width - 1
    for cell in range(n * m):
        box.linear.flat[cell] = splat(0.0)
    for side in range(len(box.radius)):
        y = width + side // k
        j = side % k
        slopes = box.slopes[side]
        for cell in range(n * m):
            slopes[cell] = splat(0.0)
        own_feedback = splat(0.0)
        for x in range(n):
            imbalance = box.radius[side] * (q[x, y] - p[x, y] + q[x, y] * centre.z[x, y])
            for cell in range(n * m):
                slopes[cell] += box.response[x * k + j, cell] * imbalance
            own_feedback = maximum(own_feedback, q[x, y] * abs(box.response[x * k + j, x * m + y]))
        largest_slope = splat(0.0)
        for cell in range(n * m):
            box.linear.flat[cell] += abs(slopes[cell])
            largest_slope = maximum(largest_slope, abs(slopes[cell]) * centre.kept.flat[cell])
        box.z_by_side[side] = largest_slope + own_feedback * box.radius[side]


@subroutine
def _fill_feedback_series(centre: CentreFit, box: Enclosure) -> Any:
    """Fill `box.series` with bounds on the imbalances that the correction z itself causes, round by round.

    Returns 1 / (1 − growth), the factor by which the last term bounds the whole tail of the series, or NaN
    if the terms do not shrink. It also fills in `box.feedback` and `box.row_feedback`.
    """
    q, feedback, series = centre.q, box.feedback, box.series
    n, m, width = centre.solved_h.shape
    k = width - 1
    for x in range(n):
        box.row_feedback[x] = splat(0.0)
        for j in range(k):
            caused = x * k + j
            for source in range(n * k):
                feedback[caused, source] = splat(0.0)
            total = splat(1e-200)
            for y in range(width, m):
                weight = q[x, y] * box.radius[(y - width) * k + j]
                total += weight * box.linear[x, y]
                for source in range(n * k):
                    feedback[caused, source] += weight * abs(box.response[source, x * m + y])
            series[0, caused] = total
            box.row_feedback[x] += feedback[caused, caused]

    growth = splat(0.0)
    for term in range(1, _SERIES_TERMS + 1):
        for caused in range(n * k):
            total = splat(0.0)
            for source in range(n * k):
                total += feedback[caused, source] * series[term - 1, source]
            if term < _SERIES_TERMS:
                series[term, caused] = total + 1e-200
            else:
                growth = maximum(total / series[term - 1, caused], growth)
    return where(growth < 0.99, 1 / (1 - growth), np.nan)
