"""Define `Fit`, the result of fitting one table."""

import os
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from gslfast.result import cells, criteria, new_scores, storage, summary
from gslfast.result.data import FitData
from gslfast.result.uncertainty import Bootstrap
from gslfast.tables.annotation import annotate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ResidualKind = Literal["pearson", "deviance", "raw"]


class Fit(FitData):
    """Q(x, y) = P_X(x) P_Y(y) exp(f(x)·g(y) − alpha(x) − beta(y)), and what is known about it."""

    @property
    def p_value(self) -> float | None:
        """Return the p-value of the deviance, or None unless the counts are taken to be independent."""
        return criteria.p_value([self], self.df)

    @property
    def aic(self) -> float | None:
        """Return the AIC, which for independent counts is the deviance less 2 df. Lower is better."""
        return criteria.aic([self], self.df)

    @property
    def bic(self) -> float | None:
        """Return the BIC, which for independent counts is the deviance less df log N. Lower is better."""
        return criteria.bic([self], self.df)

    def joint(self) -> pd.DataFrame:
        """Return Q, with 0 in excluded cells and in empty rows and columns."""
        return cells.joint(self)

    def conditional(self, given: Literal["row", "column"] = "row", labels: Any = None) -> pd.DataFrame:
        """Return Q(y|x), whose rows sum to 1, or Q(x|y). `labels` picks some of the given rows or columns."""
        return cells.conditional(self, given, labels)

    def fitted(self) -> pd.DataFrame:
        """Return the fitted counts, with NaN in excluded cells."""
        return cells.fitted(self)

    def residuals(self, kind: ResidualKind = "pearson") -> pd.DataFrame:
        """Return the residuals of the unsmoothed table from `fitted`, with NaN in excluded cells."""
        return cells.residuals(self, kind)

    def excluded_cells(self) -> pd.DataFrame:
        """Return a row for each excluded cell: its count, what the others predict, and their log ratio."""
        return cells.excluded_cells(self)

    def score_rows(
        self, rows: Any = None, *, features: Any = None, covariates: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """Return f for new rows of counts over the same columns, with the columns' parameters held fixed.

        A fit with `row_features` takes the new rows' `features` in place of their counts. One with
        `row_covariates` or an `offset` needs theirs too.
        """
        return new_scores.score(self, "row", rows, features, covariates, offset)

    def score_columns(
        self, columns: Any = None, *, features: Any = None, covariates: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """Return g for new columns over the same rows, as `score_rows` returns f."""
        return new_scores.score(self, "column", columns, features, covariates, offset)

    def predict(self, features: Any, covariates: Any = None) -> pd.DataFrame:
        """Return Q(y|x), the probability of each column, for new rows of a fit with `row_features`."""
        return new_scores.predict(self, features, covariates)

    def biplot(
        self,
        bootstrap: Bootstrap | None = None,
        dimensions: Any = None,
        only: Literal["rows", "columns"] | None = None,
        colour: Any = None,
    ) -> "Figure":
        """Draw the scores in one or two `dimensions`, and label the rows and columns that contribute most.

        A `bootstrap` adds confidence regions. `colour` is a Series, or the name of a covariate, a feature or
        a column of an AnnData object's `obs`, by which the rows are coloured.
        """
        return _views().biplot(self, bootstrap, dimensions, only, colour)

    def residual_map(self, kind: ResidualKind = "pearson") -> "Figure":
        """Draw a heat map of the residuals, of the heaviest rows and columns if there are many."""
        return _views().residual_map(self, kind)

    def ridge_plot(self) -> "Figure":
        """Draw how well each value that ridge="auto" tried predicted the held-out counts."""
        return _views().ridge_plot(self)

    def annotate(self, adata: Any, key: str = "gsl") -> None:
        """Write the scores into an AnnData object: `obsm["X_gsl"]`, `varm["gsl"]` and `uns["gsl"]`."""
        details = ("k", "phi", "status", "kl", "objective", "ridge", "dispersion", "certified")
        annotate(adata, key, self.f, self.g, {name: getattr(self, name) for name in details})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its table to one file, by convention `NAME.npz`."""
        storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Fit":
        """Read the fit that `save` wrote. Loading runs no code from the file."""
        return storage.load(cls, path, cls)

    def __repr__(self) -> str:
        """Summarise the fit as text."""
        return summary.describe(self).text()

    def _repr_html_(self) -> str:
        """Summarise the fit as HTML, for notebooks."""
        return summary.describe(self).html()


def _views() -> ModuleType:
    """Import and return the module that draws a fit's figures, which is slow to load."""
    from gslfast.result import views

    return views
