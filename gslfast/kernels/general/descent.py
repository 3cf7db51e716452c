"""Run damped Newton descents, one after another.

A descent begins with Gauss-Newton steps and goes on with exact ones. Each kind has a damping of its own.
"""

import numpy as np

from gslfast.kernels.general.objective import Counts, State, Structure, evaluate, least_loss, second_order
from gslfast.kernels.general.system import Curvature, System, factorise, solve, solve_rows
from gslfast.kernels.jit import kernel, subroutine

# The columns of a descent's progress, from which a later call goes on.
OBJECTIVE = 0
GAIN = 1  # of the last call
ENDING = 2
ITERATIONS = 3
IS_NEAR = 4  # whether exact steps have begun
BLEND = 5  # as in `Curvature`
DAMPING = 6  # of Gauss-Newton steps, with that of exact steps in the next column
LAST_GAIN = 8  # likewise
PROGRESS_COLUMNS = 10

RUNNING, MINIMUM, SADDLE, STALLED = range(4)

# The rows of the scratch space, each as long as a point.
_GRADIENT, _STEP, _ACCELERATION, _TRIAL, _CORRECTION, SCRATCH_ROWS = range(6)

_STATIONARY = 1e-12  # the largest gradient at a minimum, relative to the mass behind each parameter
_RADIAL = 1e-10  # the largest slope along the point itself, which is about the Pythagorean residual
_PATIENCE = 24  # iterations at a minimum, after which a larger slope than that is taken for rounding
_FLAT = 1e-8  # a curvature, relative to the mass
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e12
_NEAR_GAIN = 1e-3  # exact steps begin once a step gains less
# Gauss-Newton steps are far better in deep valleys and far worse elsewhere, so slow descents try both kinds.
_SLOW_ITERATIONS, _TRY_OTHER_EVERY = 16, 4
_HALVINGS = 8
_ROW_STEPS = 3  # to return to the floor of a deep valley, before a step is halved


@kernel
def descend(
    model: Structure,
    tables: Counts,
    masses: np.ndarray,
    table_of_point: np.ndarray,
    points: np.ndarray,
    progress: np.ndarray,
    state: State,
    system: System,
    scratch: np.ndarray,
    iterations: int,
    halt: np.ndarray,
) -> None:
    """Take up to `iterations` damped Newton steps from each point, in place, and update its `progress`.

    A descent ends sooner if it is stationary, if it stalls, or if another thread sets `halt[0]`.
    """
    gradient = scratch[_GRADIENT]
    for number in range(len(points)):
        t = table_of_point[number]
        point, own = points[number], progress[number]
        counts = Counts(
            tables.p[t], tables.offset[t], tables.row_ridge[t], tables.column_ridge[t], tables.dispersion[t]
        )
        initial = evaluate(model, counts, state, point, gradient)
        objective = initial
        gradient_norm = np.inf
        stationary_iterations = 0
        for iteration in range(iterations + 1):
            earlier_norm = gradient_norm
            gradient_norm = _gradient_norm(gradient, masses[t])
            rounding = _rounding_factor(model, state)
            if gradient_norm < _STATIONARY * rounding:
                stationary_iterations += 1
                if _radial_slope(gradient, point) < _RADIAL or stationary_iterations > _PATIENCE:
                    test = Curvature(_FLAT * rounding**2, 0.0, 1.0)
                    is_minimum = factorise(model, counts, state, system, point, masses[t], test)
                    own[ENDING] = MINIMUM if is_minimum else SADDLE
                    break
            if iteration == iterations or halt[0]:
                break

            exact = _is_exact_next(own)
            damping = own[DAMPING + exact]
            if damping < _FLAT and gradient_norm < 0.05 * earlier_norm:
                damping = min(10 * damping, _FLAT)  # less only lets rounding move the point along the gauge
            while damping < _MOST_DAMPING:
                curvature = Curvature(damping, own[BLEND], float(exact))
                if factorise(model, counts, state, system, point, masses[t], curvature):
                    break
                damping *= 4
                if exact:
                    damping = max(damping, min(gradient_norm, 1.0))
            if not damping < _MOST_DAMPING:
                own[ENDING] = STALLED
                break
            new_objective, length = _line_search(
                model, counts, state, system, point, objective, scratch, rounding
            )
            damping = _next_damping(damping, length, gradient_norm)
            _record(own, exact, objective - new_objective, damping)
            objective = new_objective
        own[OBJECTIVE] = objective - least_loss(counts)
        own[GAIN] = initial - objective


@subroutine
def _is_exact_next(progress: np.ndarray) -> int:
    """Return 1 if the next step is to use the exact Hessian, and 0 for a Gauss-Newton step."""
    if not progress[IS_NEAR]:
        return 0
    if progress[ITERATIONS] < _SLOW_ITERATIONS:
        return 1
    exact_gained_more = progress[LAST_GAIN + 1] + 1e-14 > progress[LAST_GAIN]
    if progress[ITERATIONS] % _TRY_OTHER_EVERY == 0:
        return int(not exact_gained_more)
    return int(exact_gained_more)


@subroutine
def _next_damping(damping: float, length: float, gradient_norm: float) -> float:
    """Ease the damping after a full step, keep it after a halved one, and raise it after a shorter one."""
    if length == 1:
        return max(min(0.2 * damping, max(gradient_norm, _FLAT)), _LEAST_DAMPING)
    if length == 0.5:
        return damping
    return damping / length


@subroutine
def _record(progress: np.ndarray, exact: int, gain: float, damping: float) -> None:
    """Add an iteration, its gain and its damping to `progress`, and allow exact steps after a small gain."""
    progress[ITERATIONS] += 1
    progress[LAST_GAIN + exact] = gain
    progress[DAMPING + exact] = damping
    progress[BLEND] = 0.3 * progress[BLEND] if progress[BLEND] > 0.01 else 0.0
    if not progress[IS_NEAR] and gain < _NEAR_GAIN:
        progress[IS_NEAR] = 1.0
        progress[BLEND] = 0.0
        progress[DAMPING + 1] = damping


@subroutine
def _line_search(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    before: float,
    scratch: np.ndarray,
    rounding: float,
) -> tuple[float, float]:
    """Move the point by the factorised Newton step, or by a shorter curved one if the objective would rise.

    Return the new objective and the share of the full step that was taken. If no step succeeds, the point
    stays where it was. `before` is its objective on entry.
    """
    gradient, step, acceleration = scratch[_GRADIENT], scratch[_STEP], scratch[_ACCELERATION]
    trial, correction = scratch[_TRIAL], scratch[_CORRECTION]
    slack = 4e-15 * rounding**2
    solve(model, system, gradient, step)
    _move(point, step, 1.0, trial)
    objective = _correct_trial(model, counts, state, system, scratch, slack)
    if objective <= before + slack:
        _copy(trial, point)
        return objective, 1.0

    # Follow a parabola, along which the other parameters make up for the product of the scores' moves.
    evaluate(model, counts, state, point, gradient)
    _move(point, step, 1.0, trial)
    second_order(model, counts, state, point, trial, gradient)
    solve(model, system, gradient, acceleration)
    length = 1.0
    for _ in range(_HALVINGS):
        _move(point, step, length, trial)
        _move(trial, acceleration, length * length, trial)
        objective = _correct_trial(model, counts, state, system, scratch, slack)
        for _ in range(_ROW_STEPS):
            if not before + slack < objective < before + 1:
                break
            solve_rows(model, counts, state, system, gradient, correction)
            _move(trial, correction, 1.0, trial)
            objective = evaluate(model, counts, state, trial, gradient)
        if objective <= before + slack:
            _copy(trial, point)
            return objective, length
        length *= 0.5
    return evaluate(model, counts, state, point, gradient), length


@subroutine
def _correct_trial(
    model: Structure, counts: Counts, state: State, system: System, scratch: np.ndarray, slack: float
) -> float:
    """Return the objective at the trial point, after a second step with the same matrix if that helps."""
    gradient, trial, corrected = scratch[_GRADIENT], scratch[_TRIAL], scratch[_CORRECTION]
    uncorrected = evaluate(model, counts, state, trial, gradient)
    solve(model, system, gradient, corrected)
    _move(trial, corrected, 1.0, corrected)
    objective = evaluate(model, counts, state, corrected, gradient)
    if not objective <= uncorrected + slack:
        return evaluate(model, counts, state, trial, gradient)
    _copy(corrected, trial)
    return objective


@subroutine
def _move(source: np.ndarray, step: np.ndarray, length: float, target: np.ndarray) -> None:
    """Write source − length · step to `target`."""
    for i in range(len(source)):
        target[i] = source[i] - length * step[i]


@subroutine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy one vector of parameters to another."""
    for i in range(len(source)):
        target[i] = source[i]


@subroutine
def _gradient_norm(gradient: np.ndarray, masses: np.ndarray) -> float:
    """Return the largest derivative relative to its parameter's mass, or infinity if one is not finite."""
    largest = 0.0
    for i in range(len(gradient)):
        relative = abs(gradient[i]) / masses[i]
        if not relative < np.inf:
            return np.inf
        largest = max(largest, relative)
    return largest


@subroutine
def _radial_slope(gradient: np.ndarray, point: np.ndarray) -> float:
    """Return how fast the objective changes as all parameters grow in proportion."""
    total = 0.0
    for i in range(len(point)):
        total += gradient[i] * point[i]
    return abs(total)


@subroutine
def _rounding_factor(model: Structure, state: State) -> float:
    """Return the factor by which the size of the scores magnifies rounding errors."""
    largest = 0.0
    for x in range(len(state.u)):
        for d in range(model.scores, model.scores + model.k):
            largest = max(largest, abs(state.u[x, d]))
    return 1 + min(largest, 100.0)
