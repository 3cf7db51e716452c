"""A problem's cells as the kernels take them, and single passes over those cells."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from gslfast.kernels.lanes import WIDE_LANES, aligned_zeros
from gslfast.kernels.lbfgs.cells import EXCLUDED, STRIPS_PER_THREAD, Request, Scratch, Sparse, Tables
from gslfast.kernels.lbfgs.passes import sum_chunks
from gslfast.kernels.lbfgs.products import TILE_BUNDLES, TILE_COLUMNS, register_block
from gslfast.model.problems import AnyProblem, Problems, SparseProblem
from gslfast.solvers.lbfgs.layout import Layout

_EMPTY_TILE_STRIDE = 8  # a sample has one in so many empty tiles
_WORTH_SAMPLING = 0.6  # the largest share of all tiles that a sample may have
_LEAST_SAMPLED_TILES = 4_000
# A chunk is a thread's unit of work, and has sums of its own for every column.
_CHUNK_STRIPS, _CHUNK_TILES = 16, 32
_FEW_CHUNKS, _MOST_CHUNKS = 4, 64
_COLUMN_SUMS = 5e7  # numbers: the memory for more than a few chunks
_NEGLIGIBLE_DISPERSION = 1e-18  # of P. A smaller one changes no digit, and its reciprocal could overflow.


class Tiling:
    """The cells of a problem, in either precision."""

    def __init__(self, problem: AnyProblem, threads: int) -> None:
        """Lay out a problem for the kernels. Its cells are tiled later, for each precision in use."""
        self.problem, self.threads = problem, threads
        self.layout = Layout(problem)
        dispersion = problem.scaled_dispersion
        self._dispersion = np.where(dispersion > _NEGLIGIBLE_DISPERSION, dispersion, 0.0)
        self._tables: dict[Any, Tables] = {}

    def tables(self, dtype: Any, is_sampled: bool = False) -> Tables:
        """Return the kernels' tables, with all their tiles or with a sample of the empty ones."""
        if dtype not in self._tables:
            self._tables[dtype] = self._tiled(dtype)
        tables = self._tables[dtype]
        if is_sampled and self.sampled_tiles is not None:
            return tables._replace(multiples=self.sampled_tiles)
        return tables

    def scratch(self, dtype: Any, slots: int) -> Scratch:
        """Allocate the memory of a pass that sums up to so many values for each line."""
        layout, chunks = self.layout, self._chunks(slots)
        threads, slots = min(self.threads, chunks), max(slots, 2)
        strip = layout.tiles, WIDE_LANES, TILE_BUNDLES, WIDE_LANES
        return Scratch(
            strips=aligned_zeros((STRIPS_PER_THREAD * threads, *strip), dtype),
            scaled=aligned_zeros((threads, slots, WIDE_LANES), dtype),
            by_row=aligned_zeros((threads, slots, WIDE_LANES, WIDE_LANES), dtype),
            by_column=aligned_zeros((chunks, layout.tiles * TILE_BUNDLES, slots, WIDE_LANES), dtype),
            losses=np.zeros(chunks),
            block=register_block(dtype),
        )

    def sum_residuals(
        self, table: int, point: np.ndarray, values: np.ndarray, row_slots: int, column_slots: int
    ) -> tuple[np.ndarray, float]:
        """Sum one table's residuals at a point along each line, times the other side's first values.

        The point and the values are arrays (1, bundles, slots, 16), and the values set the precision. The
        results are the sums, like the values, and the loss less Σ residual · θ and `loss_constant`.
        """
        dtype = values.dtype.type
        tables, scratch = self.tables(dtype), self.scratch(dtype, values.shape[2])
        request = Request(table, False, False, 0, row_slots, column_slots)
        sums, threads = aligned_zeros(values.shape, dtype), len(scratch.by_row)
        arguments = tables, request, point[0].astype(dtype), values[0], sums[0], scratch
        with ThreadPoolExecutor(threads) as pool:
            others = [pool.submit(sum_chunks, *arguments, thread) for thread in range(1, threads)]
            sum_chunks(*arguments, 0)
        for other in others:
            other.result()
        sums[0, self.layout.strips :] = scratch.by_column.sum(axis=0)[:, : values.shape[2]]
        return sums, float(scratch.losses.sum())

    @cached_property
    def loss_constant(self) -> np.ndarray:
        """Return what each table's loss has beyond that of the kernels."""
        problem, layout, offset = self.problem, self.layout, self.problem.model.predictor.offset
        constant = -problem.entropy
        for mass, base in zip(layout.masses, layout.bases, strict=True):
            constant -= (mass * np.log(base)).sum(axis=1)
        if offset is not None:
            constant -= np.einsum("txy,xy->t", problem.dense_p(), offset)
        if self._dispersion.any():
            for p in problem.runs_of_cells():
                inflation = self._dispersion[:, None] * p
                excess = ((1 + inflation) * np.log1p(inflation) - inflation).sum(axis=1)
                constant -= excess / np.where(self._dispersion > 0, self._dispersion, 1)
        return constant

    @cached_property
    def total_weight(self) -> np.ndarray:
        """Return the sum of each table's weights at Q = P, with which all differences of its loss scale."""
        if not self._dispersion.any():
            return np.ones(len(self._dispersion))
        weight = self.problem.model.likelihood.weight
        totals = sum(weight(p, self._dispersion[:, None]).sum(axis=1) for p in self.problem.runs_of_cells())
        return np.where(self._dispersion > 0, totals, 1.0)

    @cached_property
    def sampled_tiles(self) -> np.ndarray | None:
        """Return how many times each tile counts in a sample of the empty ones, if that saves enough time."""
        layout, problem = self.layout, self.problem
        tile_count = layout.strips * layout.tiles
        if self._sparse is None or problem.model.smoothing or tile_count < _LEAST_SAMPLED_TILES:
            return None
        if self._sparse.nnz > tile_count * WIDE_LANES:
            return None
        strips, tiles = np.arange(layout.strips, dtype=np.uint8), np.arange(layout.tiles, dtype=np.uint8)
        diagonals = np.add.outer(strips, tiles)
        multiples = np.where(diagonals % _EMPTY_TILE_STRIDE, 0, _EMPTY_TILE_STRIDE).astype(np.uint8)
        rows, columns = self._sparse.nonzero()
        multiples[rows // WIDE_LANES, columns // TILE_COLUMNS] = 1
        return multiples if np.count_nonzero(multiples) < _WORTH_SAMPLING * multiples.size else None

    @cached_property
    def _sparse(self) -> Any:
        """Return the stored cells in the kernels' orientation, or None if the table is to be dense."""
        problem = self.problem
        if isinstance(problem, Problems) or problem.is_mostly_filled:
            return None
        return problem.p.T.tocsr() if self.layout.is_transposed else problem.p

    def _tiled(self, dtype: Any) -> Tables:
        """Convert the problem's cells to the kernels' tables: dense tiles, or else sparse rows."""
        problem, layout = self.problem, self.layout
        p = offsets = self._tiles(np.zeros((0, 1, 1)), dtype)
        stored = excluded = self._compressed(None, dtype)
        smoothing_factors = np.zeros_like(layout.masses[0]), np.zeros_like(layout.masses[1])
        if self._sparse is None:
            p = self._tiles(problem.dense_p(), dtype)
            offset = problem.model.predictor.offset
            if offset is not None or problem.has_excluded.any():
                kept = problem.kept_in(np.arange(problem.shape[1]))
                offsets = self._tiles(np.where(kept, 0.0 if offset is None else offset, EXCLUDED), dtype)
        else:
            assert isinstance(problem, SparseProblem)
            cells, mask = self._sparse, problem.excluded
            if mask is not None and layout.is_transposed:
                mask = mask.T.tocsr()
            if problem.model.smoothing:
                smoothing_factors = layout.oriented(problem.smoothing_factors)
                cells = cells * (1 - problem.model.smoothing)
                if mask is not None:  # stored cells cancel the smoothing of the excluded ones
                    cells = (cells - mask * smoothing_factors[0].T * smoothing_factors[1]).tocsr()
            stored = self._compressed(cells, dtype)
            excluded = self._compressed(None if mask is None else mask * EXCLUDED, dtype)
        of_rows, of_columns = (
            np.dstack(side) for side in zip(layout.bases, layout.masses, smoothing_factors, strict=True)
        )
        return Tables(
            lines=layout.bundled(of_rows, of_columns, dtype),
            dispersion=self._dispersion,
            p=p,
            offsets=offsets,
            stored=stored,
            excluded=excluded,
            is_smoothed=self._sparse is not None and problem.model.smoothing > 0,
            multiples=np.zeros((0, 0), np.uint8),
            strips=layout.strips,
        )

    def _tiles(self, cells: np.ndarray, dtype: Any) -> np.ndarray:
        """Cut an array (tables, n, m) into tiles, padded with 0."""
        layout = self.layout
        cells = cells.mT if layout.is_transposed else cells
        padded = np.zeros((len(cells), layout.strips * WIDE_LANES, layout.tiles * TILE_COLUMNS), dtype)
        padded[:, : cells.shape[1], : cells.shape[2]] = cells
        strips = len(cells) * layout.strips
        tiles = aligned_zeros((strips, layout.tiles, WIDE_LANES, TILE_BUNDLES, WIDE_LANES), dtype)
        tiles[:] = padded.reshape(strips, WIDE_LANES, layout.tiles, TILE_BUNDLES, WIDE_LANES).swapaxes(1, 2)
        return tiles

    def _compressed(self, matrix: Any, dtype: Any) -> Sparse:
        """Give the kernels a CSR array, or one without cells for None. They share what memory they can."""
        if matrix is None:
            return Sparse(np.zeros(0, np.uint64), np.zeros(0, np.uint32), np.zeros(0, dtype))
        padding = self.layout.strips * WIDE_LANES - matrix.shape[0]
        starts = np.pad(matrix.indptr, (0, padding), "edge").astype(np.uint64)
        columns = np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32)
        return Sparse(starts, columns, np.require(matrix.data, dtype, ["C", "W"]))

    def _chunks(self, slots: int) -> int:
        """Return the number of chunks of a pass: a power of two, which depends on the sizes alone."""
        strips, tiles = self.layout.strips, self.layout.tiles
        affordable = min(strips // _CHUNK_STRIPS, int(_COLUMN_SUMS) // (tiles * TILE_COLUMNS * slots))
        most = min(max(affordable, _FEW_CHUNKS), strips // 2, strips * tiles // _CHUNK_TILES, _MOST_CHUNKS)
        return 2 ** int(math.log2(max(most, 1)))
