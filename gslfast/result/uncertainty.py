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
    status: np.ndarray  # of each replicate
    draws: dict[str, np.ndarray]  # phi, f, g, mu and nu, aligned, with a first axis of replicates
    cautions: list[str]

    def __repr__(self) -> str:
        return describe_bootstrap(self).text()

    def _repr_html_(self) -> str:
        return describe_bootstrap(self).html()


def describe_bootstrap(errors: Bootstrap) -> Page:
    method = (
        f"Standard errors (se) and {100 * errors.level:g}% intervals (low, high) are from "
        f"{len(errors.status):,} bootstrap replicates, aligned by {errors.align}."
    )
    page = describe(errors.fit, {name: getattr(errors, name) for name in errors.draws})
    page.add("", " ".join([method, *errors.cautions]))
    return page
