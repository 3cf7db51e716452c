"""Fit one table or a stack of them, and assess parameters from elsewhere."""

import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.interrupt import InterruptedFit, stoppable
from gslfast.common.keywords import OptionKeywords, shows_options
from gslfast.common.options import TERM_OPTIONS, Options, checked_k
from gslfast.common.text import some_of
from gslfast.fitting.empty_lines import whole_log_row_totals, with_mass_in_empty_lines
from gslfast.measures import ranks
from gslfast.measures.effects import coefficient_errors
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure, measure_stack
from gslfast.model.distributions import came_as_float32, is_probabilities, normalised, sample_size
from gslfast.model.masks import excluded_cells
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Block, Prepared, kept_cells, prepare_stack, prepare_table
from gslfast.model.solved import Solved
from gslfast.model.terms.resolving import with_terms
from gslfast.result.cells import given_parameters
from gslfast.result.data import shown_unit
from gslfast.result.fit import Fit
from gslfast.result.labelling import labelled_fit
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock
from gslfast.solvers.solve import solve, solve_stack
from gslfast.tables.convert import as_table
from gslfast.tables.labels import check_paired, label_positions
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table

_NAMED_EFFECTS = 8


@shows_options
def fit(
    table: Any,
    k: int,
    *,
    resume: Fit | str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Unpack[OptionKeywords],
) -> Fit:
    """Fit Q ∝ exp(f(x)·g(y) + a(x) + b(y)), with scores of dimension k, at the least KL divergence.

    `table` is what `read_table` returns, a nested list, an array, a DataFrame or a SciPy sparse matrix.
    `resume` continues from an earlier fit of the same or a lower k. `progress` shows a long fit's progress,
    by default on a terminal.
    """
    _refuse_misplaced(options)
    k, settings = checked_k(k), Options(**options)
    table = as_table(table, settings.exclude)
    settings, excluded, prepared = _prepared(table, k, settings)
    start = None if resume is None else _start_from(resume, table, prepared, settings)
    shown = bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress
    with stoppable() as stop:
        solved = _solved(prepared, settings, start, shown)
    fitted = _measured(table, settings, excluded, prepared, solved)
    if stop.requested:
        raise InterruptedFit(fitted)
    return fitted


@shows_options
def assess(
    table: Any, f: Any, g: Any, a: Any = None, b: Any = None, **options: Unpack[OptionKeywords]
) -> Fit:
    """Gauge and measure parameters from anywhere, with Q ∝ exp(f(x)·g(y) + a(x) + b(y)). Nothing is fitted.

    Without `a`, Q is P_X times a softmax over the columns with bias `b`, as in a network's last layer.
    Labelled parameters are matched to the table by label.
    """
    settings = Options(**options)
    for name in TERM_OPTIONS:
        if name != "offset" and getattr(settings, name) is not None:
            raise InputError(f"assess takes free scores and intercepts, and no {name}")
    if settings.ridge == "auto":
        raise InputError("assess fits nothing, so it cannot choose a ridge: give a number")
    table = as_table(table, settings.exclude)
    f, g = _per_line("f", f, table.rows, "row"), _per_line("g", g, table.columns, "column")
    if f.shape[1] != g.shape[1]:
        raise InputError(f"f has {f.shape[1]} dimensions, but g has {g.shape[1]}")
    by_row, by_column = _intercepts("a", a, table.rows, "row"), _intercepts("b", b, table.columns, "column")
    settings, excluded, prepared = _prepared(table, checked_k(f.shape[1]), settings)
    given = Parameters(by_row[None], by_column[None], f[None], g[None])
    [block] = prepared.blocks
    if not given.restricted(block.rows, block.columns).is_finite[0]:
        raise InputError("f, g, a and b must be finite, apart from those of empty rows and columns")
    log_row_totals = whole_log_row_totals(given, settings, excluded)
    if a is None:  # each row is a softmax over all the columns, also those without a count
        given.a[0] = -np.inf
        given.a[0, block.rows[0]] = np.log(block.problem.marginals[0][0]) - log_row_totals[block.rows[0]]
    fitted = _measured(table, settings, excluded, prepared, Solved.of(given))
    if block.problem.shape[1:] == table.shape or settings.likelihood != "poisson":
        return fitted
    in_block = block.problem.log_row_totals(given.restricted(block.rows, block.columns))
    in_table = given.a[0] + log_row_totals
    log_share = np.logaddexp.reduce(in_block[0]) - np.logaddexp.reduce(in_table[np.isfinite(in_table)])
    return with_mass_in_empty_lines(fitted, float(log_share))


def solve_table(table: Table, k: int, options: Options, progress: Any = False) -> Solved:
    """Find a table's best parameters, without measuring or labelling them as `fit` goes on to do.

    `progress` may be a function, which gets a long fit's iteration and loss.
    """
    options, _, prepared = _prepared(table, k, options)
    return _solved(prepared, options, None, progress)


def measured_fit(table: Table, k: int, options: Options, solved: Solved) -> Fit:
    """Measure and label any solver's parameters for a table, and return them as a `Fit`."""
    return _measured(table, *_prepared(table, k, options), solved)


def fit_stack(stack: np.ndarray, k: int, options: Options, kept: np.ndarray | None = None) -> Fits:
    """Fit and measure each table of an array, keeping the parameters. `kept` is False in cells to omit."""
    options = options if options.has_terms else with_terms(options, stack.shape[1:])
    return measure_stack(stack, k, options, solve_stack(stack, k, options, kept), kept)


@shows_options
def fit_many(stack: Any, k: int, **options: Unpack[OptionKeywords]) -> pd.DataFrame:
    """Fit each table of an array (tables, rows, columns), and give a row for each.

    A bad table's row has the status `failed` and its cause in `error`. `exclude` may also be a mask for each
    table, and `max_seconds` is for the whole call. All tables share the terms, and each cell covariate adds
    the columns `coefficient[NAME]` and `se[NAME]`.
    """
    k, settings = checked_k(k), Options(**options).for_stack()
    values, unknown = _as_stack(stack, settings)
    kept = ~unknown if unknown.any() else None
    if settings.asks_for_terms:
        Model.check(values.shape[1:], k, settings)
        excluded = np.argwhere(~(kept_cells(values.shape, settings) & ~unknown).any(axis=0))
        settings = with_terms(settings, _shared_labels(stack, values.shape[1:]), excluded)
    warn_of_fractions(values, settings)
    fits = fit_stack(values, k, settings, kept)
    if not settings.terms:
        return fits.frame()
    return fits.frame().join(coefficient_columns(values, k, settings, ~unknown, fits))


def pmi_rank(table: Any) -> int | None:
    """Return the numerical rank of log P(x, y) / (P_X(x) P_Y(y)), or None if the table has a zero."""
    return _rank(table, "pmi_rank")


def interaction_rank(table: Any) -> int | None:
    """Return the least k that fits exactly, the rank of the centred log P, or None if P has a zero."""
    return _rank(table, "interaction_rank")


def _rank(table: Any, name: str) -> int | None:
    """Return a table's "pmi_rank" or "interaction_rank", as `name` says, or None if it has a zero."""
    table = as_table(table)
    n, m = table.shape
    if (table.values > 0).sum() < n * m:
        return None
    stack = np.asarray(table)[None]
    rank = getattr(ranks.ranks(normalised(stack), is_float32=came_as_float32(stack)), name)[0]
    return None if np.isnan(rank) else int(rank)


def _refuse_misplaced(options: OptionKeywords) -> None:
    """Refuse keywords that belong to reading or labelling a table, and say where they go."""
    if misplaced := options.keys() & ReadOptions.model_fields.keys():
        name = min(misplaced)
        raise InputError(
            f"{name} is an option of reading: pass gslfast.read_table(path, {name}=...) as the table"
        )
    if options.keys() & {"rows", "columns", "labels"}:
        raise InputError("to label a matrix, pass gslfast.Table(matrix, rows, columns) as the table")


def _prepared(table: Table, k: int, options: Options) -> tuple[Options, np.ndarray, Prepared]:
    """Return the options with their terms, the excluded cells (cells, 2), and the table made ready."""
    Model.check(table.shape, k, options)
    check_labels(table.rows, table.columns, options)
    excluded = excluded_cells(options.exclude, table.shape)
    if table.missing is not None:
        excluded = np.concatenate([excluded, np.argwhere(table.missing)])
    excluded = np.unique(excluded, axis=0) if len(excluded) else excluded
    if not options.has_terms:
        options = with_terms(options, table, excluded)
    return options, excluded, prepare_table(table.values, excluded, k, options)


def _solved(
    prepared: Prepared, options: Options, start: Parameters | None = None, progress: bool = False
) -> Solved:
    """Solve prepared tables with BLAS on one thread, within the options' time limit."""
    with one_blas_thread(), running_clock(options.max_seconds) as clock:
        return solve(prepared, options, clock, start, progress)


def _measured(
    table: Table, options: Options, excluded: np.ndarray, prepared: Prepared, solved: Solved
) -> Fit:
    """Measure and label the solved parameters, and warn of all that the user should know."""
    [block] = prepared.as_solved(solved, options).blocks
    with one_blas_thread():
        fitted = labelled_fit(table, prepared.k, options, excluded, block, measure(prepared, solved, options))
    if shown_unit(fitted) is None:
        warn_of_fractions(table.values.data[None] if table.is_sparse else table.values[None], options, 4)
    for message in _cautions(fitted, block):
        warnings.warn(message, InputWarning, stacklevel=3)
    return fitted


def warn_of_fractions(stack: np.ndarray, options: Options, stacklevel: int = 3) -> None:
    """Warn of counts that look weighted, whose total is no sample size. Probabilities have no tests."""
    if options.effective_n is None and stack.dtype.kind == "f" and stack.size:
        cells = stack.reshape(len(stack), -1)
        with np.errstate(over="ignore", invalid="ignore"):
            are_counts = ~is_probabilities(cells.sum(axis=1))
            if not are_counts.all():
                cells = cells[are_counts]
            parts = np.array_split(cells.ravel(), 1 + cells.size // 2**16)  # which stay in the cache
            fractional = any((np.abs(part - np.rint(part)) > 1e-9 * np.abs(part)).any() for part in parts)
        if fractional:
            message = (
                "the counts have fractions, and tests and standard errors take their total for the number of "
                "observations; if they are weighted, give effective_n"
            )
            warnings.warn(message, InputWarning, stacklevel=stacklevel)


def _cautions(fitted: Fit, block: Block) -> Iterator[str]:
    """Yield a warning for each line left out, and for each estimate that means nothing."""
    table = fitted.table
    for side, labels, [used] in (("rows", table.rows, block.rows), ("columns", table.columns, block.columns)):
        if len(used) < len(labels):
            empty = labels.delete(used)
            yield f"empty {side} are left out of the fit, and get NaN scores ({len(empty)}): {some_of(empty)}"
    model = block.problem.model
    if not model.is_identified(block.problem.excluded_cells()):
        yield (
            f"too many cells are excluded to identify the parameters at k = {model.k}: the fit of the kept "
            "cells stands, but other scores and another phi would give it too"
        )
    if fitted.status == "unbounded" and model.k and not (fitted.ridge or fitted.diverging_effects):
        yield (
            "the fit is unbounded: without a ridge the scores grow without bound, so their size and phi mean "
            "nothing; the default ridge keeps them finite"
        )
    if infinite := fitted.diverging_effects:
        named = "; ".join(infinite[:_NAMED_EFFECTS])
        if len(infinite) > _NAMED_EFFECTS:
            named += "; …"
        yield f"these coefficients run to infinity ({len(infinite):,}), so their values mean nothing: {named}"
    if (
        fitted.coefficients is not None
        and fitted.deviance is not None
        and not model.ridge_weights
        and fitted.dispersion is not None
    ):
        for name, (_, error) in zip(fitted.coefficients.index, fitted.coefficients.to_numpy(), strict=True):
            if np.isnan(error) and name not in infinite:
                yield f"the scores can stand in for {name!r}, so its coefficient means nothing"


def _per_line(name: str, given: Any, labels: pd.Index, side: str) -> np.ndarray:
    """Return given parameters as an array with a row for each of the table's rows, or columns."""
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if values.ndim not in (1, 2) or len(values) != len(labels):
        raise InputError(f"{name} has shape {values.shape}, but the table has {len(labels)} {side}s")
    if isinstance(given, pd.Series | pd.DataFrame):
        values = values[label_positions(given.index, labels, side, name)]
    return values[:, None] if values.ndim == 1 else values


def _intercepts(name: str, given: Any, labels: pd.Index, side: str) -> np.ndarray:
    """Convert given intercepts to a vector in the order of the table's labels. None gives zeros."""
    values = _per_line(name, np.zeros(len(labels)) if given is None else given, labels, side)
    if values.shape[1] != 1:
        raise InputError(f"{name} must have one number for each {side}, not {values.shape[1]}")
    return values[:, 0]


def _as_stack(stack: Any, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Return the tables as an array (tables, n, m), and the mask of their unknown cells."""
    tables = stack if isinstance(stack, list | tuple) else []
    for number, table in enumerate(tables):
        if isinstance(table, pd.DataFrame | Table):
            check_labels(
                table.index if isinstance(table, pd.DataFrame) else table.rows, table.columns, options, number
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
        hint = "; use fit for one table" if values.ndim == 2 else ""
        raise InputError(f"fit_many needs an array (tables, rows, columns), not shape {values.shape}{hint}")
    return values, np.asarray(np.ma.getmask(stack))


def _shared_labels(stack: Any, shape: tuple[int, int]) -> Any:
    """Return the rows' and the columns' labels, if the tables have any, and otherwise their shape."""
    tables = stack if isinstance(stack, list | tuple) else []
    labels = [
        (table.rows if isinstance(table, Table) else table.index, table.columns)
        for table in tables
        if isinstance(table, pd.DataFrame | Table)
    ]
    if not all(own.equals(first) for each in labels for own, first in zip(each, labels[0], strict=True)):
        raise InputError("the tables share the terms, so they must have the same labels in the same order")
    return labels[0] if labels else shape


def coefficient_columns(
    stack: np.ndarray, k: int, options: Options, known: np.ndarray, fits: Fits
) -> pd.DataFrame:
    """Return the columns `coefficient[NAME]` and `se[NAME]` of each coefficient that the terms have."""
    names = Model.of((stack.shape[1], stack.shape[2]), k, options).coefficient_names
    values = np.full((len(stack), len(names), 2), np.nan)
    if names:
        prepared = prepare_stack(stack, k, options, kept_cells(stack.shape, options) & known)
        for block, fitted in fits.fitted_blocks(prepared.as_solved(fits, options)):
            size = sample_size(block.problem.total, prepared.total[block.tables], options.effective_n)
            errors = coefficient_errors(
                block.problem.with_dispersion(fits.columns["dispersion"][block.tables]), fitted, options
            )
            errors[np.isnan(size)] = np.nan
            estimates = [
                fitted.blocks[each.block] @ each.recipe.T for each in block.problem.model.coefficients
            ]
            values[block.tables] = np.dstack([np.hstack(estimates), errors])
    columns = [f"{kind}[{name}]" for name in names for kind in ("coefficient", "se")]
    return pd.DataFrame(values.reshape(len(stack), len(columns)), columns=columns)


def _masked(table: Any) -> np.ma.MaskedArray:
    """Convert a table to a dense masked array, in which any missing cells are masked."""
    if isinstance(table, Table):
        return np.ma.array(np.asarray(table), mask=False if table.missing is None else table.missing)
    return np.ma.array(table.toarray() if hasattr(table, "toarray") else table)


def check_labels(
    row_labels: pd.Index, column_labels: pd.Index, options: Options, number: int | None = None
) -> None:
    """Refuse labels that the options would pair wrongly. `number` picks a stack's mask for this table."""
    if options.equal_scores or isinstance(options.exclude, str):
        check_paired(
            "equal_scores" if options.equal_scores else "exclude='diagonal'", row_labels, column_labels
        )
    masks = options.exclude if isinstance(options.exclude, list | tuple) else [options.exclude]
    masks = masks if number is None or len(masks) == 1 else masks[number : number + 1]
    for mask in (each for each in masks if isinstance(each, pd.DataFrame)):
        for pair in zip(mask.axes, (row_labels, column_labels), strict=True):
            own, labels = (list(map(str, each)) for each in pair)  # a file's labels are text
            if own != labels and set(own) == set(labels):
                raise InputError("the mask for exclude has the table's labels in another order")


def _start_from(resume: Any, table: Table, prepared: Prepared, options: Options) -> Parameters:
    """Return an earlier fit's parameters for this table's lines and terms."""
    earlier = Fit.load(resume) if isinstance(resume, str | os.PathLike) else resume
    if not isinstance(earlier, Fit):
        raise InputError(f"resume must be an earlier Fit or its file, not {type(resume).__name__}")
    if earlier.table.shape != table.shape:
        raise InputError(f"resume is a fit of shape {earlier.table.shape}, but the table has {table.shape}")
    if earlier.k > prepared.k:
        raise InputError(f"resume has k = {earlier.k}; a fit can continue only at the same or a higher k")
    used = {
        "smoothing": earlier.options.smoothing > 0,
        "exclude": earlier.options.exclude is not None,
        "equal_scores": earlier.options.equal_scores,
        "ridge": bool(earlier.options.ridge),
        "likelihood": earlier.options.likelihood != "poisson",
        **{name: getattr(earlier.options, name) is not None for name in TERM_OPTIONS},
    }
    if dropped := [name for name in used if used[name] and name not in options.given]:
        message = (
            f"resume was fitted with {' and '.join(dropped)}, and this fit is not: options do not carry over"
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    rows = label_positions(earlier.table.rows, table.rows, "row", "resume")
    columns = label_positions(earlier.table.columns, table.columns, "column", "resume")
    [block], model = prepared.blocks, Model.of(table.shape, prepared.k, options)
    start = model.in_own_units(given_parameters(earlier, model).restricted(rows, columns))
    if not start.restricted(block.rows, block.columns).is_finite[0]:
        raise InputError(
            "resume has no scores for some rows or columns of this table: they were empty in its own"
        )
    return start
