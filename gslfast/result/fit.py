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

    def score_rows(self, rows: Any) -> pd.DataFrame:
        """f for new rows of counts over the same columns, with the columns' parameters held fixed."""
        return new_scores.score_rows(self, rows)

    def score_columns(self, columns: Any) -> pd.DataFrame:
        """g for new columns of counts over the same rows, with the rows' parameters held fixed."""
        return new_scores.score_columns(self, columns)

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
