"""The result of fitting one table."""

import os
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from gslfast.result import cells, new_scores, storage, summary, views
from gslfast.result.data import FitData
from gslfast.result.uncertainty import Bootstrap
from gslfast.tables.annotation import annotate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(FitData):
    """Q(x, y) = P_X(x) P_Y(y) exp(f(x)·g(y) − alpha(x) − beta(y)), and what is known about it."""

    def joint(self) -> pd.DataFrame:
        """Q, with 0 in excluded cells and in empty rows and columns."""
        return cells.joint(self)

    def conditional(self, given: Literal["row", "column"] = "row", labels: Any = None) -> pd.DataFrame:
        """Q(y|x), whose rows sum to 1, or Q(x|y), whose columns do. `labels` picks some of the given ones."""
        return cells.conditional(self, given, labels)

    def fitted(self) -> pd.DataFrame:
        """Fitted counts: Q times the total of the kept cells. NaN in excluded cells."""
        return cells.fitted(self)

    def residuals(self, kind: Literal["pearson", "deviance", "raw"] = "pearson") -> pd.DataFrame:
        """The table, unsmoothed, against `fitted`. NaN in excluded cells."""
        return cells.residuals(self, kind)

    def excluded_cells(self) -> pd.DataFrame:
        """A row per excluded cell: its count, the count that the others predict, and their log ratio."""
        return cells.excluded_cells(self)

    def score_rows(
        self, rows: Any = None, *, features: Any = None, covariates: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """f for new rows of counts over the same columns, with the columns' parameters held fixed.

        A fit with `row_features` takes the new rows' `features` in place of their counts. One with
        `row_covariates` or an `offset` needs theirs too.
        """
        return new_scores.score(self, "row", rows, features, covariates, offset)

    def score_columns(
        self, columns: Any = None, *, features: Any = None, covariates: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """g for new columns over the same rows, as `score_rows` gives f."""
        return new_scores.score(self, "column", columns, features, covariates, offset)

    def predict(self, features: Any, covariates: Any = None) -> pd.DataFrame:
        """Q(y|x), the probability of each column, for new rows of a fit with `row_features`."""
        return new_scores.predict(self, features, covariates)

    def biplot(
        self,
        bootstrap: Bootstrap | None = None,
        dimensions: Any = None,
        only: Literal["rows", "columns"] | None = None,
    ) -> "Figure":
        """The labelled scores in one or two `dimensions`, with the confidence regions of a bootstrap."""
        return views.biplot(self, bootstrap, dimensions, only)

    def residual_map(self, kind: Literal["pearson", "deviance", "raw"] = "pearson") -> "Figure":
        """A heat map of the residuals; of the heaviest rows and columns, where there are many."""
        return views.residual_map(self, kind)

    def ridge_plot(self) -> "Figure":
        """How well each value that ridge="auto" tried predicted the held-out counts."""
        return views.ridge_plot(self)

    def annotate(self, adata: Any, key: str = "gsl") -> None:
        """Write the scores into an AnnData object: `obsm["X_gsl"]`, `varm["gsl"]` and `uns["gsl"]`."""
        details = ("k", "phi", "status", "kl", "objective", "ridge", "certified")
        annotate(adata, key, self.f, self.g, {name: getattr(self, name) for name in details})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its table to one file, by convention `NAME.npz`."""
        storage.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Fit":
        """The fit that `save` wrote. Loading runs no code from the file."""
        return storage.load(cls, path)

    def __repr__(self) -> str:
        return summary.describe(self).text()

    def _repr_html_(self) -> str:
        return summary.describe(self).html()
