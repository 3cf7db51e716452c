"""`fit_layers`: the layers are stacked into one table, whose row scores are tied."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, Unpack, get_args

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.fitting import check_labels, fit, warn_of_fractions
from gslfast.keywords import OptionKeywords, shows_options
from gslfast.layers.reading import excluded_mask, layer_tables
from gslfast.layers.result import LayeredFit
from gslfast.measures.effects import information_weights
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure
from gslfast.model.distributions import UNEQUAL_EMPTIES, normalised, sample_size, smoothed
from gslfast.model.layers import Layers
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Block, Prepared, prepare_table
from gslfast.model.problems import Problems
from gslfast.model.solved import Solved
from gslfast.model.terms import Side, Terms
from gslfast.options import TERM_OPTIONS, Options, checked_k
from gslfast.result.fit import Fit
from gslfast.result.labelling import labelled_fit
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock
from gslfast.solvers.solve import solve
from gslfast.tables.table import Table
from gslfast.text import some_of

Association = Literal["common", "unidiff", "scores", "separate"]
# What a layer's Fit takes from the joint fit.
_JOINT = ("status", "starts", "hits", "optima", "ties", "miss_chance", "iterations")
_RESIDUALS = ("stationarity_residual", "pythagorean_residual")


@shows_options
def fit_layers(
    layers: Any,
    k: int | None,
    association: Association = "unidiff",
    *,
    variables: Sequence[Any] | None = None,
    **options: Unpack[OptionKeywords],
) -> LayeredFit:
    """Fit tables with the same rows and columns, each with its own margins, and compare their associations.

    `layers` is an array (layers, rows, columns), a dictionary from names to tables, or a long DataFrame or
    file with `variables=[layer, row, column, count]`. The association has k dimensions, or any form if k is
    None. It is "common" to all layers, the same up to a factor for each ("unidiff"), the same up to a factor
    for each layer and dimension ("scores"), or "separate". `exclude` may have a mask for each layer.
    """
    settings = Options(**options)
    if association != "separate":
        settings = settings.for_stack()
    _check_model(k, association, settings)
    names, tables = layer_tables(layers, variables, settings.exclude)
    dimensions = min(tables[0].shape) - 1 if k is None else checked_k(k)
    Model.check(tables[0].shape, dimensions, settings)
    check_labels(tables[0].rows, tables[0].columns, settings)
    mask = excluded_mask(settings.exclude, tables)
    counts = np.where(mask, 0, [table.values for table in tables])
    if not counts.any(axis=(1, 2)).all():
        raise InputError(
            f"these layers have no counts in their kept cells: {some_of(names[~counts.any(axis=(1, 2))])}"
        )
    totals = np.array([table.values.sum() for table in tables])
    own = [_layer_options(settings, *each) for each in zip(mask, totals / totals.sum(), strict=True)]
    if association == "separate":
        fits = [fit(table, dimensions, **vars(each)) for table, each in zip(tables, own, strict=True)]
        return LayeredFit.of_separate(k, settings, dict(zip(names, fits, strict=True)))

    warn_of_fractions(counts, settings)
    with one_blas_thread():
        prepared, joint, whole = _joint_fit(counts, mask, dimensions, association, settings)
        [block], scalars = prepared.blocks, whole.row(0)
        fits = [
            _layer_fit(*each, dimensions, number, joint.terms, whole)
            for number, each in enumerate(zip(tables, own, mask, strict=True))
        ]
        size = float(np.sum(sample_size(counts.sum(axis=(1, 2)), totals, None)))
        if settings.effective_n is not None:
            size = sample_size(counts.sum(), totals.sum(), settings.effective_n)
        coefficients = _coefficients(block, whole.parameters, names, size)
    fitted = LayeredFit(
        association=association,
        k=k,
        options=settings,
        fits=dict(zip(names, fits, strict=True)),
        layer_coefficients=coefficients,
        **{name: scalars[name] for name in ("status", "df", "certified", "starts", "hits", "optima")},
    )
    _warn_of_empty_lines(fitted)
    if coefficients is not None and size > 0 and len(free := coefficients.index[coefficients["se"].isna()]):
        message = (
            f"the counts do not determine these layer coefficients, so they mean nothing: {some_of(free)}"
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    return fitted


def _check_model(k: int | None, association: str, options: Options) -> None:
    if association not in get_args(Association):
        raise InputError(
            f"association must be one of {', '.join(get_args(Association))}, not {association!r}"
        )
    if k is None and (association == "scores" or options.equal_scores):
        option = "equal_scores" if options.equal_scores else "association='scores'"
        raise InputError(f"{option} needs a number of dimensions, not k=None")
    unsuited = [name for name in TERM_OPTIONS if getattr(options, name) is not None]
    unsuited += ["ridge"] * bool(options.ridge)
    if unsuited and association != "separate":
        raise InputError(f"fit_layers takes {unsuited[0]} only with association='separate'")


def _layer_options(options: Options, mask: np.ndarray, share: float) -> Options:
    exclude = mask if np.ndim(options.exclude) == 3 else options.exclude
    return options.changed(exclude=exclude, effective_n=options.effective_n and options.effective_n * share)


def _joint_fit(
    counts: np.ndarray, mask: np.ndarray, k: int, association: Any, options: Options
) -> tuple[Prepared, Options, Fits]:
    count, n, m = counts.shape
    rows, columns = counts.any(axis=(0, 2)), counts.any(axis=(0, 1))
    if options.equal_scores and not np.array_equal(rows, columns):
        raise InputError(UNEQUAL_EMPTIES)
    if options.smoothing:
        totals = counts.sum(axis=(1, 2), keepdims=True)
        counts = smoothed(normalised(counts), ~mask, options.smoothing) * totals
    layer, shape = np.arange(count).repeat(n), (count, int(rows.sum()), int(columns.sum()))
    row, column = np.tile(rows.cumsum() - 1, count), columns.cumsum() - 1
    tie = Layers(association, shape, layer, row, column, options.equal_scores)
    levels = layer[:, None] == np.arange(count)
    terms = Terms(Side(levels[:, 1:] * 1.0, None, levels), Side.plain(m), layers=tie)
    joint = options.resolved(terms, exclude=None, smoothing=0.0, equal_scores=False)
    # A column that is empty in a layer is left out of it, as it is in any fit, and counts for nothing in df.
    excluded = np.argwhere((mask | ~counts.any(axis=1, keepdims=True)).reshape(-1, m))
    prepared = prepare_table(counts.reshape(-1, m), excluded, min(k, min(shape[1:]) - 1), joint)
    with running_clock(options.max_seconds) as clock:
        whole = measure(prepared, solve(prepared, joint, clock), joint)
    if whole.columns["status"][0] == "failed":
        raise InputError(whole.columns["error"][0])
    return prepared, joint, whole


def _layer_fit(
    table: Table, options: Options, mask: np.ndarray, k: int, number: int, terms: Terms, whole: Fits
) -> Fit:
    """Measured on the layer's own table, with the verdict on the joint fit."""
    (n, _), joint, counts = table.shape, whole.parameters, np.where(mask, 0, table.values)
    rows, effects = slice(number * n, (number + 1) * n), terms.effects(joint)[0]
    own = Parameters(
        joint.a[:, rows], joint.b + effects @ terms.rows.covariates[number * n], joint.f[:, rows], joint.g
    )
    with np.errstate(over="ignore"):
        own.a = own.a - np.log(np.nansum(np.exp(own.log_q()[0][~mask & counts.any(axis=0)])))
    if options.equal_scores and not np.array_equal(counts.any(axis=0), counts.any(axis=1)):
        options = options.changed(equal_scores=False)
    solved, excluded = Solved.of(own.padded(k)), np.argwhere(mask)
    solved.columns["ending"][:] = "cut_short"  # it is no optimum of this table alone, so nothing is examined
    prepared = prepare_table(table.values, excluded, k, options)
    fits = measure(prepared, solved, options)
    if fits.columns["status"][0] != "failed":
        fits.set_columns(0, {name: whole.columns[name][0] for name in _JOINT + _RESIDUALS} | {"df": np.nan})
    return labelled_fit(table, k, options, excluded, prepared.blocks[0], fits)


def _coefficients(block: Block, fitted: Parameters, names: pd.Index, size: float) -> pd.DataFrame | None:
    """Each layer's factors as ratios to the first one's, with errors by the delta method."""
    problem = block.problem
    assert isinstance(problem, Problems) and problem.model.terms and problem.model.terms.layers
    layers, k = problem.model.terms.layers, problem.model.k
    if layers.association == "common" or not k:
        return pd.DataFrame({"estimate": 1.0, "se": 0.0}, names) if k else None
    design, fitted = problem.model.design(*problem.shape[1:]), fitted.restricted(block.rows, block.columns)
    [point], numbers = design.points(fitted), design.factors.T[: 1 if layers.association == "unidiff" else k]
    if layers.association == "scores":
        [factors], [mu] = layers.factorised(fitted.f, fitted.g)
        strength = np.abs(factors[0]) * mu.std(axis=0) * fitted.g[0].std(axis=0)
        numbers = numbers[np.argsort(-strength, kind="stable")]
        names = pd.MultiIndex.from_product([range(1, k + 1), names], names=["dimension", names.name])
    own, first = numbers.ravel(), numbers[:, 0].repeat(numbers.shape[1])
    ratios, unit = point[own] / point[first], np.eye(design.shared)
    gradients = (unit[own] - ratios[:, None] * unit[first]) / point[first, None]
    errors = design.errors(information_weights(problem, fitted)[0], point, gradients) / np.sqrt(size)
    return pd.DataFrame({"estimate": ratios, "se": errors}, names)


def _warn_of_empty_lines(fitted: LayeredFit) -> None:
    for name, each in fitted.fits.items():
        for side, marginal in (("rows", each.row_marginal), ("columns", each.column_marginal)):
            if len(empty := marginal.index[marginal.to_numpy() == 0]):
                message = f"empty {side} of layer {name!r} are left out of it: {some_of(empty)}"
                warnings.warn(message, InputWarning, stacklevel=3)
