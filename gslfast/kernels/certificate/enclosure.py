"""How the witness Q·(1 + z) must move to stay valid as the column scores range over a box.

z is its value at the centre, plus a part that is linear in the scores, plus a rest that is bounded cell by
cell. An imbalance is how far row x is from meeting its constraint for score j; its number is x·k + j − 1.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.centre import Centre
from gslfast.kernels.certificate.matrices import EPSILON, solve
from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import LANES, aligned_zeros, maximum, splat, where

_TERMS = 4  # of the series for the rest, before a geometric one takes over


class Enclosure(NamedTuple):
    radius: Any  # (sides,), like the next two
    strain: Any  # how much each side adds to z
    loss: Any  # how much each side takes from the bound
    linear: Any  # (n, m), like the next four: the most that the linear part of z can be
    rest: Any  # the most that the rest can be; NaN if no bound was found
    early: Any  # an estimate of their sum that is finite even then
    pull: Any
    curvature: Any
    response: Any  # (imbalances, cells): L, the z that cancels a unit imbalance
    slopes: Any  # (sides, cells): the linear part at the end of each side
    feedback: Any  # (imbalances, imbalances): the most imbalance that cancelling another can cause
    series: Any  # (_TERMS, imbalances)
    row_gain: Any  # (n,): each row's feedback on itself
    hessian: Any  # (sides, sides)


def new_enclosure(n: int, m: int, k: int) -> Enclosure:
    sides = k * (m - k - 1)
    shapes = [(sides,)] * 3 + [(n, m)] * 5 + [(n * k, n * m), (sides, n * m), (n * k, n * k)]
    shapes += [(_TERMS, n * k), (n,), (sides, sides)]
    return Enclosure(*(aligned_zeros((*shape, LANES)) for shape in shapes))


@subroutine
def enclose(centre: Centre, box: Enclosure, condition: Any) -> None:
    n, m = centre.p.shape
    _respond(centre, box)
    _linear_part(centre, box)
    tail = _feed_back(centre, box)

    largest = splat(1.0)
    for x in range(n):
        for y in range(m):
            box.early[x, y], box.rest[x, y] = box.linear[x, y], 0 * tail
    for imbalance in range(len(box.response)):
        first = total = box.series[0, imbalance]
        for term in range(1, _TERMS - 1):
            total += box.series[term, imbalance]
        total += tail * box.series[_TERMS - 1, imbalance]
        for cell in range(n * m):
            box.early.flat[cell] += abs(box.response[imbalance, cell]) * first
            box.rest.flat[cell] += abs(box.response[imbalance, cell]) * total
    for x in range(n):
        for y in range(m):
            size = abs(centre.z[x, y]) + box.linear[x, y] + box.rest[x, y]
            largest = maximum(centre.kept[x, y] * size, largest)
    noise = 4 * (n + m) * EPSILON * largest / condition
    for cell in range(n * m):
        box.rest.flat[cell] += where(noise < 0.01, noise, np.nan)


@subroutine
def _respond(centre: Centre, box: Enclosure) -> None:
    lever, transfer, b_step = centre.lever, centre.transfer, centre.b_step
    n, m, width = lever.shape
    for x in range(n):
        for j in range(1, width):
            response = box.response[x * (width - 1) + j - 1]
            for other in range(m - width):
                y = width + other
                b_step[other] = centre.q[x, y] * (lever[x, y, j] - lever[x, y, 0])
            solve(centre.schur, b_step)
            for row in range(n):
                for y in range(m):
                    total = lever[x, y, 0] - lever[x, y, j] if row == x else splat(0.0)
                    for other in range(m - width):
                        total += transfer[row, y, other] * b_step[other]
                    response[row * m + y] = total


@subroutine
def _linear_part(centre: Centre, box: Enclosure) -> None:
    p, q = centre.p, centre.q
    n, m, width = centre.lever.shape
    k = width - 1
    for cell in range(n * m):
        box.linear.flat[cell] = splat(0.0)
    for side in range(len(box.radius)):
        y, j = width + side // k, side % k
        slopes = box.slopes[side]
        for cell in range(n * m):
            slopes[cell] = splat(0.0)
        gain = splat(0.0)
        for x in range(n):
            imbalance = box.radius[side] * (q[x, y] - p[x, y] + q[x, y] * centre.z[x, y])
            for cell in range(n * m):
                slopes[cell] += box.response[x * k + j, cell] * imbalance
            gain = maximum(gain, q[x, y] * abs(box.response[x * k + j, x * m + y]))
        size = splat(0.0)
        for cell in range(n * m):
            box.linear.flat[cell] += abs(slopes[cell])
            size = maximum(size, abs(slopes[cell]) * centre.kept.flat[cell])
        box.strain[side] = size + gain * box.radius[side]


@subroutine
def _feed_back(centre: Centre, box: Enclosure) -> Any:
    """Sum the imbalances that z itself causes. Returns the factor for the last term, NaN if they grow."""
    q, feedback, series = centre.q, box.feedback, box.series
    n, m, width = centre.lever.shape
    k = width - 1
    for x in range(n):
        box.row_gain[x] = splat(0.0)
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
            box.row_gain[x] += feedback[caused, caused]

    growth = splat(0.0)
    for term in range(1, _TERMS + 1):
        for caused in range(n * k):
            total = splat(0.0)
            for source in range(n * k):
                total += feedback[caused, source] * series[term - 1, source]
            if term < _TERMS:
                series[term, caused] = total + 1e-200
            else:
                growth = maximum(total / series[term - 1, caused], growth)
    return where(growth < 0.99, 1 / (1 - growth), np.nan)
