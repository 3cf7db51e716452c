"""The objective, its gradient and its moments: everything that takes a pass over the cells."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.lanes import VECTOR_BYTES, aligned_zeros
from gslfast.kernels.large import BLOCK
from gslfast.kernels.large.sweep import EXCLUDED, FEATURES, FLOOR, STRIP, sort_cells, sweep
from gslfast.kernels.large.transfer import collect, load
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.large.target import Target

_PANEL_BLOCKS = 6  # at least, on average: narrower panels spend their time on adding up lanes
_MAX_PANELS = 32  # each panel keeps sums for every row
_CELLS_PER_THREAD = 200_000  # fewer are done before a thread wakes
_FLOAT32_CELLS = 200_000  # with fewer, passes are not what takes the time
_FLOAT32_MASS = 1e-22  # float32's exp ends at 1e-35


class Point(NamedTuple):
    x: np.ndarray
    kl: float  # Σ P log(P/Q) − P + Q, which is D(P‖Q) once Q sums to 1
    gradient: np.ndarray


class Objective:
    """Passes over one target in one precision. The panels, and so the sums, ignore the thread count."""

    def __init__(self, target: Target, dtype: type, pool: ThreadPoolExecutor, threads: int) -> None:
        self.target, self.dtype, self._pool = target, dtype, pool
        self.noise = 2e-7 if dtype is np.float32 else 1e-13  # the most that rounding changes kl
        self._panels = min(_MAX_PANELS, 1 << max(0, (target.lane_blocks // _PANEL_BLOCKS).bit_length() - 1))
        self._threads = max(1, min(threads, self._panels, math.prod(target.shape) // _CELLS_PER_THREAD))
        self.bytes_per_feature = 8 * (4 * sum(target.shape) + self._panels * target.strip_lines)
        marks = (*target.excluded, np.full(len(target.excluded[0]), EXCLUDED))
        cells: tuple = (*target.cells, target.share * target.p.data if target.smoothing else target.p.data)
        if len(marks[0]):
            cells = tuple(np.concatenate(pair) for pair in zip(cells, marks, strict=True))
        self._tiles, self._marks = self._tiled(*cells), self._tiled(*marks)
        self._plain = target.smoothing == 0 and not len(marks[0])
        self._floors = target.blocked(target.floors[0][:, None], target.floors[1][:, None])[:, 0]
        self._workspaces: dict[bool, _Workspace] = {}

    def __call__(self, x: np.ndarray) -> Point:
        space = self._workspace(x.shape[1], with_p=True)
        linear = load(np.ascontiguousarray(x), self.target.mass, space.lines)
        gradient = self._sums(space, x.shape[1] - 1, self._tiles)
        linear += space.linear.sum()
        return Point(x, float(self.target.surplus(gradient) - linear - self.target.entropy), gradient)

    def moments(self, x: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Each line's sums of Q times 1, the other side's scores, and the products of `pairs` of those."""
        space = self._workspace(x.shape[1] + len(pairs), with_p=False)
        load(np.ascontiguousarray(x), self.target.mass, space.lines)
        scores = space.lines[:, FEATURES + 1 : FEATURES + space.features]
        np.multiply(scores[:, pairs[:, 0]], scores[:, pairs[:, 1]], out=scores[:, x.shape[1] - 1 :])
        return self._sums(space, x.shape[1] - 1, self._marks)

    def _tiled(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> tuple:
        strips = -(-self.target.strip_lines // STRIP)
        tiles: tuple = (
            np.zeros(self._panels * strips + 2, np.int64),
            np.empty(len(rows), np.uint32),
            np.empty(len(rows), self.dtype),
        )
        lines = (columns, rows) if self.target.transposed else (rows, columns)
        sort_cells((*(line.astype(np.int32, copy=False) for line in lines), values), self._panels, tiles)
        return *tiles[:2], _as_integers(tiles[2])

    def _workspace(self, features: int, with_p: bool) -> "_Workspace":
        space = self._workspaces.get(with_p)
        if space is None or space.features != features:
            space = _Workspace(self.target, features, self.dtype, self._panels, self._threads)
            space.lines[:, FLOOR] = self._floors if with_p else 0
            self._workspaces[with_p] = space
        return space

    def _sums(self, space: "_Workspace", k: int, tiles: tuple) -> np.ndarray:
        waiting = iter(range(self._panels))

        def work(scratch: tuple) -> None:
            for panel in waiting:
                sweep(panel, k, self._plain, space.sides, tiles, space.outputs, scratch)

        others = [self._pool.submit(work, scratch) for scratch in space.scratch[1:]]
        work(space.scratch[0])
        for other in others:
            other.result()
        sums = np.empty((self.target.blocks, space.features, BLOCK))
        collect(space.lane_sums, space.strip_sums, sums)
        return sums


class Objectives:
    """The objective in float64 and, for the steps that need no more, in the fastest precision that serves."""

    def __init__(self, target: Target, pool: ThreadPoolExecutor, threads: int) -> None:
        self.target, self._pool, self._threads = target, pool, threads

    def of(self, dtype: type) -> Objective:
        return Objective(self.target, dtype, self._pool, self._threads)

    @cached_property
    def fine(self) -> Objective:
        return self.of(np.float64)

    @cached_property
    def coarse(self) -> Objective:
        r, c = self.target.marginals
        if len(r) * len(c) < _FLOAT32_CELLS or r.min() * c.min() < _FLOAT32_MASS:
            return self.fine
        return self.of(np.float32)


@contextmanager
def working(target: Target, threads: int) -> Iterator[Objectives]:
    """Objectives that have threads of their own."""
    with (
        ThreadPoolExecutor(threads) as pool,
        one_blas_thread(),
        np.errstate(over="ignore", invalid="ignore"),  # a trial step may overflow, and is then refused
    ):
        yield Objectives(target, pool, threads)


class _Workspace:
    """The arrays that `sweep` reads and writes, for a given number of features."""

    def __init__(self, target: Target, features: int, dtype: type, panels: int, threads: int) -> None:
        split = target.lane_blocks
        self.features, features = features, -(-features // 4) * 4
        self.lines = aligned_zeros((target.blocks, FEATURES + features, BLOCK), dtype)
        self.lines[:, FEATURES] = 1
        self.lane_sums = aligned_zeros((panels, -(-split // panels), features, BLOCK), dtype)
        self.strip_sums = aligned_zeros((panels, target.blocks - split, features, BLOCK), dtype)
        self.linear = np.zeros(panels)
        self.sides = in_vectors(self.lines[:split]), self.lines[split:]
        self.outputs = in_vectors(self.lane_sums), self.strip_sums, self.linear
        self.scratch: list[Any] = []
        for _ in range(threads):
            p = aligned_zeros((self.lane_sums.shape[1], STRIP, BLOCK), dtype)
            products = aligned_zeros((STRIP, 4, VECTOR_BYTES // p.itemsize), dtype)
            self.scratch.append((in_vectors(p), _as_integers(p.reshape(-1)), products))


def _as_integers(array: np.ndarray) -> np.ndarray:
    return array.view(f"i{array.itemsize}")


def in_vectors(array: np.ndarray) -> np.ndarray:
    """A view with the last axis split into vectors and lanes."""
    return array.reshape(*array.shape[:-1], -1, VECTOR_BYTES // array.itemsize)
