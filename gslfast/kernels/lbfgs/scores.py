"""Linear maps of a point's scores: to what the features allow, and to the least scores with the same Q.

Each function takes one table's arrays, as vectors.
"""

import math
from typing import Any

from gslfast.kernels.jit import inlined, subroutine
from gslfast.kernels.lanes import lane_sum, zero_like
from gslfast.kernels.lbfgs.workspace import END, FEATURES, FIRST, FIXED, GAUGE_WEIGHT, MASS, ROWS, Slots

_NEGLIGIBLE = 1e-11  # a dimension with this share of all squared scores is left as it is
_TINY = 1e-300
_LARGEST_TANH = 0.995  # keeps a rotation of two parallel dimensions finite


@subroutine
def project(
    fields: Any, features: Any, slots: Slots, side: int, is_gradient: bool, x: Any, spare: Any
) -> None:
    """Keep the part of one side's scores that its features allow, if it has any, in a step or a gradient.

    A gradient is the marginal times a step. `spare` is an array like `x`, whose scores are overwritten.
    """
    first, end, count = slots.sides[side, FIRST], slots.sides[side, END], slots.sides[side, FEATURES]
    if not count:
        return
    for bundle in range(first, end):
        for slot in range(slots.first_score, slots.end_score):
            spare[bundle, slot] = x[bundle, slot] if is_gradient else fields[bundle, MASS] * x[bundle, slot]
            x[bundle, slot] = zero_like(x[bundle, slot])
    for feature in range(count):
        for slot in range(slots.first_score, slots.end_score):
            coefficient = _inner(features, feature, spare, slot, first, end)
            for bundle in range(first, end):
                part = coefficient * features[bundle, feature]
                x[bundle, slot] += fields[bundle, MASS] * part if is_gradient else part


@subroutine
def balance(fields: Any, regression: Any, slots: Slots, resolution: float, x: Any) -> None:
    """Move a point towards the gauge in which its scores are least, without changing Q.

    Under a weak ridge that gauge lies at the end of a long, curved valley, which a descent would crawl along.
    Each move here is the best along one direction, so the penalty never rises. A move below `resolution`
    would only add rounding errors, and is left out.
    """
    for side in range(2):
        _clear_of_covariates(regression, slots, side, resolution, x)
    least = _TINY
    for slot in range(slots.first_score, slots.end_score):
        least += _NEGLIGIBLE * _weighted_squares(fields, x, slot, 0, len(x))
    row_bundles = slots.sides[ROWS, END]
    for slot in range(slots.first_score, slots.end_score):
        _equalise(fields, row_bundles, slot, least, resolution, x)
        for other in range(slots.first_score, slot):
            _decorrelate(fields, row_bundles, slot, other, least, resolution, x)


@inlined
def _clear_of_covariates(regression: Any, slots: Slots, side: int, resolution: float, x: Any) -> None:
    """Move what a constant and the covariates explain of one side's scores to their effects on the other."""
    first, end = slots.sides[side, FIRST], slots.sides[side, END]
    for number in range(slots.sides[side, FIXED]):
        fixed = slots.fixed[side, number]
        for slot in range(slots.first_score, slots.end_score):
            coefficient = _inner(regression, number, x, slot, first, end)
            if abs(coefficient) > resolution:
                for bundle in range(first, end):
                    x[bundle, slot] -= coefficient * x[bundle, fixed]
                for bundle in range(slots.sides[1 - side, FIRST], slots.sides[1 - side, END]):
                    x[bundle, fixed] += coefficient * x[bundle, slot]


@inlined
def _equalise(fields: Any, row_bundles: int, slot: int, least: float, resolution: float, x: Any) -> None:
    """Give f and g the same size in one dimension."""
    of_f = _weighted_squares(fields, x, slot, 0, row_bundles)
    of_g = _weighted_squares(fields, x, slot, row_bundles, len(x))
    scale = math.sqrt(math.sqrt((of_g + least) / (of_f + least)))
    if abs(scale - 1) > resolution:
        for bundle in range(len(x)):
            x[bundle, slot] *= scale if bundle < row_bundles else 1 / scale


@inlined
def _decorrelate(
    fields: Any, row_bundles: int, one: int, other: int, least: float, resolution: float, x: Any
) -> None:
    """Give f and g the same covariance between two dimensions, by opposite hyperbolic rotations."""
    squares = gap = zero_like(x[0, 0])
    for bundle in range(len(x)):
        weight, first, second = fields[bundle, GAUGE_WEIGHT], x[bundle, one], x[bundle, other]
        squares += weight * (first * first + second * second)
        gap += (-weight if bundle < row_bundles else weight) * first * second
    tanh_of_double = 2 * _LARGEST_TANH * lane_sum(gap) / (lane_sum(squares) + least)
    tanh = tanh_of_double / (1 + math.sqrt(1 - tanh_of_double * tanh_of_double))
    cosh = 1 / math.sqrt(1 - tanh * tanh)
    if abs(tanh) > resolution:
        for bundle in range(len(x)):
            sinh = tanh * cosh if bundle < row_bundles else -tanh * cosh
            first, second = x[bundle, one], x[bundle, other]
            x[bundle, one] = cosh * first + sinh * second
            x[bundle, other] = cosh * second + sinh * first


@inlined
def _inner(left: Any, left_slot: int, right: Any, right_slot: int, first: int, end: int) -> float:
    """Return the inner product of a slot of one array and a slot of another, over a range of bundles."""
    total = zero_like(right[0, 0])
    for bundle in range(first, end):
        total += left[bundle, left_slot] * right[bundle, right_slot]
    return lane_sum(total)


@inlined
def _weighted_squares(fields: Any, x: Any, slot: int, first: int, end: int) -> float:
    """Return the sum of one slot's squares over a range of bundles, each times its weight in the gauge."""
    total = zero_like(x[0, 0])
    for bundle in range(first, end):
        total += fields[bundle, GAUGE_WEIGHT] * x[bundle, slot] * x[bundle, slot]
    return lane_sum(total)
