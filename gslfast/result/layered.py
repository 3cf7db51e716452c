"""Hold the result of `fit_layers` and that of its bootstrap, and describe them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.common.text import elided, shortened
from gslfast.result import criteria, storage
from gslfast.result.data import counted_total, model_of, total
from gslfast.result.fit import Fit
from gslfast.result.page import Page
from gslfast.result.summary import add_labelled, deviance_with_tests, formatted, search_evidence
from gslfast.result.uncertainty import Bootstrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Z = 1.959964  # of a 95% interval
_ASSOCIATIONS = {
    "common": "the same in all layers",
    "unidiff": "the same pattern in all layers, times a coefficient for each",
    "scores": "the same scores in all layers, times a coefficient for each layer and dimension",
    "separate": "each layer's own",
}
_STATUSES = {  # from the best to the worst
    "converged": "a local minimum, not a saddle.",
    "unbounded": "the best fit found lies at infinity, so some parameters mean nothing. A ridge holds the "
    "scores, but not the coefficients.",
    "stopped": "the search ended first, and this is the best fit so far.",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LayeredFit:
    """Fits of several tables with a tie among their associations. `result[name]` is a layer's `Fit`."""

    association: str
    k: int | None
    options: Options
    status: str
    df: int | None
    certified: bool
    fits: dict[Any, Fit]
    # These two have the columns estimate and se.
    layer_coefficients: pd.DataFrame | None  # as ratios to the first layer's; by dimension for "scores"
    coefficients: pd.DataFrame | None  # of the cell covariates; by layer unless they are "common"

    # The rest belong to a joint fit.
    ridge: float | None = None  # the value used
    dispersion: float | None = None
    starts: int | None = None
    hits: int | None = None
    optima: int | None = None
    _stacked: dict[str, np.ndarray] | None = None  # its parameters, from which a bootstrap starts

    @classmethod
    def of_separate(cls, k: int | None, options: Options, fits: dict[Any, Fit]) -> "LayeredFit":
        """Gather the fits of layers that were fitted apart."""
        return cls(
            association="separate",
            k=k,
            options=options,
            status=worst_status([fit.status for fit in fits.values()]),
            df=_sum([fit.df for fit in fits.values()]),
            certified=all(fit.certified for fit in fits.values()),
            fits=fits,
            layer_coefficients=None,
            coefficients=by_covariate_and_layer({name: fit.coefficients for name, fit in fits.items()}),
        )

    def __getitem__(self, layer: Any) -> Fit:
        """Return the `Fit` of the layer with this name."""
        return self.fits[layer]

    @property
    def deviance(self) -> float | None:
        """Return the sum of the layers' deviances."""
        return _sum([fit.deviance for fit in self.fits.values()])

    @property
    def p_value(self) -> float | None:
        """Return the chance of so large a deviance, if the counts are independent and the model holds."""
        return criteria.p_value(list(self.fits.values()), self.df)

    @property
    def aic(self) -> float | None:
        """Return Akaike's criterion, less that of a model that fits every cell exactly."""
        return criteria.aic(list(self.fits.values()), self.df)

    @property
    def bic(self) -> float | None:
        """Return the Bayesian criterion, less that of a model that fits every cell exactly."""
        return criteria.bic(list(self.fits.values()), self.df)

    @property
    def dissimilarity(self) -> float:
        """Return the share of all the layers' counts that the fit misplaces."""
        shares = [fit.dissimilarity or 0 for fit in self.fits.values()]
        return float(np.average(shares, weights=[counted_total(fit) for fit in self.fits.values()]))

    def plot(self) -> "Figure":
        """Draw the layers' coefficients, with 95% intervals where they have standard errors."""
        coefficients = _drawable(self.layer_coefficients)
        estimate, reach = coefficients["estimate"], _Z * coefficients["se"]
        return _plot(self, coefficients.assign(low=estimate - reach, high=estimate + reach), 0.95)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its layers to one file, by convention `NAME.npz`."""
        storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LayeredFit":
        """Read the fit that `save` wrote. Loading runs no code from the file."""
        return storage.load(cls, path, Fit)

    def __repr__(self) -> str:
        """Summarise the fit as text."""
        return _describe(self, self).text()

    def _repr_html_(self) -> str:
        """Summarise the fit as HTML, for notebooks."""
        return _describe(self, self).html()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LayeredBootstrap:
    """The uncertainty of a `LayeredFit`. `errors[name]` is the `Bootstrap` of that layer's scores."""

    fit: LayeredFit
    level: float
    layers: dict[Any, Bootstrap]
    # Each is laid out as in the fit, with the columns estimate, se, low and high.
    layer_coefficients: pd.DataFrame | None
    coefficients: pd.DataFrame | None
    status: np.ndarray  # of each replicate
    draws: dict[str, np.ndarray]  # of those two, with a first axis of replicates
    cautions: list[str]

    def __getitem__(self, layer: Any) -> Bootstrap:
        """Return the `Bootstrap` of the layer with this name."""
        return self.layers[layer]

    def plot(self) -> "Figure":
        """Draw the layers' coefficients, with their intervals."""
        return _plot(self.fit, _drawable(self.layer_coefficients), self.level)

    def __repr__(self) -> str:
        """Summarise the fit and its bootstrap as text."""
        return self._page().text()

    def _repr_html_(self) -> str:
        """Summarise the fit and its bootstrap as HTML, for notebooks."""
        return self._page().html()

    def _page(self) -> Page:
        """Build the fit's summary with the bootstrap's errors, intervals and cautions."""
        page = _describe(self.fit, self)
        method = (
            f"Standard errors (se) and {100 * self.level:g}% intervals (low, high) are from "
            f"{len(self.status):,} bootstrap replicates."
        )
        page.add("", " ".join([method, *self.cautions]))
        return page


def worst_status(statuses: Any) -> str:
    """Return the status of layers that were fitted apart, which is the worst of theirs."""
    return max(statuses, key=[*_STATUSES, "failed"].index)


def by_covariate_and_layer(tables: Mapping[Any, pd.DataFrame | None]) -> pd.DataFrame | None:
    """Join the layers' tables of coefficients into one, indexed by covariate and then by layer."""
    present = {layer: table for layer, table in tables.items() if table is not None}
    covariates = dict.fromkeys(name for table in present.values() for name in table.index)
    keys = [(name, layer) for name in covariates for layer, table in present.items() if name in table.index]
    if not keys:
        return None
    index = pd.MultiIndex.from_tuples(keys, names=["covariate", "layer"])
    return pd.DataFrame([present[layer].loc[name] for name, layer in keys], index)


def _drawable(coefficients: pd.DataFrame | None) -> pd.DataFrame:
    """Return the layers' coefficients, or raise an `InputError` if the fit has none to draw."""
    if coefficients is None:
        raise InputError("only a joint fit with scores or cell covariates has layer coefficients to draw")
    return coefficients


def _by_dimension(coefficients: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Split the layers' coefficients by dimension, under its name. A single set has an empty name."""
    if coefficients.index.names[0] != "dimension" or coefficients.index.nlevels == 1:
        return {"": coefficients}
    return {f"dimension {each}": coefficients.loc[each] for each in coefficients.index.unique(0)}


def _plot(fit: LayeredFit, coefficients: pd.DataFrame, level: float) -> "Figure":
    """Draw the layers' coefficients with their intervals, under a title that gives the `level`."""
    from gslfast.figures.layers import draw_layer_coefficients  # Matplotlib is slow to import

    title = "Strength of association"
    if coefficients["low"].notna().any():
        title += f", with {100 * level:g}% intervals"
    if fit.status != "converged":
        title += f" ({fit.status})"
    return draw_layer_coefficients(_by_dimension(coefficients), shortened(list(fit.fits), 40), title)


def _describe(fit: LayeredFit, estimates: LayeredFit | LayeredBootstrap) -> Page:
    """Summarise a fit, with the tables of coefficients that `estimates` has."""
    page, fits = Page(), list(fit.fits.values())
    n, m = fits[0].table.shape
    page.add(f"Fit of {len(fits):,} layers of {n:,} rows by {m:,} columns", _facts(fit))
    columns = {"total": [total(each) for each in fits], "deviance": [each.deviance for each in fits]}
    layers = pd.DataFrame(columns, pd.Index(list(fit.fits), tupleize_cols=False))
    add_labelled(page, "Layers", formatted(layers, {"total": ",.10g", "deviance": "z.3f"}))
    if estimates.layer_coefficients is not None and fit.association != "common":
        title = "Layer coefficients, as ratios to the first"
        for dimension, table in _by_dimension(estimates.layer_coefficients).items():
            add_labelled(page, f"{title}, in {dimension}" if dimension else title, formatted(table))
    if estimates.coefficients is not None:
        table = formatted(estimates.coefficients, dict.fromkeys(estimates.coefficients, "z.5g"))
        if table.index.nlevels > 1:
            table.index = [f"{elided(name, 18)} in {elided(layer, 18)}" for name, layer in table.index]
        add_labelled(page, "Coefficients", table)
    return page


def _facts(fit: LayeredFit) -> dict[str, str]:
    """State for a summary the model, the status and the measures of all the layers together."""
    fits = list(fit.fits.values())
    form = "unrestricted" if fit.k is None else f"k = {fit.k}"
    facts = {"association": f"{fit.association} ({form}): {_ASSOCIATIONS[fit.association]}"}
    model = [phrase for term in model_of(fits[0]).terms for phrase in term.describe()]
    for option in ("row_covariates", "column_covariates", "row_features", "column_features"):
        if getattr(fit.options, option) is not None:
            model.append(option.replace("_", " "))
    if fit.options.likelihood != "poisson":
        model.append(fit.options.likelihood.replace("_", " "))
    if model:
        facts["model"] = "; ".join(model)
    if fit.ridge:
        facts["ridge"] = f"{fit.ridge:.4g} with {fit.options.ridge_weights} weights"
        if fit.options.ridge is None:
            facts["ridge"] += ", by default, to keep the scores finite. ridge=0 fits without it."
    if fit.dispersion:
        source = "estimated" if fit.options.dispersion is None else "as given"
        facts["dispersion"] = f"{fit.dispersion:.3g}, {source}"
    facts["status"] = f"{fit.status}: {_STATUSES[fit.status]}"
    facts["certified"] = (
        "yes: proved to be the global optimum." if fit.certified else "no: there is no proof."
    )
    if fit.starts and not fit.certified:
        facts["evidence"] = search_evidence(fit.starts, fit.hits or 0, fit.optima or 0, "fit")
    if fit.deviance is not None:
        facts["deviance"] = deviance_with_tests(fits, fit.df)
    facts["misplaced"] = f"{fit.dissimilarity:.2%} of the counts (the dissimilarity)"
    return facts


def _sum(values: list[Any]) -> Any:
    """Sum the values, or return None if any of them is None."""
    return None if None in values else sum(values)
