"""Fit several tables jointly, by stacking them into one whose model has the term `Layers`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack, get_args

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.fitting import check_labels, fit, warn_of_fractions
from gslfast.keywords import OptionKeywords, shows_options
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure
from gslfast.model.dispersion import is_dispersion_estimable
from gslfast.model.distributions import UNEQUAL_EMPTIES, normalised, sample_size, smoothed
from gslfast.model.masks import exclusion_mask
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Prepared, prepare_for, prepare_table
from gslfast.model.problems import Problems
from gslfast.model.solved import Solved
from gslfast.model.terms.layers import Functions, Layers
from gslfast.model.terms.resolving import with_terms
from gslfast.options import Options, checked_k
from gslfast.result.fit import Fit
from gslfast.result.labelling import labelled_fit
from gslfast.result.layered import LayeredFit
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock
from gslfast.solvers.solve import solve
from gslfast.tables.layers import layer_tables
from gslfast.tables.table import Table
from gslfast.text import some_of

Association = Literal["common", "unidiff", "scores", "separate"]
# What each layer's Fit takes from the joint fit.
_JOINT_COLUMNS = (
    *("status", "starts", "hits", "optima", "ties", "miss_chance", "iterations"),
    *("stationarity_residual", "pythagorean_residual", "penalty"),
)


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
    None. With its cell covariates, it is "common" to all layers, the same up to a factor for each
    ("unidiff"), the same up to a factor for each layer and dimension or covariate ("scores"), or "separate".
    `exclude` may have a mask for each layer.
    """
    settings = Options(**options)
    _check_model(k, association, settings)
    names, tables = layer_tables(layers, variables, settings.exclude)
    dimensions = min(tables[0].shape) - 1 if k is None else checked_k(k)
    Model.check(tables[0].shape, dimensions, settings)
    check_labels(tables[0].rows, tables[0].columns, settings)
    excluded = _excluded_mask(settings.exclude, tables)
    counts = np.array([table.values for table in tables])
    is_empty = ~np.where(excluded, 0, counts).any(axis=(1, 2))
    if is_empty.any():
        raise InputError(f"these layers have no counts in their kept cells: {some_of(names[is_empty])}")
    if association == "separate":
        own_options = _layer_options(settings, counts, excluded)
        fits = [fit(table, dimensions, **own.given) for table, own in zip(tables, own_options, strict=True)]
        return LayeredFit.of_separate(k, settings, dict(zip(names, fits, strict=True)))

    warn_of_fractions(counts, settings)
    stack = Stack.of(tables, excluded, dimensions, association, settings)
    with one_blas_thread():
        fitted = _joint_fit(stack, names, tables, k)
    for message in _cautions(fitted):
        warnings.warn(message, InputWarning, stacklevel=2)
    return fitted


@dataclass(frozen=True, eq=False)
class Stack:
    """The model of layers that stand one above another, for their own counts or for replicates of them."""

    layers: Layers
    model: Model
    options: Options  # with the terms of a single layer
    excluded: np.ndarray  # (layers, n, m)

    @classmethod
    def of(
        cls, tables: list[Table], excluded: np.ndarray, k: int, association: Any, options: Options
    ) -> "Stack":
        """Match the terms to the layers' sum, whose cells are excluded only if they are in every layer."""
        count, n, m = excluded.shape
        summed = np.where(excluded, 0, [table.values for table in tables]).sum(axis=0)
        rows, columns = np.flatnonzero(summed.any(axis=1)), np.flatnonzero(summed.any(axis=0))
        if options.equal_scores and not np.array_equal(rows, columns):
            raise InputError(UNEQUAL_EMPTIES)
        pooled = replace(tables[0], values=summed, missing=None)
        options = with_terms(options, pooled, np.argwhere(excluded.all(axis=0)))
        if (
            options.dispersion is None
            and options.likelihood == "poisson"
            and not is_dispersion_estimable(n, m)
        ):
            options = options.changed(dispersion=0.0)  # as each layer would have alone
        single = Model.of((n, m), k, options)
        layers = Layers.of(association, single.terms, (count, n, m))
        model = replace(single, k=single.restricted(rows, columns).k, smoothing=0.0)
        return cls(layers, model.with_terms((layers,), (count * n, m)), options, excluded)

    def prepared(self, counts: np.ndarray) -> Prepared:
        """Prepare sets of layers (sets, layers, n, m), smoothing each layer by itself."""
        (count, n, m), excluded = self.layers.shape, np.broadcast_to(self.excluded, counts.shape)
        kept_counts = np.where(excluded, 0, counts)
        # A column that is empty in a layer is left out of it, as in any fit, and counts for nothing in df.
        kept = ~excluded & kept_counts.any(axis=2, keepdims=True)
        if self.options.smoothing:
            with np.errstate(invalid="ignore"):
                p = smoothed(
                    normalised(kept_counts.reshape(-1, n, m)), kept.reshape(-1, n, m), self.options.smoothing
                )
            totals = kept_counts.sum(axis=(2, 3), keepdims=True)
            counts = np.where(kept, p.reshape(counts.shape) * totals, counts)
        shape = -1, count * n, m
        return prepare_for(self.model, counts.reshape(shape), kept.reshape(shape), self.options)

    def fitted(
        self, prepared: Prepared, options: Options, start: Parameters | None = None
    ) -> tuple[Prepared, Fits]:
        """Fit prepared sets of layers, and return them under the ridges that were used, with their fits."""
        with running_clock(options.max_seconds) as clock:
            solved = solve(prepared, options, clock, start)
        return prepared.as_solved(solved, options), measure(prepared, solved, options)


def _check_model(k: int | None, association: str, options: Options) -> None:
    choices = get_args(Association)
    if association not in choices:
        raise InputError(f"association must be one of {', '.join(choices)}, not {association!r}")
    if k is None and (association == "scores" or options.equal_scores):
        option = "equal_scores" if options.equal_scores else "association='scores'"
        raise InputError(f"{option} needs a number of dimensions, not k=None")


def _excluded_mask(exclude: Any, tables: list[Table]) -> np.ndarray:
    """Return the mask (layers, n, m) of the excluded and the unknown cells."""
    shape = len(tables), *tables[0].shape
    mask = np.broadcast_to(exclusion_mask(exclude, shape[1:], shape), shape).copy()
    for own, table in zip(mask, tables, strict=True):
        if table.missing is not None:
            own |= table.missing
    return mask


def _layer_options(options: Options, counts: np.ndarray, excluded: np.ndarray) -> list[Options]:
    """Give each layer its own mask, and its share of `effective_n`."""
    if options.effective_n is None and np.ndim(options.exclude) < 3:
        return [options] * len(counts)
    own, shares = [], counts.sum(axis=(1, 2)) / counts.sum()
    for mask, share in zip(excluded, shares, strict=True):
        exclude = mask if np.ndim(options.exclude) == 3 else options.exclude
        own.append(
            options.changed(exclude=exclude, effective_n=options.effective_n and options.effective_n * share)
        )
    return own


def _joint_fit(stack: Stack, names: pd.Index, tables: list[Table], k: int | None) -> LayeredFit:
    counts = np.array([table.values for table in tables])
    prepared, whole = stack.fitted(stack.prepared(counts[None]), stack.options)
    scalars = whole.row(0)
    if scalars["status"] == "failed":
        raise InputError(scalars["error"])
    [block], totals = prepared.blocks, np.where(stack.excluded, 0, counts).sum(axis=(1, 2))
    assert isinstance(block.problem, Problems)
    size = float(sample_size(totals, counts.sum(axis=(1, 2)), None).sum())  # NaN if a layer is probabilities
    if stack.options.effective_n is not None:
        size = sample_size(totals.sum(), counts.sum(), stack.options.effective_n)
    parameters = whole.parameters.restricted(block.rows, block.columns).trimmed(block.problem.model.k)
    layer_coefficients, coefficients = _coefficients(stack.layers, block.problem, parameters, names, size)

    used = stack.options.changed(ridge=scalars["ridge"], dispersion=scalars["dispersion"])
    fits, dimensions = {}, min(tables[0].shape) - 1 if k is None else k
    for number, options in enumerate(_layer_options(used, counts, stack.excluded)):
        own = stack.layers.parameters_of_layer(number, whole.parameters)
        own.a = own.a + np.log(totals.sum() / totals[number])
        layer = _layer_fit(tables[number], dimensions, options, stack.excluded[number], own, whole)
        if coefficients is not None and layer.coefficients is not None:
            joint = (
                coefficients if coefficients.index.nlevels == 1 else coefficients.iloc[number :: len(names)]
            )
            layer.coefficients["se"] = joint["se"].to_numpy()
        fits[names[number]] = layer
    return LayeredFit(
        association=stack.layers.association,
        k=k,
        options=stack.options,
        fits=fits,
        layer_coefficients=layer_coefficients,
        coefficients=coefficients,
        _stacked=whole.parameters.arrays(),
        **{name: scalars[name] for name in ("status", "df", "certified", "starts", "hits", "optima")},
        **{name: scalars[name] for name in ("ridge", "dispersion")},
    )


def _layer_fit(table: Table, k: int, options: Options, mask: np.ndarray, own: Parameters, whole: Fits) -> Fit:
    """Measure a layer's parameters on its own table, with the verdict on the joint fit."""
    counts, excluded = np.where(mask, 0, table.values), np.argwhere(mask)
    # Alone, a layer can call its scores equal only if nothing moves its f away from its g.
    has_covariates = options.row_covariates is not None or options.column_covariates is not None
    if options.equal_scores and (
        has_covariates or not np.array_equal(counts.any(axis=0), counts.any(axis=1))
    ):
        options = options.changed(equal_scores=False)
    prepared = prepare_table(table.values, excluded, k, options)
    [block] = prepared.blocks
    # The layer may use fewer dimensions than the joint fit, and the gauge puts those first.
    fitted_lines = own.restricted(block.rows, block.columns).trimmed(min(block.problem.shape[1:]) - 1)
    solved = Solved.of(own.padded(k))
    solved.parameters.place(block.tables, block.rows, block.columns, block.problem.gauged(fitted_lines))
    solved.columns["ending"][:] = "cut_short"  # it is no optimum of this table alone, so nothing is examined
    fits = measure(prepared, solved, options)
    if fits.columns["status"][0] != "failed":
        joint = {name: whole.columns[name][0] for name in _JOINT_COLUMNS}
        objective = fits.columns["objective"][0] - fits.columns["penalty"][0] + joint["penalty"]
        fits.set_columns(0, joint | {"objective": objective, "df": np.nan})
    return replace(labelled_fit(table, k, options, excluded, block, fits), is_layer=True)


def _coefficients(
    layers: Layers, problem: Problems, parameters: Parameters, names: pd.Index, size: float
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """Return the layers' coefficients and those of the cell covariates, with errors by the delta method."""
    model = problem.model
    [point], [weights] = model.design.points(parameters), problem.information_weights(parameters)

    def table(functions: Functions | None, index: pd.Index) -> pd.DataFrame | None:
        if functions is None:
            return None
        errors = np.full(len(index), np.nan)
        if not (model.ridge_weights and model.k):
            errors = model.design.errors(weights, point, functions.numbers, functions.slopes) / np.sqrt(size)
        return pd.DataFrame({"estimate": functions.values, "se": errors}, index)

    by_dimension = pd.MultiIndex.from_product([range(1, model.k + 1), names], names=["dimension", names.name])
    factors = table(
        layers.relative_factors(parameters, model.predictor, model.design.numbers),
        by_dimension if layers.association == "scores" else names,
    )
    if layers.association == "common" and (model.k or layers.coefficient_names):
        factors = pd.DataFrame({"estimate": 1.0, "se": 0.0}, names)
    covariates = pd.Index(layers.coefficient_names, name="covariate")
    by_layer = pd.MultiIndex.from_product([covariates, names])
    functions = layers.cell_coefficients(parameters, model.design.numbers)
    return factors, table(functions, covariates if layers.association == "common" else by_layer)


def _cautions(fitted: LayeredFit) -> list[str]:
    cautions = []
    for name, each in fitted.fits.items():
        for side, marginal in (("rows", each.row_marginal), ("columns", each.column_marginal)):
            if len(empty := marginal.index[marginal.to_numpy() == 0]):
                cautions.append(f"empty {side} of layer {name!r} are left out of it: {some_of(empty)}")
    if fitted.deviance is not None and not fitted.ridge:
        for kind, table in (
            ("layer coefficients", fitted.layer_coefficients),
            ("coefficients", fitted.coefficients),
        ):
            if table is not None and len(free := table.index[table["se"].isna()]):
                cautions.append(
                    f"the counts do not determine these {kind}, so they mean nothing: {some_of(free)}"
                )
    return cautions
