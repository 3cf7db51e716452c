"""Standard errors and intervals for phi and the scores, from fits to resampled tables."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gslfast.analysis.options import MAX_REPLICATES, AnalysisOptions
from gslfast.analysis.resampling import Replicates, fit_replicates
from gslfast.errors import InputError, InputWarning
from gslfast.model.degrees_of_freedom import is_identified
from gslfast.options import Options, whole_number
from gslfast.randomness import counts_generator
from gslfast.result.data import SCORES, root
from gslfast.result.fit import Fit
from gslfast.result.uncertainty import Bootstrap

_NOTABLE_SHARE = 0.05
_SKEWED = 2  # the upper tail over the lower


def bootstrap(
    fit: Fit, replicates: int = 1000, *, level: float = 0.95, align: Any = "axes", seed: int | None = None
) -> Bootstrap:
    """Redraw the table's N observations `replicates` times, and fit each table as `fit` was.

    `align="axes"` matches each replicate's dimensions and signs to the fit's. `"rotation"` also turns it to
    face the fit, which suits nearly equal phi: the errors are then those of the map, not of each axis.
    `seed` is by default the fit's.
    """
    _check(fit)
    options = AnalysisOptions(whole_number("replicates", replicates, 2, MAX_REPLICATES), level, align)
    seed = fit.options.seed if seed is None else Options(seed=seed).seed
    found = fit_replicates(fit, options.bootstrap, counts_generator(seed))
    converged = found.status == "converged"
    if converged.sum() < 2:
        raise InputError(
            f"too few replicates converged for a bootstrap: {_tally(found.status)}; try smoothing"
        )
    draws, reordered = aligned(fit, found, align)
    cautions = _cautions(fit, found, reordered)
    for caution in cautions:
        warnings.warn(caution, InputWarning, stacklevel=2)
    phi = _summarise(fit.phi.to_numpy(), draws["phi"], converged, level)
    # Noise inflates phi, and percentiles would count that bias twice. Reflecting them takes it out.
    phi["low"], phi["high"] = (np.maximum(2 * phi["estimate"] - phi[end], 0) for end in ("high", "low"))
    scores = {
        name: _by_dimension(
            _summarise(getattr(fit, name).to_numpy(), draws[name], converged, level), getattr(fit, name)
        )
        for name in SCORES
    }
    return Bootstrap(
        fit=fit,
        level=level,
        phi=pd.DataFrame(phi, index=fit.phi.index),
        status=found.status,
        draws=draws,
        align=align,
        cautions=cautions,
        **scores,
    )


def aligned(fit: Fit, found: Replicates, align: str) -> tuple[dict[str, np.ndarray], float]:
    """The replicates, turned to face the fit, and the share whose dimensions changed order."""
    draws = {"f": found.f, "g": found.g}
    draws |= {"mu": found.f / root(found.phi)[:, None], "nu": found.g / root(found.phi)[:, None]}
    marginal = fit.options.weights == "marginal"
    overlap = np.zeros((len(found.phi), fit.k, fit.k))  # of a replicate's dimensions with the fit's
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
    for name, values in draws.items():
        draws[name] = np.where(
            np.isnan(values).all(axis=2, keepdims=True), np.nan, np.nan_to_num(values) @ turns
        )
    # phi is defined in decreasing order, so it keeps that order.
    return {"phi": found.phi, **draws}, reordered


def _signed_permutations(overlap: np.ndarray) -> np.ndarray:
    """Each of the fit's dimensions, strongest first, takes the free dimension that is most like it."""
    turns, every = np.zeros_like(overlap), np.arange(len(overlap))
    for dimension in range(overlap.shape[2]):
        match = np.where(turns.any(axis=2), -1, np.abs(overlap[:, :, dimension])).argmax(axis=1)
        turns[every, match, dimension] = np.copysign(1, overlap[every, match, dimension])
    return turns


def _summarise(
    estimate: np.ndarray, draws: np.ndarray, converged: np.ndarray, level: float
) -> dict[str, Any]:
    """A replicate that diverged has no finite error, but it does count in the tails of the interval."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # an empty row is NaN in every replicate
        se = np.nanstd(draws[converged], axis=0, ddof=1)
        quantile = np.nanquantile if np.isnan(draws).any() else np.quantile
        low, high = quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    errors = {"se": se, "low": low, "high": high}
    return {"estimate": estimate} | {
        name: np.where(np.isnan(estimate), np.nan, each) for name, each in errors.items()
    }


def _by_dimension(statistics: dict[str, np.ndarray], like: pd.DataFrame) -> pd.DataFrame:
    values = np.stack(list(statistics.values()), axis=2).reshape(len(like), -1)
    return pd.DataFrame(values, like.index, pd.MultiIndex.from_product([like.columns, list(statistics)]))


def _check(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"bootstrap takes the result of gslfast.fit, not a {type(fit).__name__}")
    if fit.status != "converged":
        advice = "; fit with smoothing for finite scores" * (fit.status == "unbounded")
        raise InputError(f"a bootstrap needs a converged fit, and this one is {fit.status}{advice}")
    if fit.deviance is None:
        raise InputError("a bootstrap needs counts, and this table holds probabilities")
    if fit.k == 0:
        raise InputError("a fit at k = 0 has no scores to bootstrap")


def _cautions(fit: Fit, found: Replicates, reordered: float) -> list[str]:
    cautions, status = [], found.status
    if (status != "converged").any():
        cautions.append(
            f"Not every replicate converged ({_tally(status)}). The standard errors use the converged ones, "
            "so they are too small; the intervals use all that have a fit. Try smoothing or a lower k."
        )
    if reordered > _NOTABLE_SHARE:
        cautions.append(
            f"The dimensions changed order in {reordered:.0%} of the replicates, so the table does not fix "
            "the axes. align='rotation' gives the errors of the map as a whole."
        )
    used = fit.row_marginal.to_numpy() > 0, fit.column_marginal.to_numpy() > 0
    if all(map(all, used)) and not is_identified(
        *fit.table.shape, fit.k, fit.excluded, fit.options.equal_scores
    ):
        cautions.append("Too many cells are excluded to identify the scores, so their errors mean nothing.")
    low, middle, high = np.nanquantile(found.phi, [0.025, 0.5, 0.975], axis=0)
    for dimension in np.flatnonzero((high - middle > _SKEWED * (middle - low)) & (len(status) >= 200)):
        cautions.append(
            f"The replicates of phi in dimension {dimension + 1} have a long upper tail, so its interval "
            f"lies too low. 95% of them run from {low[dimension]:.4f} to {high[dimension]:.4f}."
        )
    if fit.ties:
        cautions.append("Other fits tie with this one, and the replicates wander between them.")
    return cautions


def _tally(status: np.ndarray) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in pd.Series(status).value_counts().items())
