"""Damped Newton descent on log Q = a(x) + b(y) + u(x)·u(y), for a batch of starts at once.

A point is an array (starts, n, k + 2) that holds a, b and u side by side.
"""

from dataclasses import dataclass

import numpy as np

from gslfast.kernels.equal_scores import hessian, step
from gslfast.kernels.small.descent import EXACT_KL
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.solved import Ending
from gslfast.records import PerTable
from gslfast.solvers.clock import Clock
from gslfast.solvers.descent import Ends

DEFAULT_ITERATIONS = 3_000
_LEAST_DAMPING = 1e-13
_NEWTON_BELOW = 1e-4  # Fisher scoring, which cannot be indefinite, until a step gains less than this
_STATIONARY = 1e-12  # of the gradient, relative to each category's mass
_FLAT = 1e-8  # a curvature, on the same scale
_CHECK_EVERY = 40  # iterations
_SETTLED = 5e-8  # the gain in that many, below which a diverging descent is over
_VANISHED = np.log(1e-11)  # a zero cell fitted below this may be on its way to 0
_RUNAWAY = 60.0  # and an excluded cell with a larger |log Q| on its way to 0 or infinity


@dataclass
class _State(PerTable):
    problems: Problems
    point: np.ndarray
    objective: np.ndarray
    checked_objective: np.ndarray
    damping: np.ndarray
    exact: np.ndarray
    number: np.ndarray


def descend(problems: Problems, starts: np.ndarray, max_iterations: int | None, clock: Clock) -> Ends:
    """Where each start ends. `problems` has a table for each."""
    count, problems = len(starts), problems.map(lambda each: np.array(each, order="C"))
    ends, status = starts.copy(), np.full(count, Ending.CUT_SHORT)
    objective, iterations = _objective(problems, starts), np.zeros(count, np.int64)
    state = _State(
        problems,
        starts.copy(),
        objective,
        objective.copy(),
        np.full(count, 1e-2),
        np.zeros(count, bool),
        np.arange(count),
    )
    for iteration in range(1, (max_iterations or DEFAULT_ITERATIONS) + 1):
        if not len(state.number) or clock.expired:
            break
        with np.errstate(over="ignore", invalid="ignore"):  # such a step is rejected
            ended = stationary = _step(state)
        if iteration % _CHECK_EVERY == 0:
            gain, state.checked_objective = state.checked_objective - state.objective, state.objective.copy()
            ended = stationary | (gain < np.where(_escaping(state.problems, state.point), _SETTLED, 1e-15))
        ends[state.number], iterations[state.number] = state.point, iteration
        if ended.any():
            status[state.number[ended]] = _status(state[ended], stationary[ended])
            state = state[~ended]
    weights = np.random.default_rng(0).standard_normal(problems.p.shape[1:])
    return Ends(
        parameters=Parameters(ends[:, :, 0], ends[:, :, 1], ends[:, :, 2:], ends[:, :, 2:].copy()),
        objective=_kl(problems, ends),
        ending=status,
        signature=(_q(problems, log_q(ends)) * weights).sum(axis=(1, 2)),
        iterations=iterations,
    )


def log_q(point: np.ndarray) -> np.ndarray:
    u = point[:, :, 2:]
    return point[:, :, 0, None] + point[:, None, :, 1] + u @ u.mT


def _step(state: _State) -> np.ndarray:
    """Try one step from each point, and say which were stationary already."""
    problems, scale = state.problems, _scale(state.problems, state.point)
    trial, objective, steepness = step(
        problems.p, problems.kept, state.point, scale, state.exact, state.damping
    )
    size = 1 + np.abs(state.point[:, :, 2:]).max(axis=(1, 2), initial=0)
    stationary = steepness < _STATIONARY * size
    gain = state.objective - objective
    accepted = (gain > -4e-15 * size**2) & ~stationary
    state.point[accepted], state.objective[accepted] = trial[accepted], objective[accepted]
    eased = np.minimum(0.2 * state.damping, 10 * steepness)
    state.damping = np.clip(np.where(accepted, eased, 8 * state.damping), _LEAST_DAMPING, 1e30)
    state.exact |= accepted & (gain < _NEWTON_BELOW)
    return stationary


def _status(state: _State, stationary: np.ndarray) -> np.ndarray:
    problems, point = state.problems, state.point
    scale, damping = _scale(problems, point), np.full(len(point), _FLAT)
    # Only a direction of negative curvature makes a step raise its damping.
    step(problems.p, problems.kept, point, scale, np.ones(len(point), bool), damping)
    status = np.where(stationary, np.where(damping == _FLAT, Ending.MINIMUM, Ending.SADDLE), Ending.STALLED)

    # Moving a against b, shifting u and rotating it leave Q alone. One flat direction more is a way out.
    k, exact_fit = point.shape[2] - 2, _kl(problems, point) < EXACT_KL
    gauges = 1 + k + k * (k - 1) // 2
    for each in np.flatnonzero(_escaping(problems, point)):
        matrix = hessian(problems.p[each], problems.kept[each], point[each]) * np.outer(
            scale[each], scale[each]
        )
        if not stationary[each] or exact_fit[each] or np.linalg.eigvalsh(matrix)[gauges] < _FLAT:
            status[each] = Ending.UNBOUNDED
    return status


def _escaping(problems: Problems, point: np.ndarray) -> np.ndarray:
    theta = log_q(point)
    return np.where(problems.kept, (problems.p == 0) & (theta < _VANISHED), np.abs(theta) > _RUNAWAY).any(
        axis=(1, 2)
    )


def _scale(problems: Problems, point: np.ndarray) -> np.ndarray:
    """One over the root of the mass behind each parameter, so that light categories count."""
    rows, columns = problems.p.sum(axis=2), problems.p.sum(axis=1)
    masses = np.stack([rows, columns, *[rows + columns] * (point.shape[2] - 2)], axis=2)
    return masses.reshape(len(point), -1) ** -0.5


def _q(problems: Problems, theta: np.ndarray) -> np.ndarray:
    return np.exp(theta, out=np.zeros_like(theta), where=problems.kept)


def _objective(problems: Problems, point: np.ndarray) -> np.ndarray:
    theta = log_q(point)
    return (_q(problems, theta) - problems.p * theta).sum(axis=(1, 2))


def _kl(problems: Problems, point: np.ndarray) -> np.ndarray:
    p = problems.p
    entropy = -(p * np.log(p, out=np.zeros_like(p), where=p > 0)).sum(axis=(1, 2))
    return np.maximum(_objective(problems, point) - 1 - entropy, 0)
