"""Between the solvers' arrays and a labelled `Fit`."""

from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.result.fit import Fit
from gslfast.solvers.contract import STATUS_NAMES, Descents, Parameters
from gslfast.solvers.distributions import marginals
from gslfast.solvers.divergence import diverging
from gslfast.solvers.gauge import gauge, intercepts, score_weights
from gslfast.solvers.optima import Optima
from gslfast.solvers.shapes import sparse_mask
from gslfast.solvers.single import Fitted
from gslfast.tables.table import Table


def labelled_fit(table: Table, k: int, options: Options, excluded: np.ndarray, fitted: Fitted) -> Fit:
    scalars, history = fitted.fits.row(0), fitted.fits.history
    if scalars["status"] == "failed":
        raise InputError(scalars["error"])
    scores, rows, columns = _Scores(table.shape, k, options, fitted), fitted.rows, fitted.columns
    best = fitted.fits.parameters.restricted(rows, columns)
    arrays = {name: values[0] for name, values in scores.of(best).items()}
    dimensions = pd.RangeIndex(1, k + 1)
    far_rows, far_columns = _diverging(best, fitted) if scalars["status"] == "unbounded" else (rows[:0],) * 2
    return Fit(
        table=table,
        k=k,
        options=options,
        f=pd.DataFrame(arrays["f"], table.rows, dimensions),
        g=pd.DataFrame(arrays["g"], table.columns, dimensions),
        alpha=pd.Series(arrays["alpha"], table.rows, name="alpha"),
        beta=pd.Series(arrays["beta"], table.columns, name="beta"),
        phi=pd.Series(arrays["phi"], dimensions, name="phi"),
        row_marginal=pd.Series(_spread(scores.row_marginal, rows, len(table.rows), 0)[0], table.rows),
        column_marginal=pd.Series(
            _spread(scores.column_marginal, columns, len(table.columns), 0)[0], table.columns
        ),
        excluded=excluded,
        local_optima=None if history.ends is None else _local_optima(history.ends, scores, scalars),
        trace=None if history.trace is None else pd.DataFrame(history.trace),
        diverging_rows=table.rows[rows[far_rows]].tolist(),
        diverging_columns=table.columns[columns[far_columns]].tolist(),
        **scalars,
    )


class _Scores:
    """Turns parameters on the fitted rows and columns into the reported f, g, alpha, beta and phi."""

    def __init__(self, shape: tuple[int, int], k: int, options: Options, fitted: Fitted) -> None:
        self.shape, self.k, self.rows, self.columns = shape, k, fitted.rows, fitted.columns
        rows, columns = marginals(fitted.counts, fitted.excluded, options.smoothing)
        self.row_marginal, self.column_marginal = rows[None], columns[None]
        self.weights = score_weights(
            self.row_marginal, self.column_marginal, options.weights, options.equal_scores
        )

    def of(self, parameters: Parameters) -> dict[str, np.ndarray]:
        used = min(self.k, len(self.rows) - 1, len(self.columns) - 1)
        trimmed = Parameters(parameters.a, parameters.b, parameters.f[:, :, :used], parameters.g[:, :, :used])
        gauged, phi = gauge(trimmed, *self.weights)
        gauged = gauged.padded(self.k)
        alpha, beta = intercepts(gauged, self.row_marginal, self.column_marginal, self.weights[0])
        n, m = self.shape
        return {
            "f": _spread(gauged.f, self.rows, n),
            "g": _spread(gauged.g, self.columns, m),
            "alpha": _spread(alpha, self.rows, n),
            "beta": _spread(beta, self.columns, m),
            "phi": np.pad(phi, ((0, 0), (0, self.k - used))),
        }


def _spread(values: np.ndarray, places: np.ndarray, size: int, blank: float = np.nan) -> np.ndarray:
    whole = np.full((len(values), size, *values.shape[2:]), blank, np.float64)
    whole[:, places] = values
    return whole


def _local_optima(stack: Descents, scores: _Scores, scalars: dict[str, Any]) -> pd.DataFrame:
    optima, ends = Optima(stack), stack[0]
    leader = optima.leader[0]
    # The fit that is reported stands for its own group, and comes first, even if it was stopped.
    winner = optima.best[0]
    leaders = {leader[winner], *np.flatnonzero(optima.is_optimum[0])}
    members = [np.flatnonzero(leader == each) for each in sorted(leaders)]
    members.sort(key=lambda group: (winner not in group, ends.kl[group].min()))
    picks = np.array(
        [winner if winner in group else group[ends.kl[group].argmin()] for group in members], int
    )
    arrays = scores.of(ends.parameters[picks])
    is_winner = picks == winner
    return pd.DataFrame(
        {
            "kl": np.where(is_winner, scalars["kl"], ends.kl[picks]),
            "status": np.where(is_winner, scalars["status"], STATUS_NAMES[ends.status[picks]]),
            "starts": [group.tolist() for group in members],
            "tied": optima.at_best_value[0, picks] & (scalars["ties"] > 0),
            **{name: list(values) for name, values in arrays.items()},
        }
    )


def _diverging(best: Parameters, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    counts = fitted.counts
    return diverging(counts / counts.sum(), best, sparse_mask(fitted.excluded, counts.shape))
