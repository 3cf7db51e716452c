"""Lines with proportional counts have equal scores at an optimum, so they are fitted as one line."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem

_MAX_DENSITY = 0.05  # fuller tables seldom repeat a line, and looking would cost as much as several passes


@dataclass
class Merger:
    """For rows and for columns: the merged line of each line, and the log of its share of that."""

    groups: tuple[np.ndarray, ...]
    log_shares: tuple[np.ndarray, ...]

    def merged(self, parameters: Parameters) -> Parameters:
        rows, columns = (np.unique(groups, return_index=True)[1] for groups in self.groups)
        a, b = parameters.a - self.log_shares[0], parameters.b - self.log_shares[1]
        return replace(parameters, a=a, b=b).restricted(rows, columns)

    def spread(self, parameters: Parameters) -> Parameters:
        whole = parameters.restricted(self.groups[0], self.groups[1])
        return replace(whole, a=whole.a + self.log_shares[0], b=whole.b + self.log_shares[1])


def merge(problem: SparseProblem, k: int) -> tuple[SparseProblem, Merger]:
    """A problem with the same `kl` at every fit, and the way between its parameters and those of this."""
    import scipy.sparse

    p = problem.p
    n, m = p.shape
    if problem.excluded is None and p.nnz <= _MAX_DENSITY * n * m:
        groups = _groups(p), _groups(p.T)
        shape = tuple(int(each.max()) + 1 for each in groups)
        if min(shape) > k and shape != p.shape:
            cells = p.tocoo()
            lines = (groups[0][cells.row], groups[1][cells.col])
            merged = scipy.sparse.csr_array((cells.data, lines), shape=shape)
            sides = zip(groups, (1, 0), strict=True)
            shares = tuple(np.log(p.sum(axis) / merged.sum(axis)[each]) for each, axis in sides)
            return replace(problem, p=merged), Merger(groups, shares)
    return problem, Merger((np.arange(n), np.arange(m)), (np.zeros(n), np.zeros(m)))


def _groups(p: Any) -> np.ndarray:
    """Number the rows, alike where two random means of their profiles and a sum over their support agree."""
    probes = np.random.default_rng(0).uniform(1, 2, (p.shape[1], 2))
    keys = np.column_stack([p @ probes / p.sum(axis=1)[:, None], p.sign() @ probes[:, 0]])
    order = np.argsort(keys[:, 0], kind="stable")
    differs = (np.abs(np.diff(keys[order], axis=0)) > 1e-14 * keys[order[1:]]).any(axis=1)
    groups = np.empty(len(order), np.int32)
    groups[order] = np.r_[0, np.cumsum(differs)]
    return groups
