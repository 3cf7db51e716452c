"""Standard errors and intervals for phi, the scores and the effects, from fits to resampled tables."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gslfast.analysis.options import MAX_REPLICATES, AnalysisOptions
from gslfast.analysis.resampling import ReplicateFits, estimates, fit_replicates
from gslfast.errors import InputError, InputWarning
from gslfast.model.model import Model
from gslfast.options import whole_number
from gslfast.randomness import counts_generator
from gslfast.result.data import NEGLIGIBLE_PHI, root_of_phi
from gslfast.result.fit import Fit
from gslfast.result.summary import remedy
from gslfast.result.uncertainty import Bootstrap

_BY_DIMENSION = {"f", "g", "mu", "nu", "row_feature_weights", "column_feature_weights"}
_NOTABLE_SHARE = 0.05
_SKEWED = 2  # the upper tail over the lower


def bootstrap(
    fit: Fit,
    replicates: int = 1000,
    *,
    level: float = 0.95,
    align: Any = "axes",
    seed: int | None = None,
    threads: int | None = None,
    max_seconds: float | None = None,
) -> Bootstrap:
    """Redraw the table's N observations `replicates` times, and fit each table as `fit` was.

    `align="axes"` matches each replicate's dimensions and signs to the fit's. `"rotation"` also turns it to
    face the fit, which suits nearly equal phi: the errors are then those of the map, not of each axis.
    `seed`, `threads` and `max_seconds` are by default the fit's. The last limits all the replicates of a
    small table together, and each one of a large table.
    """
    _check(fit)
    count = whole_number("replicates", replicates, 2, MAX_REPLICATES)
    level = AnalysisOptions(level=level, align=align).level
    given = {"seed": seed, "threads": threads, "max_seconds": max_seconds}
    options = fit.options.changed(
        ridge=fit.ridge, certify="quick", **{name: each for name, each in given.items() if each is not None}
    )
    found = fit_replicates(fit, count, counts_generator(options.seed), options)
    converged = found.status == "converged"
    limited = options.max_seconds is not None and "stopped" in found.status
    advice = "a larger max_seconds" if limited else f"{remedy(fit)}, smoothing or a lower k"
    if converged.sum() < 2:
        raise InputError(
            f"too few replicates converged for a bootstrap: {_tally(found.status)}; try {advice}"
        )
    draws, reordered = aligned(fit, found.draws, align)
    cautions = _cautions(fit, found, reordered, advice)
    for caution in cautions:
        warnings.warn(caution, InputWarning, stacklevel=2)
    tables = {
        name: _summarise(estimate, draws[name], converged, level)
        for name, estimate in (estimates(fit) | {"mu": fit.mu, "nu": fit.nu}).items()
    }
    # Noise inflates phi, and percentiles would count that bias twice. Reflecting them takes it out.
    phi = tables["phi"]
    phi["low"], phi["high"] = (np.maximum(2 * phi["estimate"] - phi[end], 0) for end in ("high", "low"))
    return Bootstrap(
        fit=fit, level=level, status=found.status, draws=draws, align=align, cautions=cautions, **tables
    )


def aligned(fit: Fit, draws: dict[str, np.ndarray], align: str) -> tuple[dict[str, np.ndarray], float]:
    """The replicates, turned to face the fit, and the share whose dimensions changed order."""
    size, marginal = root_of_phi(draws["phi"])[:, None], fit.options.weights == "marginal"
    draws = draws | {"mu": draws["f"] / size, "nu": draws["g"] / size}
    overlap = np.zeros((len(size), fit.k, fit.k))  # of a replicate's dimensions with the fit's
    for name, mass in zip(
        ("mu", "nu") if align == "axes" else "fg", (fit.row_marginal, fit.column_marginal), strict=True
    ):
        weights = mass.to_numpy()[:, None] if marginal else 1 / len(mass)
        overlap += np.nan_to_num(draws[name]).mT @ (weights * np.nan_to_num(getattr(fit, name).to_numpy()))
    if align == "axes":
        turns = _signed_permutations(overlap)
        reordered = float((np.diagonal(turns, axis1=1, axis2=2) == 0).any(axis=1).mean())
    else:
        left, _, right = np.linalg.svd(overlap)
        turns, reordered = left @ right, 0.0
    # phi is defined in decreasing order, so it keeps that order.
    for name in draws.keys() & _BY_DIMENSION:
        absent = np.isnan(draws[name]).all(axis=2, keepdims=True)
        draws[name] = np.where(absent, np.nan, np.nan_to_num(draws[name]) @ turns)
    return draws, reordered


def _signed_permutations(overlap: np.ndarray) -> np.ndarray:
    """Each of the fit's dimensions, strongest first, takes the free dimension that is most like it."""
    turns, every = np.zeros_like(overlap), np.arange(len(overlap))
    for dimension in range(overlap.shape[2]):
        match = np.where(turns.any(axis=2), -1, np.abs(overlap[:, :, dimension])).argmax(axis=1)
        turns[every, match, dimension] = np.copysign(1, overlap[every, match, dimension])
    return turns


def _summarise(estimate: Any, draws: np.ndarray, converged: np.ndarray, level: float) -> pd.DataFrame:
    """A replicate that diverged has no finite error, but it does count in the tails of the interval."""
    values = estimate.to_numpy()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an empty row is NaN in all
        se = np.nanstd(draws[converged], axis=0, ddof=1)
        quantile = np.nanquantile if np.isnan(draws).any() else np.quantile
        low, high = quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    table = np.where(np.isnan(values)[..., None], np.nan, np.stack([values, se, low, high], axis=-1))
    columns: Any = ["estimate", "se", "low", "high"]
    if values.ndim == 2:
        columns = pd.MultiIndex.from_product([estimate.columns, columns])
    return pd.DataFrame(table.reshape(len(values), len(columns)), estimate.index, columns)


def _check(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"bootstrap takes the result of gslfast.fit, not a {type(fit).__name__}")
    if fit.status != "converged":
        advice = f"; for finite scores, fit with {remedy(fit)} or smoothing" * (fit.status == "unbounded")
        raise InputError(f"a bootstrap needs a converged fit, and this one is {fit.status}{advice}")
    if fit.is_layer:
        raise InputError(
            "this is one layer of a joint fit, and a bootstrap would fit it alone: use layer_coefficients, "
            "or association='separate'"
        )
    if fit.deviance is None:
        raise InputError("a bootstrap needs counts, and this table holds probabilities")
    if not any(each.size for each in estimates(fit).values()):
        raise InputError("a fit at k = 0 without covariates has nothing to bootstrap")


def _cautions(fit: Fit, found: ReplicateFits, reordered: float, advice: str) -> list[str]:
    cautions, status = [], found.status
    if (status != "converged").any():
        cautions.append(
            f"Not every replicate converged ({_tally(status)}). The standard errors use the converged ones, "
            f"so they may be too small; the intervals use all that have a fit. Try {advice}."
        )
    if reordered > _NOTABLE_SHARE:
        cautions.append(
            f"The dimensions changed order in {reordered:.0%} of the replicates, so the table does not fix "
            "the axes. align='rotation' gives the errors of the map as a whole."
        )
    used = fit.row_marginal.to_numpy() > 0, fit.column_marginal.to_numpy() > 0
    model = Model.of(fit.table.shape, fit.k, fit.options)
    if all(map(all, used)) and not model.is_identified(fit.excluded):
        cautions.append("Too many cells are excluded to identify the scores, so their errors mean nothing.")
    low, middle, high = np.quantile(
        found.draws["phi"][np.isfinite(found.draws["phi"]).all(axis=1)], [0.025, 0.5, 0.975], axis=0
    )
    for dimension in np.flatnonzero(
        (high - middle > _SKEWED * (middle - low)) & (low > NEGLIGIBLE_PHI) & (len(status) >= 200)
    ):
        cautions.append(
            f"The replicates of phi in dimension {dimension + 1} have a long upper tail, so its interval "
            f"lies too low. 95% of them run from {low[dimension]:.4f} to {high[dimension]:.4f}."
        )
    if (inflated := (low > fit.phi) & (fit.phi > NEGLIGIBLE_PHI) & (len(status) >= 20)).any():
        cautions.append(
            f"Nearly every replicate has a larger phi in dimension {inflated.idxmax()} than the fit, so its "
            "interval lies below the estimate. With so few counts a cell, bias outweighs the errors."
        )
    if fit.ties:
        cautions.append("Other fits tie with this one, and the replicates wander between them.")
    return cautions


def _tally(status: np.ndarray) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in pd.Series(status).value_counts().items())
