"""The box bound: a lower bound on KL over all fits whose column scores lie in a box. A box in each lane.

A box is a record: the four fields below, then the centres of its sides, their radii, and c and b of the fit
at its centre. Side `(y − k − 1)·k + j − 1` is coordinate j ≥ 1 of h(y).
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.centre import Centre, settle
from gslfast.kernels.certificate.enclosure import Enclosure, enclose
from gslfast.kernels.certificate.matrices import EPSILON
from gslfast.kernels.certificate.vectors import all_vectors, log
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, any_lane, lane, maximum, minimum, splat, sqrt, where

BOUND, VALUE, CHART, SPLIT, SIDES = range(5)
_ATTEMPTS = 3
_FRAGILE = 0.05  # a cell with less than this share of its row may be left out of a bound
_WEIGHTLESS = 1e-14  # a row lighter than this always is


class Cells(NamedTuple):
    p: np.ndarray
    log_p: np.ndarray  # 0 where p is
    kept: np.ndarray
    charts: np.ndarray  # (charts, m): orders of the columns, pivots first


@kernel
def bound_boxes(table: Cells, boxes: np.ndarray, level: float, raw: Centre, raw_box: Enclosure) -> float:
    """Raise each box's BOUND, and set the VALUE at its centre, its fit there, and the side to SPLIT next.

    Returns the work done, in boxes of ordinary difficulty.
    """
    work = 0.0
    centre, box = all_vectors(raw), all_vectors(raw_box)
    for first in range(0, len(boxes), LANES):
        count = min(LANES, len(boxes) - first)
        for slot in range(LANES):
            _load(table, boxes[first + min(slot, count - 1)], raw, raw_box.radius, slot)
        due = splat(1.0) > 0
        for attempt in range(_ATTEMPTS):
            _leave_out_saturated(centre)
            value, condition, steps = settle(centre, level, due)
            work += LANES * (0.6 + 0.2 * steps)
            enclose(centre, box, condition)
            bound, split = _bound(centre, box, value)
            for slot in range(count):
                record = boxes[first + slot]
                if attempt == 0:
                    record[VALUE] = lane(value, slot)
                    _unload(raw, slot, record)
                promising = lane(value, slot) > level and lane(bound, slot) > record[BOUND]
                if attempt == 0 or (lane(due, slot) and promising):
                    record[SPLIT] = lane(split, slot)
                if lane(due, slot) and lane(bound, slot) > record[BOUND]:
                    record[BOUND] = lane(bound, slot)
            due &= ~(bound >= level) & (value > level) & _leave_out_troubled(centre, box)
            if not any_lane(due):
                break
    return work


@subroutine
def _load(table: Cells, record: np.ndarray, raw: Centre, radius: np.ndarray, slot: int) -> None:
    n, m, width, _ = raw.lever.shape
    k, sides = width - 1, len(radius)
    order = table.charts[int(record[CHART])]
    for y in range(m):
        for x in range(n):
            raw.p[x, y, slot] = table.p[x, order[y]]
            raw.log_p[x, y, slot] = table.log_p[x, order[y]]
            raw.kept[x, y, slot] = table.kept[x, order[y]]
        rest = 1.0
        for j in range(k):
            raw.h[y, j + 1, slot] = record[SIDES + (y - width) * k + j] if y >= width else 1.0 * (y == j + 1)
            rest -= raw.h[y, j + 1, slot]
        raw.h[y, 0, slot] = rest
    for side in range(sides):
        radius[side, slot] = record[SIDES + sides + side]
    at = SIDES + 2 * sides
    for x in range(n):
        for i in range(width):
            raw.c[x, i, slot] = record[at + x * width + i]
    for y in range(m - width):
        raw.b[width + y, slot] = record[at + n * width + y]


@subroutine
def _unload(raw: Centre, slot: int, record: np.ndarray) -> None:
    n, m, width, _ = raw.lever.shape
    at = len(record) - n * width - (m - width)
    for x in range(n):
        for i in range(width):
            record[at + x * width + i] = raw.c[x, i, slot]
    for y in range(m - width):
        record[at + n * width + y] = raw.b[width + y, slot]


@subroutine
def _leave_out(centre: Centre, x: int, y: int, mask: Any) -> None:
    """No cell's term is negative, so a bound without some of them still holds."""
    centre.kept[x, y] = where(mask, 0.0, centre.kept[x, y])
    centre.p[x, y] = where(mask, 0.0, centre.p[x, y])


@subroutine
def _leave_out_saturated(centre: Centre) -> None:
    """A row with no more cells than parameters adds nothing to a bound, and may be singular."""
    n, m, width = centre.lever.shape
    for x in range(n):
        cells = mass = splat(0.0)
        for y in range(m):
            cells += centre.kept[x, y]
            mass += centre.p[x, y]
        for y in range(m):
            _leave_out(centre, x, y, (cells <= width) | (mass < _WEIGHTLESS))


@subroutine
def _leave_out_troubled(centre: Centre, box: Enclosure) -> Any:
    """Leave out the light cells, and the rows with such cells, that spoilt the bound. Says if any did."""
    p = centre.p
    n, m = p.shape
    changed = splat(0.0) > 0
    for x in range(n):
        mass, least = splat(0.0), splat(np.inf)
        for y in range(m):
            mass += p[x, y]
            least = minimum(least, p[x, y])
        sound = (box.row_gain[x] < 0.4) & (centre.row_condition[x] > 1e-7)
        whole = ~sound & (least < _FRAGILE * mass)
        for y in range(m):
            shortfall = centre.q[x, y] * (box.early[x, y] - centre.z[x, y] - 0.7)
            alone = (shortfall > p[x, y]) & (p[x, y] < _FRAGILE * mass)
            changed |= (whole | alone) & (centre.kept[x, y] > 0)
            _leave_out(centre, x, y, whole | alone)
    return changed


@subroutine
def _share(centre: Centre, box: Enclosure) -> Any:
    """τ: how far from P towards Q·(1 + z) the witness can go and stay positive."""
    n, m = centre.p.shape
    need = splat(0.0)
    for x in range(n):
        for y in range(m):
            shortfall = centre.q[x, y] * (box.linear[x, y] + box.rest[x, y] - centre.z[x, y] - 1)
            need = maximum(shortfall / centre.p[x, y], need)
    return 1 / (1 + 1.05 * need + where(need > 0, 1e-13, 0.0))  # a tiny need must not round to none


@subroutine
def _expand_cells(centre: Centre, box: Enclosure, share: Any) -> Any:
    """Fill in each cell's pull on z and its curvature, and return the part of the bound that is constant."""
    n, m, width = centre.lever.shape
    constant = size = splat(0.0)
    for x in range(n):
        for y in range(m):
            p, q, z, theta = centre.p[x, y], centre.q[x, y], centre.z[x, y], centre.theta[x, y]
            linear, rest, moving = box.linear[x, y], box.rest[x, y], share * q
            base = (1 - share) * p + moving
            log_base = log(maximum(base, 1e-300))
            ratio = minimum(1.0, 1 + moving * (z - linear - rest) / base)
            curvature = where(ratio > 1e-9, moving * (moving / base) * (2 + ratio) / (2 + 4 * ratio), np.nan)
            box.curvature[x, y] = curvature = where(q == 0, 0.0, curvature)
            tilt = moving * (log_base - theta)
            box.pull[x, y] = pull = tilt + 2 * curvature * z
            constant += p * (centre.log_p[x, y] - 1) + base * (1 - log_base) + share * theta * (q - p)
            constant -= z * (tilt + curvature * z) + rest * (abs(pull) + curvature * (rest + 2 * linear))

            terms = abs(centre.b[y]) + abs(centre.log_p[x, y]) + 1
            for i in range(width):
                terms += abs(centre.c[x, i]) * abs(centre.h[y, i])
            size += (p + q * (1 + abs(z) + linear + rest)) * terms
    return constant - (width + 8) * EPSILON * size - n * m * EPSILON * abs(constant)


@subroutine
def _bound(centre: Centre, box: Enclosure, value: Any) -> tuple[Any, Any]:
    """The bound, NaN where there is none, and the side whose halving should raise it most."""
    p, q, slopes, hessian = centre.p, centre.q, box.slopes, box.hessian
    n, m, width = centre.lever.shape
    k, sides = width - 1, len(box.radius)
    share = _share(centre, box)
    bound = _expand_cells(centre, box, share)

    for side in range(sides):
        y, j = width + side // k, 1 + side % k
        # The witness's columns sum to 0, so the row scores may be centred.
        mean, mass = splat(0.0), splat(1e-300)
        for x in range(n):
            mean += q[x, y] * (centre.c[x, j] - centre.c[x, 0])
            mass += q[x, y]
        mean /= mass
        gradient = splat(0.0)
        for other in range(sides):
            hessian[side, other] = splat(0.0)
        for x in range(n):
            score = (centre.c[x, j] - centre.c[x, 0] - mean) * share * box.radius[side]
            gradient += score * (q[x, y] - p[x, y] + q[x, y] * centre.z[x, y])
            bound -= abs(score) * q[x, y] * box.rest[x, y]
            for other in range(sides):
                hessian[side, other] += score * q[x, y] * slopes[other, x * m + y]
        for cell in range(n * m):
            gradient -= box.pull.flat[cell] * slopes[side, cell]
        for other in range(side + 1):
            total = splat(0.0)
            for cell in range(n * m):
                total += box.curvature.flat[cell] * slopes[side, cell] * slopes[other, cell]
            hessian[side, other] -= total if other == side else 2 * total
        box.loss[side] = abs(gradient)

    explained = strain = splat(0.0)
    for side in range(sides):
        quadratic = maximum(0.0, -hessian[side, side])
        for other in range(sides):
            if other != side:
                quadratic += 0.5 * abs(hessian[side, other] + hessian[other, side])
        explained += box.loss[side] + quadratic
        box.loss[side] += 2 * quadratic
        strain += box.strain[side]
    bound -= (1 + 1e-9) * explained

    unexplained = 2 * (value - bound - explained) / strain
    split, most = splat(0.0), splat(-1.0)
    for side in range(sides):
        gain = where(bound > 0, box.loss[side] + unexplained * box.strain[side], box.strain[side])
        # The second factor keeps any side from staying long while the others shrink to nothing.
        gain = where(gain > 1e-100, gain, 1e-100) * sqrt(sqrt(box.radius[side]))
        split, most = where(gain > most, side, split), maximum(gain, most)
    return bound, split
