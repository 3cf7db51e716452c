"""Softmax regression on a table of counts: solved exactly, trained as a network, or converted from a fit."""

import math
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.model.gauge import gauge, intercepts
from gslfast.options import MAX_STARTS, Options, checked_k, whole_number
from gslfast.result.cells import parameters_of
from gslfast.result.fit import Fit
from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.models import Models
from gslfast.tables.convert import as_table
from gslfast.tables.table import Table

__all__ = ["Softmax", "from_gsl", "regress", "train"]

Predict = Literal["columns", "rows"]

_MAX_PARAMETERS = 1_000
_MAX_PAIRS = 50_000_000
_MAX_STEPS = 50_000_000
_INSTEAD = "use softmax.from_gsl(gslfast.fit(table, k)), which reaches the same optimum"


class GslParameters(NamedTuple):
    """As on a `Fit`, and in its gauge."""

    f: pd.DataFrame
    g: pd.DataFrame
    alpha: pd.Series
    beta: pd.Series
    phi: pd.Series


@dataclass(frozen=True, eq=False)
class Softmax:
    """P(output | input) = softmax over outputs of features(input)·weights(output) + bias(output)."""

    table: Table
    predict: Predict  # which of the table's two variables is the output
    features: pd.DataFrame  # a row per input; NaN for one that never occurs
    weights: pd.DataFrame  # a row per output; likewise
    bias: pd.Series

    @property
    def kl(self) -> float:
        """The cross-entropy on the table, less that of the table's own conditional distribution."""
        data = _Data.of(self.table, self.predict)
        return float(self._models(data).kl(data.p)[0])

    def conditional(self) -> pd.DataFrame:
        """The prediction for each input: every row sums to 1."""
        logits = self.features @ self.weights.T + self.bias
        odds = logits.sub(logits.max(axis=1), axis=0).apply(np.exp).fillna(0)
        return odds.div(odds.sum(axis=1), axis=0)

    def to_gsl(self) -> GslParameters:
        """The parameters of Q = P(input) P(output | input), with f on the table's rows (Lemma 3)."""
        data = _Data.of(self.table, self.predict)
        q, p = self._models(data).to_gsl(data.p), data.p
        if self.predict == "rows":
            q, p = q.transposed(), p.transpose(0, 2, 1)
        q, phi = gauge(q, p.sum(2), p.sum(1))
        alpha, beta = intercepts(q, p.sum(2), p.sum(1), p.sum(2))
        rows, columns = _Data.of(self.table, "columns").axes
        f, g = rows.frame(q.f[0]), columns.frame(q.g[0])
        return GslParameters(
            f, g, rows.series(alpha[0]), columns.series(beta[0]), pd.Series(phi[0], f.columns)
        )

    def _models(self, data: "_Data") -> Models:
        inputs, outputs = (axis.occurs for axis in data.axes)
        parts = self.features[inputs], self.weights[outputs], self.bias[outputs]
        return Models(*(part.to_numpy()[None] for part in parts))


def regress(table: Any, k: int, *, predict: Predict = "columns", starts: int = 32, seed: int = 0) -> Softmax:
    """Minimise the cross-entropy by Newton's method, and keep the best of `starts` random starts.

    A table with zeros may have no finite optimum; `gslfast.fit` says when that is so.
    """
    data, k = _Data.checked(table, predict), checked_k(k)
    _, n, m = data.counts.shape
    if (size := n * k + m * (k + 1)) > _MAX_PARAMETERS:
        raise InputError(
            f"the model has {size:,} parameters, and regress takes {_MAX_PARAMETERS:,}; {_INSTEAD}"
        )
    starts, rng = (
        whole_number("starts", starts, 1, MAX_STARTS),
        np.random.default_rng(Options(seed=seed).seed),
    )
    best = regression.regress(data.p, k, starts, rng)
    if not regression.gradient_size(data.p, best)[0] <= 1e-9:
        warnings.warn("the best start stopped short of a stationary point", InputWarning, stacklevel=2)
    return data.labelled(best)


def train(
    table: Any,
    k: int,
    *,
    predict: Predict = "columns",
    features: Any = None,
    epochs: int | None = None,
    batch_size: int = training.Training.batch_size,
    learning_rate: float = training.Training.learning_rate,
    seed: int = 0,
) -> Softmax:
    """Train a network on the pairs that the table counts, by minibatch Adam with a rate that falls to 0.

    By default it runs 30 epochs, or as many as make 20,000 steps. Given `features`, a row for each input,
    only the softmax layer is trained.
    """
    data, k = _Data.checked(table, predict), checked_k(k)
    if isinstance(learning_rate, bool) or not (isinstance(learning_rate, Real) and 0 < learning_rate <= 1e3):
        raise InputError(f"learning_rate must be above 0 and at most 1000, not {learning_rate!r}")
    schedule = training.Training(
        None if epochs is None else whole_number("epochs", epochs, 1, _MAX_STEPS),
        whole_number("batch_size", batch_size, 1, _MAX_PAIRS),
        float(learning_rate),
        fixed_features=features is not None,
    )
    pairs = data.counts.sum()
    if (data.counts % 1).any():
        raise InputError("a network trains on pairs, so the table must hold whole counts; or use regress")
    if pairs > _MAX_PAIRS or (schedule.epochs or 30) * math.ceil(pairs / schedule.batch_size) > _MAX_STEPS:
        raise InputError(f"train takes at most {_MAX_PAIRS:,} pairs and {_MAX_STEPS:,} steps; {_INSTEAD}")
    rng = np.random.default_rng(Options(seed=seed).seed)
    start = Models.random(rng, data.counts.shape, k, training.START_SCALE)
    if features is not None:
        start.f = data.axes[0].aligned(features, k)[None]
    return data.labelled(training.train(data.counts, start, schedule, rng))


def from_gsl(fit: Fit, *, predict: Predict = "columns") -> Softmax:
    """The softmax model with the fit's conditional distribution (Lemma 3)."""
    _check_direction(predict)
    if len(fit.excluded) or fit.status == "failed":
        raise InputError("a fit that failed or has excluded cells is no softmax model")
    q = parameters_of(fit)
    features, weights, bias = (fit.f, fit.g, q.b) if predict == "columns" else (fit.g, fit.f, q.a)
    return Softmax(fit.table, predict, features, weights, pd.Series(bias[0], weights.index))


def _check_direction(predict: Any) -> None:
    if not isinstance(predict, str) or predict not in ("columns", "rows"):
        raise InputError(f"predict must be 'columns' or 'rows', not {predict!r}")


class _Axis(NamedTuple):
    labels: pd.Index
    occurs: np.ndarray

    def frame(self, scores: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(scores, self.labels[self.occurs], range(1, scores.shape[1] + 1)).reindex(
            self.labels
        )

    def series(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, self.labels[self.occurs]).reindex(self.labels)

    def aligned(self, features: Any, k: int) -> np.ndarray:
        """The features of the inputs that occur: by label from a pandas object, else by position."""
        try:
            labelled = isinstance(features, pd.DataFrame | pd.Series)
            values = np.array(features.loc[self.labels] if labelled else features, dtype=float)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"features must be numbers, with a row for each input: {error}") from None
        values = values[:, None] if values.ndim == 1 else values
        if values.shape != (len(self.labels), k) or not np.isfinite(values[self.occurs]).all():
            raise InputError(f"features must be {len(self.labels)}×{k} finite numbers, a row for each input")
        return values[self.occurs]


class _Data(NamedTuple):
    """A table as a stack of one, inputs on the rows, without the values that never occur."""

    table: Table
    predict: Predict
    counts: np.ndarray
    axes: tuple[_Axis, _Axis]

    @classmethod
    def of(cls, table: Table, predict: Predict) -> "_Data":
        counts = np.asarray(table)
        rows, columns = _Axis(table.rows, counts.sum(1) > 0), _Axis(table.columns, counts.sum(0) > 0)
        counts = counts[rows.occurs][:, columns.occurs]
        if predict == "rows":
            return cls(table, predict, counts.T[None], (columns, rows))
        return cls(table, predict, counts[None], (rows, columns))

    @classmethod
    def checked(cls, table: Any, predict: Predict) -> "_Data":
        _check_direction(predict)
        table = as_table(table)
        if table.missing is not None and table.missing.any():
            raise InputError("softmax regression needs every cell; gslfast.fit can leave missing cells out")
        if math.prod(table.shape) > training.MAX_CELLS:
            raise InputError(f"the table has more than {training.MAX_CELLS:,} cells; {_INSTEAD}")
        data = cls.of(table, predict)
        if not all(axis.occurs.all() for axis in data.axes):
            warnings.warn("empty rows and columns are left out, with NaN scores", InputWarning, stacklevel=3)
        return data

    @property
    def p(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    def labelled(self, models: Models) -> Softmax:
        inputs, outputs = self.axes
        return Softmax(
            self.table,
            self.predict,
            inputs.frame(models.f[0]),
            outputs.frame(models.g[0]),
            outputs.series(models.b[0]),
        )
