"""L-BFGS descents from a queue of starts, one after another."""

import math
from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.jit import inlined, kernel, subroutine
from gslfast.kernels.lanes import lane_max, lane_sum, maximum, where, wide_vectors, zero_like
from gslfast.kernels.lbfgs.cells import Scratch, Tables
from gslfast.kernels.lbfgs.history import combine, dot, find_direction, remember, scale, spare_point
from gslfast.kernels.lbfgs.passes import assist, run_pass
from gslfast.kernels.lbfgs.preconditioner import factor_blocks, is_stale, prepare_blocks
from gslfast.kernels.lbfgs.scores import balance, project
from gslfast.kernels.lbfgs.workspace import (
    ANCHOR,
    COLUMNS,
    DIRECTION,
    END,
    FEATURES,
    FIRST,
    GRADIENT,
    MASS,
    PAIRS,
    POINT,
    RIDGE,
    ROWS,
    TRIAL,
    TRIAL_GRADIENT,
    Lines,
    Slots,
    Workspace,
)

# How a descent ends.
RUNNING = 0
SETTLED = 1  # its gains and its residuals are within their limits
STALLED = 2  # this precision can tell no lower point

# The fields of `Workspace.state`. The first four are a descent's outcome.
OBJECTIVE, PENALTY, ITERATIONS, ENDING = range(4)
_TRIAL_OBJECTIVE, _TRIAL_PENALTY, _GAIN, _EARLIER_GAIN = range(4, 8)
_ROUNDING, _DAMPING, _REMEMBERED, _BLOCKS_DUE = range(8, 12)
OUTCOMES, STATE_FIELDS = 4, 12

_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_TRIALS = 10
_UNKNOWN_GAIN = 1e300  # below infinity, so that a descent which asks nothing of its gains can end at once
# A point whose scores are so large that rounding moves a logit by more has no known objective.
_LARGEST_LOGIT_ERROR = 2e-3
# A step is rejected when a fitted cell near 0 grows faster than the preconditioner predicts. So each
# rejection brings the next blocks nearer and raises their damping, which then falls back over 20 steps.
_LEAST_DAMPING, _MOST_DAMPING = 0.3, 100.0
_DAMPING_RISE = 1.25
_DAMPING_FALL = _DAMPING_RISE ** (-1 / 20)
_LEAST_BLOCK_AGE = 3  # in steps
_BLOCK_AGE_PER_PASS = 8  # the most steps that stale blocks serve, for each pass that new ones cost


class Queue(NamedTuple):
    """Starts, each of which is overwritten with where its descent ends."""

    table: np.ndarray  # (starts,)
    points: np.ndarray  # (starts, bundles, slots, 16)
    steps: np.ndarray  # (starts,): the most that this call may take
    least_gain: np.ndarray  # (starts,): a descent has settled if its last two steps each gained less
    outcomes: np.ndarray  # (starts, OUTCOMES)
    trace: np.ndarray  # (starts, steps, 2): the objective and the penalty at each step, while there is room


class Settings(NamedTuple):
    """What holds for all the descents of a queue."""

    tolerance: float  # of the residuals
    epsilon: float  # of the precision
    always_balances: bool  # a ridge and the residuals need the gauge at every step; otherwise it only drifts
    has_blocks: bool  # whether the workspace holds blocks for the queue's one start, from another precision
    goes_on: bool  # whether the workspace holds the queue's one descent, as an earlier call left it


@kernel
def descend(
    tables: Tables,
    lines: Lines,
    slots: Slots,
    queue: Queue,
    settings: Settings,
    work: Workspace,
    scratch: Scratch,
    thread: int,
    halt: np.ndarray,
) -> None:
    """Descend from every start of the queue, or assist that on any thread but 0. `halt[0]` ends all early."""
    if thread:
        assist(tables, slots, work, scratch, thread)
        return
    points, state = wide_vectors(work.points), work.state
    for start in range(len(queue.table)):
        table = queue.table[start]
        fields, null = wide_vectors(lines.fields)[table], wide_vectors(lines.null)[table]
        if not settings.goes_on:
            state[ITERATIONS] = state[_REMEMBERED] = state[_BLOCKS_DUE] = state[_ROUNDING] = 0
            state[_GAIN] = state[_EARLIER_GAIN] = _UNKNOWN_GAIN
            state[_DAMPING] = _LEAST_DAMPING
            scale(wide_vectors(queue.points)[start], 1.0, points[TRIAL])
            features = wide_vectors(lines.features)[table]
            for side in range(2):
                project(fields, features, slots, side, False, points[TRIAL], points[POINT])
            _evaluate(tables, lines, table, slots, settings, work, scratch)
            _accept(work)
            if settings.has_blocks:
                scale(points[POINT], 1.0, points[ANCHOR])
                state[_ROUNDING] = settings.epsilon * _size_of_logits(work)
        state[ENDING], has_moved = RUNNING, True
        for step in range(queue.steps[start] + 1):
            if step < queue.trace.shape[1]:
                queue.trace[start, step, 0], queue.trace[start, step, 1] = state[OBJECTIVE], state[PENALTY]
            # Rounding the point costs about the square of the rounding of its objective.
            least_gain = max(queue.least_gain[start], state[_ROUNDING] * state[_ROUNDING])
            is_slow = not has_moved or max(state[_GAIN], state[_EARLIER_GAIN]) < least_gain
            if is_slow and _largest_residual(fields, null, slots, points) <= settings.tolerance:
                state[ENDING] = SETTLED
            elif not has_moved:
                state[ENDING] = STALLED
            if state[ENDING] != RUNNING or step == queue.steps[start] or halt[0]:
                break
            is_finite = state[OBJECTIVE] < np.inf
            has_moved = is_finite and _step(tables, lines, table, slots, settings, work, scratch)
        scale(points[POINT], 1.0, wide_vectors(queue.points)[start])
        for field in range(OUTCOMES):
            queue.outcomes[start, field] = state[field]


@inlined
def _step(
    tables: Tables,
    lines: Lines,
    table: int,
    slots: Slots,
    settings: Settings,
    work: Workspace,
    scratch: Scratch,
) -> bool:
    """Move to a lower point, and return whether this precision could tell one."""
    fields = wide_vectors(lines.fields)[table]
    features = wide_vectors(lines.features)[table]
    state = work.state
    needs_blocks = state[ITERATIONS] == 0 and not settings.has_blocks
    if not needs_blocks and state[ITERATIONS] >= state[_BLOCKS_DUE]:
        state[_BLOCKS_DUE] += _LEAST_BLOCK_AGE
        needs_blocks = is_stale(fields, slots, work)
    for _ in range(2):
        if needs_blocks:
            prepare_blocks(fields, slots, work)
            run_pass(tables, table, True, slots, work, scratch)
            factor_blocks(fields, slots, work, state[_DAMPING], 10 * settings.epsilon)
            state[_BLOCKS_DUE] = state[ITERATIONS] + _block_age(slots, work)
            state[_ROUNDING] = settings.epsilon * _size_of_logits(work)
        find_direction(fields, features, slots, work, int(state[_REMEMBERED]))
        if _search_line(tables, lines, table, slots, settings, work, scratch):
            state[ITERATIONS] += 1
            state[_DAMPING] = max(_LEAST_DAMPING, state[_DAMPING] * _DAMPING_FALL)
            return True
        state[_REMEMBERED], needs_blocks = 0, True
    return False


@inlined
def _block_age(slots: Slots, work: Workspace) -> float:
    """Return how many steps new blocks must serve: more as the descent goes on, and the more they cost."""
    pairs = slots.sides[ROWS, PAIRS] + slots.sides[COLUMNS, PAIRS]
    passes = max(pairs / (3 * work.points.shape[2] + 17), 2.0)
    least, most = _LEAST_BLOCK_AGE + passes / 2 - 1, _BLOCK_AGE_PER_PASS * passes
    return math.floor(min(max(work.state[ITERATIONS] / 2, least), most))


@inlined
def _size_of_logits(work: Workspace) -> float:
    """Return 1 plus the typical size of the terms of θ, with which all rounding errors grow."""
    size = 1.0
    for slot in range(work.variances.shape[1]):
        size += math.sqrt(work.variances[ROWS, slot] * work.variances[COLUMNS, slot])
    return size


@inlined
def _search_line(
    tables: Tables,
    lines: Lines,
    table: int,
    slots: Slots,
    settings: Settings,
    work: Workspace,
    scratch: Scratch,
) -> bool:
    """Shorten the step along the direction until it lowers the objective, and take it if it does."""
    points, state = wide_vectors(work.points), work.state
    first_slope, length = dot(points[DIRECTION], points[GRADIENT]), 1.0
    if not first_slope < 0:
        return False
    rounding = max(state[_ROUNDING], 1e-14)
    for trial in range(_TRIALS):
        combine(points[POINT], length, points[DIRECTION], points[TRIAL])
        _evaluate(tables, lines, table, slots, settings, work, scratch)
        change, promised = state[_TRIAL_OBJECTIVE] - state[OBJECTIVE], length * first_slope
        # Where the change drowns in rounding, the slopes at both ends still tell it.
        by_slopes = (promised + length * dot(points[DIRECTION], points[TRIAL_GRADIENT])) / 2
        if change < 2 * rounding and abs(change - by_slopes) < 2 * rounding:
            change = by_slopes
        if change <= _SUFFICIENT_DECREASE * promised:
            state[_REMEMBERED] += remember(work, int(state[_REMEMBERED]), length)
            state[_EARLIER_GAIN], state[_GAIN] = state[_GAIN], -change
            _accept(work)
            return True
        state[_BLOCKS_DUE] -= (state[_BLOCKS_DUE] - state[ITERATIONS]) // 3
        state[_DAMPING] = min(_MOST_DAMPING, state[_DAMPING] * _DAMPING_RISE)
        # A few exploding cells can put the lowest point of a parabola far too near.
        lowest, least = -promised / (2 * (change - promised)), 0.1 if trial else 0.3
        length *= lowest if lowest > least else least
    return False


@subroutine
def _evaluate(
    tables: Tables,
    lines: Lines,
    table: int,
    slots: Slots,
    settings: Settings,
    work: Workspace,
    scratch: Scratch,
) -> None:
    """Find the objective, up to a constant, and the penalty and the gradient at the trial point."""
    points, fields, state = wide_vectors(work.points), wide_vectors(lines.fields)[table], work.state
    x, gradient = points[TRIAL], points[TRIAL_GRADIENT]
    if settings.always_balances or state[ITERATIONS] + 1 >= state[_BLOCKS_DUE]:
        balance(fields, wide_vectors(lines.regression)[table], slots, 10 * settings.epsilon, x)
    loss, penalty = run_pass(tables, table, False, slots, work, scratch), 0.0
    largest = zero_like(x[0, 0])
    for bundle in range(len(x)):
        squares = left_out = zero_like(x[0, 0])
        for slot in range(x.shape[1]):
            value, slope = x[bundle, slot], gradient[bundle, slot]
            if slots.first_score <= slot < slots.end_score:
                left_out += 0.5 * slope * value  # the rows and the columns each count f·g once
                gradient[bundle, slot] = slope + fields[bundle, RIDGE] * value
                squares += fields[bundle, RIDGE] * value * value
                largest = maximum(largest, value * value)
            else:
                left_out += slope * value
        # The pass leaves out Σ residual · θ, which follows from the gradient.
        loss += lane_sum(left_out)
        penalty += 0.5 * lane_sum(squares)
    if not lane_max(largest) * settings.epsilon < _LARGEST_LOGIT_ERROR:
        loss = np.inf
    spare = points[spare_point(work, int(state[_REMEMBERED]))]
    for side in range(2):
        project(fields, wide_vectors(lines.features)[table], slots, side, True, gradient, spare)
    state[_TRIAL_OBJECTIVE], state[_TRIAL_PENALTY] = loss + penalty, penalty


@inlined
def _accept(work: Workspace) -> None:
    """Make the trial point the current one."""
    points, state = wide_vectors(work.points), work.state
    scale(points[TRIAL], 1.0, points[POINT])
    scale(points[TRIAL_GRADIENT], 1.0, points[GRADIENT])
    state[OBJECTIVE], state[PENALTY] = state[_TRIAL_OBJECTIVE], state[_TRIAL_PENALTY]


@inlined
def _largest_residual(fields: Any, null: Any, slots: Slots, points: Any) -> float:
    """Bound the stationarity residual, along any axes of the scores, and the Pythagorean one."""
    of_lines = of_features = pythagorean = zero_like(fields[0, 0])
    for side in range(2):
        for bundle in range(slots.sides[side, FIRST], slots.sides[side, END]):
            of_scores = of_others = zero_like(of_lines)
            for slot in range(points.shape[2]):
                value, slope = points[POINT, bundle, slot], points[GRADIENT, bundle, slot]
                if slots.first_score <= slot < slots.end_score:
                    of_scores += slope * slope
                    pythagorean += 0.5 * slope * value
                else:
                    of_others += slope * slope
                    pythagorean += slope * (value - null[bundle, slot])
            of_lines = maximum(of_lines, of_scores + of_others)
            if slots.sides[side, FEATURES]:
                of_features += where(fields[bundle, MASS] > 0, of_scores / fields[bundle, MASS], 0)
    return math.sqrt(max(lane_max(of_lines), lane_sum(of_features))) + abs(lane_sum(pythagorean))
