"""Damped Newton descents, one after another."""

import numpy as np

from gslfast.kernels.general.objective import Counts, State, Structure, evaluate, second_order
from gslfast.kernels.general.system import System, eliminate, factorise, solve, solve_rows
from gslfast.kernels.jit import kernel, subroutine

# The columns of a descent's progress, from which a later call goes on. Fisher scoring has a damping and a
# last gain, and Newton's method has them in the next columns.
OBJECTIVE, GAIN, ENDING, ITERATIONS, EXACT, BLEND, DAMPING, _, LAST_GAIN, _, PROGRESS = range(11)
RUNNING, MINIMUM, SADDLE, STALLED = range(4)
SCRATCH_ROWS = 6  # each as long as a point

_STATIONARY = 1e-12  # the gradient, relative to the mass behind each parameter
# Far from the origin such a gradient can still leave a Pythagorean residual, which a few more steps remove.
_PYTHAGOREAN, _POLISHING_STEPS = 1e-10, 8
_FLAT = 1e-8  # a curvature, on the same scale
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e12
_NEWTON_BELOW = 1e-3  # Fisher scoring, which cannot be indefinite, until a step gains less than this
# Fisher scoring is far better in deep valleys, and far worse elsewhere. So slow descents keep trying both.
_SLOW, _TRY_EVERY = 16, 4  # iterations
_HALVINGS = 8
_ROW_STEPS = 3  # to return to the floor of a deep valley, before a step is halved


@kernel
def descend(
    model: Structure,
    tables: Counts,
    scales: np.ndarray,
    table_of_point: np.ndarray,
    points: np.ndarray,
    progress: np.ndarray,
    state: State,
    system: System,
    scratch: np.ndarray,
    iterations: int,
    halt: np.ndarray,
) -> None:
    """Move each point in place. `tables` and `scales` have a leading axis of tables."""
    for number in range(len(points)):
        t, point, own = table_of_point[number], points[number], progress[number]
        counts = Counts(tables.p[t], tables.offset[t], tables.row_ridge[t], tables.column_ridge[t])
        own[OBJECTIVE] = before = evaluate(model, counts, state, point, scratch[0])
        steepness = np.inf
        for iteration in range(iterations + 1):
            earlier, steepness, size = steepness, _steepness(scratch[0], scales[t]), _size(model, state)
            if steepness < _STATIONARY * (size if steepness > 0.3 * earlier else 1):
                is_minimum = _factored(
                    model, counts, state, system, point, scales[t], _FLAT * size**2, 0.0, 1
                )
                own[ENDING] = MINIMUM if is_minimum else SADDLE
                if is_minimum:
                    own[OBJECTIVE] = _polish(
                        model, counts, state, system, point, scales[t], own, scratch, size
                    )
                break
            if iteration == iterations or halt[0]:
                break
            exact = _is_exact_next(own)
            damping = own[DAMPING + exact]
            if damping < _FLAT and steepness < 0.05 * earlier:
                damping = min(10 * damping, _FLAT)  # less only lets rounding move the point along the gauge
            while damping < _MOST_DAMPING and not _factored(
                model, counts, state, system, point, scales[t], damping, own[BLEND], exact
            ):
                damping = max(4 * damping, min(steepness, 1.0) * exact)
            if not damping < _MOST_DAMPING:
                own[ENDING] = STALLED
                break
            objective, length = _step(model, counts, state, system, point, own[OBJECTIVE], scratch, size)
            eased = max(min(0.2 * damping, max(steepness, _FLAT)), _LEAST_DAMPING)
            _record(
                own,
                exact,
                objective,
                eased if length == 1 else damping if length == 0.5 else damping / length,
            )
        own[GAIN] = before - own[OBJECTIVE]


@subroutine
def _polish(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    scale: np.ndarray,
    progress: np.ndarray,
    scratch: np.ndarray,
    size: float,
) -> float:
    """Step on from a minimum to the stationary point with the least radial slope, and give its objective."""
    gradient, moving = scratch[0], scratch[5]
    least, damping = _radial_slope(gradient, point), progress[DAMPING + 1]
    kept = objective = float(progress[OBJECTIVE])
    _move(point, point, 0.0, moving)
    for _ in range(_POLISHING_STEPS):
        if least < _PYTHAGOREAN:
            break
        if not _factored(model, counts, state, system, moving, scale, damping, 0.0, 1):
            damping *= 4
            continue
        objective, _length = _step(model, counts, state, system, moving, objective, scratch, size)
        slope, damping = _radial_slope(gradient, moving), 0.2 * damping
        if slope < least and _steepness(gradient, scale) < _STATIONARY * size:
            least, kept = slope, objective
            _move(moving, moving, 0.0, point)
    return kept


@subroutine
def _is_exact_next(progress: np.ndarray) -> int:
    if progress[ITERATIONS] < _SLOW or not progress[EXACT]:
        return int(progress[EXACT])
    return int(
        (progress[LAST_GAIN + 1] + 1e-14 > progress[LAST_GAIN]) != (progress[ITERATIONS] % _TRY_EVERY == 0)
    )


@subroutine
def _record(progress: np.ndarray, exact: int, objective: float, damping: float) -> None:
    gain = progress[OBJECTIVE] - objective
    progress[OBJECTIVE], progress[LAST_GAIN + exact], progress[DAMPING + exact] = objective, gain, damping
    progress[ITERATIONS] += 1
    progress[BLEND] = 0.3 * progress[BLEND] if progress[BLEND] > 0.01 else 0.0
    if not progress[EXACT] and gain < _NEWTON_BELOW:
        progress[EXACT], progress[BLEND], progress[DAMPING + 1] = 1.0, 0.0, damping


@subroutine
def _factored(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    scale: np.ndarray,
    damping: float,
    blend: float,
    exact: int,
) -> bool:
    return eliminate(model, counts, state, system, point, scale, damping, blend, float(exact)) and factorise(
        model, system
    )


@subroutine
def _step(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    before: float,
    scratch: np.ndarray,
    size: float,
) -> tuple[float, float]:
    """The new objective, and the step's length. Leaves the point evaluated, its gradient in `scratch[0]`."""
    gradient, step, bend, trial = scratch[0], scratch[1], scratch[2], scratch[3]
    length, rounding = 1.0, 4e-15 * size**2
    solve(model, system, gradient, step)
    _move(point, step, 1.0, trial)
    objective = _corrected(model, counts, state, system, scratch, rounding)
    if not objective <= before + rounding:
        # Follow a parabola, along which the other parameters make up for the product of the scores' moves.
        evaluate(model, counts, state, point, gradient)
        _move(point, step, 1.0, trial)
        second_order(model, counts, state, point, trial, gradient)
        solve(model, system, gradient, bend)
        for _ in range(_HALVINGS):
            _move(point, step, length, trial)
            _move(trial, bend, length * length, trial)
            objective = _corrected(model, counts, state, system, scratch, rounding)
            for _ in range(_ROW_STEPS):
                if objective <= before + rounding or not objective < before + 1:
                    break
                solve_rows(model, counts, state, system, gradient, scratch[4])
                _move(trial, scratch[4], 1.0, trial)
                objective = evaluate(model, counts, state, trial, gradient)
            if objective <= before + rounding:
                break
            length *= 0.5
    if objective <= before + rounding:
        _move(trial, step, 0.0, point)
    else:
        objective = evaluate(model, counts, state, point, gradient)
    return objective, length


@subroutine
def _corrected(
    model: Structure, counts: Counts, state: State, system: System, scratch: np.ndarray, rounding: float
) -> float:
    """The objective at the trial point, after a second step with the same matrix, if that helps."""
    gradient, trial, further = scratch[0], scratch[3], scratch[4]
    plain = evaluate(model, counts, state, trial, gradient)
    solve(model, system, gradient, further)
    _move(trial, further, 1.0, further)
    objective = evaluate(model, counts, state, further, gradient)
    if not objective <= plain + rounding:
        return evaluate(model, counts, state, trial, gradient)
    _move(further, further, 0.0, trial)
    return objective


@subroutine
def _move(source: np.ndarray, step: np.ndarray, length: float, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i] - length * step[i] if length else source[i]


@subroutine
def _steepness(gradient: np.ndarray, scale: np.ndarray) -> float:
    steepest = 0.0
    for i in range(len(gradient)):
        steepness = abs(gradient[i]) / scale[i]
        steepest = max(steepest, steepness) if steepness < np.inf else np.inf
    return steepest


@subroutine
def _radial_slope(gradient: np.ndarray, point: np.ndarray) -> float:
    """How fast the objective changes as all parameters grow in proportion."""
    slope = 0.0
    for i in range(len(point)):
        slope += gradient[i] * point[i]
    return abs(slope)


@subroutine
def _size(model: Structure, state: State) -> float:
    """Rounding errors grow with the scores."""
    largest = 0.0
    for x in range(len(state.u)):
        for d in range(model.scores, model.scores + model.k):
            largest = max(largest, abs(state.u[x, d]))
    return 1 + min(largest, 100.0)
