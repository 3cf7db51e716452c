"""The public functions that fit tables."""

import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.options import Options, checked_k
from gslfast.result.cells import parameters_of
from gslfast.result.fit import Fit
from gslfast.result.labelling import labelled_fit
from gslfast.solvers import ranks
from gslfast.solvers.batch import fit_stack
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock
from gslfast.solvers.contract import Parameters
from gslfast.solvers.distributions import normalised
from gslfast.solvers.freedom import is_identified
from gslfast.solvers.shapes import check_shape, excluded_cells
from gslfast.solvers.single import Fitted, fit_table
from gslfast.tables.convert import as_table
from gslfast.tables.matching import is_unlabelled, label_positions
from gslfast.tables.messages import listed
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table


def fit(
    table: Any,
    k: int,
    *,
    resume: Fit | str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Fit:
    """Fit Q ∝ exp(f(x)·g(y) + a(x) + b(y)), with scores of dimension k, at the least KL divergence.

    `table` is what `read_table` returns, a nested list, an array, a DataFrame or a SciPy sparse matrix.
    `resume` continues from an earlier fit of the same or a lower k. `progress` shows a long fit's progress,
    by default on a terminal. The options are `starts`, `seed`, `threads`, `smoothing`, `exclude`,
    `max_iterations`, `max_seconds`, `certify`, `equal_scores` and `weights`: see docs/python.md.
    """
    _refuse_misplaced(options)
    k, settings = checked_k(k), Options.from_keywords(options)
    table = as_table(table, settings.exclude)
    check_shape(table.shape, k, settings)
    _check_labels(table.rows, table.columns, settings)
    excluded = excluded_cells(settings.exclude, table.shape)
    if table.missing is not None:
        excluded = np.concatenate([excluded, np.argwhere(table.missing)])
    excluded = np.unique(excluded, axis=0) if len(excluded) else excluded
    start = None if resume is None else _start_from(resume, table, k, options)

    shown = bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress
    with one_blas_thread(), running_clock(settings.max_seconds) as clock:
        fitted = fit_table(table.values, excluded, k, settings, clock, start, shown)
        for message in _cautions(table, k, settings, fitted):
            warnings.warn(message, InputWarning, stacklevel=2)
        return labelled_fit(table, k, settings, excluded, fitted)


def fit_many(stack: Any, k: int, **options: Any) -> pd.DataFrame:
    """Fit each table of an array (tables, rows, columns), and give a row for each.

    A bad table's row has the status `failed` and its cause in `error`. The options are those of `fit`;
    `exclude` may also be a mask for each table, and `max_seconds` is for the whole call.
    """
    k, settings = checked_k(k), Options.from_keywords(options)
    values, unknown = _as_stack(stack, settings)
    return fit_stack(values, k, settings, ~unknown if unknown.any() else None).frame()


def pmi_rank(table: Any) -> int | None:
    """The numerical rank of log P(x, y) / (P_X(x) P_Y(y)), or None if the table has a zero."""
    return _rank(table, "pmi_rank")


def interaction_rank(table: Any) -> int | None:
    """The least k that fits the table exactly: the rank of the centred log P. None if it has a zero."""
    return _rank(table, "interaction_rank")


def _rank(table: Any, name: str) -> int | None:
    table = as_table(table)
    n, m = table.shape
    if (table.values > 0).sum() < n * m:
        return None
    rank = getattr(ranks.ranks(normalised(np.asarray(table)[None])), name)[0]
    return None if np.isnan(rank) else int(rank)


def _refuse_misplaced(options: dict[str, Any]) -> None:
    for name in options.keys() & vars(ReadOptions()):
        raise InputError(
            f"{name} is an option of reading: pass gslfast.read_table(path, {name}=...) as the table"
        )
    if options.keys() & {"rows", "columns", "labels"}:
        raise InputError("to label a matrix, pass gslfast.Table(matrix, rows, columns) as the table")


def _cautions(table: Table, k: int, options: Options, fitted: Fitted) -> Iterator[str]:
    empties = {"rows": table.rows.delete(fitted.rows), "columns": table.columns.delete(fitted.columns)}
    for side, empty in empties.items():
        if len(empty):
            yield f"empty {side} are left out of the fit, and get NaN scores ({len(empty)}): {listed(empty)}"
    n, m = fitted.counts.shape
    if not is_identified(n, m, k, fitted.excluded, options.equal_scores):
        yield (
            f"too many cells are excluded to identify the parameters at k = {k}: the fit of the kept cells "
            "stands, but other scores and another phi would give it too"
        )


def _as_stack(stack: Any, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The cells, and which of them are unknown."""
    tables = stack if isinstance(stack, list | tuple) else []
    for table in tables:
        if isinstance(table, pd.DataFrame | Table):
            _check_labels(
                table.index if isinstance(table, pd.DataFrame) else table.rows, table.columns, options
            )
    try:
        if any(isinstance(table, Table | np.ma.MaskedArray) or hasattr(table, "toarray") for table in tables):
            stack = np.ma.stack([_masked(table) for table in tables])
        values = np.asarray(stack)
        values = values.astype(np.float64) if values.dtype == object else values
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"fit_many needs tables of numbers, all of one shape: {error}") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"fit_many needs real numbers, not {values.dtype}")
    if values.ndim != 3:
        hint = "; use fit for one table" * (values.ndim == 2)
        raise InputError(f"fit_many needs an array (tables, rows, columns), not shape {values.shape}{hint}")
    return values, np.asarray(np.ma.getmask(stack))


def _masked(table: Any) -> np.ma.MaskedArray:
    if isinstance(table, Table):
        return np.ma.array(np.asarray(table), mask=False if table.missing is None else table.missing)
    return np.ma.array(table.toarray() if hasattr(table, "toarray") else table)


def _check_labels(row_labels: pd.Index, column_labels: pd.Index, options: Options) -> None:
    """Row x and column x are paired by position, which is wrong if a label stands at two positions."""
    if (options.equal_scores or isinstance(options.exclude, str)) and not any(
        map(is_unlabelled, (row_labels, column_labels))
    ):
        places = {str(label): place for place, label in enumerate(column_labels)}
        for place, label in enumerate(map(str, row_labels)):
            if places.get(label, place) != place:
                option = "equal_scores" if options.equal_scores else "exclude='diagonal'"
                raise InputError(
                    f"{option} needs rows and columns in one order, but {label!r} is row {place + 1} and "
                    f"column {places[label] + 1}; spell and order the classes alike on both sides or, "
                    "to pair them by position, give a table without labels"
                )
    mask = options.exclude
    if isinstance(mask, pd.DataFrame):
        for own, labels in ((mask.index, row_labels), (mask.columns, column_labels)):
            if not own.equals(labels) and set(own) == set(labels):
                raise InputError("the mask for exclude has the table's labels in another order")


def _start_from(resume: Any, table: Table, k: int, given: dict[str, Any]) -> Parameters:
    earlier = Fit.load(resume) if isinstance(resume, str | os.PathLike) else resume
    if not isinstance(earlier, Fit):
        raise InputError(f"resume must be an earlier Fit or its file, not {type(resume).__name__}")
    if earlier.table.shape != table.shape:
        raise InputError(f"resume is a fit of shape {earlier.table.shape}, but the table has {table.shape}")
    if earlier.k > k:
        raise InputError(f"resume has k = {earlier.k}; a fit can continue only at the same or a higher k")
    used = {
        "smoothing": earlier.options.smoothing > 0,
        "exclude": earlier.options.exclude is not None,
        "equal_scores": earlier.options.equal_scores,
    }
    if dropped := [name for name in used if used[name] and name not in given]:
        message = (
            f"resume was fitted with {' and '.join(dropped)}, and this fit is not: options do not carry over"
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    rows = label_positions(earlier.table.rows, table.rows, "row", "resume")
    columns = label_positions(earlier.table.columns, table.columns, "column", "resume")
    return parameters_of(earlier).restricted(rows, columns)
