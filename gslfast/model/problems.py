"""Hold tables that are ready to fit, each with its model. None has an empty row or column."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.distributions import entropy, marginals
from gslfast.model.likelihood import POISSON
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.ridge import Ridge
from gslfast.model.sizing import ROUGH_ZERO_SHARE, suits_newton

if TYPE_CHECKING:
    import scipy.sparse

OPTIMALITY_TOLERANCE = 1e-10  # nats: no fit beats a certified one by more
VANISHED = 1e-10  # a zero cell with a smaller Q may be on its way to 0
_CELLS_AT_ONCE = 2**20
_CACHED_CELLS = 2**16


class CellSums(NamedTuple):
    """The sums over each table's kept cells from which all measures of its parameters follow."""

    loss: np.ndarray  # the deviance over 2N. For the Poisson likelihood, Σ P log(P/Q) − P + Q.
    gradient: Parameters  # of the loss: the residuals summed against what each parameter multiplies
    unsmoothed_loss: np.ndarray  # this and the next two take P as it was before smoothing
    mean_log_q: np.ndarray  # Σ P log Q
    shortfall: np.ndarray  # Σ max(P − Q, 0)


class StoredCells(NamedTuple):
    """Some of the positive cells of a sparse table."""

    p: np.ndarray
    smoothed: np.ndarray
    log_q: np.ndarray


@dataclass(kw_only=True)
class _Problem(PerTable, ABC):
    model: Model = field(default_factory=Model)
    total: Any = None  # (tables,): N, the total of the kept cells
    ridge: Any = None  # (tables,): the value of that option, if the model has a ridge
    dispersion: Any = None  # (tables,): of the counts, and NaN while it is still to be estimated
    observations_per_count: Any = 1.0  # (tables,), if the counts are weighted

    is_dense: ClassVar[bool]

    def __post_init__(self) -> None:
        """Give the model the shape of the tables, if it has another."""
        if self.model.shape != self.shape[1:]:  # a model without values for the lines suits any table
            self.model = self.model.with_terms(self.model.terms, self.shape[1:])

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """Return the numbers of tables, rows and columns."""

    @property
    @abstractmethod
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return P_X (tables, n) and P_Y (tables, m)."""

    @property
    @abstractmethod
    def has_excluded(self) -> np.ndarray:
        """Say for each table whether it has excluded cells."""

    @property
    @abstractmethod
    def has_zeros(self) -> np.ndarray:
        """Say for each table whether P is 0 in a kept cell."""

    @property
    @abstractmethod
    def has_one_mask(self) -> bool:
        """Say whether all tables exclude the same cells."""

    @abstractmethod
    def table(self, number: int = 0) -> Any:
        """Return one table's `p`, as an array or as a sparse array."""

    @abstractmethod
    def dense_p(self) -> np.ndarray:
        """Return the distributions that are fitted, as an array (tables, n, m)."""

    @abstractmethod
    def runs_of_cells(self) -> Iterator[np.ndarray]:
        """Yield arrays (tables, cells) that between them hold each positive cell of `dense_p` once."""

    @abstractmethod
    def excluded_cells(self, table: int = 0) -> np.ndarray:
        """Return the row and the column (cells, 2) of each excluded cell of one table."""

    @abstractmethod
    def kept_in(self, rows: np.ndarray) -> np.ndarray:
        """Return the mask (tables, rows, m) of the kept cells in these rows."""

    @cached_property
    def entropy(self) -> np.ndarray:
        """Return −Σ P log P of each table."""
        return sum(map(entropy, self.runs_of_cells()), np.zeros(self.shape[0]))

    @property
    def mutual_information(self) -> np.ndarray:
        """Return D(P‖P_X P_Y) of each table."""
        return entropy(self.marginals[0]) + entropy(self.marginals[1]) - self.entropy

    @property
    def suits_newton(self) -> bool:
        """Say whether Newton's method takes these tables. Otherwise L-BFGS does."""
        model = self.model
        if not (self.is_dense and model.suits_newton):
            return False
        if model.has_structure or suits_newton(*model.shape, model.k, is_rough=False):
            return True
        return not model.ridge_weights and bool(is_rough(self.dense_p()).any())

    @property
    def penalty(self) -> Ridge | None:
        """Return the ridge penalty, if the model has one."""
        if self.model.ridge_weights is None:
            return None
        if self.model.ridge_weights == "counts":
            return Ridge.of(self.ridge, *self.marginals, "marginal", self.model)
        with np.errstate(over="ignore"):
            return Ridge.of(self.ridge / self.total, *self.marginals, "none", self.model)

    @property
    def scaled_dispersion(self) -> np.ndarray:
        """Return each table's dispersion in the units of P, that is times N, or 0 for a Poisson fit."""
        if self.model.likelihood.is_poisson:
            return np.zeros(self.shape[0])
        return self.dispersion * self.total * self.observations_per_count

    def with_k(self, k: int) -> Self:
        """Return the problem with scores of k dimensions."""
        return replace(self, model=replace(self.model, k=k))

    def with_ridge(self, ridge: np.ndarray, weights: Literal["unit", "counts"]) -> Self:
        """Return the problem under these ridges (tables,), which are all positive or all 0."""
        model = replace(self.model, ridge_weights=weights if ridge.any() else None)
        return replace(self, model=model, ridge=ridge)

    def with_dispersion(self, dispersion: np.ndarray) -> Self:
        """Return the problem with these dispersions (tables,)."""
        return replace(self, dispersion=dispersion)

    def as_poisson(self) -> Self:
        """Return the problem of the KL fit to the same tables."""
        return replace(self, model=replace(self.model, likelihood=POISSON))

    def gauged(self, parameters: Parameters) -> Parameters:
        """Return the same Q in the gauge of the marginals."""
        return self.model.gauge(parameters, *self.marginals)[0]

    def log_row_totals(self, parameters: Parameters) -> np.ndarray:
        """Return the log of Q's total (tables, n) over the kept cells of each row, a few rows at a time."""
        tables, n, m = self.shape
        totals, height, columns = np.empty((tables, n)), max(1, _CELLS_AT_ONCE // m), np.arange(m)
        model = replace(self.model, k=0)  # so that a few rows do not limit the dimensions
        for top in range(0, n, height):
            rows = np.arange(top, min(top + height, n))
            if model.has_links or height >= n:  # such a table is small
                log_q = model.log_q(parameters)[:, top : top + height]
            else:
                log_q = model.restricted(rows, columns).log_q(parameters.restricted(rows, columns))
            log_q[~self.kept_in(rows)] = -np.inf
            peak = log_q.max(axis=2)
            totals[:, rows] = peak + np.log(np.exp(log_q - peak[:, :, None]).sum(axis=2))
        return totals


@dataclass
class Problems(_Problem):
    """Dense tables of one shape."""

    p: np.ndarray  # (tables, n, m): smoothed, 0 in excluded cells, and summing to 1
    kept: np.ndarray  # (tables, n, m): False in excluded cells
    unsmoothed: np.ndarray | None = None  # p before smoothing, if there is any

    is_dense: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int, int]:
        tables, n, m = self.p.shape
        return tables, n, m

    @cached_property
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        # `einsum`, since `sum` is slow along axes this short.
        return np.einsum("txy->tx", self.p), np.einsum("txy->ty", self.p)

    @property
    def has_excluded(self) -> np.ndarray:
        return ~np.asarray(self.kept.all(axis=(1, 2)))

    @cached_property
    def has_zeros(self) -> np.ndarray:
        return np.asarray(((self.p == 0) & self.kept).any(axis=(1, 2)))

    @property
    def has_one_mask(self) -> bool:
        return bool((self.kept == self.kept[0]).all())

    def table(self, number: int = 0) -> np.ndarray:
        return self.p[number]

    def dense_p(self) -> np.ndarray:
        return self.p

    def runs_of_cells(self) -> Iterator[np.ndarray]:
        tables, n, m = self.p.shape
        yield self.p.reshape(tables, n * m)

    def excluded_cells(self, table: int = 0) -> np.ndarray:
        return np.argwhere(~self.kept[table])

    def kept_in(self, rows: np.ndarray) -> np.ndarray:
        return self.kept[:, rows]

    def loss(self, parameters: Parameters) -> np.ndarray:
        """Return each table's deviance over 2N."""
        return self._loss(self.p, self._log_q(parameters))

    def sums(self, parameters: Parameters) -> CellSums:
        """Sum each table's losses and residuals. All come from log Q, since cells of Q may underflow."""
        log_q = self._log_q(parameters)
        q, loss = np.exp(log_q), self._loss(self.p, log_q)
        residuals = self.model.likelihood.residual(self.p, q, self.scaled_dispersion[:, None, None])
        observed = self.p if self.unsmoothed is None else self.unsmoothed
        return CellSums(
            loss=loss,
            gradient=self.model.predictor.gradient(parameters, residuals),
            unsmoothed_loss=loss if self.unsmoothed is None else self._loss(observed, log_q),
            mean_log_q=np.einsum("txy,txy->t", observed, np.where(self.kept, log_q, 0)),
            shortfall=np.einsum("txy->t", np.maximum(observed - q, 0)),
        )

    def information_weights(self, parameters: Parameters) -> np.ndarray:
        """Return each cell's Fisher information for N = 1, with 0 where it is excluded or Q vanishes."""
        q = np.exp(self._log_q(parameters))
        weights = self.model.likelihood.weight(q, self.scaled_dispersion[:, None, None])
        return np.where((self.p == 0) & (q < VANISHED), 0, weights)

    def _log_q(self, parameters: Parameters) -> np.ndarray:
        """Return log Q (tables, n, m), with −inf in the excluded cells."""
        return np.where(self.kept, self.model.log_q(parameters), -np.inf)

    def _loss(self, p: np.ndarray, log_q: np.ndarray) -> np.ndarray:
        """Return each table's loss of log Q against `p`, under the model's likelihood and dispersion."""
        return self.model.likelihood.total_loss(p, log_q, self.scaled_dispersion[:, None, None])


@dataclass
class SparseProblem(_Problem):
    """One large table. It stands for (1 − smoothing)·p + smoothing·P_X P_Y."""

    p: "scipy.sparse.csr_array"  # unsmoothed, with no stored zeros or excluded cells, and summing to 1
    excluded: "scipy.sparse.csr_array | None" = None  # True in excluded cells

    is_dense: ClassVar[bool] = False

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

    @property
    def has_zeros(self) -> np.ndarray:
        _, n, m = self.shape
        excluded = 0 if self.excluded is None else self.excluded.nnz
        return np.array([not self.model.smoothing and self.p.nnz + excluded < n * m])

    @property
    def has_one_mask(self) -> bool:
        return True

    @property
    def is_mostly_filled(self) -> bool:
        """Say whether over half the cells are stored, so that a dense array takes less time and memory."""
        _, n, m = self.shape
        return 2 * self.p.nnz > n * m

    def table(self, number: int = 0) -> "scipy.sparse.csr_array":
        return self.p

    def dense_p(self) -> np.ndarray:
        return self._smoothed_rows(np.arange(self.shape[1]))[None]

    def runs_of_cells(self) -> Iterator[np.ndarray]:
        if self.model.smoothing:
            for rows in self._runs_of_rows():
                yield self._smoothed_rows(np.arange(rows.start, rows.stop)).reshape(1, -1)
        else:
            for first in range(0, self.p.nnz, _CACHED_CELLS):
                yield self.p.data[None, first : first + _CACHED_CELLS]

    def stored_cells(self, parameters: Parameters) -> Iterator[StoredCells]:
        """Yield the stored cells a few rows at a time, with the log Q that one fit gives them."""
        (_, n, m), starts = self.shape, self.p.indptr
        folded = self.model.predictor.folded(parameters)
        f = np.column_stack([folded.f[0], folded.a[0], np.ones(n)])
        g = np.vstack([folded.g[0].T, np.ones(m), folded.b[0]])
        for rows in self._runs_of_rows():
            cells = slice(starts[rows.start], starts[rows.stop])
            row = np.repeat(np.arange(rows.stop - rows.start), np.diff(starts[rows.start : rows.stop + 1]))
            column, p = self.p.indices[cells], self.p.data[cells]
            smoothed = p
            if self.model.smoothing:
                [of_rows], [of_columns] = self.smoothing_factors
                smoothed = (1 - self.model.smoothing) * p + of_rows[rows][row] * of_columns[column]
            # Whole rows of log Q cost less than gathering the scores of each cell.
            yield StoredCells(p, smoothed, (f[rows] @ g).take(row * m + column))

    def _runs_of_rows(self) -> list[slice]:
        """Split the rows into slices whose cells fit in the processor's cache."""
        _, n, m = self.shape
        height = max(1, _CACHED_CELLS // m)
        return [slice(top, min(top + height, n)) for top in range(0, n, height)]

    def _smoothed_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows, in rising order, of the distribution that is fitted, as a dense array."""
        p = (self.p if len(rows) == self.shape[1] else self.p[rows]).toarray()
        if not self.model.smoothing:
            return p
        of_rows, of_columns = self.smoothing_factors
        return (1 - self.model.smoothing) * p + of_rows[0, rows, None] * of_columns * self.kept_in(rows)[0]

    @cached_property
    def smoothing_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return factors (1, n) and (1, m) whose product is what smoothing adds to each kept cell."""
        rows, columns, (x, y) = self.p.sum(axis=1), self.p.sum(axis=0), self.excluded_cells().T
        return self.model.smoothing / (1 - rows[x] @ columns[y]) * rows[None], columns[None]

    def excluded_cells(self, table: int = 0) -> np.ndarray:
        return np.zeros((0, 2), int) if self.excluded is None else np.column_stack(self.excluded.nonzero())

    def kept_in(self, rows: np.ndarray) -> np.ndarray:
        if self.excluded is None:
            return np.ones((1, len(rows), self.shape[2]), bool)
        return ~self.excluded[rows].toarray()[None]


AnyProblem = Problems | SparseProblem


def is_rough(tables: np.ndarray) -> np.ndarray:
    """Say which tables of a stack have over 5% zeros outside their empty lines, and so may diverge."""
    filled = tables > 0
    used_cells = filled.any(axis=2).sum(axis=1) * filled.any(axis=1).sum(axis=1)
    return filled.sum(axis=(1, 2)) < (1 - ROUGH_ZERO_SHARE) * used_cells


def row_intercepts(problem: AnyProblem, parameters: Parameters) -> np.ndarray:
    """Return the a that gives Q the row totals of P, with the other parameters as they are."""
    return parameters.a + np.log(problem.marginals[0]) - problem.log_row_totals(parameters)
