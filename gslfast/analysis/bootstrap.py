"""Give standard errors and intervals for phi, the scores and the effects, from fits to redrawn tables."""

import warnings
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from gslfast.analysis.layered_resampling import fit_layered_replicates, layer_seeds
from gslfast.analysis.options import MAX_REPLICATES, AnalysisOptions
from gslfast.analysis.resampling import LEAST_LINE_TOTAL, ReplicateFits, estimates, fit_replicates
from gslfast.common.errors import InputError, InputWarning
from gslfast.common.options import Options, whole_number
from gslfast.result import cells
from gslfast.result.data import (
    gauge_weights,
    model_of,
    observations_per_count,
    refit_options,
    root_of_phi,
    total,
)
from gslfast.result.fit import Fit
from gslfast.result.layered import LayeredBootstrap, LayeredFit, by_covariate_and_layer, worst_status
from gslfast.result.summary import advice
from gslfast.result.uncertainty import Bootstrap

_BY_DIMENSION = {"f", "g", "mu", "nu", "row_feature_weights", "column_feature_weights"}
_CELLS_AT_ONCE = 2**21
_NOTABLE_SHARE = 0.05  # of the replicates, above which a change in the order of dimensions is reported


def bootstrap(
    fit: Fit | LayeredFit,
    replicates: int = 1000,
    *,
    level: float = 0.95,
    align: Any = "axes",
    seed: int | None = None,
    threads: int | None = None,
    max_seconds: float | None = None,
) -> Any:
    """Redraw the table `replicates` times, with the fit's dispersion, and fit each table as `fit` was.

    `align="axes"` matches each replicate's dimensions and signs to the fit's. `"rotation"` also turns it to
    face the fit, which suits nearly equal phi: the errors are then those of the map, not of each axis.
    `seed`, `threads` and `max_seconds` are by default the fit's. The last limits all the replicates of a
    small table together, and each one of a large table. A `Fit` gives a `Bootstrap`, and the result of
    `fit_layers` a `LayeredBootstrap`.
    """
    _check(fit)
    count = whole_number("replicates", replicates, 2, MAX_REPLICATES)
    level = AnalysisOptions(level=level, align=align).level
    given = {"seed": seed, "threads": threads, "max_seconds": max_seconds}
    changes = {name: each for name, each in given.items() if each is not None}
    errors: Any
    if isinstance(fit, Fit):
        options = refit_options(fit).changed(**changes)
        errors = _summarised(fit, fit_replicates(fit, count, options), options, level, align)
    else:
        errors = _of_layers(fit, count, changes, level, align)
    for caution in errors.cautions:
        warnings.warn(caution, InputWarning, stacklevel=2)
    return errors


def _summarised(fit: Fit, found: ReplicateFits, options: Options, level: float, align: str) -> Bootstrap:
    """Align the replicate fits to the original, and summarise them as a `Bootstrap`."""
    converged = found.status == "converged"
    if options.max_seconds is not None and "stopped" in found.status:
        cure = "a larger max_seconds"
    else:
        cure = "the default ridge" if options.ridge == 0 and fit.k else "a simpler model"
    if converged.sum() < 2:
        raise InputError(f"too few replicates converged for a bootstrap: {_tally(found.status)}; try {cure}")

    draws, reordered = aligned(fit, found.draws, align)
    cautions = _cautions(fit, found.status, reordered, cure)
    least = _least_errors(fit)
    tables = {
        name: _summarise(estimate, draws[name], converged, level, least.get(name, 0.0))
        for name, estimate in (estimates(fit) | {"mu": fit.mu, "nu": fit.nu}).items()
    }
    tables["phi"]["low"] = tables["phi"]["low"].clip(lower=0)
    return Bootstrap(
        fit=fit, level=level, status=found.status, draws=draws, align=align, cautions=cautions, **tables
    )


def _of_layers(
    fit: LayeredFit, count: int, changes: dict[str, Any], level: float, align: str
) -> LayeredBootstrap:
    """Bootstrap the layers together or, if they were fitted apart, one by one."""
    layers, tables, draws = {}, {}, {}
    if fit.association == "separate":
        seeds = layer_seeds(fit.options.changed(**changes).seed, len(fit.fits))
        for (name, layer), seed in zip(fit.fits.items(), seeds, strict=True):
            options = refit_options(layer).changed(**changes | {"seed": seed})
            layers[name] = _summarised(layer, fit_replicates(layer, count, options), options, level, align)
        by_replicate = zip(*(each.status for each in layers.values()), strict=True)
        status = np.array([worst_status(each) for each in by_replicate], object)
        tables["coefficients"] = by_covariate_and_layer(
            {name: each.coefficients for name, each in layers.items()}
        )
    else:
        dispersion = 0.0 if fit.options.likelihood == "poisson" else fit.dispersion
        options = fit.options.changed(ridge=fit.ridge or fit.options.ridge, dispersion=dispersion, **changes)
        found = fit_layered_replicates(fit, count, options)
        for (name, layer), own in zip(fit.fits.items(), found.layers, strict=True):
            layers[name] = _summarised(layer, own, options, level, align)
        status, draws = found.joint.status, found.joint.draws
        for name, values in draws.items():
            tables[name] = _summarise(
                getattr(fit, name)["estimate"], values, status == "converged", level, 0.0
            )
    return LayeredBootstrap(
        fit=fit,
        level=level,
        layers=layers,
        layer_coefficients=tables.get("layer_coefficients"),
        coefficients=tables.get("coefficients"),
        status=status,
        draws=draws,
        cautions=list(dict.fromkeys(caution for each in layers.values() for caution in each.cautions)),
    )


def aligned(fit: Fit, draws: dict[str, np.ndarray], align: str) -> tuple[dict[str, np.ndarray], float]:
    """Permute and flip, or rotate, the replicates' dimensions to match the fit's.

    Return the aligned draws, and the share of the replicates whose dimensions changed order.
    """
    scale = root_of_phi(draws["phi"])[:, None]
    draws = draws | {"mu": draws["f"] / scale, "nu": draws["g"] / scale}
    overlap = np.zeros((len(scale), fit.k, fit.k))  # of a replicate's dimensions with the fit's
    names = ("mu", "nu") if align == "axes" else ("f", "g")
    for name, weights in zip(names, gauge_weights(fit), strict=True):
        own = np.nan_to_num(getattr(fit, name).to_numpy())
        overlap += np.nan_to_num(draws[name]).mT @ (own * weights[:, None] / weights.sum())
    if align == "axes":
        turns = _signed_permutations(overlap)
        reordered = float((np.diagonal(turns, axis1=1, axis2=2) == 0).any(axis=1).mean())
    else:
        left, _, right = np.linalg.svd(overlap)
        turns, reordered = left @ right, 0.0
    # phi is defined in decreasing order, so it keeps that order.
    for name in draws.keys() & _BY_DIMENSION:
        is_empty = np.isnan(draws[name]).all(axis=2, keepdims=True)
        draws[name] = np.where(is_empty, np.nan, np.nan_to_num(draws[name]) @ turns)
    return draws, reordered


def _signed_permutations(overlap: np.ndarray) -> np.ndarray:
    """Return, for each replicate, the signed permutation matrix that matches its dimensions to the fit's.

    The fit's dimensions choose in turn the unmatched one with the largest absolute `overlap`.
    """
    turns, every = np.zeros_like(overlap), np.arange(len(overlap))
    for dimension in range(overlap.shape[2]):
        match = np.where(turns.any(axis=2), -1, np.abs(overlap[:, :, dimension])).argmax(axis=1)
        turns[every, match, dimension] = np.copysign(1, overlap[every, match, dimension])
    return turns


def _least_errors(fit: Fit) -> dict[str, np.ndarray]:
    """Return floors for the standard errors of the scores, from each line's Fisher information.

    The replicates understate the error of a score that a ridge or smoothing shrinks, or that rests on few
    counts.
    """
    predictor, worth = model_of(fit).predictor, observations_per_count(fit)
    observations, scale = total(fit) * worth, root_of_phi(fit.phi.to_numpy())
    # A dimension that is weaker than noise counts as having the phi that noise alone would give it.
    noise = sum(np.count_nonzero(weights) ** 0.5 for weights in gauge_weights(fit)) / observations**0.5
    strength = (fit.row_marginal @ fit.f.fillna(0) ** 2 * (fit.column_marginal @ fit.g.fillna(0) ** 2)) ** 0.5
    weakness = np.fmax(noise / root_of_phi(strength.to_numpy()) ** 2, 1)
    errors = {}
    for name, standardised, side, marginal in (
        ("f", "mu", predictor.rows, fit.row_marginal.to_numpy()),
        ("g", "nu", predictor.columns, fit.column_marginal.to_numpy()),
    ):
        is_held = marginal > 0
        if not (fit.ridge or fit.options.smoothing):
            is_held &= observations * marginal < LEAST_LINE_TOTAL
        if fit.k and side.is_free and not predictor.equal_scores and is_held.any():
            information = _information(fit, name, np.flatnonzero(is_held)) * worth * weakness
            errors[name] = np.zeros((len(marginal), fit.k))
            # Centring takes away a line's own share of its error.
            errors[name][is_held] = (1 - marginal[is_held, None]) / np.sqrt(np.maximum(information, 1e-12))
            errors[name][:, np.isnan(scale)] = 0
            errors[standardised] = errors[name] / scale
    return errors


def _information(fit: Fit, name: str, lines: np.ndarray) -> np.ndarray:
    """Return the Poisson information (lines, k) of these lines' counts about their scores "f" or "g"."""
    others = (fit.g if name == "f" else fit.f).fillna(0).to_numpy()
    parts = []
    for some in np.array_split(lines, 1 + len(lines) * len(others) // _CELLS_AT_ONCE):
        log_means = cells.log_fitted(fit, rows=some) if name == "f" else cells.log_fitted(fit, columns=some).T
        means = np.nan_to_num(np.exp(log_means))
        parts.append(means @ others**2 - (means @ others) ** 2 / means.sum(axis=1, keepdims=True))
    return np.vstack(parts)


def _summarise(
    estimate: Any, draws: np.ndarray, converged: np.ndarray, level: float, least_error: Any
) -> pd.DataFrame:
    """Return the estimate with its standard error, and the interval about it that holds `level` of the draws.

    The interval is symmetric, from the draws' distances to the estimate. A percentile interval would double
    the bias, since noise or a ridge biases the replicates again as it did the estimate.
    """
    values = estimate.to_numpy()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an empty row is NaN in all
        # A replicate that diverged has no finite error, but it does count in the tails of the interval.
        se = np.nanstd(draws[converged], axis=0, ddof=1)
        quantile = np.nanquantile if np.isnan(draws).any() else np.quantile
        reach = quantile(np.abs(draws - values), level, axis=0)
    se = np.fmax(se, least_error)
    reach = np.fmax(reach, NormalDist().inv_cdf((1 + level) / 2) * least_error)
    table = np.stack([values, se, values - reach, values + reach], axis=-1)
    table[np.isnan(values)] = np.nan
    columns: Any = ["estimate", "se", "low", "high"]
    if values.ndim == 2:
        columns = pd.MultiIndex.from_product([estimate.columns, columns])
    return pd.DataFrame(table.reshape(len(values), len(columns)), estimate.index, columns)


def _check(fit: Any) -> None:
    """Refuse a fit that cannot be bootstrapped."""
    if isinstance(fit, LayeredFit):
        for layer in fit.fits.values():
            _check_table(layer)
    elif not isinstance(fit, Fit):
        raise InputError(
            f"bootstrap takes the result of gslfast.fit or fit_layers, not a {type(fit).__name__}"
        )
    elif fit.is_layer:
        raise InputError(
            "this is one layer of a joint fit, and a bootstrap would fit it alone: give bootstrap the whole "
            "result of fit_layers"
        )
    else:
        _check_table(fit)


def _check_table(fit: Fit) -> None:
    """Refuse a table's fit if its replicates would mean nothing."""
    if fit.status != "converged":
        raise InputError(
            f"a bootstrap needs a converged fit, and this one is {fit.status}; {advice(fit).rstrip('.')}"
        )
    if fit.deviance is None:
        raise InputError("a bootstrap needs counts, and this table holds probabilities")
    if fit.dispersion is None:
        raise InputError(
            "a bootstrap needs the dispersion, and the fit leaves too few degrees of freedom to estimate it: "
            "lower k, or give a dispersion, which is 0 for independent observations"
        )
    if not any(each.size for each in estimates(fit).values()):
        raise InputError("a fit at k = 0 without covariates has nothing to bootstrap")


def _cautions(fit: Fit, status: np.ndarray, reordered: float, cure: str) -> list[str]:
    """List the reasons to doubt the errors."""
    cautions = []
    if (status != "converged").any():
        cautions.append(
            f"Not every replicate converged ({_tally(status)}). The standard errors use the converged ones, "
            f"so they may be too small; the intervals use all that have a fit. Try {cure}."
        )
    if reordered > _NOTABLE_SHARE:
        cautions.append(
            f"The dimensions changed order in {reordered:.0%} of the replicates, so the table does not fix "
            "the axes. align='rotation' gives the errors of the map as a whole."
        )
    has_empty_lines = not (fit.row_marginal.all() and fit.column_marginal.all())
    if not (has_empty_lines or fit.ridge or fit.is_layer or model_of(fit).is_identified(fit.excluded)):
        cautions.append("Too many cells are excluded to identify the scores, so their errors mean nothing.")
    if fit.ties:
        cautions.append("Other fits tie with this one, and the replicates wander between them.")
    return cautions


def _tally(status: np.ndarray) -> str:
    """Count the replicates of each status as text, such as "990 converged, 10 unbounded"."""
    return ", ".join(f"{count:,} {name}" for name, count in pd.Series(status).value_counts().items())
