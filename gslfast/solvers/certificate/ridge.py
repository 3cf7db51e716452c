"""The bound on a ridge fit's objective, from the dual of the problem without its limit on k."""

import numpy as np

from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems

_MAX_RESCALINGS = 200
_MATCHED = 2e-15  # the relative error of a marginal that rounding leaves


def ridge_bounds(problems: Problems, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's objective, and a lower bound on the optimum at any k. Both hold for any parameters."""
    p, ridge = problems.p, problems.penalty
    assert ridge is not None
    with np.errstate(all="ignore"):
        finite = parameters.is_finite
        parameters = parameters.map(np.nan_to_num)
        log_q = parameters.log_q()
        q = np.where(problems.kept, np.exp(log_q), 0)
        objective = (q - p - p * log_q).sum(axis=(1, 2)) - entropy(p) + ridge.balanced(parameters)[1]
        q, mismatch = _with_marginals(q, *problems.marginals)
        usable = finite & (mismatch <= 100 * _MATCHED)
        residual = np.where(usable[:, None, None], q - p, 0)
        scale = np.sqrt(ridge.rows[:, :, None] * ridge.columns[:, None, :])
        norm = np.linalg.svd(residual / scale, compute_uv=False)[:, 0] * (1 + 1e-13) / ridge.strength
        bound = entropy(p + residual / np.fmax(norm, 1)[:, None, None]) - entropy(p)
    # What is left of the marginals' mismatch meets the optimum's intercepts, which are of the size of log Q.
    return np.where(finite, objective, np.inf), np.fmax(bound - 1e-13 - 50 * np.where(usable, mismatch, 0), 0)


def _with_marginals(q: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Iterative proportional fitting, and the largest relative error that it leaves in a row's total."""
    mismatch, due = np.full(len(q), np.inf), np.arange(len(q))
    for _ in range(_MAX_RESCALINGS):
        part = q[due] * (rows[due] / q[due].sum(axis=2))[:, :, None]
        q[due] = part = part * (columns[due] / part.sum(axis=1))[:, None, :]
        mismatch[due] = np.abs(part.sum(axis=2) / rows[due] - 1).max(axis=1)
        if not len(due := due[mismatch[due] > _MATCHED]):
            break
    return q, mismatch
