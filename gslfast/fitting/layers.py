"""Fit several tables jointly, by stacking them into one whose model has the term `Layers`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack, get_args

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.keywords import OptionKeywords, shows_options
from gslfast.common.options import Options, checked_k
from gslfast.common.text import some_of
from gslfast.fitting import check_labels, fit, warn_of_fractions
from gslfast.measures.effects import standard_errors
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure
from gslfast.model.dispersion import is_dispersion_estimable
from gslfast.model.distributions import UNEQUAL_EMPTIES, is_probabilities, normalised, smoothed
from gslfast.model.masks import exclusion_mask
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Block, Prepared, prepare_for, prepare_table
from gslfast.model.problems import Problems
from gslfast.model.solved import Solved
from gslfast.model.terms.layers import Functions, Layers
from gslfast.model.terms.resolving import with_terms
from gslfast.result.fit import Fit
from gslfast.result.labelling import labelled_fit
from gslfast.result.layered import LayeredFit
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import Clock, running_clock
from gslfast.solvers.solve import solve
from gslfast.tables.layers import layer_tables
from gslfast.tables.table import Table

Association = Literal["common", "unidiff", "scores", "separate"]

# What the result, and what each layer's Fit, takes from the joint fit.
_RESULT_COLUMNS = ("status", "df", "certified", "starts", "hits", "optima", "ridge", "dispersion")
_LAYER_COLUMNS = (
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
    counts, excluded = np.array([table.values for table in tables]), _excluded_mask(settings.exclude, tables)
    is_empty = ~np.where(excluded, 0, counts).any(axis=(1, 2))
    if is_empty.any():
        raise InputError(f"these layers have no counts in their kept cells: {some_of(names[is_empty])}")
    if association == "separate":
        own_options = _layer_options(settings, counts, excluded)
        fits = [fit(table, dimensions, **own.given) for table, own in zip(tables, own_options, strict=True)]
        return LayeredFit.of_separate(k, settings, dict(zip(names, fits, strict=True)))

    warn_of_fractions(counts, settings)
    with one_blas_thread():
        fitted = _joint_fit(Stack.of(tables, dimensions, association, settings), names, k)
    for message in _cautions(fitted):
        warnings.warn(message, InputWarning, stacklevel=2)
    return fitted


@dataclass(frozen=True, eq=False)
class Stack:
    """Layers that stand one above another, with the model that fits their counts or replicates of them."""

    tables: list[Table]
    counts: np.ndarray  # (layers, n, m)
    excluded: np.ndarray
    k: int  # as it was asked for
    layers: Layers
    model: Model
    options: Options  # with the terms of a single layer

    @classmethod
    def of(
        cls, tables: list[Table], k: int, association: Any, options: Options, check: bool = True
    ) -> "Stack":
        """Stack the layers' tables, and build their joint model with its terms matched to their sum."""
        counts, excluded = np.array([each.values for each in tables]), _excluded_mask(options.exclude, tables)
        (count, n, m), summed = counts.shape, np.where(excluded, 0, counts).sum(axis=0)
        rows, columns = np.flatnonzero(summed.any(axis=1)), np.flatnonzero(summed.any(axis=0))
        if options.equal_scores and not np.array_equal(rows, columns):
            raise InputError(UNEQUAL_EMPTIES)
        if options.asks_for_terms and not options.has_terms:
            pooled = replace(tables[0], values=summed, missing=None)
            options = with_terms(options, pooled, np.argwhere(excluded.all(axis=0)), check=check)
        if (
            options.dispersion is None
            and options.likelihood == "poisson"
            and not is_dispersion_estimable(n, m)
        ):
            options = options.changed(dispersion=0.0)  # as each layer would have alone
        single = Model.of((n, m), k, options)
        layers = Layers.of(association, single.terms, (count, n, m))
        model = replace(single, k=single.restricted(rows, columns).k, smoothing=0.0)
        return cls(tables, counts, excluded, k, layers, model.with_terms((layers,), (count * n, m)), options)

    def fitted(
        self, counts: np.ndarray, options: Options, clock: Clock, start: Parameters | None = None
    ) -> tuple[Prepared, Fits]:
        """Fit sets of layers (sets, layers, n, m), and return their problems as solved and their fits."""
        count, n, m = self.layers.shape
        kept_counts = np.where(self.excluded, 0, counts)
        # A column that is empty in a layer is left out of it, as in any fit, and counts for nothing in df.
        kept = ~self.excluded & kept_counts.any(axis=2, keepdims=True)
        if options.smoothing:  # of each layer by itself
            with np.errstate(invalid="ignore"):
                p = smoothed(
                    normalised(kept_counts.reshape(-1, n, m)), kept.reshape(-1, n, m), options.smoothing
                )
            counts = np.where(
                kept, p.reshape(counts.shape) * kept_counts.sum(axis=(2, 3), keepdims=True), counts
            )
        model = replace(self.model, ridge_weights=options.ridge_weights if options.ridge else None)
        prepared = prepare_for(
            model, counts.reshape(-1, count * n, m), kept.reshape(-1, count * n, m), options
        )
        solved = solve(prepared, options, clock, start)
        return prepared.as_solved(solved, options), measure(prepared, solved, options)

    def layer_options(self, ridge: float | None, dispersion: float | None) -> list[Options]:
        """Return the options under which each layer is measured, at the joint ridge and dispersion."""
        options = self.options.changed(ridge=ridge, dispersion=dispersion)
        if options.equal_scores:
            # Alone, a layer can call its scores equal only if nothing moves its f away from its g.
            filled = np.where(self.excluded, 0, self.counts) > 0
            has_covariates = options.row_covariates is not None or options.column_covariates is not None
            if has_covariates or not np.array_equal(filled.any(axis=1), filled.any(axis=2)):
                options = options.changed(equal_scores=False)
        return _layer_options(options, self.counts, self.excluded)


def within_layer(parameters: Parameters, block: Block) -> Parameters:
    """Select a layer's parameters for a block's tables and lines, in the dimensions that those can use."""
    own = parameters[block.tables].restricted(block.rows, block.columns)
    if own.k > block.problem.model.k:  # the gauge puts the dimensions that are used first
        own = block.problem.gauged(own.trimmed(min(block.problem.shape[1:]) - 1))
    return own.trimmed(block.problem.model.k)


def _check_model(k: int | None, association: str, options: Options) -> None:
    """Refuse an unknown association, and k=None with association="scores" or with equal scores."""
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
    own = [options] * len(counts)
    if np.ndim(options.exclude) == 3:
        own = [options.changed(exclude=mask) for mask in excluded]
    if options.effective_n is not None:
        sizes = options.effective_n * counts.sum(axis=(1, 2)) / counts.sum()
        own = [each.changed(effective_n=size) for each, size in zip(own, sizes, strict=True)]
    return own


def _joint_fit(stack: Stack, names: pd.Index, k: int | None) -> LayeredFit:
    """Fit the stack, and make each layer's `Fit` of its share."""
    with running_clock(stack.options.max_seconds) as clock:
        prepared, joint = stack.fitted(stack.counts[None], stack.options, clock)
    scalars = joint.row(0)
    if scalars["status"] == "failed":
        raise InputError(scalars["error"])
    layer_coefficients, coefficients = _coefficients(stack, prepared.blocks[0], joint, names)
    fits, totals = {}, np.where(stack.excluded, 0, stack.counts).sum(axis=(1, 2))
    for number, options in enumerate(stack.layer_options(scalars["ridge"], scalars["dispersion"])):
        own = stack.layers.parameters_of_layer(number, joint.parameters)
        own.a = own.a + np.log(totals.sum() / totals[number])
        fits[names[number]] = layer = _layer_fit(stack, number, options, own, joint)
        if coefficients is not None and layer.coefficients is not None:
            errors = coefficients["se"].to_numpy().reshape(len(layer.coefficients), -1)
            layer.coefficients["se"] = errors[:, 0 if stack.layers.association == "common" else number]
    return LayeredFit(
        association=stack.layers.association,
        k=k,
        options=stack.options,
        fits=fits,
        layer_coefficients=layer_coefficients,
        coefficients=coefficients,
        _stacked=joint.parameters.arrays(),
        **{name: scalars[name] for name in _RESULT_COLUMNS},
    )


def _layer_fit(stack: Stack, number: int, options: Options, own: Parameters, joint: Fits) -> Fit:
    """Measure a layer's parameters on its own table, with the verdict on the joint fit."""
    table, excluded = stack.tables[number], np.argwhere(stack.excluded[number])
    prepared = prepare_table(table.values, excluded, stack.k, options)
    [block], solved = prepared.blocks, Solved.failed(*prepared.shape, stack.k)
    solved.parameters.place(block.tables, block.rows, block.columns, within_layer(own, block))
    solved.columns["ending"][:] = "cut_short"  # it is no optimum of this table alone, so nothing is examined
    fits = measure(prepared, solved, options)
    if fits.columns["status"][0] != "failed":
        shared = {name: joint.columns[name][0] for name in _LAYER_COLUMNS}
        loss = fits.columns["objective"][0] - fits.columns["penalty"][0]
        fits.set_columns(0, shared | {"objective": loss + shared["penalty"], "df": np.nan})
        fits.set_columns(0, {"first_kl": np.nan})
    return labelled_fit(table, stack.k, options, excluded, block, fits, is_layer=True)


def _coefficients(
    stack: Stack, block: Block, joint: Fits, names: pd.Index
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """Return the layers' coefficients and those of the cell covariates, with errors by the delta method."""
    problem, layers = block.problem.with_dispersion(joint.columns["dispersion"]), stack.layers
    assert isinstance(problem, Problems)
    model = problem.model
    parameters = joint.parameters.restricted(block.rows, block.columns).trimmed(model.k)
    are_counts = (
        stack.options.effective_n is not None or not is_probabilities(stack.counts.sum(axis=(1, 2))).any()
    )

    def table(functions: Functions, index: pd.Index) -> pd.DataFrame:
        """Tabulate the values of functions of the parameters, with their standard errors."""
        [errors] = standard_errors(problem, parameters, stack.options, functions.numbers, functions.slopes)
        return pd.DataFrame({"estimate": functions.values, "se": errors if are_counts else np.nan}, index)

    factors = None
    if model.predictor.factor_count(model.k):
        index = names
        if layers.association == "scores":
            index = pd.MultiIndex.from_product(
                [range(1, model.k + 1), names], names=["dimension", names.name]
            )
        order = layers.factors_by_strength(parameters, model.predictor)
        factors = table(layers.relative_factors(parameters, order, model.design.numbers), index)
    elif layers.association == "common" and (model.k or layers.coefficient_names):
        factors = pd.DataFrame({"estimate": 1.0, "se": 0.0}, names)
    if not layers.coefficient_names:
        return factors, None
    index = pd.Index(layers.coefficient_names, name="covariate")
    if layers.association != "common":
        index = pd.MultiIndex.from_product([index, names])
    return factors, table(layers.cell_coefficients(parameters, model.design.numbers), index)


def _cautions(fitted: LayeredFit) -> list[str]:
    """List what a user should be warned of in a joint fit."""
    cautions = []
    for name, each in fitted.fits.items():
        for side, marginal in (("rows", each.row_marginal), ("columns", each.column_marginal)):
            if not marginal.to_numpy().all():
                empty = some_of(marginal.index[marginal == 0])
                cautions.append(f"empty {side} of layer {name!r} are left out of it: {empty}")
    if fitted.status == "unbounded":
        cautions.append(
            "the fit is unbounded: some scores or coefficients grow without bound, and mean nothing"
        )
    if fitted.deviance is None or fitted.dispersion is None or fitted.ridge:  # then nothing has an error
        return cautions
    for kind in ("layer_coefficients", "coefficients"):
        table = getattr(fitted, kind)
        if table is not None and (is_free := np.isnan(table["se"].to_numpy())).any():
            names = some_of(table.index[is_free])
            cautions.append(
                f"the counts do not determine these {kind.replace('_', ' ')}, so they mean nothing: {names}"
            )
    return cautions
