"""The pass over a table's cells, which sums their residuals or their weights along every row and column.

Q is never stored whole. The pass takes a strip of 16 rows at a time, and sweeps over its tiles twice: once
to evaluate the cells, and once to multiply them by the lines' values.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.exponential import bounded_exp, log, log1p
from gslfast.kernels.jit import inlined, subroutine
from gslfast.kernels.lanes import (
    WIDE_LANES,
    any_lane,
    flattened,
    lane,
    lane_sum,
    registers,
    where,
    wide_vectors,
    zero_like,
)
from gslfast.kernels.lbfgs.products import (
    TILE_BUNDLES,
    TILE_COLUMNS,
    Block,
    Factors,
    add_products,
    clear,
    multiply,
    row_totals,
)

EXCLUDED = -1e30  # the offset of an excluded cell
OBSERVED_SHARE = 0.1  # of P in a cell's weight, which keeps a cell far below its count from leaping past it

# The fields of `Tables.lines`.
BASE, TOTAL, SMOOTHING_FACTOR = range(3)
# Each thread's strips in `Scratch.strips`. The logits need only one tile.
_CELLS, _OFFSETS, _LOGITS, STRIPS_PER_THREAD = range(4)
# A row whose total is off by a factor beyond these may have met the bounds of `bounded_exp`.
_LEAST_EXCESS, _MOST_EXCESS = 1e-4, 1e10
_MOST_RESCALINGS = 200
_TILE_COLUMNS, _TILE_CELLS = np.uint64(TILE_COLUMNS), np.uint64(WIDE_LANES * TILE_COLUMNS)


class Sparse(NamedTuple):
    """Cells in SciPy's compressed sparse row form, with unsigned indices and a start for each padded row."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Tables(NamedTuple):
    """A stack of dense tables, or one sparse table. The arrays of the other kind are empty."""

    lines: np.ndarray  # (tables, bundles, fields, 16), with 0 in the padding
    dispersion: np.ndarray  # (tables,): that of P, so N times that of the counts; 0 for a Poisson fit
    p: np.ndarray  # (strips, tiles, 16, TILE_BUNDLES, 16): one table's strips after another's
    offsets: np.ndarray  # like p, or empty if all are 0
    stored: Sparse  # a sparse P is these cells plus the product of the lines' smoothing factors
    excluded: Sparse  # with the value EXCLUDED
    is_smoothed: bool
    # (strips, tiles), or empty for all 1: how many times each tile counts. A sample of a table's empty tiles
    # can so stand for all of them.
    multiples: np.ndarray
    strips: int  # of one table


class Request(NamedTuple):
    """What a pass is to sum: the cells' residuals or their weights, times the other side's values."""

    table: int
    of_weights: bool
    fits_intercepts: bool  # whether a Poisson pass first sets each row's intercept, so that Q has its total
    first_row_slot: int  # the rows get sums from this slot on
    row_slots: int
    column_slots: int  # and the columns from slot 0 on


class Scratch(NamedTuple):
    """The memory of a pass. A chunk is a run of strips with sums of its own, so no sum depends on threads."""

    strips: np.ndarray  # (STRIPS_PER_THREAD · threads, tiles, 16, TILE_BUNDLES, 16)
    scaled: np.ndarray  # (threads, slots, 16): the values of the strip's rows, times their scales
    by_row: np.ndarray  # (threads, slots, 16, 16): each row's sums, still spread over the lanes
    by_column: np.ndarray  # (chunks, column bundles, slots, 16)
    losses: np.ndarray  # (chunks,)
    block: Block


@subroutine
def sum_chunk(
    tables: Tables,
    request: Request,
    point: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    scratch: Scratch,
    chunk: int,
    thread: int,
) -> None:
    """Write the sums of one chunk's rows to `sums`, and its loss and its share of the columns' to `scratch`.

    `values` and `sums` are laid out like a point, and may be one array. In the loss, the residuals take the
    place of −P as the factor of θ, and a constant is left out.
    """
    chunks, strips = len(scratch.losses), tables.strips
    cells = scratch.strips[STRIPS_PER_THREAD * thread + _CELLS]
    scaled, by_row = scratch.scaled[thread], wide_vectors(scratch.by_row)[thread]
    by_column = wide_vectors(scratch.by_column)[chunk]
    clear(by_column, len(by_column), request.column_slots)
    loss = 0.0
    for strip in range(chunk * strips // chunks, (chunk + 1) * strips // chunks):
        scale, strip_loss = _evaluate_strip(tables, request, point, strip, scratch, thread)
        loss += lane_sum(strip_loss)
        for slot in range(request.column_slots):
            wide_vectors(scaled)[slot] = scale * wide_vectors(values)[strip, slot]
        clear(by_row, request.row_slots, WIDE_LANES)
        for tile in range(len(cells)):
            if _multiple(tables, strip, tile):
                rows = Factors(scaled, 0, 0, request.column_slots)
                first = tile * TILE_BUNDLES
                columns = Factors(
                    wide_vectors(values), strips + first, request.first_row_slot, request.row_slots
                )
                add_products(
                    wide_vectors(cells)[tile], rows, columns, by_row, by_column, first, scratch.block
                )
        for slot in range(request.row_slots):
            wide_vectors(sums)[strip, request.first_row_slot + slot] = scale * row_totals(by_row, slot)
    scratch.losses[chunk] = loss


@subroutine
def gather_chunks(slots: int, sums: np.ndarray, column_sums: np.ndarray, losses: np.ndarray) -> float:
    """Add up the chunks' sums for the columns in `sums`, and return the loss of the whole table."""
    by_column = wide_vectors(column_sums)
    chunks, bundles, _ = by_column.shape
    for bundle in range(bundles):
        for slot in range(slots):
            total = by_column[0, bundle, slot]
            for chunk in range(1, chunks):
                total += by_column[chunk, bundle, slot]
            wide_vectors(sums)[len(sums) - bundles + bundle, slot] = total
    loss = 0.0
    for chunk in range(chunks):
        loss += losses[chunk]
    return loss


@inlined
def _evaluate_strip(
    tables: Tables, request: Request, point: np.ndarray, strip: int, scratch: Scratch, thread: int
) -> tuple[Any, Any]:
    """Fill a thread's cells with a strip's residuals or weights, each over a scale for its row.

    Return the rows' scales, and the strip's loss as a vector.
    """
    own = STRIPS_PER_THREAD * thread
    cells, offsets = scratch.strips[own + _CELLS], scratch.strips[own + _OFFSETS]
    lines = wide_vectors(tables.lines)[request.table]
    bases, totals = lines[strip, BASE], lines[strip, TOTAL]
    is_poisson = tables.dispersion[request.table] == 0
    scale = ones = zero_like(bases) + 1
    loss = zero_like(bases)

    _add_sparse(tables.excluded, strip, ones, offsets)
    if not is_poisson:
        for tile in range(len(cells)):
            clear(wide_vectors(cells)[tile], WIDE_LANES, TILE_BUNDLES)
        _add_counts(tables, request.table, strip, ones, cells)
    for _ in range(_MOST_RESCALINGS):
        fitted, loss = _sweep(tables, request, point, strip, scratch, thread)
        if not is_poisson:
            break
        scale = totals / where(bases > 0, fitted, 1) if request.fits_intercepts else bases
        excess = where(bases > 0, bases / scale, 1)
        log_excess = log(excess)
        wide_vectors(point)[strip, point.shape[1] - 1] -= log_excess
        loss = scale * (fitted - loss + fitted * log_excess) - totals
        if not any_lane((excess < _LEAST_EXCESS) | (excess > _MOST_EXCESS)):
            break
        loss = ones * np.inf  # unless a later round finds the intercepts
    _add_sparse(tables.excluded, strip, -ones, offsets)

    if is_poisson:
        share_of_p = -1.0
        if request.of_weights:
            scale, share_of_p = (1 - OBSERVED_SHARE) * scale, OBSERVED_SHARE
        _add_counts(tables, request.table, strip, where(bases > 0, share_of_p / scale, 0), cells)
    return scale, loss


@inlined
def _sweep(
    tables: Tables, request: Request, point: np.ndarray, strip: int, scratch: Scratch, thread: int
) -> tuple[Any, Any]:
    """Apply the likelihood to each tile of a strip, and return two sums for each row.

    For the Poisson likelihood they are Σ Q and Σ Q·θ over the row's base. Otherwise the second is the loss.
    """
    own, strips = STRIPS_PER_THREAD * thread, wide_vectors(scratch.strips)
    cells, logits = strips[own + _CELLS], strips[own + _LOGITS, 0]
    by_row = wide_vectors(scratch.by_row)[thread]
    lines, dispersion = tables.lines[request.table], tables.dispersion[request.table]
    if len(tables.offsets):
        offsets = wide_vectors(tables.offsets)[request.table * tables.strips + strip]
    else:
        offsets = strips[own + _OFFSETS]
    has_offsets = len(tables.offsets) + len(tables.excluded.values) > 0

    clear(by_row, 2, WIDE_LANES)
    for tile in range(len(cells)):
        multiple, first = _multiple(tables, strip, tile), tables.strips + tile * TILE_BUNDLES
        if multiple:
            multiply(point[strip], wide_vectors(point), first, logits, scratch.block)
            # Without offsets, one tile of zeros serves for all, and stays in the cache.
            own_offsets = offsets[tile if has_offsets else 0]
            if dispersion == 0:
                _exponentiate(logits, own_offsets, lines, first, multiple, cells[tile], by_row)
            else:
                _apply_negative_binomial(
                    logits,
                    own_offsets,
                    lines,
                    strip,
                    first,
                    multiple,
                    dispersion,
                    request.of_weights,
                    cells[tile],
                    by_row,
                )
    return row_totals(by_row, 0), row_totals(by_row, 1)


@inlined
def _multiple(tables: Tables, strip: int, tile: int) -> int:
    """Return how many times a tile counts in the sums, which is 1 unless the empty tiles are sampled."""
    return tables.multiples[strip, tile] if len(tables.multiples) else 1


@inlined
def _exponentiate(
    logits: Any, offsets: Any, lines: np.ndarray, first: int, multiple: int, cells: Any, by_row: Any
) -> None:
    """Write a tile of Q over its rows' bases, and add that, and that times θ, to the sums of the rows."""
    bases = registers(1, TILE_BUNDLES, logits[0, 0])
    for j in range(TILE_BUNDLES):
        bases[0, j] = multiple * wide_vectors(lines)[first + j, BASE]
    for i in range(WIDE_LANES):
        total, weighted = by_row[0, i], by_row[1, i]
        for j in range(TILE_BUNDLES):
            cells[i, j] = bases[0, j] * bounded_exp(logits[i, j] + offsets[i, j])
            total += cells[i, j]
            weighted += cells[i, j] * logits[i, j]
        by_row[0, i], by_row[1, i] = total, weighted


@inlined
def _apply_negative_binomial(
    logits: Any,
    offsets: Any,
    lines: np.ndarray,
    strip: int,
    first: int,
    multiple: int,
    dispersion: float,
    of_weights: bool,
    cells: Any,
    by_row: Any,
) -> None:
    """Replace a tile of P by its residuals or its weights, and add its loss to the rows' second sums."""
    for j in range(TILE_BUNDLES):
        bases = wide_vectors(lines)[first + j, BASE]
        for i in range(WIDE_LANES):
            p = cells[i, j]
            q = lines[np.uint64(strip), BASE, i] * bases * bounded_exp(logits[i, j] + offsets[i, j])
            shrinkage = 1 / (1 + dispersion * q)
            if of_weights:
                curvature = q * shrinkage * (1 + dispersion * p)
                cells[i, j] = multiple * shrinkage * ((1 - OBSERVED_SHARE) * curvature + OBSERVED_SHARE * p)
            else:
                residual = shrinkage * (q - p)
                loss = (p + 1 / dispersion) * log1p(dispersion * q) - p - (p + residual) * logits[i, j]
                cells[i, j] = multiple * residual
                by_row[1, i] += multiple * loss


@subroutine
def _add_counts(tables: Tables, table: int, strip: int, factors: Any, cells: np.ndarray) -> None:
    """Add a strip of P to these cells, each of its rows times a factor."""
    tiles, lines = wide_vectors(cells), tables.lines[table]
    if len(tables.p):
        p = wide_vectors(tables.p)[table * tables.strips + strip]
        for tile in range(len(tiles)):
            for i in range(WIDE_LANES):
                factor = lane(factors, i)
                for j in range(TILE_BUNDLES):
                    tiles[tile, i, j] += factor * p[tile, i, j]
    if tables.is_smoothed:
        for tile in range(len(tiles)):
            for i in range(WIDE_LANES):
                factor = lane(factors, i) * lines[strip, SMOOTHING_FACTOR, i]
                for j in range(TILE_BUNDLES):
                    bundle = tables.strips + tile * TILE_BUNDLES + j
                    tiles[tile, i, j] += factor * wide_vectors(lines)[bundle, SMOOTHING_FACTOR]
    _add_sparse(tables.stored, strip, factors, cells)


@subroutine
def _add_sparse(sparse: Sparse, strip: int, factors: Any, cells: np.ndarray) -> None:
    """Add a strip of a sparse matrix to these cells, each of its rows times a factor."""
    if not len(sparse.values):
        return
    flat = flattened(cells)
    for i in range(WIDE_LANES):
        row, factor = strip * WIDE_LANES + i, lane(factors, i)
        # Unsigned indices spare Numba its test for negative ones.
        row_in_tile = np.uint64(i * TILE_COLUMNS)
        for cell in range(sparse.starts[row], sparse.starts[row + 1]):
            tile, column = sparse.columns[cell] // _TILE_COLUMNS, sparse.columns[cell] % _TILE_COLUMNS
            flat[tile * _TILE_CELLS + row_in_tile + column] += factor * sparse.values[cell]
