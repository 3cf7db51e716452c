"""Each line's own block of the Hessian, which makes rare and frequent lines converge alike.

A block is weight · [[1, μᵀ], [μ, C + μμᵀ]], with μ and C the mean and the covariance of the other side's
values under that line's weights. C is kept only within groups of slots, so that time and memory grow with k
and not with its square. A factored block holds 1/weight, μ, and for each group the Cholesky factor of
C · weight/marginal, row by row and with its diagonal inverted.

`fields` and `features` are those of one table, as vectors.
"""

from typing import Any

import numpy as np

from gslfast.kernels.jit import inlined, subroutine
from gslfast.kernels.lanes import any_lane, lane_sum, maximum, minimum, sqrt, where, wide_vectors, zero_like
from gslfast.kernels.lbfgs.scores import project
from gslfast.kernels.lbfgs.workspace import (
    ANCHOR,
    END,
    FEATURES,
    FIRST,
    FREE,
    GRADIENT,
    MASS,
    PAIRS,
    POINT,
    RIDGE,
    TRIAL,
    Slots,
    Workspace,
)

# A step may change a line's logits by this much, as a root mean square, plus this share of their size.
_REACH, _REACH_GROWTH = 0.5, 0.3
_STALE_LOGITS = 0.4  # a line whose logits have changed by this much needs a new block
_STALE_SHARE = 0.2  # and so do all lines if a dimension has changed by this share of its size
_LEAST_VARIANCE = 1e-12  # a dimension that an exact fit leaves unused would otherwise have no curvature


def block_pairs(free: list[int], group: int) -> list[tuple[int, int]]:
    """List the two slots of each entry of a block, for these free slots, of which the intercept is first."""
    intercept, others = free[0], free[1:]
    pairs = [(intercept, slot) for slot in free]
    for number, slot in enumerate(others):
        first_of_group = number - number % group
        pairs += [(slot, earlier) for earlier in others[first_of_group : number + 1]]
    return pairs


@inlined
def prepare_blocks(fields: Any, slots: Slots, work: Workspace) -> None:
    """Make the current point the anchor and the trial point, and fill the blocks with products of its slots.

    A pass then turns those into the sums that `factor_blocks` takes.
    """
    points, blocks = wide_vectors(work.points), wide_vectors(work.blocks)
    x = points[POINT]
    for side in range(2):
        first, end, other = slots.sides[side, FIRST], slots.sides[side, END], 1 - side
        for slot in range(x.shape[1]):
            squares = zero_like(x[0, 0])
            for bundle in range(first, end):
                points[TRIAL, bundle, slot] = points[ANCHOR, bundle, slot] = x[bundle, slot]
                squares += fields[bundle, MASS] * x[bundle, slot] * x[bundle, slot]
            work.variances[other, slot] = lane_sum(squares) + _LEAST_VARIANCE
        for bundle in range(first, end):
            for pair in range(slots.sides[other, PAIRS]):
                one, another = slots.pairs[other, pair, 0], slots.pairs[other, pair, 1]
                blocks[bundle, pair] = x[bundle, one] * x[bundle, another]


@inlined
def factor_blocks(fields: Any, slots: Slots, work: Workspace, damping: float, resolution: float) -> None:
    """Factor the blocks, each damped by `damping` times its line's relative gradient.

    `resolution` is the least relative pivot that the precision can tell from rounding.
    """
    blocks = wide_vectors(work.blocks)
    for side in range(2):
        bundles = range(slots.sides[side, FIRST], slots.sides[side, END])
        for bundle in bundles:
            _find_reach(slots, side, work, bundle)
            _to_covariances(fields, slots, side, work, bundle, damping, resolution)
        if slots.sides[side, FEATURES]:
            _pool_covariances(fields, slots, side, blocks)
        for bundle in bundles:
            _factor(blocks, bundle, slots.sides[side, FREE], slots.group, resolution)


@subroutine
def solve(fields: Any, features: Any, slots: Slots, blocks: Any, x: Any, spare: Any) -> None:
    """Multiply a gradient by the inverse blocks, in place. `spare`, an array like it, is overwritten."""
    for side in range(2):
        free, count = slots.free[side], slots.sides[side, FREE]
        bundles = range(slots.sides[side, FIRST], slots.sides[side, END])
        for bundle in bundles:
            for number in range(1, count):
                x[bundle, free[number]] -= blocks[bundle, number] * x[bundle, free[0]]
        project(fields, features, slots, side, True, x, spare)
        for bundle in bundles:
            mass = fields[bundle, MASS]
            _substitute(blocks, bundle, free, count, slots.group, where(mass > 0, 1 / mass, 0), x)
        project(fields, features, slots, side, False, x, spare)
        for bundle in bundles:
            intercept = x[bundle, free[0]] * blocks[bundle, 0]
            for number in range(1, count):
                intercept -= blocks[bundle, number] * x[bundle, free[number]]
            x[bundle, free[0]] = intercept


@inlined
def confine(slots: Slots, work: Workspace, step: Any, confined: Any) -> None:
    """Copy a step, shortened for the lines that would leap so far that their blocks mean nothing."""
    reach = wide_vectors(work.reach)
    for side in range(2):
        for bundle in range(slots.sides[side, FIRST], slots.sides[side, END]):
            squares = zero_like(reach[bundle])
            # Scores that follow from features cannot be shortened line by line.
            if not slots.sides[side, FEATURES]:
                # The last slot is a row's intercept, which only makes up for the other slots' steps.
                for slot in range(step.shape[1] - 1):
                    squares += work.variances[side, slot] * step[bundle, slot] * step[bundle, slot]
            scale = sqrt(minimum(reach[bundle] / squares, 1))
            for slot in range(step.shape[1]):
                confined[bundle, slot] = scale * step[bundle, slot]


@inlined
def is_stale(fields: Any, slots: Slots, work: Workspace) -> bool:
    """Say whether some line, or some whole dimension, has moved far since the blocks were made."""
    points = wide_vectors(work.points)
    for side in range(2):
        bundles = range(slots.sides[side, FIRST], slots.sides[side, END])
        for bundle in bundles:
            squares = zero_like(fields[0, 0])
            for slot in range(points.shape[2] - 1):
                change = points[POINT, bundle, slot] - points[ANCHOR, bundle, slot]
                squares += work.variances[side, slot] * change * change
            if any_lane(squares > _STALE_LOGITS * _STALE_LOGITS):
                return True
        for slot in range(slots.first_score, slots.end_score):
            squares = zero_like(fields[0, 0])
            for bundle in bundles:
                change = points[POINT, bundle, slot] - points[ANCHOR, bundle, slot]
                squares += fields[bundle, MASS] * change * change
            if lane_sum(squares) > _STALE_SHARE * _STALE_SHARE * work.variances[1 - side, slot]:
                return True
    return False


@inlined
def _find_reach(slots: Slots, side: int, work: Workspace, bundle: int) -> None:
    """Store how far one step may change the logits of a bundle's lines, which grows with their scores."""
    x = wide_vectors(work.points)[POINT]
    squares = zero_like(x[0, 0])
    for slot in range(slots.first_score, slots.end_score):
        squares += work.variances[side, slot] * x[bundle, slot] * x[bundle, slot]
    reach = _REACH + _REACH_GROWTH * sqrt(squares)
    wide_vectors(work.reach)[bundle] = reach * reach


@inlined
def _to_covariances(
    fields: Any, slots: Slots, side: int, work: Workspace, bundle: int, damping: float, resolution: float
) -> None:
    """Turn one bundle's sums of weights into 1/weight, μ and C, with the damping and the ridge added."""
    gradient, blocks = wide_vectors(work.points)[GRADIENT], wide_vectors(work.blocks)
    free, count, variances = slots.free[side], slots.sides[side, FREE], work.variances[side]
    # The padding gets a harmless block.
    is_line = fields[bundle, MASS] > 0
    mass, weight = where(is_line, fields[bundle, MASS], 1), where(is_line, blocks[bundle, 0], 1)

    squares = zero_like(mass)
    for number in range(count):
        slope = gradient[bundle, free[number]] / weight
        squares += slope * slope * (1 / variances[free[number]])
    extra = weight * (damping * sqrt(squares) + resolution)

    blocks[bundle, 0] = inverse = 1 / (weight + extra)
    for number in range(1, count):
        blocks[bundle, number] *= inverse
    entry = count
    for number in range(1, count):
        slot, mean = free[number], blocks[bundle, number]
        for earlier in range(number - (number - 1) % slots.group, number + 1):
            covariance = blocks[bundle, entry] * inverse - mean * blocks[bundle, earlier]
            if earlier == number:
                covariance = maximum(covariance, 0) + resolution * mean * mean
                covariance += variances[slot] * extra * inverse
                if slots.first_score <= slot < slots.end_score:
                    covariance += fields[bundle, RIDGE] * inverse
            blocks[bundle, entry] = covariance / (mass * inverse)
            entry += 1


@inlined
def _pool_covariances(fields: Any, slots: Slots, side: int, blocks: Any) -> None:
    """Give all lines of a side their mean covariance, since their scores share the features' weights."""
    bundles = range(slots.sides[side, FIRST], slots.sides[side, END])
    for entry in range(slots.sides[side, FREE], slots.sides[side, PAIRS]):
        total = zero_like(fields[0, 0])
        for bundle in bundles:
            total += fields[bundle, MASS] * blocks[bundle, entry]
        mean = zero_like(total) + lane_sum(total)
        for bundle in bundles:
            blocks[bundle, entry] = mean


@inlined
def _factor(blocks: Any, bundle: int, count: int, group: int, resolution: float) -> None:
    """Replace each group of one bundle's covariances by its Cholesky factor."""
    row = count  # where the current row of a triangle begins
    for number in range(count - 1):
        place = number % group
        other_row = row - place * (place + 1) // 2
        for column in range(place + 1):
            rest = entry = blocks[bundle, row + column]
            for earlier in range(column):
                rest -= blocks[bundle, row + earlier] * blocks[bundle, other_row + earlier]
            if column < place:
                blocks[bundle, row + column] = rest * blocks[bundle, other_row + column]
            else:
                blocks[bundle, row + column] = 1 / sqrt(maximum(rest, resolution * entry))
            other_row += column + 1
        row += place + 1


@inlined
def _substitute(
    blocks: Any, bundle: int, free: np.ndarray, count: int, group: int, scale: Any, x: Any
) -> None:
    """Multiply one bundle's free slots, all but the intercept, by `scale` and by the inverse covariances."""
    end = count
    for first in range(1, count, group):
        size = min(group, count - first)
        row = end
        for place in range(size):
            rest = scale * x[bundle, free[first + place]]
            for earlier in range(place):
                rest -= blocks[bundle, row + earlier] * x[bundle, free[first + earlier]]
            x[bundle, free[first + place]] = rest * blocks[bundle, row + place]
            row += place + 1
        end = row
        for place in range(size - 1, -1, -1):
            row -= place + 1
            value = x[bundle, free[first + place]] * blocks[bundle, row + place]
            x[bundle, free[first + place]] = value
            for earlier in range(place):
                x[bundle, free[first + earlier]] -= blocks[bundle, row + earlier] * value
