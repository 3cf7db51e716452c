"""The result of `fit_layers`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.result import criteria
from gslfast.result.data import counted_total, total
from gslfast.result.fit import Fit
from gslfast.result.page import Page
from gslfast.result.summary import add_labelled, deviance_with_tests, formatted, search_evidence
from gslfast.text import shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ASSOCIATIONS = {
    "common": "the same in all layers",
    "unidiff": "the same pattern in all layers, times a coefficient for each",
    "scores": "the same scores in all layers, times a coefficient for each layer and dimension",
    "separate": "each layer's own",
}
_STATUSES = {  # from the best to the worst
    "converged": "a local minimum, not a saddle.",
    "unbounded": "the best fit found lies at infinity, so some parameters mean nothing. Try a lower k, or "
    "smoothing=0.01 if cells are empty.",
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
    fits: dict[Any, Fit]
    # estimate and se, as ratios to the first layer: for each dimension in "scores", and None in "separate".
    layer_coefficients: pd.DataFrame | None
    # estimate and se of each cell covariate: in each layer, unless they are "common".
    coefficients: pd.DataFrame | None = None
    certified: bool
    ridge: float | None = None  # the values used by a joint fit
    dispersion: float | None = None
    _stacked: dict[str, Any] | None = None  # the parameters of a joint fit
    starts: int | None = None  # of the joint search
    hits: int | None = None
    optima: int | None = None

    @classmethod
    def of_separate(cls, k: int | None, options: Options, fits: dict[Any, Fit]) -> "LayeredFit":
        return cls(
            association="separate",
            k=k,
            options=options,
            status=max((fit.status for fit in fits.values()), key=list(_STATUSES).index),
            df=_sum([fit.df for fit in fits.values()]),
            fits=fits,
            layer_coefficients=None,
            coefficients=_separate_coefficients(fits),
            certified=all(fit.certified for fit in fits.values()),
        )

    def __getitem__(self, layer: Any) -> Fit:
        return self.fits[layer]

    @property
    def deviance(self) -> float | None:
        return _sum([fit.deviance for fit in self.fits.values()])

    @property
    def p_value(self) -> float | None:
        return criteria.p_value(list(self.fits.values()), self.df)

    @property
    def aic(self) -> float | None:
        return criteria.aic(list(self.fits.values()), self.df)

    @property
    def bic(self) -> float | None:
        return criteria.bic(list(self.fits.values()), self.df)

    @property
    def dissimilarity(self) -> float:
        fits = self.fits.values()
        return sum((fit.dissimilarity or 0) * counted_total(fit) for fit in fits) / sum(
            map(counted_total, fits)
        )

    def plot(self) -> "Figure":
        """The layers' coefficients, with 95% intervals."""
        from gslfast.figures.layers import draw_layer_coefficients

        if (coefficients := self.layer_coefficients) is None:
            raise InputError("only a joint fit with at least one dimension has layer coefficients to draw")
        if coefficients.index.nlevels == 1:
            panels = {"": coefficients}
        else:
            panels = {f"dimension {each}": coefficients.loc[each] for each in coefficients.index.unique(0)}
        title = "Strength of association, with 95% intervals"
        title += f" ({self.status})" * (self.status != "converged")
        return draw_layer_coefficients(panels, shortened(list(self.fits), 40), title)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def _page(self) -> Page:
        page, fits, (n, m) = Page(), self.fits.values(), next(iter(self.fits.values())).table.shape
        form = "unrestricted" if self.k is None else f"k = {self.k}"
        form += ", equal scores" * self.options.equal_scores
        proof = "yes: proved to be the global optimum." if self.certified else "no: there is no proof."
        facts = {
            "association": f"{self.association} ({form}): {_ASSOCIATIONS[self.association]}",
            "status": f"{self.status}: {_STATUSES[self.status]}",
            "certified": proof,
        }
        if self.starts and not self.certified:
            facts["evidence"] = search_evidence(self.starts, self.hits or 0, self.optima or 0, "fit")
        if self.deviance is not None:
            facts["deviance"] = deviance_with_tests(list(fits), self.df)
        facts["misplaced"] = f"{self.dissimilarity:.2%} of the counts (the dissimilarity)"
        page.add(f"Fit of {len(fits):,} layers of {n:,} rows by {m:,} columns", facts)

        names = pd.Index(list(self.fits), tupleize_cols=False)
        layers = pd.DataFrame(
            {"total": [total(fit) for fit in fits], "deviance": [fit.deviance for fit in fits]}, names
        )
        add_labelled(page, "Layers", formatted(layers, {"total": ",.10g", "deviance": "z.3f"}))
        if (coefficients := self.layer_coefficients) is not None and self.association != "common":
            title = "Layer coefficients, as ratios to the first"
            if coefficients.index.nlevels == 1:
                add_labelled(page, title, formatted(coefficients))
            else:
                for each in coefficients.index.unique(0):
                    add_labelled(page, f"{title}, in dimension {each}", formatted(coefficients.loc[each]))
        return page


def _separate_coefficients(fits: dict[Any, Fit]) -> pd.DataFrame | None:
    """Gather the coefficients of layers that were fitted apart, by covariate and then by layer."""
    rows = {
        (covariate, layer): values
        for layer, fit in fits.items()
        if fit.coefficients is not None
        for covariate, values in fit.coefficients.iterrows()
    }
    if not rows:
        return None
    covariates = list(dict.fromkeys(covariate for covariate, _ in rows))
    keys = [(covariate, layer) for covariate in covariates for layer in fits if (covariate, layer) in rows]
    return pd.DataFrame(
        [rows[key] for key in keys], pd.MultiIndex.from_tuples(keys, names=["covariate", "layer"])
    )


def _sum(values: list[Any]) -> Any:
    return None if None in values else sum(values)
