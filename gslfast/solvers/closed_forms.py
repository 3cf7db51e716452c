"""The fits that need no search: independence, and a k so large that it fits the table exactly."""

import numpy as np

from gslfast.solvers.contract import Parameters, Problems, Solutions, Status
from gslfast.solvers.small.newton import descend

_VANISHING = 50.0  # how far, in logarithms, a zero cell is put below the least positive one


def independence(problems: Problems) -> Parameters:
    """The fit at k = 0: P_X P_Y, or with excluded cells the quasi-independent fit."""
    tables, n, m = problems.p.shape
    a, b = np.log(problems.p.sum(axis=2)), np.log(problems.p.sum(axis=1))
    parameters = Parameters(a, b, np.zeros((tables, n, 0)), np.zeros((tables, m, 0)))
    if len(masked := np.flatnonzero(problems.has_excluded)):
        parameters[masked] = descend(problems, masked, parameters[masked]).parameters
    return parameters


def has_closed_form(problems: Problems, k: int) -> np.ndarray:
    return (~problems.has_excluded & (k == 0)) | (k >= min(problems.p.shape[1:]) - 1)


def solve(problems: Problems, k: int) -> Solutions:
    """For tables that have a closed form, with k < min(n, m)."""
    tables, n, m = problems.p.shape
    saturated = k == min(n, m) - 1
    at_infinity = saturated & problems.has_zeros
    return Solutions(
        parameters=_saturated(problems) if saturated else independence(problems),
        status=np.where(at_infinity, Status.UNBOUNDED, Status.CONVERGED),
        starts=np.ones(tables, np.int64),
        hits=np.ones(tables, np.int64),
        optima=np.ones(tables, np.int64),
        ties=np.zeros(tables, np.int64),
        miss_chance=np.zeros(tables),
        first_kl=np.full(tables, np.nan),
        certified=np.ones(tables, bool),
        lower_bound=np.full(tables, 0.0 if saturated else np.inf),
    )


def _saturated(problems: Problems) -> Parameters:
    """Parameters with log Q = log P, where each line on the shorter side but the first is a dimension."""
    p = problems.p
    tables, n, m = p.shape
    if n < m:
        return _saturated(problems.map(lambda each: each.transpose(0, 2, 1))).transposed()
    log_p = np.log(p, out=np.zeros_like(p), where=p > 0)
    log_p = np.where(p > 0, log_p, log_p.min(axis=(1, 2), keepdims=True) - _VANISHING)
    if not problems.kept.all():
        log_p = np.where(problems.kept, log_p, independence(problems).log_q())
    g = np.tile(np.eye(m)[:, 1:], (tables, 1, 1))
    return Parameters(log_p[:, :, 0].copy(), np.zeros((tables, m)), log_p[:, :, 1:] - log_p[:, :, :1], g)
