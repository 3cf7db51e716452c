"""What every solver takes and gives. Arrays have a leading axis of tables, also when there is one table."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:
    import scipy.sparse


class Status(IntEnum):
    CONVERGED = 0  # a local minimum, never a saddle, with both residuals within RESIDUAL_TOLERANCE
    UNBOUNDED = 1  # the best fit found lies at infinity
    STOPPED = 2  # a limit ended the search first
    FAILED = 3  # no fit


STATUS_NAMES = np.array([status.name.lower() for status in Status], dtype=object)
RESIDUAL_TOLERANCE = 1e-9


@dataclass
class PerTable:
    """A record of arrays whose first axis is the table. It is indexed and assigned to like one of them."""

    def __getitem__(self, tables: Any) -> Self:
        return replace(self, **{name: value[tables] for name, value in self._per_table()})

    def __setitem__(self, tables: Any, other: Self) -> None:
        for name, value in self._per_table():
            value[tables] = getattr(other, name)

    def map(self, function: Callable[..., np.ndarray], *others: Self) -> Self:
        """The record of `function` applied to each array, with the same array of each of `others`."""
        mapped = {}
        for name, value in self._per_table():
            rest = [getattr(other, name) for other in others]
            mapped[name] = (
                value.map(function, *rest) if isinstance(value, PerTable) else function(value, *rest)
            )
        return replace(self, **mapped)

    def _per_table(self) -> list[tuple[str, Any]]:
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        return [(name, value) for name, value in values if isinstance(value, np.ndarray | PerTable)]


@dataclass
class Problems(PerTable):
    """Dense tables of one shape, none with an empty row or column."""

    p: np.ndarray  # (tables, n, m): smoothed, 0 in excluded cells, and summing to 1
    kept: np.ndarray  # (tables, n, m): False in excluded cells

    @property
    def has_zeros(self) -> np.ndarray:
        return np.asarray(((self.p == 0) & self.kept).any(axis=(1, 2)))

    @property
    def has_excluded(self) -> np.ndarray:
        return ~np.asarray(self.kept.all(axis=(1, 2)))


@dataclass
class SparseProblem:
    """One large table with no empty row or column. It stands for (1 − smoothing)·p + smoothing·P_X P_Y."""

    p: "scipy.sparse.csr_array"  # unsmoothed, with no stored zeros or excluded cells, and summing to 1
    smoothing: float = 0.0
    excluded: "scipy.sparse.csr_array | None" = None  # True in excluded cells


@dataclass
class Parameters(PerTable):
    """log Q(x, y) = a(x) + b(y) + f(x)·g(y), in any gauge."""

    a: np.ndarray  # (tables, n)
    b: np.ndarray  # (tables, m)
    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)

    @classmethod
    def filled(cls, value: float, tables: int, n: int, m: int, k: int) -> "Parameters":
        return cls(*(np.full((tables, *shape), value) for shape in ((n,), (m,), (n, k), (m, k))))

    def transposed(self) -> "Parameters":
        return Parameters(self.b, self.a, self.g, self.f)

    def restricted(self, rows: np.ndarray, columns: np.ndarray, k: int | None = None) -> "Parameters":
        """Those of these rows and columns, in the first k dimensions."""
        return Parameters(self.a[:, rows], self.b[:, columns], self.f[:, rows, :k], self.g[:, columns, :k])

    def padded(self, k: int) -> "Parameters":
        """The same Q, with zero scores in the dimensions up to k."""
        extra = ((0, 0), (0, 0), (0, k - self.f.shape[2]))
        return (
            Parameters(self.a, self.b, np.pad(self.f, extra), np.pad(self.g, extra)) if extra[2][1] else self
        )

    def log_q(self) -> np.ndarray:
        """(tables, n, m), so for small tables only."""
        return self.a[:, :, None] + self.b[:, None, :] + self.f @ self.g.transpose(0, 2, 1)


@dataclass
class Descents(PerTable):
    """Where each start ended. The leading axis is the start."""

    parameters: Parameters
    kl: np.ndarray
    status: np.ndarray
    at_saddle: np.ndarray  # such a start is STOPPED
    cut_short: np.ndarray  # and so is this: more iterations would take it further
    signature: np.ndarray  # equal for equal Q, and almost surely not otherwise
    iterations: np.ndarray


@dataclass
class History:
    """How the search of a single table went."""

    ends: Descents | None = None  # small tables: of every start, with axes (1, starts)
    trace: dict[str, np.ndarray] | None = None  # large tables: iteration, seconds and kl of the best start


@dataclass
class Solutions(PerTable):
    """The best fit found for each table, and the evidence for it."""

    parameters: Parameters
    status: np.ndarray  # of Status
    starts: np.ndarray  # starts run
    hits: np.ndarray  # starts that reached the best value
    optima: np.ndarray  # distinct local optima seen
    first_kl: np.ndarray  # where the first start ended
    certified: np.ndarray
    lower_bound: np.ndarray
    ties: np.ndarray  # other optima with the best value
    miss_chance: np.ndarray  # that a better optimum exists; NaN where nothing is known
    history: History = field(default_factory=History)


@dataclass
class Measures(PerTable):
    """How well parameters fit, computed afresh from the table and the gauged parameters."""

    kl: np.ndarray
    unsmoothed_kl: np.ndarray
    mutual_information: np.ndarray
    pythagorean_residual: np.ndarray
    stationarity_residual: np.ndarray
