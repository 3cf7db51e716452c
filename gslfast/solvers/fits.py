"""Finished fits as columns: what `fit_many` returns, a `Fit` holds and the pipeline stores."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gslfast.solvers.contract import (
    RESIDUAL_TOLERANCE,
    STATUS_NAMES,
    History,
    Measures,
    Parameters,
    Solutions,
    Status,
)

if TYPE_CHECKING:
    import pandas as pd

# Each column, with what it holds for a failed fit. NaN is null.
_BLANKS: dict[str, Any] = {
    "status": STATUS_NAMES[Status.FAILED],
    "error": None,
    "kl": np.nan,
    "unsmoothed_kl": np.nan,
    "mutual_information": np.nan,
    "deviance": np.nan,
    "df": np.nan,
    "zero_cells": np.nan,
    "pythagorean_residual": np.nan,
    "stationarity_residual": np.nan,
    "pmi_rank": np.nan,
    "interaction_rank": np.nan,
    "rank_gap": np.nan,
    "starts": 0,
    "hits": 0,
    "optima": 0,
    "ties": 0,
    "first_kl": np.nan,
    "miss_chance": np.nan,
    "certified": False,
    "lower_bound": 0.0,
}
_NULLABLE_INTEGERS = ("df", "zero_cells", "pmi_rank", "interaction_rank")
_TEXTS = ("status", "error")
_PROBABILITY_SLACK = 1e-6  # a total this near 1 marks probabilities, also in float32


@dataclass
class Fits:
    columns: dict[str, np.ndarray]  # nullable integers are floats with NaN
    parameters: Parameters  # in the gauge of the marginals; NaN for empty rows and columns, and failed fits
    history: History = field(default_factory=History)

    @classmethod
    def failed(cls, tables: int, n: int, m: int, k: int) -> "Fits":
        """Rows that say `failed` until they are filled in."""
        columns = {
            name: np.full(tables, blank, object if name in _TEXTS else None)
            for name, blank in _BLANKS.items()
        }
        return cls(columns, Parameters.filled(np.nan, tables, n, m, k))

    def set_columns(self, tables: Any, columns: dict[str, Any]) -> None:
        for name, values in columns.items():
            self.columns[name][tables] = values

    def set_parameters(
        self, tables: np.ndarray, rows: np.ndarray, columns: np.ndarray, fitted: Parameters
    ) -> None:
        """Store parameters fitted to these rows (tables, n′) and columns (tables, m′) of these tables."""
        own, table = self.parameters, tables[:, None]
        fitted = fitted.padded(own.f.shape[2])
        own.a[table, rows], own.f[table, rows] = fitted.a, fitted.f
        own.b[table, columns], own.g[table, columns] = fitted.b, fitted.g

    def row(self, table: int) -> dict[str, Any]:
        """One table's columns as plain Python values, with None for null."""
        row = {name: values[table : table + 1].tolist()[0] for name, values in self.columns.items()}
        row = {name: None if value != value else value for name, value in row.items()}
        return row | {name: int(row[name]) for name in _NULLABLE_INTEGERS if row[name] is not None}

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.columns).astype(dict.fromkeys(_NULLABLE_INTEGERS, "Int64"))


def report(solutions: Solutions, measures: Measures) -> dict[str, Any]:
    """The columns that follow from any solver's result."""
    kl = measures.kl
    residual = np.maximum(np.abs(measures.pythagorean_residual), measures.stationarity_residual)
    status = np.where(
        (solutions.status == Status.CONVERGED) & ~(residual <= RESIDUAL_TOLERANCE),
        Status.STOPPED,
        solutions.status,
    )
    status[~np.isfinite(kl)] = Status.FAILED
    return vars(measures) | {
        "status": STATUS_NAMES[status],
        "error": np.where(status == Status.FAILED, "the cells span more than float64 can fit", None),  # type: ignore[call-overload]
        "starts": solutions.starts,
        "hits": solutions.hits,
        "optima": solutions.optima,
        "ties": solutions.ties,
        # A solver's running objective and the measured kl differ by rounding.
        "first_kl": np.where(solutions.starts == 1, kl, np.maximum(solutions.first_kl, kl)),
        "miss_chance": solutions.miss_chance,
        "certified": solutions.certified & (status != Status.FAILED),
        "lower_bound": np.fmin(solutions.lower_bound, np.nan_to_num(kl)),
    }


def deviance(kl: np.ndarray, total: Any, kept_total: Any) -> np.ndarray:
    """2·N·kl with N the total of the kept cells, or NaN where the whole table's total marks probabilities."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(np.abs(total - 1) <= _PROBABILITY_SLACK, np.nan, 2 * kl * kept_total)
