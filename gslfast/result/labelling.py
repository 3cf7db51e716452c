"""Between the solvers' arrays and a labelled `Fit`."""

from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.result.fit import Fit
from gslfast.solvers.contract import STATUS_NAMES, Parameters
from gslfast.solvers.fits import Fits
from gslfast.solvers.gauge import gauge, score_weights
from gslfast.solvers.optima import Optima
from gslfast.solvers.single import marginals
from gslfast.tables.table import Table


def labelled_fit(table: Table, k: int, options: Options, excluded: np.ndarray, fits: Fits) -> Fit:
    """The `Fit` for what `fit_table` returned."""
    scalars, details = fits.row(0), fits.details
    if scalars["status"] == "failed":
        raise InputError(scalars["error"])
    scores = _Scores(table.shape, k, options, details)
    rows, columns, whole = details["rows"], details["columns"], fits.parameters
    best = Parameters(whole.a[:, rows], whole.b[:, columns], whole.f[:, rows], whole.g[:, columns])
    arrays = {name: values[0] for name, values in scores.of(best).items()}
    dimensions = pd.RangeIndex(1, k + 1)
    diverging = _diverging(best, details) if scalars["status"] == "unbounded" else ([], [])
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
        local_optima=_local_optima(details, scores, scalars),
        trace=pd.DataFrame(details["trace"]) if "trace" in details else None,
        diverging_rows=table.rows[rows[diverging[0]]].tolist(),
        diverging_columns=table.columns[columns[diverging[1]]].tolist(),
        **scalars,
    )


def parameters_of(fit: Fit) -> Parameters:
    """The parameters of a `Fit`, NaN in its empty rows and columns."""
    with np.errstate(divide="ignore"):
        a = np.log(fit.row_marginal.to_numpy()) - fit.alpha.to_numpy()
        b = np.log(fit.column_marginal.to_numpy()) - fit.beta.to_numpy()
    return Parameters(a[None], b[None], fit.f.to_numpy()[None], fit.g.to_numpy()[None])


class _Scores:
    """Turns parameters on the fitted rows and columns into the reported f, g, alpha, beta and phi."""

    def __init__(self, shape: tuple[int, int], k: int, options: Options, details: dict[str, Any]) -> None:
        self.shape, self.k, self.rows, self.columns = shape, k, details["rows"], details["columns"]
        self.row_marginal, self.column_marginal = marginals(
            details["counts"], details["excluded"], options.smoothing
        )
        self.weights = score_weights(
            self.row_marginal, self.column_marginal, options.weights, options.equal_scores
        )

    def of(self, parameters: Parameters) -> dict[str, np.ndarray]:
        used = min(self.k, len(self.rows) - 1, len(self.columns) - 1)
        trimmed = Parameters(parameters.a, parameters.b, parameters.f[:, :, :used], parameters.g[:, :, :used])
        gauged, phi = gauge(trimmed, *self.weights)
        gauged = gauged.padded(self.k)
        alpha, beta = np.log(self.row_marginal) - gauged.a, np.log(self.column_marginal) - gauged.b
        level = np.average(alpha, axis=1, weights=self.weights[0][0])[:, None]
        n, m = self.shape
        return {
            "f": _spread(gauged.f, self.rows, n),
            "g": _spread(gauged.g, self.columns, m),
            "alpha": _spread(alpha - level, self.rows, n),
            "beta": _spread(beta + level, self.columns, m),
            "phi": np.pad(phi, ((0, 0), (0, self.k - used))),
        }


def _spread(values: np.ndarray, places: np.ndarray, size: int, blank: float = np.nan) -> np.ndarray:
    whole = np.full((len(values), size, *values.shape[2:]), blank, np.float64)
    whole[:, places] = values
    return whole


def _local_optima(details: dict[str, Any], scores: _Scores, scalars: dict[str, Any]) -> pd.DataFrame | None:
    if "ends" not in details:
        return None
    optima, ends = Optima(details["ends"]), details["ends"][0]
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


def _diverging(best: Parameters, details: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    from gslfast.solvers.divergence import diverging

    counts, cells = details["counts"], details["excluded"]
    mask = None
    if len(cells):
        from scipy.sparse import csr_array

        mask = csr_array((np.ones(len(cells), bool), tuple(cells.T)), shape=counts.shape)
    return diverging(counts / counts.sum(), best, mask)
