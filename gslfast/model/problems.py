"""Tables that are ready to fit, each with its model. None has an empty row or column."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from gslfast.model.distributions import marginals
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.ridge import Ridge
from gslfast.records import PerTable

if TYPE_CHECKING:
    import scipy.sparse

RESIDUAL_TOLERANCE = 1e-9  # within which a problem counts as solved
OPTIMALITY_TOLERANCE = 1e-10  # nats: no fit beats a certified one by more
_CELLS_AT_ONCE = 2**20


@dataclass(kw_only=True)
class _Problem(PerTable):
    model: Model = field(default_factory=Model)
    total: Any = None  # (tables,): N, the total of the kept cells
    ridge: Any = None  # (tables,): the value of that option, if the model has a ridge
    dispersion: Any = None  # (tables,): of the counts, and NaN while it is still to be estimated

    @property
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """P_X (tables, n) and P_Y (tables, m)."""
        raise NotImplementedError

    @property
    def penalty(self) -> Ridge | None:
        if self.model.ridge_weights is None:
            return None
        if self.model.ridge_weights == "counts":
            return Ridge.of(self.ridge, *self.marginals, "marginal", self.model)
        with np.errstate(over="ignore"):
            return Ridge.of(self.ridge / self.total, *self.marginals, "none", self.model)

    @property
    def scaled_dispersion(self) -> np.ndarray:
        """Return the dispersion (tables,) with which the likelihood takes P and Q for counts and means."""
        if self.model.likelihood.is_poisson:
            return np.zeros(len(self.marginals[0]))
        return self.dispersion * self.total

    def with_k(self, k: int) -> Self:
        return replace(self, model=replace(self.model, k=k))

    def with_ridge(self, ridge: np.ndarray, weights: Literal["unit", "counts"]) -> Self:
        """Return the problem under these ridges (tables,), which are all positive or all 0."""
        model = replace(self.model, ridge_weights=weights if ridge.any() else None)
        return replace(self, model=model, ridge=ridge)

    def gauged(self, parameters: Parameters) -> Parameters:
        return self.model.gauge(parameters, *self.marginals)[0]


@dataclass
class Problems(_Problem):
    """Dense tables of one shape."""

    p: np.ndarray  # (tables, n, m): smoothed, 0 in excluded cells, and summing to 1
    kept: np.ndarray  # (tables, n, m): False in excluded cells
    unsmoothed: np.ndarray | None = None  # p before smoothing, if there is any

    @property
    def shape(self) -> tuple[int, int, int]:
        tables, n, m = self.p.shape
        return tables, n, m

    @cached_property
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        # `einsum`, since `sum` is slow along axes this short.
        return np.einsum("txy->tx", self.p), np.einsum("txy->ty", self.p)

    @property
    def has_zeros(self) -> np.ndarray:
        return np.asarray(((self.p == 0) & self.kept).any(axis=(1, 2)))

    @property
    def has_excluded(self) -> np.ndarray:
        return ~np.asarray(self.kept.all(axis=(1, 2)))

    def excluded_cells(self, table: int = 0) -> np.ndarray:
        return np.argwhere(~self.kept[table])


@dataclass
class SparseProblem(_Problem):
    """One large table. It stands for (1 − smoothing)·p + smoothing·P_X P_Y."""

    p: "scipy.sparse.csr_array"  # unsmoothed, with no stored zeros or excluded cells, and summing to 1
    excluded: "scipy.sparse.csr_array | None" = None  # True in excluded cells

    @property
    def shape(self) -> tuple[int, int, int]:
        n, m = self.p.shape
        return 1, n, m

    @cached_property
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = marginals(self.p, self.excluded_cells(), self.model.smoothing)
        return rows[None], columns[None]

    @property
    def has_excluded(self) -> np.ndarray:
        return np.array([self.excluded is not None])

    def excluded_cells(self, table: int = 0) -> np.ndarray:
        return np.zeros((0, 2), int) if self.excluded is None else np.column_stack(self.excluded.nonzero())


AnyProblem = Problems | SparseProblem


def row_intercepts(problem: AnyProblem, parameters: Parameters) -> np.ndarray:
    """The a that gives Q the row totals of P, with the other parameters as they are."""
    tables, n, m = problem.shape
    totals, height = np.empty((tables, n)), max(1, _CELLS_AT_ONCE // m)
    for top in range(0, n, height):
        rows, columns = np.arange(top, min(top + height, n)), np.arange(m)
        log_q = problem.model.restricted(rows, columns).log_q(parameters.restricted(rows, columns))
        if isinstance(problem, Problems):
            log_q[~problem.kept[:, rows]] = -np.inf
        elif problem.excluded is not None:
            log_q[0][problem.excluded[rows].nonzero()] = -np.inf
        peak = log_q.max(axis=2)
        totals[:, rows] = peak + np.log(np.exp(log_q - peak[:, :, None]).sum(axis=2))
    return parameters.a + np.log(problem.marginals[0]) - totals
