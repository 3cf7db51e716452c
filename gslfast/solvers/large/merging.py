"""Lines with proportional counts have equal scores at an optimum, so they are fitted as one line.

Under a ridge their penalties must be in the same proportion.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem
from gslfast.solvers.large.target import Target

_CELLS_PER_LINE = 20  # fuller tables seldom repeat a line, and looking would cost as much as several passes


@dataclass
class Merger:
    """For rows and for columns: the merged line of each line, and the log of its share of that."""

    groups: tuple[np.ndarray, ...] = ()  # none if no line is merged
    log_shares: tuple[np.ndarray, ...] = ()

    def merged(self, parameters: Parameters) -> Parameters:
        if not self.groups:
            return parameters
        rows, columns = (np.unique(groups, return_index=True)[1] for groups in self.groups)
        a, b = parameters.a - self.log_shares[0], parameters.b - self.log_shares[1]
        return replace(parameters, a=a, b=b).restricted(rows, columns)

    def spread(self, parameters: Parameters) -> Parameters:
        if not self.groups:
            return parameters
        whole = parameters.restricted(self.groups[0], self.groups[1])
        return replace(whole, a=whole.a + self.log_shares[0], b=whole.b + self.log_shares[1])


def merge(problem: SparseProblem) -> tuple[Target, Merger]:
    """A target with the same objective at every fit, and the way between its parameters and the problem's."""
    p, model, ridge = problem.p, problem.model, problem.penalty
    if problem.excluded is None and not model.terms and p.nnz <= _CELLS_PER_LINE * max(p.shape):
        masses = [each[0] for each in problem.marginals]
        weights = masses if ridge is None else [ridge.rows[0], ridge.columns[0]]
        groups = _groups(p, weights[0]), _groups(p.T, weights[1])
        shape = tuple(int(each.max()) + 1 for each in groups)
        if min(shape) > model.k and shape != p.shape:
            cells = p.tocoo()
            lines = (groups[0][cells.row], groups[1][cells.col])
            merged = replace(problem, p=scipy.sparse.csr_array((cells.data, lines), shape=shape))
            sides = zip(groups, masses, strict=True)
            shares = tuple(np.log(mass / np.bincount(each, mass)[each]) for each, mass in sides)
            curvatures: Any = ridge and tuple(map(np.bincount, groups, (own[0] for own in ridge.curvatures)))
            return Target(merged, curvatures), Merger(groups, shares)
    return Target(problem), Merger()


def _groups(p: Any, weights: np.ndarray) -> np.ndarray:
    """Number the rows, alike where two random sums of their cells over `weights` and their supports agree."""
    probes = np.random.default_rng(0).uniform(1, 2, (p.shape[1], 2))
    keys = np.column_stack([p @ probes / weights[:, None], p.sign() @ probes[:, 0]])
    order = np.argsort(keys[:, 0], kind="stable")
    differs = (np.abs(np.diff(keys[order], axis=0)) > 1e-14 * keys[order[1:]]).any(axis=1)
    groups = np.empty(len(order), np.int32)
    groups[order] = np.r_[0, np.cumsum(differs)]
    return groups
