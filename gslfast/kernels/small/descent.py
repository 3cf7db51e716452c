"""Run damped Newton descents on a queue of problems. A lane takes the next problem as soon as its own ends.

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
MAX_MAGNITUDE = 1e6  # of |f·g|. The Hessian's condition is its square, so beyond this it misleads.
_LARGE_MAGNITUDE = 100.0  # beyond this, following a curved valley takes more than one row step
_MAX_ROW_STEPS = 3
_LEAST_DAMPING = 1e-15
_NEAR_DAMPING = 1e-4
_MAX_STEPS_WITHOUT_GAIN = 15


@kernel
def descend(
    queue: ws.Queue, work: ws.Workspace, width: Any, near: bool, max_iterations: int, halt: np.ndarray
) -> None:
    """Descend from every start of the queue, and overwrite it with its end point and outcome.

    With `near`, the starts are taken to be near their optima, and begin with full Newton steps. Another
    thread may set `halt[0]` to end all descents early. `step.py` explains `width`.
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
        accepted = _accept_trial(objective - state[ws.LEAST_OBJECTIVE], state)
        _copy_point_where(accepted, trial, current)
        state[ws.MAGNITUDE] = _magnitude(current, width)

        damping = _damping(state, work)
        row_pivot = step.factor_rows(p, current, damping, rows, width)
        step.factor_coupling(p, current, state[ws.EXACTNESS], rows, lower, width)
        step.assemble_columns(p, current, damping, lower, width)
        score_damping = minimum(state[ws.DAMPING], 0.1 * state[ws.DECREMENT]) * (1 - state[ws.PENALISED])
        relative_score_damping = step.regularise_columns(
            current.v, column_mass, score_damping, state[ws.PENALISED], lower, n * len(width), width
        )
        column_pivot = step.factor_columns(lower, n * len(width), m * len(width))
        state[ws.LEAST_PIVOT] = minimum(row_pivot, column_pivot)
        state[ws.DECREMENT], relative_decrement = _decrements(lower, row_mass, column_mass, width)
        step.step_columns(current.v, lower, rows, trial.v, width)
        step.step_rows(current.u, rows, trial.u, width)

        limit = 0 if halt[0] else max_iterations
        state[ws.ENDING] = _ending(state, relative_decrement, relative_score_damping, limit)
        for slot in range(LANES):
            ending = work.state[ws.ENDING, slot]
            if ending != RUNNING and work.state[ws.PROBLEM, slot] != ws.IDLE:
                # The last step to a regular minimum squares the error, and needs no checking.
                ws.unload(work, slot, ws.TRIAL if ending == REGULAR else ws.CURRENT, queue)


@subroutine
def _reset(state: np.ndarray, slot: int, near: bool) -> None:
    """Set the counters and the damping of lane `slot` for a new descent, with little damping if `near`."""
    state[ws.ITERATIONS, slot] = state[ws.STEPS_WITHOUT_GAIN, slot] = state[ws.MAGNITUDE, slot] = 0.0
    state[ws.DAMPING, slot] = state[ws.DECREMENT, slot] = _NEAR_DAMPING if near else 1.0
    state[ws.EXACTNESS, slot] = near
    state[ws.KL, slot] = np.inf


@subroutine
def _damping(state: Any, work: ws.Workspace) -> Damping:
    """Return the terms that the next step adds to each lane's Hessian, at its present level of damping."""
    level = state[ws.DAMPING]
    # This floor limits a step's change in log Q of a vanished cell to a share of the magnitude.
    magnitude = state[ws.MAGNITUDE] + 10
    floor = 1.5 * level / (magnitude * magnitude)
    return Damping(level, floor, vectors(work.row_mass), vectors(work.column_mass), vectors(work.ridge))


@subroutine
def _correct_rows(work: ws.Workspace, width: Any) -> Any:
    """Improve each row of the trial point by Newton steps of its own, and return the objective there."""
    p, kept, ridge = vectors(work.p), vectors(work.kept), vectors(work.ridge)
    by_row, state = vectors(work.row_objective), vectors(work.state)
    u, v, q = vectors(work.u), vectors(work.v), vectors(work.q)
    trial = Iterate(u[ws.TRIAL], v[ws.TRIAL], q[ws.TRIAL])
    corrected = Iterate(u[ws.CORRECTED], v[ws.TRIAL], q[ws.CORRECTED])
    rows = RowSystem(vectors(work.row_factor), vectors(work.row_solution))
    n, m = p.shape
    for x in range(n):
        by_row[x] = step.evaluate_row(p, kept, ridge, trial, x, width)
    objective = splat(0.0)
    is_stepping = state[ws.PROBLEM] > ws.IDLE
    for _ in range(_MAX_ROW_STEPS):
        step.factor_rows(p, trial, _damping(state, work), rows, width)
        step.step_rows(trial.u, rows, corrected.u, width)
        objective = splat(0.0)
        for x in range(n):
            after = step.evaluate_row(p, kept, ridge, corrected, x, width)
            better = is_stepping & (after <= by_row[x] + 1e-15 * abs(after))
            by_row[x] = where(better, after, by_row[x])
            objective += by_row[x]
            for i in range(1, len(width) + 1):
                trial.u[x, i] = where(better, corrected.u[x, i], trial.u[x, i])
            for y in range(m):
                trial.q[x, y] = where(better, corrected.q[x, y], trial.q[x, y])
        is_stepping &= state[ws.MAGNITUDE] > _LARGE_MAGNITUDE
        if not any_lane(is_stepping):
            break
    for y in range(m):
        objective += step.penalty(trial.v, y, ridge[n + y], width)
    return objective


@subroutine
def _accept_trial(kl: Any, state: Any) -> Any:
    """Return a mask of the lanes that accept their trial point, whose objective is `kl`.

    It also updates `state`: the objective, the counters, the damping, and the choice between the exact
    Hessian and Fisher scoring.
    """
    gain = state[ws.KL] - kl
    rounding = 2e-15 + 1e-17 * state[ws.MAGNITUDE]
    accepted = (gain > -rounding) | (state[ws.ITERATIONS] == 0)
    damping, decrement = state[ws.DAMPING], state[ws.DECREMENT]

    # Tying the damping to the decrement keeps the convergence quadratic.
    ceiling = decrement * minimum(1e9 * decrement, 3e3)
    eased = where(gain + rounding > 0.4 * decrement, minimum(0.25 * damping, ceiling), damping)
    raised = maximum(damping * state[ws.DAMPING_GROWTH], minimum(decrement, 1e-3))
    state[ws.DAMPING] = maximum(where(accepted, eased, raised), _LEAST_DAMPING)
    state[ws.DAMPING_GROWTH] = where(accepted, 4.0, 2 * state[ws.DAMPING_GROWTH])

    # Fisher scoring cannot be indefinite and is best while kl falls fast, as it does towards an exact fit.
    too_small_to_tell = (kl < EXACT_KL) & (state[ws.STEPS_WITHOUT_GAIN] < 4)
    fast = (gain > 0.5 * kl) & (state[ws.ITERATIONS] > 0)
    exactness = where(gain < 0.03 * kl, 1.0, where(fast, 0.0, state[ws.EXACTNESS]))
    exactness = where(too_small_to_tell, 0.0, exactness)
    state[ws.EXACTNESS] = where(accepted, exactness, state[ws.EXACTNESS])

    state[ws.STEPS_WITHOUT_GAIN] = where(gain > rounding, 0.0, state[ws.STEPS_WITHOUT_GAIN] + 1)
    state[ws.KL] = where(accepted, kl, state[ws.KL])
    state[ws.ITERATIONS] += 1
    return accepted


@subroutine
def _copy_point_where(mask: Any, source: Iterate, target: Iterate) -> None:
    """Copy the parameters and Q of `source` to `target`, in the lanes where `mask` is true."""
    _copy_where(mask, source.u, target.u)
    _copy_where(mask, source.v, target.v)
    _copy_where(mask, source.q, target.q)


@subroutine
def _copy_where(mask: Any, source: Any, target: Any) -> None:
    """Copy a matrix of vectors to `target`, in the lanes where `mask` is true."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = where(mask, source[i, j], target[i, j])


@subroutine
def _magnitude(point: Iterate, width: Any) -> Any:
    """Return an upper bound on |f(x)·g(y)| over all cells: the sum over dimensions of max |f| · max |g|."""
    magnitude = splat(0.0)
    for i in range(1, len(width)):
        largest_f = largest_g = splat(0.0)
        for x in range(len(point.u)):
            largest_f = maximum(largest_f, abs(point.u[x, i]))
        for y in range(len(point.v)):
            largest_g = maximum(largest_g, abs(point.v[y, i]))
        magnitude += largest_f * largest_g
    return magnitude


@subroutine
def _decrements(lower: Any, row_mass: Any, column_mass: Any, width: Any) -> tuple[Any, Any]:
    """Return the squared Newton decrement of the factored system, in a plain and a relative form.

    The relative form divides the part of each row and column by its mass, so that light ones count too.
    """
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
def _ending(state: Any, decrement: Any, score_damping: Any, max_iterations: int) -> Any:
    """Return each lane's code for how its descent ends at this point, or RUNNING if it goes on.

    `decrement` and `score_damping` are the relative forms.
    """
    pivot = state[ws.LEAST_PIVOT]
    damping = state[ws.DAMPING] + score_damping
    too_large = state[ws.MAGNITUDE] > where(state[ws.DECREMENT] < 1e-6, MAX_MAGNITUDE, 100 * MAX_MAGNITUDE)
    stalled = (state[ws.STEPS_WITHOUT_GAIN] >= _MAX_STEPS_WITHOUT_GAIN) | too_large
    # The pivots tell the curvature only if they are the true Hessian's, and not the damping's.
    stationary = (state[ws.EXACTNESS] == 1) & (decrement < 1e-14)
    flat = stationary & (pivot > 0) & (damping <= 1e-9) & (stalled | (decrement < 1e-21))
    flat |= (state[ws.KL] < EXACT_KL) & (decrement < 1e-24)
    regular = stationary & (pivot > maximum(1e3 * damping, 1e-6))
    saddle = stationary & (pivot < -1e-6)

    ending = where(state[ws.ITERATIONS] >= max_iterations, CUT_SHORT, RUNNING)
    ending = where(stalled, STALLED, ending)
    ending = where(flat, FLAT, ending)
    ending = where(regular, REGULAR, ending)
    return where(saddle, SADDLE, ending)
