"""Tabulate how the fit of a table improves with k, in its own counts and in held-out ones."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gslfast.analysis.options import AnalysisOptions, checked_ks
from gslfast.common.errors import InputWarning
from gslfast.common.interrupt import stop_requested
from gslfast.common.keywords import OptionKeywords, shows_options
from gslfast.common.options import Options, checked_k
from gslfast.fitting import fit as fit_table
from gslfast.model.preparation import prepare_table
from gslfast.result.data import STATISTICS, model_of, refit_options
from gslfast.result.fit import Fit
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock
from gslfast.solvers.default_ridge import default_ridge
from gslfast.solvers.held_out import Folds, FoldStack
from gslfast.solvers.solve import solve_as_asked, solve_problem
from gslfast.tables.convert import as_table

_DEFAULT_HIGHEST_K = 5
_ITERATIONS = 60  # for the fit of a fold
_FLOAT_COLUMNS = ["deviance", *STATISTICS, "dispersion", "held_out_kl"]


@shows_options
def choose_k(
    table: Any, k: Iterable[int] | int | None = None, *, folds: int = 5, **options: Unpack[OptionKeywords]
) -> pd.DataFrame:
    """Fit each k, and return a row for each with its tests and its loss on held-out counts.

    The columns are k, status, kl, deviance, df, p_value, aic, bic, explained and held_out_kl.

    `k` lists the values, or is the highest, counting from 0. By default that is 5, or less where the table
    is saturated sooner. `options` are those of `fit`. `folds=0` skips the held-out KL, which costs that many
    more fits of each k. A statistic that has no meaning for a fit is NaN. The ridge and the dispersion are
    columns too, if any fit has one.
    """
    folds = AnalysisOptions(folds=folds).folds
    table = as_table(table, options.get("exclude"))
    highest = min(_DEFAULT_HIGHEST_K, min(table.shape) - 1) if k is None else k
    first, *others = checked_ks(highest if isinstance(highest, Iterable) else range(checked_k(highest) + 1))
    fits = [fit_table(table, first, **options)]
    if k is None:
        predictor = model_of(fits[0]).predictor
        others = others[: min(predictor.rows.dimensions, predictor.columns.dimensions)]
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the first fit has said it
        fits += [fit_table(table, each, **options) for each in others]
    return choice_table(fits, folds)


def choice_table(fits: Sequence[Fit], folds: int) -> pd.DataFrame:
    """Return the table of `choose_k` for fits of one table with the same options."""
    names = ["k", "status", "kl", "deviance", "df", *STATISTICS]
    names += [name for name in ("ridge", "dispersion") if any(getattr(fit, name) for fit in fits)]
    table = pd.DataFrame([{name: getattr(fit, name) for name in names} for fit in fits])
    table["held_out_kl"] = _held_out_kls(fits, folds)
    table = table.astype(dict.fromkeys(table.columns.intersection(_FLOAT_COLUMNS), float))
    return table.astype({"df": "Int64"}) if table["df"].isna().any() else table


def _held_out_kls(fits: Sequence[Fit], count: int) -> np.ndarray:
    """Return each fit's loss per held-out observation, over `count` folds that all the fits share."""
    first, unknown = fits[0], np.full(len(fits), np.nan)
    if not count or first.deviance is None:
        return unknown
    [block] = prepare_table(first.table.values, first.excluded, first.k, first.options).blocks
    folds = Folds(block.problem, first.options, count)
    # Too few dimensions inflate the dispersion and too many deflate it, but any one value scores fairly.
    dispersions = [fit.dispersion for fit in fits if fit.dispersion is not None]
    dispersion = np.median(dispersions or [0.0], keepdims=True)
    with one_blas_thread():
        options = [_training_options(fit, folds) for fit in fits]
        losses, held_out = np.zeros(len(fits)), 0.0
        for stack in folds.stacks():
            losses += [_loss(fit, own, stack, dispersion) for fit, own in zip(fits, options, strict=True)]
            held_out += stack.held_out()[0]
            if stop_requested.is_set():
                return unknown
    return losses / held_out if held_out else unknown


def _training_options(fit: Fit, folds: Folds) -> Options:
    """Return the options with which to fit a fold's training counts."""
    options = refit_options(fit)
    if not folds.is_whole_cells:
        return options
    # The optima of a table this large predict alike, and long before they are reached.
    options = options.changed(
        starts=options.starts or 1, max_iterations=options.max_iterations or _ITERATIONS
    )
    if options.ridge is not None or not fit.k:
        return options
    # Unpenalised scores follow the noise of the cells that they see, and predict the others wildly.
    [block] = prepare_table(fit.table.values, fit.excluded, fit.k, options).blocks
    with running_clock(options.max_seconds) as clock:
        [ridge] = default_ridge(
            block.problem, options, lambda problem, own, start: solve_problem(problem, own, clock, start)
        )
    return options.changed(ridge=ridge)


def _loss(fit: Fit, options: Options, stack: FoldStack, dispersion: np.ndarray) -> float:
    """Fit the same model to the folds' training counts, and return its loss on the held-out ones."""
    [block] = prepare_table(fit.table.values, fit.excluded, fit.k, options).blocks
    training = stack.training(block.problem)
    with running_clock(options.max_seconds) as clock:
        parameters = solve_as_asked(training, options, clock).parameters
    return stack.losses(training, np.zeros(1, int), parameters, dispersion)[0]
