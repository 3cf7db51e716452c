"""The objective, its gradient and other sums along lines: everything that takes a pass over the cells."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.lanes import VECTOR_BYTES, aligned_zeros
from gslfast.kernels.large.powers import LEAST_EXPONENT
from gslfast.kernels.large.products import COLUMN_BLOCK, LEFT_BLOCK, RIGHT_BLOCK
from gslfast.kernels.large.sweep import ABSENT, sweep
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.large.target import Target, entropy

# A chunk of rows is one thread's unit of work, and has its own sums for every column.
_CHUNK_ROWS, _CHUNK_CELLS, _MAX_CHUNKS = 256, 400_000, 64
_BIT = math.log(2)
_STRIP = 32  # rows in a tile
_FLOAT32_CELLS = 500_000  # with fewer, passes take less time than compiling for a second precision
_FILLED = 0.1  # with a lower share of non-zeros, a float32 copy of them is not worth its memory
_FLOAT32_MASS = 1e-22  # float32's exp ends at 1e-35


class Sums(NamedTuple):
    rows: np.ndarray  # (n, values of the columns)
    columns: np.ndarray  # (m, values of the rows)
    intercepts: np.ndarray  # those that give Q the row totals
    entropy: float  # of Q, given the row


class Evaluation(NamedTuple):
    x: np.ndarray
    intercepts: np.ndarray
    kl: float
    value: float  # kl + penalty
    gradient: np.ndarray


class Objective:
    """Passes over one target in one precision. The chunks, and so the sums, ignore the thread count."""

    def __init__(self, target: Target, dtype: Any, run: Callable[..., Iterator[Any]] = map) -> None:
        self.target, self.dtype, self._run = target, dtype, run
        self.noise = 2e-7 if dtype is np.float32 else 1e-13  # the most that rounding changes kl
        n, m = target.shape
        most = max(1, min(n // _CHUNK_ROWS, n * m // _CHUNK_CELLS, _MAX_CHUNKS))
        count = 1 << most.bit_length() - 1
        self._chunks = list(pairwise([*(n * each // count // _STRIP * _STRIP for each in range(count)), n]))
        # Rows that lie a power of two apart would evict each other from the cache.
        self._width = _rounded(m, COLUMN_BLOCK) + COLUMN_BLOCK * (_rounded(m, COLUMN_BLOCK) % 256 == 0)
        rows, columns = target.excluded
        order = np.argsort(rows, kind="stable")
        self._excluded = (
            rows[order].searchsorted(np.arange(n + 1)).astype(np.uint64),
            _unsigned(columns[order]),
        )
        self._row_entropy = entropy(target.rows.mass)

    def on(self, target: Target) -> "Objective":
        """The same passes over another target."""
        return Objective(target, self.dtype, self._run)

    def __call__(self, x: np.ndarray) -> Evaluation:
        target, (free, _) = self.target, self.target.free_slots(x)
        rows, columns = x[target.rows.lines], x[target.columns.lines]
        sums = self.residual_sums(x, rows, columns[:, free])
        kl = self._row_entropy + sums.entropy - target.entropy + float(np.vdot(sums.columns, columns))
        gradient, penalty = self.gradient(x, sums)
        return Evaluation(x, sums.intercepts, kl, kl + penalty, gradient)

    def gradient(self, x: np.ndarray, sums: Sums) -> tuple[np.ndarray, float]:
        """From the `residual_sums` of the rows and of the columns' values in free slots; and the penalty."""
        target, gradient, penalty = self.target, np.zeros(x.shape, self.dtype), 0.0
        scores, (of_rows, of_columns) = target.scores(x), target.free_slots(x)
        gradient[target.rows.lines, of_rows] = sums.rows
        gradient[target.columns.lines, of_columns] = sums.columns[:, of_columns]
        for side in target.sides:
            own = gradient[side.lines, scores]
            if side.curvature is not None:
                pull = side.curvature[:, None] * x[side.lines, scores]
                penalty += float(np.einsum("ld,ld->", pull, x[side.lines, scores])) / 2
                own += pull
            if side.features is not None:
                own[:] = side.mass[:, None] * (side.features @ (side.features.T @ own))
        return gradient, penalty

    def residual_sums(
        self, x: np.ndarray, row_values: np.ndarray, column_values: np.ndarray, mass: Any = None
    ) -> Sums:
        """Along each line, Σ (Q − P) times the other side's values. `row_values` begin with 1s."""
        target, slots = self.target, np.arange(row_values.shape[1])
        pairs = np.column_stack([0 * slots, slots])
        sums = self.sums(x, row_values, pairs, column_values, target.share, mass)
        if target.smoothing:
            u, v = target.rows.floor, target.columns.floor
            sums.rows[:] -= np.outer(u.astype(self.dtype), (v @ column_values).astype(self.dtype))
            sums.columns[:] -= np.outer(v, u @ row_values)
        return sums

    def sums(
        self,
        x: np.ndarray,
        row_values: np.ndarray,
        pairs: np.ndarray,
        column_values: np.ndarray,
        share: float = 0.0,
        mass: Any = None,
    ) -> Sums:
        """Σ (Q − share · cells) times `column_values`, and times the products of `pairs` of `row_values`.

        Q has the row totals `mass`, by default those of P.
        """
        (n, m), dtype, width = self.target.shape, self.dtype, self._width
        mass = np.ascontiguousarray(self.target.rows.mass if mass is None else mass)
        columns, values = self._along_lanes(x[n:] / _BIT, 1), self._along_lanes(column_values, RIGHT_BLOCK)
        columns[0, m:] = ABSENT
        row_sums, totals = np.empty((n, column_values.shape[1]), dtype), np.empty((n, 3))
        shared = (
            *(np.ascontiguousarray(x), columns, mass, dtype(LEAST_EXPONENT[dtype]), float(share)),
            *(*self._cells, *self._excluded),
            *(
                np.ascontiguousarray(row_values),
                np.ascontiguousarray(pairs, np.uint64),
                values,
                row_sums,
                totals,
            ),
        )
        products = _rounded(len(pairs), LEFT_BLOCK)

        def work(chunk: tuple[int, int]) -> np.ndarray:
            space = aligned_zeros((_STRIP + products, width), dtype)
            tile, column_sums = space[:_STRIP], space[_STRIP:]
            shapes = (_STRIP, len(columns)), (products, _STRIP), (_STRIP, len(values))
            by_vectors = tile.reshape(_STRIP, -1, VECTOR_BYTES // tile.itemsize)
            sweep(
                *chunk, column_sums, tile, by_vectors, *(np.zeros(shape, dtype) for shape in shapes), *shared
            )
            return column_sums

        column_sums = np.zeros((len(pairs), m))
        for part in (self._run if self._chunks[1:] else map)(work, self._chunks):
            column_sums += part[: len(pairs), :m]
        peak, total, weighted = totals.T
        logs = np.log(total)
        intercepts = np.log(mass) - _BIT * peak - logs
        return Sums(row_sums, column_sums.T, intercepts, float(mass @ (logs - _BIT * weighted / total)))

    @cached_property
    def _cells(self) -> tuple[np.ndarray, ...]:
        cells = self.target.cells
        dtype = self.dtype if cells.nnz > _FILLED * math.prod(cells.shape) else np.float64
        return cells.indptr.astype(np.uint64), _unsigned(cells.indices), cells.data.astype(dtype, copy=False)

    def _along_lanes(self, values: np.ndarray, multiple: int) -> np.ndarray:
        padded = aligned_zeros((_rounded(values.shape[1], multiple), self._width), self.dtype)
        padded[: values.shape[1], : len(values)] = values.T
        return padded


class Objectives(NamedTuple):
    """The objective in float64 and, for the steps that need no more, in the fastest precision that serves."""

    target: Target
    fine: Objective
    coarse: Objective

    @classmethod
    def of(cls, target: Target, run: Callable[..., Iterator[Any]] = map) -> "Objectives":
        r, c, fine = target.rows.mass, target.columns.mass, Objective(target, np.float64, run)
        exact = len(r) * len(c) < _FLOAT32_CELLS or r.min() * c.min() < _FLOAT32_MASS
        return cls(target, fine, fine if exact else Objective(target, np.float32, run))


@contextmanager
def working(target: Target, threads: int) -> Iterator[Objectives]:
    """Objectives that have threads of their own."""
    with (
        ThreadPoolExecutor(threads) as pool,
        one_blas_thread(),
        np.errstate(over="ignore", invalid="ignore"),  # a trial step may overflow, and is then refused
    ):
        yield Objectives.of(target, pool.map if threads > 1 else map)


def _rounded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _unsigned(indices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(indices, np.int32).view(np.uint32)
