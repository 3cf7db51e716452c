"""The result of a bootstrap."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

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
        return describe_bootstrap(self).text()

    def _repr_html_(self) -> str:
        return describe_bootstrap(self).html()


def describe_bootstrap(errors: Bootstrap) -> Page:
    method = (
        f"Standard errors (se) and {100 * errors.level:g}% intervals (low, high) are from "
        f"{len(errors.status):,} bootstrap replicates{f', aligned by {errors.align}' * bool(errors.fit.k)}."
    )
    page = describe(errors.fit, {name: getattr(errors, name) for name in errors.draws})
    method += " They show the spread of the penalised fit, not its bias." * bool(errors.fit.ridge)
    page.add("", " ".join([method, *errors.cautions]))
    return page
