"""The numbers by which a fit is judged."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gslfast.result.cells import total

if TYPE_CHECKING:
    from gslfast.result.fit import Fit

NEGLIGIBLE_PHI = 1e-10  # a dimension that the fit does not use has 0, or rounding noise
_NO_INFORMATION = 1e-14  # the mutual information of an independent table is rounding noise


def fit_statistics(fit: "Fit") -> dict[str, float | None]:
    """p_value, aic, bic and explained, each None where it is undefined."""
    from scipy.special import chdtrc

    statistics: dict[str, float | None] = dict.fromkeys(("p_value", "aic", "bic", "explained"))
    if fit.deviance is not None:
        statistics["aic"] = fit.deviance - 2 * fit.df
        statistics["bic"] = fit.deviance - math.log(total(fit)) * fit.df
        # A smoothed table is no sample, so its deviance is not chi-squared.
        if fit.df > 0 and not fit.options.smoothing:
            statistics["p_value"] = float(chdtrc(fit.df, max(fit.deviance, 0)))
    if fit.mutual_information > _NO_INFORMATION:
        statistics["explained"] = min(max(1 - fit.kl / fit.mutual_information, 0.0), 1.0)
    return statistics


def standardised(scores: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """Goodman's mu or nu: scores (..., n, k) over the root of phi (..., k), and NaN where phi is 0."""
    return scores / np.sqrt(np.where(phi > NEGLIGIBLE_PHI, phi, np.nan))[..., None, :]


def all_scores(fit: "Fit") -> dict[str, pd.DataFrame]:
    """f, mu, g and nu by name."""
    mu, nu = (
        pd.DataFrame(standardised(side.to_numpy(), fit.phi.to_numpy()), side.index, side.columns)
        for side in (fit.f, fit.g)
    )
    return {"f": fit.f, "mu": mu, "g": fit.g, "nu": nu}


def heaviest(marginal: Any, most: int) -> np.ndarray:
    """The positions, in order, of the `most` largest of a marginal's entries."""
    return np.sort(np.argsort(-np.asarray(marginal), kind="stable")[:most])
