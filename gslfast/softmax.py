"""Softmax regression on a table of counts: solved exactly, trained as a network, or converted from a fit."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.options import MAX_STARTS, Options, checked_k, whole_number
from gslfast.common.text import some_of
from gslfast.model.gauge import gauge, intercepts
from gslfast.result.cells import parameters_of
from gslfast.result.data import model_of
from gslfast.result.fit import Fit
from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.fixed_features import best_layer
from gslfast.solvers.softmax.models import Models
from gslfast.solvers.softmax.regression import MAX_PARAMETERS
from gslfast.solvers.softmax.training import MAX_PAIRS, MAX_STEPS
from gslfast.tables.convert import as_table
from gslfast.tables.table import Table

__all__ = ["Softmax", "from_gsl", "regress", "train"]

Predict = Literal["columns", "rows"]

_MAX_WIDTH, _MAX_LAYERS = 4_096, 16
_MAX_WORK = 10**11  # inputs × weights × steps: about ten minutes
_MAX_LAYER_CELLS = 25_000_000  # of a table whose features are fixed
_MAX_LAYER_CURVATURES = 50_000_000
_INSTEAD = "use softmax.from_gsl(gslfast.fit(table, k)), which reaches the same optimum"
_REGRESS_INSTEAD = "use softmax.regress, which gives the best prediction from those features"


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
        """Return P(output | input), with a row that sums to 1 for each input, or NaN if it never occurs."""
        logits = self.features @ self.weights.T + self.bias
        odds = logits.sub(logits.max(axis=1), axis=0).apply(np.exp).fillna(0)
        return odds.div(odds.sum(axis=1), axis=0)

    def to_gsl(self) -> GslParameters:
        """Convert the model to a `Fit`'s gauged parameters, for Q = P(input) P(output | input) (Lemma 3).

        Whichever variable is predicted, f belongs to the table's rows.
        """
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
        """Return the parameters of the inputs and outputs that occur, as a stack of one model."""
        inputs, outputs = (axis.occurs for axis in data.axes)
        parts = self.features[inputs], self.weights[outputs], self.bias[outputs]
        return Models(*(part.to_numpy()[None] for part in parts))


def regress(
    table: Any, k: int, *, predict: Predict = "columns", features: Any = None, starts: int = 32, seed: int = 0
) -> Softmax:
    """Minimise the cross-entropy by Newton's method, and keep the best of `starts` random starts.

    Given `features`, a row for each input, only the softmax layer is fitted. That problem is convex, so it
    needs one start, and the table may be large. A table with zeros may have no finite optimum; `gslfast.fit`
    says when that is so.
    """
    k, starts = checked_k(k), whole_number("starts", starts, 1, MAX_STARTS)
    rng = np.random.default_rng(Options(seed=seed).seed)
    if features is None:
        data = _Data.checked(table, predict, training.MAX_CELLS, _INSTEAD)
        _, n, m = data.counts.shape
        if (size := n * k + m * (k + 1)) > MAX_PARAMETERS:
            raise InputError(
                f"the model has {size:,} parameters, and regress takes {MAX_PARAMETERS:,}; {_INSTEAD}"
            )
        best = regression.regress(data.p, k, starts, rng)
        is_stationary = regression.gradient_size(data.p, best)[0] <= 1e-9
    else:
        instead = _advice(predict, "features", ())
        data = _Data.checked(table, predict, _MAX_LAYER_CELLS, instead)
        if max(data.counts.shape) * (k + 1) ** 2 > _MAX_LAYER_CURVATURES:
            raise InputError(f"the longer side × (k + 1)² is above {_MAX_LAYER_CURVATURES:,}; {instead}")
        best, is_stationary = best_layer(data.p[0], data.features(features, k))
    if not is_stationary:
        warnings.warn("the regression stopped short of a stationary point", InputWarning, stacklevel=2)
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
    inputs: Any = None,
    hidden: int | Sequence[int] = (),
) -> Softmax:
    """Train a network on the pairs that the table counts, by minibatch Adam with a rate that falls to 0.

    By default it runs 30 epochs, or as many as make 20,000 steps. Given `features`, a row for each input,
    only the softmax layer is trained. Otherwise the features are learnt: from `inputs`, a row of real numbers
    for each input and one-hot by default, through tanh layers of the widths `hidden` and a linear layer.
    """
    hidden = _checked_widths(hidden)
    has_layers = inputs is not None or bool(hidden)
    if features is not None and has_layers:
        raise InputError("features go straight to the softmax layer; for layers between, pass them as inputs")
    given = "features" if features is not None else "inputs" if inputs is not None else None
    instead = _advice(predict, given, hidden) if features is None else _REGRESS_INSTEAD
    data, k = _Data.checked(table, predict, training.MAX_CELLS, instead), checked_k(k)
    if isinstance(learning_rate, bool) or not (isinstance(learning_rate, Real) and 0 < learning_rate <= 1e3):
        raise InputError(f"learning_rate must be above 0 and at most 1000, not {learning_rate!r}")
    schedule = training.Training(
        None if epochs is None else whole_number("epochs", epochs, 1, MAX_STEPS),
        whole_number("batch_size", batch_size, 1, MAX_PAIRS),
        float(learning_rate),
        fixed_features=features is not None,
    )
    pairs = data.counts.sum()
    if (data.counts % 1).any():
        raise InputError(f"a network trains on pairs, so the table must hold whole counts; or {instead}")
    if pairs > MAX_PAIRS or (steps := schedule.steps(int(pairs))) > MAX_STEPS:
        raise InputError(f"train takes at most {MAX_PAIRS:,} pairs and {MAX_STEPS:,} steps; {instead}")
    rng = np.random.default_rng(Options(seed=seed).seed)
    start, layers = Models.random(rng, data.counts.shape, k, training.START_SCALE), None
    if features is not None:
        start.f = data.features(features, k)[None]
    elif has_layers:
        n = data.counts.shape[1]
        values = None if inputs is None else _standardised(data.per_input("inputs", inputs), data.p[0].sum(1))
        widths = (n if values is None else values.shape[1], *hidden, k)
        if steps * n * sum(a * b for a, b in pairwise(widths)) > _MAX_WORK:
            raise InputError(
                f"inputs × weights × steps is above {_MAX_WORK:.0e}; use fewer epochs or narrower layers"
            )
        layers = training.DenseLayers.random(rng, (np.eye(n) if values is None else values)[None], hidden, k)
    return data.labelled(training.train(data.counts, start, schedule, rng, layers))


def from_gsl(fit: Fit, *, predict: Predict = "columns") -> Softmax:
    """Convert a fit to the softmax model that has the same conditional distribution (Lemma 3)."""
    _check_direction(predict)
    if len(fit.excluded) or fit.status == "failed":
        raise InputError("a fit that failed or has excluded cells is no softmax model")
    if model_of(fit).has_effects:
        raise InputError("a softmax model has no offset or covariates; this fit's conditional() has them")
    q = parameters_of(fit)
    features, weights, bias = (fit.f, fit.g, q.b) if predict == "columns" else (fit.g, fit.f, q.a)
    return Softmax(fit.table, predict, features, weights, pd.Series(bias[0], weights.index))


def _checked_widths(hidden: Any) -> tuple[int, ...]:
    """Return the widths of the hidden layers as a tuple, refusing too many or too wide ones."""
    widths = hidden if isinstance(hidden, list | tuple | np.ndarray) else [hidden]
    if len(widths) > _MAX_LAYERS:
        raise InputError(f"hidden may have at most {_MAX_LAYERS} layers")
    return tuple(whole_number("a width in hidden", width, 1, _MAX_WIDTH) for width in widths)


def _advice(predict: Any, given: str | None, hidden: tuple[int, ...]) -> str:
    """Word what to do if a table does not suit `train`. `given` names any argument that restricts f."""
    if hidden:
        return "train on a sample of the pairs, or on a part of the table"
    if not given:
        return _INSTEAD
    side, direction = ("column", ", predict='rows'") if predict == "rows" else ("row", "")
    return (
        f"use softmax.from_gsl(gslfast.fit(table, k, {side}_features={given}){direction}), "
        f"which gives the best prediction from those {given}"
    )


def _standardised(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Standardise each column to a weighted mean of 0 and variance of 1. A constant one becomes 0."""
    values = values - values[0]  # so that a constant column is exactly 0
    values = values / np.where(values.any(0), abs(values).max(0), 1)
    values = values - weights @ values
    return values / np.where(values.any(0), np.sqrt(weights @ values**2), 1)


def _check_direction(predict: Any) -> None:
    """Refuse a `predict` that is neither "columns" nor "rows"."""
    if not isinstance(predict, str) or predict not in ("columns", "rows"):
        raise InputError(f"predict must be 'columns' or 'rows', not {predict!r}")


class _Axis(NamedTuple):
    labels: pd.Index
    occurs: np.ndarray

    def frame(self, scores: np.ndarray) -> pd.DataFrame:
        """Label the scores of the values that occur as a data frame, with NaN rows for the others."""
        return pd.DataFrame(scores, self.labels[self.occurs], range(1, scores.shape[1] + 1)).reindex(
            self.labels
        )

    def series(self, values: np.ndarray) -> pd.Series:
        """Label a number for each value that occurs as a Series, with NaN for the others."""
        return pd.Series(values, self.labels[self.occurs]).reindex(self.labels)

    def aligned(self, values: Any) -> np.ndarray | None:
        """Return a matrix with a row for each label, matched by label or position, or None on a mismatch."""
        if isinstance(values, pd.DataFrame | pd.Series):
            if not self.labels.isin(values.index).all():
                return None
            values = values.loc[self.labels]
        values = np.array(values, dtype=float)
        values = values[:, None] if values.ndim == 1 else values
        return values if values.ndim == 2 and len(values) == len(self.labels) else None


class _Data(NamedTuple):
    """A table as a stack of one, inputs on the rows, without the values that never occur."""

    table: Table
    predict: Predict
    counts: np.ndarray
    axes: tuple[_Axis, _Axis]

    @classmethod
    def of(cls, table: Table, predict: Predict) -> "_Data":
        """Drop a table's empty rows and columns, and transpose it if needed to put the inputs on the rows."""
        counts = np.asarray(table)
        rows, columns = _Axis(table.rows, counts.sum(1) > 0), _Axis(table.columns, counts.sum(0) > 0)
        counts = counts[rows.occurs][:, columns.occurs]
        if predict == "rows":
            return cls(table, predict, counts.T[None], (columns, rows))
        return cls(table, predict, counts[None], (rows, columns))

    @classmethod
    def checked(cls, table: Any, predict: Predict, most_cells: int, instead: str) -> "_Data":
        """Prepare a table for softmax regression, refusing missing cells or more than `most_cells` cells.

        Empty rows and columns are dropped with a warning. `instead` is the advice for too large a table.
        """
        _check_direction(predict)
        table = as_table(table)
        if table.missing is not None and table.missing.any():
            raise InputError("softmax regression needs every cell; gslfast.fit can leave missing cells out")
        if math.prod(table.shape) > most_cells:
            raise InputError(f"the table has more than {most_cells:,} cells; {instead}")
        data = cls.of(table, predict)
        if not all(axis.occurs.all() for axis in data.axes):
            warnings.warn("empty rows and columns are left out, with NaN scores", InputWarning, stacklevel=3)
        return data

    @property
    def p(self) -> np.ndarray:
        """The counts, normalised to sum to 1."""
        return self.counts / self.counts.sum()

    def features(self, given: Any, k: int) -> np.ndarray:
        """Return the fixed features (inputs, k) of the inputs that occur."""
        values = self.per_input("features", given)
        if (width := values.shape[1]) != k:
            raise InputError(
                f"features must be {len(self.axes[0].labels)}×{k}, but their width is {width}: "
                f"give k={width}, or pass them as inputs to train, to learn k={k} features from them"
            )
        return values

    def per_input(self, name: str, given: Any) -> np.ndarray:
        """Check a matrix that has a row for each input, and return the rows of the inputs that occur."""
        inputs, outputs = self.axes
        side, other = ("rows", "columns") if self.predict == "columns" else ("columns", "rows")
        try:
            values = inputs.aligned(given)
            suits_outputs = values is None and outputs.aligned(given) is not None
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be numbers, with a row for each input: {error}") from None
        if values is None:
            hint = f"; they match its {other}, so give predict={side!r}" * suits_outputs
            raise InputError(
                f"{name} need a row for each input, that is for each of the table's {len(inputs.labels)} "
                f"{side} ({some_of(inputs.labels, 3)}), and have shape {np.shape(given)}{hint}"
            )
        if (bad := inputs.occurs & ~np.isfinite(values).all(1)).any():
            raise InputError(f"{name} must be finite, but are not for {some_of(inputs.labels[bad])}")
        return values[inputs.occurs]

    def labelled(self, models: Models) -> Softmax:
        """Wrap the first of these models as a `Softmax` with the table's labels."""
        inputs, outputs = self.axes
        return Softmax(
            self.table,
            self.predict,
            inputs.frame(models.f[0]),
            outputs.frame(models.g[0]),
            outputs.series(models.b[0]),
        )
