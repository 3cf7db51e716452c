"""Damped Newton descent for a queue of problems. A lane takes the next problem as soon as its own ends.

After each joint step the rows take a Newton step of their own before the point is judged. That follows the
curved valleys of a bilinear model, where plain Newton steps need thousands of iterations.
"""

from typing import Any

import numpy as np

from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, any_lane, maximum, minimum, splat, vectors, where
from gslfast.kernels.small import step
from gslfast.kernels.small import workspace as ws
from gslfast.kernels.small.step import Damping, Iterate, RowSystem

# How a descent ends.
RUNNING = 0
REGULAR = 1  # stationary, with a clearly definite Hessian
FLAT = 2  # stationary, with a Hessian that is definite or singular to rounding
SADDLE = 3
STALLED = 4  # no progress that float64 can resolve
CUT_SHORT = 5  # by `max_iterations` or `halt`

EXACT_KL = 1e-14  # the running objective cannot tell a smaller kl from 0
MAX_DEPTH = 1e6  # of |f·g|. The Hessian's condition is its square, so beyond this it misleads.
_DEEP = 100.0  # from this depth on, a valley needs more than one row step
_DEEP_ROW_STEPS = 3
_LEAST_DAMPING = 1e-15
_NEAR_DAMPING = 1e-4
_MAX_QUIET_STEPS = 15


@kernel
def descend(
    queue: ws.Queue, work: ws.Workspace, width: Any, near: bool, max_iterations: int, halt: np.ndarray
) -> None:
    """Solve every problem of the queue. Another thread may set `halt[0]` to end them all early.

    Starts that are `near` their optima begin with full Newton steps.
    """
    p, state, lower = vectors(work.p), vectors(work.state), vectors(work.lower)
    u, v, q = vectors(work.u), vectors(work.v), vectors(work.q)
    current = Iterate(u[ws.CURRENT], v[ws.CURRENT], q[ws.CURRENT])
    trial = Iterate(u[ws.TRIAL], v[ws.TRIAL], q[ws.TRIAL])
    rows = RowSystem(vectors(work.row_factor), vectors(work.row_solution))
    row_mass, column_mass = vectors(work.row_mass), vectors(work.column_mass)
    n, m = p.shape

    waiting = 0
    while True:
        for slot in range(LANES):
            if work.state[ws.PROBLEM, slot] == ws.IDLE and waiting < len(queue.table):
                ws.load(queue, waiting, work, slot)
                _reset(work.state, slot, near)
                waiting += 1
        if not any_lane(state[ws.PROBLEM] > ws.IDLE):
            return

        objective = _correct_rows(work, width)
        _move(_judge(objective - state[ws.FLOOR], state), trial, current)
        state[ws.DEPTH] = _depth(current, width)

        damping = _damping(state, work)
        row_pivot = step.factor_rows(p, current, damping, rows, width)
        step.couple(p, current, state[ws.EXACTNESS], rows, lower, width)
        step.assemble_columns(p, current, damping, lower, width)
        hold = minimum(state[ws.DAMPING], 0.1 * state[ws.DECREMENT]) * (1 - state[ws.PENALISED])
        hold = step.regularise_columns(
            current.v, column_mass, hold, state[ws.PENALISED], lower, n * len(width), width
        )
        column_pivot = step.factor_columns(lower, n * len(width), m * len(width))
        state[ws.LEAST_PIVOT] = minimum(row_pivot, column_pivot)
        state[ws.DECREMENT], relative_decrement = _decrements(lower, row_mass, column_mass, width)
        step.step_columns(current.v, lower, rows, trial.v, width)
        step.step_rows(current.u, rows, trial.u, width)

        state[ws.ENDING] = _ending(state, relative_decrement, hold, 0 if halt[0] else max_iterations)
        for slot in range(LANES):
            ending = work.state[ws.ENDING, slot]
            if ending != RUNNING and work.state[ws.PROBLEM, slot] != ws.IDLE:
                # The last step to a regular minimum squares the error, and needs no checking.
                ws.unload(work, slot, ws.TRIAL if ending == REGULAR else ws.CURRENT, queue)


@subroutine
def _reset(state: np.ndarray, slot: int, near: bool) -> None:
    state[ws.ITERATIONS, slot] = state[ws.QUIET_STEPS, slot] = state[ws.DEPTH, slot] = 0.0
    state[ws.DAMPING, slot] = state[ws.DECREMENT, slot] = _NEAR_DAMPING if near else 1.0
    state[ws.EXACTNESS, slot] = near
    state[ws.KL, slot] = np.inf


@subroutine
def _damping(state: Any, work: ws.Workspace) -> Damping:
    # This floor lets log Q of a vanished cell change by a share of the depth, and not leap to the limit.
    level, depth = state[ws.DAMPING], state[ws.DEPTH] + 10
    return Damping(
        level,
        1.5 * level / (depth * depth),
        vectors(work.row_mass),
        vectors(work.column_mass),
        vectors(work.ridge),
    )


@subroutine
def _correct_rows(work: ws.Workspace, width: Any) -> Any:
    """Improve each row of the trial point by Newton steps of its own, and return the objective there."""
    p, kept, by_row, state = (
        vectors(work.p),
        vectors(work.kept),
        vectors(work.row_objective),
        vectors(work.state),
    )
    u, v, q = vectors(work.u), vectors(work.v), vectors(work.q)
    trial = Iterate(u[ws.TRIAL], v[ws.TRIAL], q[ws.TRIAL])
    corrected = Iterate(u[ws.CORRECTED], v[ws.TRIAL], q[ws.CORRECTED])
    rows = RowSystem(vectors(work.row_factor), vectors(work.row_solution))
    (n, m), ridge = p.shape, vectors(work.ridge)
    for x in range(n):
        by_row[x] = step.evaluate_row(p, kept, ridge, trial, x, width)
    objective = splat(0.0)
    due = state[ws.PROBLEM] > ws.IDLE
    for _ in range(_DEEP_ROW_STEPS):
        step.factor_rows(p, trial, _damping(state, work), rows, width)
        step.step_rows(trial.u, rows, corrected.u, width)
        objective = splat(0.0)
        for x in range(n):
            after = step.evaluate_row(p, kept, ridge, corrected, x, width)
            better = due & (after <= by_row[x] + 1e-15 * abs(after))
            by_row[x] = where(better, after, by_row[x])
            objective += by_row[x]
            for i in range(1, len(width) + 1):
                trial.u[x, i] = where(better, corrected.u[x, i], trial.u[x, i])
            for y in range(m):
                trial.q[x, y] = where(better, corrected.q[x, y], trial.q[x, y])
        due &= state[ws.DEPTH] > _DEEP
        if not any_lane(due):
            break
    for y in range(m):
        objective += step.penalty(trial.v, y, ridge[n + y], width)
    return objective


@subroutine
def _judge(kl: Any, state: Any) -> Any:
    """Decide which lanes accept their trial point, and adapt the damping. Returns that mask."""
    gain = state[ws.KL] - kl
    rounding = 2e-15 + 1e-17 * state[ws.DEPTH]
    accepted = (gain > -rounding) | (state[ws.ITERATIONS] == 0)
    damping, decrement = state[ws.DAMPING], state[ws.DECREMENT]

    # Tying the damping to the decrement keeps the convergence quadratic.
    ceiling = decrement * minimum(1e9 * decrement, 3e3)
    eased = where(gain + rounding > 0.4 * decrement, minimum(0.25 * damping, ceiling), damping)
    raised = maximum(damping * state[ws.DAMPING_GROWTH], minimum(decrement, 1e-3))
    state[ws.DAMPING] = maximum(where(accepted, eased, raised), _LEAST_DAMPING)
    state[ws.DAMPING_GROWTH] = where(accepted, 4.0, 2 * state[ws.DAMPING_GROWTH])
    # Fisher scoring cannot be indefinite and is best while kl falls fast, as it does towards an exact fit.
    too_small_to_tell = (kl < EXACT_KL) & (state[ws.QUIET_STEPS] < 4)
    fast = (gain > 0.5 * kl) & (state[ws.ITERATIONS] > 0)
    exactness = where(gain < 0.03 * kl, 1.0, where(fast, 0.0, state[ws.EXACTNESS]))
    state[ws.EXACTNESS] = where(accepted, where(too_small_to_tell, 0.0, exactness), state[ws.EXACTNESS])
    state[ws.QUIET_STEPS] = where(gain > rounding, 0.0, state[ws.QUIET_STEPS] + 1)
    state[ws.KL] = where(accepted, kl, state[ws.KL])
    state[ws.ITERATIONS] += 1
    return accepted


@subroutine
def _move(mask: Any, source: Iterate, target: Iterate) -> None:
    _copy_where(mask, source.u, target.u)
    _copy_where(mask, source.v, target.v)
    _copy_where(mask, source.q, target.q)


@subroutine
def _copy_where(mask: Any, source: Any, target: Any) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = where(mask, source[i, j], target[i, j])


@subroutine
def _depth(point: Iterate, width: Any) -> Any:
    """A bound on |f·g|."""
    depth = splat(0.0)
    for i in range(1, len(width)):
        largest_f = largest_g = splat(0.0)
        for x in range(len(point.u)):
            largest_f = maximum(largest_f, abs(point.u[x, i]))
        for y in range(len(point.v)):
            largest_g = maximum(largest_g, abs(point.v[y, i]))
        depth += largest_f * largest_g
    return depth


@subroutine
def _decrements(lower: Any, row_mass: Any, column_mass: Any, width: Any) -> tuple[Any, Any]:
    """The Newton decrement, plain and with each row and column relative to its mass, so light ones count."""
    n, m, d = len(row_mass), len(column_mass), len(width)
    plain = relative = splat(0.0)
    for block in range(n + m):
        part = splat(0.0)
        for i in range(d):
            part += lower[m * d, block * d + i] * lower[m * d, block * d + i]
        plain += part
        relative += part / (row_mass[block] if block < n else column_mass[block - n])
    return plain, relative


@subroutine
def _ending(state: Any, decrement: Any, hold: Any, max_iterations: int) -> Any:
    pivot, damping = state[ws.LEAST_PIVOT], state[ws.DAMPING] + hold
    too_deep = state[ws.DEPTH] > where(state[ws.DECREMENT] < 1e-6, MAX_DEPTH, 100 * MAX_DEPTH)
    stalled = (state[ws.QUIET_STEPS] >= _MAX_QUIET_STEPS) | too_deep
    # The pivots tell the curvature only if they are the true Hessian's, and not the damping's.
    stationary = (state[ws.EXACTNESS] == 1) & (decrement < 1e-14)
    flat = stationary & (pivot > 0) & (damping <= 1e-9) & (stalled | (decrement < 1e-21))

    ending = where(state[ws.ITERATIONS] >= max_iterations, CUT_SHORT, RUNNING)
    ending = where(stalled, STALLED, ending)
    flat |= (state[ws.KL] < EXACT_KL) & (decrement < 1e-24)
    ending = where(flat, FLAT, ending)
    ending = where(stationary & (pivot > maximum(1e3 * damping, 1e-6)), REGULAR, ending)
    return where(stationary & (pivot < -1e-6), SADDLE, ending)
