"""Turn counts into problems: find their faults, leave out empty lines, normalise and smooth."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.common.records import PerTable
from gslfast.model.distributions import (
    came_as_float32,
    faults,
    is_probabilities,
    normalised,
    smoothed,
    sparse_fault,
)
from gslfast.model.masks import exclusion_mask, kept_mask, sparse_mask
from gslfast.model.model import Model
from gslfast.model.problems import AnyProblem, Problems, SparseProblem, is_rough
from gslfast.model.sizing import suits_newton
from gslfast.model.solved import Solved

_MAX_LINKED_CELLS = 25_000_000


@dataclass
class Block(PerTable):
    """Tables that have one shape once their empty rows and columns are left out."""

    tables: np.ndarray
    rows: np.ndarray  # (tables, n′): those that are not empty
    columns: np.ndarray
    problem: AnyProblem


@dataclass
class Prepared:
    """Tables of one shape. Each is in one block, or has an error."""

    shape: tuple[int, int, int]
    k: int
    errors: np.ndarray
    zero_cells: np.ndarray
    total: np.ndarray  # of all cells, the excluded ones too
    is_float32: np.ndarray  # whether the cells have only single precision
    blocks: list[Block] = field(default_factory=list)

    def as_solved(self, solved: Solved, options: Options) -> "Prepared":
        """Return the tables under the ridges and dispersions that they were solved with, if those are known.

        The default ridge penalises only some tables, so it may split a block in two.
        """
        blocks = []
        for block in self.blocks:
            ridge, dispersion = (solved.columns[name][block.tables] for name in ("ridge", "dispersion"))
            ridge = np.where(np.isnan(ridge), block.problem.ridge, ridge)
            dispersion = np.where(np.isnan(dispersion), block.problem.dispersion, dispersion)
            for chosen in filter(np.any, (ridge == 0, ridge != 0)):
                part = block if chosen.all() else block[chosen]
                problem = part.problem.with_ridge(ridge[chosen], options.ridge_weights)
                blocks.append(replace(part, problem=problem.with_dispersion(dispersion[chosen])))
        return replace(self, blocks=blocks)


def prepare_stack(stack: np.ndarray, k: int, options: Options, kept: np.ndarray | None = None) -> Prepared:
    """Prepare the `kept` cells of an array (tables, n, m), by default those that `exclude` leaves."""
    _, n, m = stack.shape
    model = Model.of((n, m), k, options)
    return prepare_for(model, stack, kept_cells(stack.shape, options) if kept is None else kept, options)


def prepare_for(model: Model, stack: np.ndarray, kept: np.ndarray, options: Options) -> Prepared:
    """Prepare the `kept` cells of an array (tables, n, m) for this model."""
    stack = np.ascontiguousarray(stack, np.float64)
    counts = stack if kept.all() else np.where(kept, stack, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        total = (stack if counts is stack else np.nan_to_num(stack)).sum(axis=(1, 2))
    zero_cells = np.count_nonzero((counts == 0) & kept, axis=(1, 2))
    prepared = Prepared(
        (len(stack), *model.shape),
        model.k,
        faults(counts, model.equal_scores),
        zero_cells,
        total,
        came_as_float32(stack),
    )
    _refuse_probabilities(prepared, options)
    sound = np.flatnonzero([error is None for error in prepared.errors])
    if model.is_dense:
        prepared.blocks += _dense_blocks(sound, counts[sound], kept[sound], model, options)
    else:
        for table in sound.tolist():
            prepared.blocks.append(_block(table, counts[table], np.argwhere(~kept[table]), model, options))
    return _with_weights(prepared, options)


def prepare_table(values: Any, excluded: np.ndarray, k: int, options: Options) -> Prepared:
    """Prepare one checked table, an array or a CSR array, without the `excluded` cells (cells, 2)."""
    n, m = values.shape
    model, counts = Model.of((n, m), k, options), _without(values, excluded)
    if isinstance(counts, np.ndarray):
        error, filled = faults(counts[None], model.equal_scores)[0], np.count_nonzero(counts)
    else:
        error, filled = sparse_fault(counts, model.equal_scores), np.count_nonzero(counts.data)
    with np.errstate(over="ignore"):
        total = np.array([values.sum()])
    zero_cells = np.array([n * m - len(excluded) - filled])
    # Only the ranks depend on the precision, and a table with zeros has none.
    cells = counts if isinstance(counts, np.ndarray) else counts.data
    is_float32 = came_as_float32(cells[None]) if filled == n * m else np.zeros(1, bool)
    prepared = Prepared((1, n, m), k, np.array([error], object), zero_cells, total, is_float32)
    _refuse_probabilities(prepared, options)
    if prepared.errors[0]:
        raise InputError(prepared.errors[0])
    prepared.blocks.append(_block(0, counts, excluded, model, options))
    return _with_weights(prepared, options)


def kept_cells(shape: tuple[int, ...], options: Options) -> np.ndarray:
    """Return the mask of the cells that `exclude` leaves of a stack of this shape."""
    return np.broadcast_to(~exclusion_mask(options.exclude, shape, shape[1:]), shape)


def _refuse_probabilities(prepared: Prepared, options: Options) -> None:
    """Give an error to each table of probabilities, if the options need counts."""
    if options.ridge == "auto":
        prepared.errors[is_probabilities(prepared.total)] = (
            "ridge='auto' holds out some of the counts, and a table of probabilities has none to hold out: "
            "give the counts, or a number as ridge"
        )
    if options.likelihood != "poisson" and options.effective_n is None:
        prepared.errors[is_probabilities(prepared.total)] = (
            f"likelihood={options.likelihood!r} weighs each cell by its count, and a table of probabilities "
            "has none: give the counts, or effective_n"
        )


def _with_weights(prepared: Prepared, options: Options) -> Prepared:
    """Set each problem's observations per count from `effective_n`, if that is given."""
    if options.effective_n is not None:
        for block in prepared.blocks:
            block.problem.observations_per_count = options.effective_n / prepared.total[block.tables]
    return prepared


def _dense_blocks(
    tables: np.ndarray, counts: np.ndarray, kept: np.ndarray, model: Model, options: Options
) -> Iterator[Block]:
    """Group the tables by their shape without empty lines, and by whether they exclude cells."""
    _, n, m = counts.shape
    filled = counts > 0
    used_rows, used_columns = np.asarray(filled.any(axis=2)), np.asarray(filled.any(axis=1))
    kinds = (used_rows.sum(axis=1) * (m + 1) + used_columns.sum(axis=1)) * 2 + kept.all(axis=(1, 2))
    if not suits_newton(n, m, model.k, is_rough=False):  # a block shares its descent
        kinds = 2 * kinds + is_rough(filled)
    if model.has_values and not (used_rows.all() and used_columns.all()):  # a block shares those values
        patterns = np.unique(np.hstack([used_rows, used_columns]), axis=0, return_inverse=True)[1]
        kinds += patterns * (kinds.max() + 1)
    for kind in set(kinds.tolist()):
        group = np.flatnonzero(kinds == kind)
        rows = np.nonzero(used_rows[group])[1].reshape(len(group), -1)
        columns = np.nonzero(used_columns[group])[1].reshape(len(group), -1)
        is_whole = (rows.shape[1], columns.shape[1]) == (n, m)
        cells = group if is_whole else (group[:, None, None], rows[:, :, None], columns[:, None, :])
        problems = _dense_problems(counts[cells], kept[cells], model.restricted(rows[0], columns[0]), options)
        yield Block(tables[group], rows, columns, problems)


def _block(table: int, counts: Any, excluded: np.ndarray, model: Model, options: Options) -> Block:
    """Prepare one table, dense or sparse as its size calls for."""
    with np.errstate(over="ignore"):
        rows, columns = np.flatnonzero(counts.sum(axis=1)), np.flatnonzero(counts.sum(axis=0))
    if (len(rows), len(columns)) != counts.shape:
        counts = counts[rows][:, columns]
        excluded = excluded[np.isin(excluded[:, 0], rows) & np.isin(excluded[:, 1], columns)]
        excluded = np.column_stack([rows.searchsorted(excluded[:, 0]), columns.searchsorted(excluded[:, 1])])
    model, (n, m) = model.restricted(rows, columns), counts.shape
    problem: AnyProblem
    if model.is_dense:
        if model.has_links and n * m > _MAX_LINKED_CELLS:
            raise InputError(
                f"this model is for small tables, of up to {_MAX_LINKED_CELLS:,} cells, not {n} x {m}"
            )
        counts = np.ascontiguousarray(counts if isinstance(counts, np.ndarray) else counts.toarray())
        problem = _dense_problems(counts[None], kept_mask(excluded, (1, n, m)), model, options)
    else:
        from scipy.sparse import csr_array  # slow to import, and small tables do without it

        p = _compressed(counts) if isinstance(counts, np.ndarray) else csr_array(counts)
        cells = p.data[None, None]
        p = csr_array((normalised(cells)[0, 0], p.indices, p.indptr), shape=(n, m))
        problem = SparseProblem(p, sparse_mask(excluded, (n, m)), model=model, **_sizes(cells, options))
    return Block(np.array([table]), rows[None], columns[None], problem)


def _compressed(counts: np.ndarray) -> Any:
    """Convert a dense table to a CSR array, faster than SciPy's own conversion does."""
    from scipy.sparse import csr_array

    filled = counts != 0
    index_type = np.int32 if counts.size < 2**31 else np.int64
    columns = np.broadcast_to(np.arange(counts.shape[1], dtype=index_type), counts.shape)[filled]
    row_starts = np.cumsum([0, *np.count_nonzero(filled, axis=1)], dtype=index_type)
    return csr_array((counts[filled], columns, row_starts), shape=counts.shape)


def _dense_problems(counts: np.ndarray, kept: np.ndarray, model: Model, options: Options) -> Problems:
    """Normalise and smooth a stack of counts, and wrap it with its model as `Problems`."""
    p = normalised(counts)
    unsmoothed = p if model.smoothing else None
    return Problems(
        smoothed(p, kept, model.smoothing), kept, unsmoothed, model=model, **_sizes(counts, options)
    )


def _sizes(counts: np.ndarray, options: Options) -> dict[str, np.ndarray]:
    """Return each table's total, ridge and dispersion. The last two are NaN while they are to be chosen."""
    dispersion = np.nan if options.dispersion is None else options.dispersion
    ridge = np.nan if options.ridge == "auto" else options.ridge or 0.0
    with np.errstate(over="ignore"):
        total = counts.sum(axis=(1, 2))
    return {
        "total": total,
        "ridge": np.full(len(counts), ridge),
        "dispersion": np.full(len(counts), dispersion),
    }


def _without(values: Any, cells: np.ndarray) -> Any:
    """Return a dense or sparse table with 0 in these cells (cells, 2)."""
    if not len(cells):
        return values
    if isinstance(values, np.ndarray):
        values = values.copy()
        values[tuple(cells.T)] = 0
        return values
    return values - values.multiply(sparse_mask(cells, values.shape))  # which drops the zeros that it makes
