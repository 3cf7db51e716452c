"""Compute a lower bound on kl over all the fits whose column scores lie in a box. Each lane holds a box.

A box is stored as one row of numbers, its record. That has the four fields named below, then the centres of
the box's sides, then their radii, and then c and b of the fit at its centre (see centre.py). Side
`(y − k − 1)·k + j − 1` is coordinate j ≥ 1 of the scores h(y).
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.algebra import EPSILON, all_vectors, libm_log
from gslfast.kernels.certificate.centre import CentreFit, fit_centre
from gslfast.kernels.certificate.enclosure import Enclosure, enclose
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, any_lane, lane, maximum, minimum, splat, sqrt, where

# The places in a box's record.
BOUND = 0  # the lower bound that is proved for the box
CENTRE_KL = 1  # the kl of the fit at its centre
CHART = 2  # the index of its order of the columns
SPLIT_SIDE = 3  # the side to halve next
CENTRES = 4  # where the centres of the sides begin

_ATTEMPTS = 3  # at one box, each with more cells left out
_LIGHT_CELL_SHARE = 0.05  # a cell with less than this share of its row may be left out of a bound
_NEGLIGIBLE_ROW_MASS = 1e-14  # a row lighter than this is always left out


class ChartedTable(NamedTuple):
    """Holds one table, and an order of its columns for each choice of the k + 1 pivot columns."""

    p: np.ndarray  # (n, m)
    log_p: np.ndarray  # (n, m): 0 where p is
    kept: np.ndarray  # (n, m): false in excluded cells
    charts: np.ndarray  # (charts, m): the orders, each with its pivots first


@kernel
def bound_boxes(
    table: ChartedTable, boxes: np.ndarray, target: float, centre_arrays: CentreFit, box_arrays: Enclosure
) -> float:
    """Update the BOUND, CENTRE_KL, SPLIT_SIDE and central fit in each row of `boxes`, in place.

    A bound only rises. A box is tried again without its troublesome cells while its bound is below `target`
    and its centre is above it. The last two arguments are workspace. Returns the work that was done,
    counted in boxes of ordinary difficulty.
    """
    work = 0.0
    centre = all_vectors(centre_arrays)
    box = all_vectors(box_arrays)
    for first in range(0, len(boxes), LANES):
        count = min(LANES, len(boxes) - first)
        for slot in range(LANES):
            _load_box(table, boxes[first + min(slot, count - 1)], centre_arrays, box_arrays.radius, slot)
        active = splat(1.0) > 0
        for attempt in range(_ATTEMPTS):
            _leave_out_saturated_rows(centre)
            kl, condition, steps = fit_centre(centre, target, active)
            work += LANES * (0.6 + 0.2 * steps)
            enclose(centre, box, condition)
            bound, split_side = _bound_and_split_side(centre, box, kl)
            for slot in range(count):
                record = boxes[first + slot]
                if attempt == 0:
                    record[CENTRE_KL] = lane(kl, slot)
                    _store_centre_fit(centre_arrays, slot, record)
                is_promising = lane(kl, slot) > target and lane(bound, slot) > record[BOUND]
                if attempt == 0 or (lane(active, slot) and is_promising):
                    record[SPLIT_SIDE] = lane(split_side, slot)
                if lane(active, slot) and lane(bound, slot) > record[BOUND]:
                    record[BOUND] = lane(bound, slot)
            may_reach_target = ~(bound >= target) & (kl > target)
            active &= may_reach_target & _leave_out_troublesome_cells(centre, box)
            if not any_lane(active):
                break
    return work


@subroutine
def _load_box(
    table: ChartedTable, record: np.ndarray, arrays: CentreFit, radius: np.ndarray, slot: int
) -> None:
    """Copy a box from its `record` into lane `slot` of `arrays` and of `radius` (sides, lanes).

    The table's cells are copied too, with the columns in the order of the box's chart.
    """
    n, m, width, _ = arrays.solved_h.shape
    k = width - 1
    sides = len(radius)
    order = table.charts[int(record[CHART])]
    for y in range(m):
        for x in range(n):
            arrays.p[x, y, slot] = table.p[x, order[y]]
            arrays.log_p[x, y, slot] = table.log_p[x, order[y]]
            arrays.kept[x, y, slot] = table.kept[x, order[y]]
        first_coordinate = 1.0
        for j in range(k):
            coordinate = record[CENTRES + (y - width) * k + j] if y >= width else 1.0 * (y == j + 1)
            arrays.h[y, j + 1, slot] = coordinate
            first_coordinate -= coordinate
        arrays.h[y, 0, slot] = first_coordinate
    for side in range(sides):
        radius[side, slot] = record[CENTRES + sides + side]
    first_c = CENTRES + 2 * sides
    for x in range(n):
        for i in range(width):
            arrays.c[x, i, slot] = record[first_c + x * width + i]
    for y in range(m - width):
        arrays.b[width + y, slot] = record[first_c + n * width + y]


@subroutine
def _store_centre_fit(arrays: CentreFit, slot: int, record: np.ndarray) -> None:
    """Copy the parameters c and b from lane `slot` of `arrays` to the end of a box's `record`."""
    n, m, width, _ = arrays.solved_h.shape
    first_c = len(record) - n * width - (m - width)
    for x in range(n):
        for i in range(width):
            record[first_c + x * width + i] = arrays.c[x, i, slot]
    for y in range(m - width):
        record[first_c + n * width + y] = arrays.b[width + y, slot]


@subroutine
def _leave_out_cell(centre: CentreFit, x: int, y: int, mask: Any) -> None:
    """Set `kept` and `p` to 0 in cell (x, y), in the lanes where `mask` is true.

    No cell's term of kl is negative, so a lower bound without some cells still holds.
    """
    centre.kept[x, y] = where(mask, 0.0, centre.kept[x, y])
    centre.p[x, y] = where(mask, 0.0, centre.p[x, y])


@subroutine
def _leave_out_saturated_rows(centre: CentreFit) -> None:
    """Leave out each row that has no more kept cells than parameters, or next to no mass.

    Such a row adds nothing to a bound, and its Hessian may be singular.
    """
    n, m, width = centre.solved_h.shape
    for x in range(n):
        cells = mass = splat(0.0)
        for y in range(m):
            cells += centre.kept[x, y]
            mass += centre.p[x, y]
        for y in range(m):
            _leave_out_cell(centre, x, y, (cells <= width) | (mass < _NEGLIGIBLE_ROW_MASS))


@subroutine
def _leave_out_troublesome_cells(centre: CentreFit, box: Enclosure) -> Any:
    """Leave out the light cells that spoilt the bound, and return a mask of the lanes that lost a cell.

    A light cell goes if its witness may become negative. Its whole row goes if that is ill-conditioned.
    """
    p = centre.p
    n, m = p.shape
    changed = splat(0.0) > 0
    for x in range(n):
        mass = splat(0.0)
        least = splat(np.inf)
        for y in range(m):
            mass += p[x, y]
            least = minimum(least, p[x, y])
        is_stable = (box.row_feedback[x] < 0.4) & (centre.row_condition[x] > 1e-7)
        drops_row = ~is_stable & (least < _LIGHT_CELL_SHARE * mass)
        for y in range(m):
            shortfall = centre.q[x, y] * (box.estimate[x, y] - centre.z[x, y] - 0.7)
            drops_cell = (shortfall > p[x, y]) & (p[x, y] < _LIGHT_CELL_SHARE * mass)
            changed |= (drops_row | drops_cell) & (centre.kept[x, y] > 0)
            _leave_out_cell(centre, x, y, drops_row | drops_cell)
    return changed


@subroutine
def _witness_scale(centre: CentreFit, box: Enclosure) -> Any:
    """Return a scale τ ≤ 1, nearly the largest, for which P + τ (Q (1 + z) − P) is positive over the box."""
    n, m = centre.p.shape
    worst = splat(0.0)
    for x in range(n):
        for y in range(m):
            shortfall = centre.q[x, y] * (box.linear[x, y] + box.remainder[x, y] - centre.z[x, y] - 1)
            worst = maximum(shortfall / centre.p[x, y], worst)
    margin = where(worst > 0, 1e-13, 0.0)  # a tiny shortfall must not round to none
    return 1 / (1 + 1.05 * worst + margin)


@subroutine
def _expand_in_z(centre: CentreFit, box: Enclosure, scale: Any) -> Any:
    """Bound each cell's term of the dual objective by a quadratic in z, for the witness times `scale`.

    The coefficients go to `box.z_gradient` and `box.z_curvature`. Returns the sum of the constant parts,
    less the most that the remainder of z and rounding can take from it.
    """
    n, m, width = centre.solved_h.shape
    constant = magnitude = splat(0.0)
    for x in range(n):
        for y in range(m):
            p, q = centre.p[x, y], centre.q[x, y]
            z, log_q = centre.z[x, y], centre.log_q[x, y]
            linear, remainder = box.linear[x, y], box.remainder[x, y]
            scaled_q = scale * q
            base = (1 - scale) * p + scaled_q  # q₀, about which the dual objective is expanded
            log_base = libm_log(maximum(base, 1e-300))
            ratio = minimum(1.0, 1 + scaled_q * (z - linear - remainder) / base)
            curvature = scaled_q * (scaled_q / base) * (2 + ratio) / (2 + 4 * ratio)
            curvature = where(ratio > 1e-9, curvature, np.nan)
            curvature = where(q == 0, 0.0, curvature)
            box.z_curvature[x, y] = curvature
            slope_at_zero = scaled_q * (log_base - log_q)
            slope = slope_at_zero + 2 * curvature * z
            box.z_gradient[x, y] = slope
            constant += p * (centre.log_p[x, y] - 1) + base * (1 - log_base) + scale * log_q * (q - p)
            remainder_cost = remainder * (abs(slope) + curvature * (remainder + 2 * linear))
            constant -= z * (slope_at_zero + curvature * z) + remainder_cost

            log_magnitude = abs(centre.b[y]) + abs(centre.log_p[x, y]) + 1
            for i in range(width):
                log_magnitude += abs(centre.c[x, i]) * abs(centre.h[y, i])
            magnitude += (p + q * (1 + abs(z) + linear + remainder)) * log_magnitude
    return constant - (width + 8) * EPSILON * magnitude - n * m * EPSILON * abs(constant)


@subroutine
def _bound_and_split_side(centre: CentreFit, box: Enclosure, centre_kl: Any) -> tuple[Any, Any]:
    """Return the box's lower bound on kl, or NaN, and the index of the side whose halving should help most.

    The dual objective is bounded by a quadratic in the scores, and that term by term over the box.
    """
    p, q = centre.p, centre.q
    slopes, hessian = box.slopes, box.hessian
    n, m, width = centre.solved_h.shape
    k = width - 1
    sides = len(box.radius)
    scale = _witness_scale(centre, box)
    bound = _expand_in_z(centre, box, scale)

    for side in range(sides):
        y = width + side // k
        j = 1 + side % k
        # The witness's columns sum to 0, so the row scores may be centred.
        mean = splat(0.0)
        mass = splat(1e-300)
        for x in range(n):
            mean += q[x, y] * (centre.c[x, j] - centre.c[x, 0])
            mass += q[x, y]
        mean /= mass
        gradient = splat(0.0)
        for other in range(sides):
            hessian[side, other] = splat(0.0)
        for x in range(n):
            score = (centre.c[x, j] - centre.c[x, 0] - mean) * scale * box.radius[side]
            gradient += score * (q[x, y] - p[x, y] + q[x, y] * centre.z[x, y])
            bound -= abs(score) * q[x, y] * box.remainder[x, y]
            for other in range(sides):
                hessian[side, other] += score * q[x, y] * slopes[other, x * m + y]
        for cell in range(n * m):
            gradient -= box.z_gradient.flat[cell] * slopes[side, cell]
        for other in range(side + 1):
            total = splat(0.0)
            for cell in range(n * m):
                total += box.z_curvature.flat[cell] * slopes[side, cell] * slopes[other, cell]
            hessian[side, other] -= total if other == side else 2 * total
        box.loss_by_side[side] = abs(gradient)

    total_loss = total_z = splat(0.0)
    for side in range(sides):
        quadratic = maximum(0.0, -hessian[side, side])
        for other in range(sides):
            if other != side:
                quadratic += 0.5 * abs(hessian[side, other] + hessian[other, side])
        total_loss += box.loss_by_side[side] + quadratic
        box.loss_by_side[side] += 2 * quadratic
        total_z += box.z_by_side[side]
    bound -= (1 + 1e-9) * total_loss

    # The rest of the gap to the centre's kl is shared among the sides by their effect on z.
    other_loss_per_z = 2 * (centre_kl - bound - total_loss) / total_z
    split_side = splat(0.0)
    best_gain = splat(-1.0)
    for side in range(sides):
        loss = box.loss_by_side[side] + other_loss_per_z * box.z_by_side[side]
        gain = where(bound > 0, loss, box.z_by_side[side])
        # The second factor keeps any side from staying long while the others shrink to nothing.
        gain = where(gain > 1e-100, gain, 1e-100) * sqrt(sqrt(box.radius[side]))
        split_side = where(gain > best_gain, side, split_side)
        best_gain = maximum(gain, best_gain)
    return bound, split_side
