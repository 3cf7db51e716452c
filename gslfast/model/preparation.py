"""From counts to problems: finding faults, leaving out empty lines, normalising and smoothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.model.distributions import faults, is_probabilities, normalised, smoothed, sparse_fault
from gslfast.model.masks import exclusion_mask, kept_mask, sparse_mask
from gslfast.model.model import Model
from gslfast.model.problems import AnyProblem, Problems, SparseProblem
from gslfast.options import Options
from gslfast.records import PerTable

_MAX_EQUAL_SCORES_CELLS = 10**7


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
    blocks: list[Block] = field(default_factory=list)

    def at_ridges(self, ridges: np.ndarray, options: Options) -> "Prepared":
        """Return the tables under the ridges (tables,) that they were solved with. NaN keeps a table's own.

        The default ridge penalises only some tables, so it may split a block in two.
        """
        blocks = []
        for block in self.blocks:
            ridge = np.where(np.isnan(ridges[block.tables]), block.problem.ridge, ridges[block.tables])
            for chosen in filter(np.any, (ridge == 0, ridge != 0)):
                part = block if chosen.all() else block[chosen]
                blocks.append(
                    replace(part, problem=part.problem.with_ridge(ridge[chosen], options.ridge_weights))
                )
        return replace(self, blocks=blocks)


def prepare_stack(stack: np.ndarray, k: int, options: Options, kept: np.ndarray | None = None) -> Prepared:
    """An array (tables, n, m). `kept` is False in cells to leave out, and follows `exclude` by default."""
    stack = np.ascontiguousarray(stack, np.float64)
    tables, n, m = stack.shape
    model = Model.of((n, m), k, options)
    kept = kept_cells(stack.shape, options) if kept is None else kept
    counts = stack if kept.all() else np.where(kept, stack, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        total = (stack if counts is stack else np.nan_to_num(stack)).sum(axis=(1, 2))
    zero_cells = np.count_nonzero((counts == 0) & kept, axis=(1, 2))
    errors = faults(counts, model.equal_scores)
    prepared = Prepared((tables, n, m), k, errors, zero_cells, total)
    _refuse_probabilities(prepared, options)
    sound = np.flatnonzero(np.equal(errors, None))  # type: ignore[call-overload]
    if model.is_dense(n, m):
        prepared.blocks += _dense_blocks(sound, counts[sound], kept[sound], model, options)
    else:
        prepared.blocks += (
            _block(each, counts[each], np.argwhere(~kept[each]), model, options) for each in sound.tolist()
        )
    return prepared


def prepare_table(values: Any, excluded: np.ndarray, k: int, options: Options) -> Prepared:
    """One checked table, an array or a CSR array, without the `excluded` cells (cells, 2)."""
    n, m = values.shape
    model, counts = Model.of((n, m), k, options), _without(values, excluded)
    dense = isinstance(counts, np.ndarray)
    error = faults(counts[None], model.equal_scores)[0] if dense else sparse_fault(counts, model.equal_scores)
    zero_cells = n * m - len(excluded) - np.count_nonzero(counts if dense else counts.data)
    with np.errstate(over="ignore"):
        total = np.array([values.sum()])
    prepared = Prepared((1, n, m), k, np.array([error], object), np.array([zero_cells]), total)
    _refuse_probabilities(prepared, options)
    if prepared.errors[0]:
        raise InputError(prepared.errors[0])
    prepared.blocks.append(_block(0, counts, excluded, model, options))
    return prepared


def kept_cells(shape: tuple[int, ...], options: Options) -> np.ndarray:
    """What `exclude` leaves of a stack of this shape."""
    return np.broadcast_to(~exclusion_mask(options.exclude, shape, shape[1:]), shape)


def _refuse_probabilities(prepared: Prepared, options: Options) -> None:
    if options.ridge == "auto":
        prepared.errors[is_probabilities(prepared.total)] = (
            "ridge='auto' holds out some of the counts, and a table of probabilities has none to hold out: "
            "give the counts, or a number as ridge"
        )


def _dense_blocks(
    tables: np.ndarray, counts: np.ndarray, kept: np.ndarray, model: Model, options: Options
) -> Iterator[Block]:
    _, n, m = counts.shape
    filled = counts > 0
    used_rows, used_columns = filled.any(axis=2), filled.any(axis=1)
    kinds = (used_rows.sum(axis=1) * (m + 1) + used_columns.sum(axis=1)) * 2 + kept.all(axis=(1, 2))
    if model.terms is not None and not (used_rows.all() and used_columns.all()):  # a block shares its terms
        patterns = np.unique(np.hstack([used_rows, used_columns]), axis=0, return_inverse=True)[1]
        kinds += patterns * (kinds.max() + 1)
    for kind in set(kinds.tolist()):
        group = np.flatnonzero(kinds == kind)
        rows, columns = (
            np.nonzero(np.asarray(used)[group])[1].reshape(len(group), -1)
            for used in (used_rows, used_columns)
        )
        whole = (rows.shape[1], columns.shape[1]) == (n, m)
        cells = group if whole else (group[:, None, None], rows[:, :, None], columns[:, None, :])
        problems = _dense_problems(counts[cells], kept[cells], model.restricted(rows[0], columns[0]), options)
        yield Block(tables[group], rows, columns, problems)


def _block(table: int, counts: Any, excluded: np.ndarray, model: Model, options: Options) -> Block:
    """One table, dense or sparse as its size calls for."""
    with np.errstate(over="ignore"):
        rows, columns = np.flatnonzero(counts.sum(axis=1)), np.flatnonzero(counts.sum(axis=0))
    if (len(rows), len(columns)) != counts.shape:
        counts = counts[rows][:, columns]
        excluded = excluded[np.isin(excluded[:, 0], rows) & np.isin(excluded[:, 1], columns)]
        excluded = np.column_stack([rows.searchsorted(excluded[:, 0]), columns.searchsorted(excluded[:, 1])])
    model, (n, m) = model.restricted(rows, columns), counts.shape
    problem: AnyProblem
    if model.is_dense(n, m):
        if model.equal_scores and n * m > _MAX_EQUAL_SCORES_CELLS:
            raise InputError(f"equal_scores is for small tables, not {n} x {m}")
        counts = np.ascontiguousarray(counts if isinstance(counts, np.ndarray) else counts.toarray())
        problem = _dense_problems(counts[None], kept_mask(excluded, (1, n, m)), model, options)
    else:
        from scipy.sparse import csr_array

        p = csr_array(counts)
        cells = p.data[None, None]
        p = csr_array((normalised(cells)[0, 0], p.indices, p.indptr), shape=(n, m))
        problem = SparseProblem(p, sparse_mask(excluded, (n, m)), model=model, **_sizes(cells, options))
    return Block(np.array([table]), rows[None], columns[None], problem)


def _dense_problems(counts: np.ndarray, kept: np.ndarray, model: Model, options: Options) -> Problems:
    p = normalised(counts)
    unsmoothed = p if model.smoothing else None
    return Problems(
        smoothed(p, kept, model.smoothing), kept, unsmoothed, model=model, **_sizes(counts, options)
    )


def _sizes(counts: np.ndarray, options: Options) -> dict[str, np.ndarray]:
    """Each table's total, ridge and dispersion. The last two are NaN while they are still to be chosen."""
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
    if not len(cells):
        return values
    if isinstance(values, np.ndarray):
        values = values.copy()
        values[tuple(cells.T)] = 0
        return values
    return values - values.multiply(sparse_mask(cells, values.shape))  # which drops the zeros that it makes
