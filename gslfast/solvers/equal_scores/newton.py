"""Damped Newton descent on log Q = a(x) + b(y) + u(x)·u(y), for a batch of starts at once.

A point is an array (starts, n, k + 2) that holds a, b and u side by side.
"""

from dataclasses import dataclass

import numpy as np

from gslfast.solvers.contract import EXACT_KL, Parameters, PerTable, Problems, Status
from gslfast.solvers.limits import Clock
from gslfast.solvers.small.newton import Descents

DEFAULT_ITERATIONS = 1_000
_LEAST_DAMPING = 1e-13
_NEWTON_BELOW = 1e-4  # Fisher scoring, which cannot be indefinite, until a step gains less than this
_STATIONARY = 1e-12  # of the gradient, relative to each category's mass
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


def descend(problems: Problems, starts: np.ndarray, max_iterations: int | None, clock: Clock) -> Descents:
    """Where each start ends. `problems` has a table for each."""
    count = len(starts)
    ends, status = starts.copy(), np.full(count, Status.STOPPED, np.int8)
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
    cut_short = np.isin(np.arange(count), state.number)
    weights = np.random.default_rng(0).standard_normal(problems.p.shape[1:])
    return Descents(
        parameters=Parameters(ends[:, :, 0], ends[:, :, 1], ends[:, :, 2:], ends[:, :, 2:].copy()),
        kl=_kl(problems, ends),
        status=status,
        at_saddle=(status == Status.STOPPED) & ~cut_short,
        cut_short=cut_short,
        signature=(_q(problems, log_q(ends)) * weights).sum(axis=(1, 2)),
        iterations=iterations,
    )


def log_q(point: np.ndarray) -> np.ndarray:
    u = point[:, :, 2:]
    return point[:, :, 0, None] + point[:, None, :, 1] + u @ u.mT


def gradient(problems: Problems, point: np.ndarray) -> np.ndarray:
    residual = _q(problems, log_q(point)) - problems.p
    sums = [residual.sum(axis=2)[:, :, None], residual.sum(axis=1)[:, :, None]]
    return np.concatenate([*sums, (residual + residual.mT) @ point[:, :, 2:]], axis=2)


def hessian(problems: Problems, point: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Over the flattened point: the Hessian where `exact`, and elsewhere the Fisher information."""
    q, u = _q(problems, log_q(point)), point[:, :, 2:]
    count, n, width = point.shape
    one, zero = np.ones((count, n, 1)), np.zeros((count, n, 1))
    # The slopes of log Q(x, y) in x's parameters are as_row[y], and in y's they are as_column[x].
    as_row, as_column = np.concatenate([one, zero, u], axis=2), np.concatenate([zero, one, u], axis=2)
    half = np.einsum("txy,tyi,txj->txiyj", q, as_row, as_column)
    own = sum(
        (weights @ (slopes[:, :, :, None] * slopes[:, :, None, :]).reshape(count, n, -1))
        for weights, slopes in ((q, as_row), (q.mT, as_column))
    )
    half[:, np.arange(n), :, np.arange(n), :] += np.reshape(own, (count, n, width, width)).swapaxes(0, 1) / 2
    for dimension in range(2, width):
        half[:, :, dimension, :, dimension] += (q - problems.p) * exact[:, None, None]
    half = half.reshape(count, n * width, n * width)
    return half + half.mT


def _step(state: _State) -> np.ndarray:
    """Try one step from each point, and say which were stationary already."""
    problems, scale = state.problems, _scale(state.problems, state.point)
    matrix = hessian(problems, state.point, state.exact) * scale[:, :, None] * scale[:, None, :]
    np.einsum("tii->ti", matrix)[:] += state.damping[:, None]

    def newton_from(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = gradient(problems, point).reshape(scale.shape) * scale
        return point - (_solve(matrix, slope) * scale).reshape(point.shape), slope

    trial, slope = newton_from(state.point)
    # A second step with the same matrix returns to the floor of a curved valley.
    corrected, _ = newton_from(trial)
    plain, after = _objective(problems, trial), _objective(problems, corrected)
    trial[after <= plain] = corrected[after <= plain]
    objective = np.fmin(plain, after)

    size = 1 + np.abs(state.point[:, :, 2:]).max(axis=(1, 2), initial=0)
    stationary = np.abs(slope * scale).max(axis=1) < _STATIONARY * size
    gain = state.objective - objective
    accepted = (gain > -4e-15 * size**2) & ~stationary
    state.point[accepted], state.objective[accepted] = trial[accepted], objective[accepted]
    state.damping = np.clip(state.damping * np.where(accepted, 0.2, 8), _LEAST_DAMPING, 1e30)
    state.exact |= accepted & (gain < _NEWTON_BELOW)
    return stationary


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """NaN for a singular matrix, which must not cost the others their step."""
    try:
        return np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(vectors, np.nan)
        return np.concatenate([_solve(matrices[[each]], vectors[[each]]) for each in range(len(matrices))])


def _status(state: _State, stationary: np.ndarray) -> np.ndarray:
    problems, point = state.problems, state.point
    scale, (_, n, width) = _scale(problems, point), point.shape
    matrix = hessian(problems, point, np.ones(len(point), bool)) * scale[:, :, None] * scale[:, None, :]
    curvatures = np.linalg.eigvalsh(matrix)
    # Moving a against b, shifting u and rotating it leave Q alone. One flat direction more is a way out.
    k = width - 2
    loose = curvatures[:, min(1 + k + k * (k - 1) // 2, n * width - 1)] < 1e-9
    status = np.where(stationary & (curvatures[:, 0] > -1e-8), Status.CONVERGED, Status.STOPPED)
    escaping = _escaping(problems, point) & (loose | ~stationary | (_kl(problems, point) < EXACT_KL))
    return np.where(escaping, Status.UNBOUNDED, status)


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
