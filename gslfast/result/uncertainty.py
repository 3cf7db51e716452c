"""The result of a bootstrap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gslfast.result.summary import describe

if TYPE_CHECKING:
    from gslfast.result.fit import Fit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap:
    """The uncertainty of a fit.

    `phi` has the columns estimate, se, low and high. The scores have them for each dimension, so that
    `f[1]["se"]` holds the rows' standard errors in the first. mu and nu are f and g over the root of phi.
    """

    fit: "Fit"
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
        return describe(self.fit, self).text()

    def _repr_html_(self) -> str:
        return describe(self.fit, self).html()
