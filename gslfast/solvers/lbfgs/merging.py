"""Lines with proportional counts have equal scores at an optimum, so they are fitted as one line.

Under a ridge their penalties must be in the same proportion. The merged lines are put in order of mass, which
gathers the empty cells of a very sparse table in whole tiles.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, SparseProblem
from gslfast.solvers.lbfgs.runner import Curvatures

# A fuller table seldom repeats a line or has an empty tile, and looking would cost as much as several passes.
_CELLS_PER_LINE, _FILLED_SHARE = 20, 0.01


@dataclass
class Merged:
    """A problem with the same objective as another at every fit, and the way between their parameters."""

    problem: AnyProblem
    curvatures: Curvatures | None  # of the ridge, which add up over the lines that are merged
    # For the rows and for the columns: the merged line of each line, and the log of its share of that.
    groups: tuple[np.ndarray, np.ndarray] | None = None
    log_shares: tuple[Any, Any] = (0.0, 0.0)

    @classmethod
    def of(cls, problem: AnyProblem) -> "Merged":
        """Merge the lines of a very sparse table without terms. Any other problem stays as it is."""
        ridge = problem.penalty if problem.model.k else None
        whole = cls(problem, None if ridge is None else ridge.curvatures)
        if not (isinstance(problem, SparseProblem) and _is_worth_merging(problem)):
            return whole
        p, masses = problem.p, [mass[0] for mass in problem.marginals]
        weights = masses if ridge is None else [ridge.rows[0], ridge.columns[0]]
        if problem.model.likelihood.is_poisson:
            rows, columns = _proportional_rows(p, weights[0]), _proportional_rows(p.T, weights[1])
        else:  # a cell's weight depends on its own count
            rows, columns = np.arange(p.shape[0]), np.arange(p.shape[1])
        rows, columns = _heaviest_first(rows, masses[0]), _heaviest_first(columns, masses[1])
        shape = int(rows.max()) + 1, int(columns.max()) + 1
        if min(shape) <= problem.model.k:
            return whole

        cells = p.tocoo()
        merged = replace(problem, p=type(p)((cells.data, (rows[cells.row], columns[cells.col])), shape=shape))
        curvatures = None
        if ridge is not None:
            of_rows, of_columns = ridge.curvatures
            curvatures = np.bincount(rows, of_rows[0])[None], np.bincount(columns, of_columns[0])[None]
        log_shares = _log_shares(rows, masses[0]), _log_shares(columns, masses[1])
        return cls(merged, curvatures, (rows, columns), log_shares)

    def gather(self, parameters: Parameters) -> Parameters:
        """Convert parameters of the whole table to those of the merged one."""
        if self.groups is None:
            return parameters
        rows, columns = (np.unique(groups, return_index=True)[1] for groups in self.groups)
        a, b = parameters.a - self.log_shares[0], parameters.b - self.log_shares[1]
        return replace(parameters, a=a, b=b).restricted(rows, columns)

    def spread(self, parameters: Parameters) -> Parameters:
        """Convert parameters of the merged table to those of the whole one."""
        if self.groups is None:
            return parameters
        whole = parameters.restricted(*self.groups)
        return replace(whole, a=whole.a + self.log_shares[0], b=whole.b + self.log_shares[1])


def _is_worth_merging(problem: SparseProblem) -> bool:
    """Say whether a table is very sparse, and has no mask or term that would tell like lines apart."""
    _, n, m = problem.shape
    is_very_sparse = problem.p.nnz <= max(_CELLS_PER_LINE * max(n, m), _FILLED_SHARE * n * m)
    return is_very_sparse and problem.excluded is None and not problem.model.terms


def _proportional_rows(p: Any, weights: np.ndarray) -> np.ndarray:
    """Number the rows, alike where their supports and two random sums of their cells over `weights` agree."""
    probes = np.random.default_rng(0).uniform(1, 2, (p.shape[1], 2))
    keys = np.column_stack([p @ probes / weights[:, None], p.sign() @ probes[:, 0]])
    order = np.argsort(keys[:, 0], kind="stable")
    differs = (np.abs(np.diff(keys[order], axis=0)) > 1e-14 * keys[order[1:]]).any(axis=1)
    groups = np.empty(len(order), np.int32)
    groups[order] = np.r_[0, np.cumsum(differs)]
    return groups


def _heaviest_first(groups: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Number the groups of lines anew, in order of falling mass."""
    order = np.argsort(-np.bincount(groups, mass), kind="stable")
    return np.argsort(order).astype(np.int32)[groups]


def _log_shares(groups: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Return the logarithm of each line's share of the mass of its group."""
    return np.log(mass / np.bincount(groups, mass)[groups])
