"""Hold the results of a bootstrap and of a permutation test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gslfast.common.text import some_of
from gslfast.result.data import FitData
from gslfast.result.page import Page
from gslfast.result.summary import describe


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap:
    """The uncertainty of a fit.

    `phi` has the columns estimate, se, low and high. The scores have them for each dimension, so that
    `f[1]["se"]` holds the rows' standard errors in the first. mu and nu are f and g over the root of phi.
    """

    fit: FitData
    level: float
    align: str
    phi: pd.DataFrame
    f: pd.DataFrame
    g: pd.DataFrame
    mu: pd.DataFrame
    nu: pd.DataFrame
    # Each is None without its term. The coefficients are laid out as phi, and the others as the scores.
    coefficients: pd.DataFrame | None = None
    row_covariate_effects: pd.DataFrame | None = None
    column_covariate_effects: pd.DataFrame | None = None
    row_feature_weights: pd.DataFrame | None = None
    column_feature_weights: pd.DataFrame | None = None
    status: np.ndarray  # of each replicate
    draws: dict[str, np.ndarray]  # each of those, aligned, with a first axis of replicates
    cautions: list[str]

    def __repr__(self) -> str:
        """Summarise the fit and its bootstrap errors as text."""
        return describe_bootstrap(self).text()

    def _repr_html_(self) -> str:
        """Summarise the fit and its bootstrap errors as HTML, for notebooks."""
        return describe_bootstrap(self).html()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PermutationTest:
    """The evidence that a covariate or feature matters, given the others."""

    name: str
    statistic: float  # a pseudo-F: about 1 for a variable that does not matter
    p_value: float
    null_statistics: np.ndarray  # that of each permutation

    def __repr__(self) -> str:
        """State the variable's name, its pseudo-F and the p-value in one line."""
        return (
            f"Permutation test of {some_of([self.name])}: pseudo-F = {self.statistic:.3g}, "
            f"p = {self.p_value:.3g} from {len(self.null_statistics):,} permutations"
        )


def confidence_ellipses(errors: Bootstrap, name: str, dimensions: Sequence[int]) -> np.ndarray:
    """Return, for each row of "f" or "g", the matrix that maps the unit circle to its confidence ellipse."""
    draws = errors.draws[name][errors.status == "converged"][:, :, np.subtract(dimensions, 1)]
    # They are taken about the estimate, not the replicates' mean, so that bias widens the ellipse.
    deviations = (draws - getattr(errors.fit, name)[dimensions].to_numpy()).transpose(1, 0, 2)
    replicates = np.maximum(np.isfinite(deviations[:, :, 0]).sum(axis=1), 1)
    deviations = np.nan_to_num(deviations)
    moments = deviations.mT @ deviations / replicates[:, None, None]
    for number, dimension in enumerate(dimensions):  # a standard error may exceed what the replicates show
        se = getattr(errors, name)[dimension]["se"].to_numpy()
        moments[:, number, number] = np.fmax(moments[:, number, number], se**2)
    variances, axes = np.linalg.eigh(moments)
    squared_radius = -2 * math.log1p(-errors.level)
    return axes * np.sqrt(squared_radius * np.maximum(variances, 0))[:, None, :]


def describe_bootstrap(errors: Bootstrap) -> Page:
    """Return the summary of the fit, with the bootstrap's errors and cautions."""
    method = (
        f"Standard errors (se) and {100 * errors.level:g}% intervals (low, high) are from "
        f"{len(errors.status):,} bootstrap replicates"
    )
    if errors.fit.dispersion:
        method += f" with a dispersion of {errors.fit.dispersion:.3g}"
    if errors.fit.k:
        method += f", aligned by {errors.align}"
    page = describe(errors.fit, {name: getattr(errors, name) for name in errors.draws})
    page.add("", " ".join([f"{method}.", *errors.cautions]))
    return page
