"""Scores for new rows or columns, from their counts or their features. Here a new column is a row too."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.model.basis import Basis, Coding
from gslfast.model.masks import sparse_mask
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor
from gslfast.result.cells import parameters_of
from gslfast.result.data import NEGLIGIBLE_PHI, FitData
from gslfast.solvers.softmax.fixed_weights import best_features
from gslfast.tables.aligning import cell_numbers, line_variables
from gslfast.tables.convert import as_table
from gslfast.tables.labels import is_unlabelled, label_positions
from gslfast.tables.table import Table, transposed
from gslfast.tables.variables import Variables
from gslfast.text import some_of

_CHUNK_NUMBERS = 4_000_000


@dataclass
class _Fixed:
    """The parts of a fit that stay fixed while new rows are scored, without its empty rows and columns."""

    used: np.ndarray  # a mask of the columns
    column_marginal: np.ndarray  # with the empty ones
    terms: Predictor
    reported: Parameters
    penalised: Parameters  # in the gauge in which the ridge acts
    phi: np.ndarray  # in that gauge

    @classmethod
    def of(cls, fit: FitData, side: str) -> "_Fixed":
        marginals = fit.row_marginal.to_numpy(), fit.column_marginal.to_numpy()
        rows, columns = map(np.flatnonzero, marginals)
        model = Model.of(fit.table.shape, fit.k, fit.options).restricted(rows, columns)
        terms = model.predictor
        reported = penalised = parameters_of(fit).restricted(rows, columns)
        phi = fit.phi.to_numpy()[None]
        if fit.ridge:
            weights = "none" if fit.options.ridge_weights == "unit" else "marginal"
            penalised, phi = model.gauge(
                reported.trimmed(model.k), marginals[0][None, rows], marginals[1][None, columns], weights
            )
        if side == "row":
            return cls(marginals[1] > 0, marginals[1], terms, reported, penalised, phi[0])
        transposed = terms.transposed, reported.transposed(), penalised.transposed()
        return cls(marginals[0] > 0, marginals[0], *transposed, phi[0])


def score(fit: FitData, side: str, counts: Any, features: Any, covariates: Any, offset: Any) -> pd.DataFrame:
    """`side` is "row" or "column"."""
    fixed = _Fixed.of(fit, side)
    if fixed.terms.rows.features is not None or features is not None:
        if counts is not None or offset is not None:
            raise InputError(
                f"a fit with {side}_features scores new {side}s by features=, and any other by their counts"
            )
        labels, _, scores = _from_features(fit, fixed, side, features, covariates)
        return pd.DataFrame(scores, labels, fit.f.columns)
    if fixed.terms.cells:
        raise InputError(f"a fit with cell_covariates cannot score new {side}s")
    new = _new_table(counts, side)
    scores = _from_counts(fit, fixed, side, new, covariates, offset)
    if (unscored := np.isnan(scores).any(axis=1)).any():
        scores[unscored] = np.nan
        warnings.warn(
            f"no finite scores for the new {side}s {some_of(new.rows[unscored])}: they are empty, mostly NaN "
            "(unknown), or have their counts in too few cells, which a fit with a ridge or smoothing cures",
            InputWarning,
            3,
        )
    return pd.DataFrame(scores, new.rows, fit.f.columns)


def predict(fit: FitData, features: Any, covariates: Any) -> pd.DataFrame:
    fixed = _Fixed.of(fit, "row")
    if fixed.terms.is_per_cell or fixed.terms.columns.covariates.size:
        raise InputError("a fit with an offset, cell_covariates or column_covariates cannot predict new rows")
    labels, known, scores = _from_features(fit, fixed, "row", features, covariates)
    q, logits = fixed.reported, np.full((len(labels), len(fixed.used)), -np.inf)
    logits[:, fixed.used] = q.b[0] + known @ fixed.terms.effects(q)[1][0].T + scores @ q.g[0].T
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), labels, fit.table.columns)


def _from_features(
    fit: FitData, fixed: _Fixed, side: str, features: Any, covariates: Any
) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """The new rows' labels, covariates and scores."""
    own, f = fixed.terms.rows, fixed.reported.f
    if own.features is None:
        raise InputError(f"this fit has no {side}_features, so score new {side}s by their counts")
    if features is not None and not pd.api.types.is_list_like(features):
        raise InputError(f"features must be a DataFrame, a Series or an array, not {type(features).__name__}")
    labels = pd.DataFrame(features.toarray() if hasattr(features, "toarray") else features).index
    z = _design(fit, side, "features", features, labels, own.feature_coding)
    known = _design(fit, side, "covariates", covariates, labels, own.coding)
    weights = Basis.of(np.hstack([own.covariates, own.features])).regress(f, np.ones(f.shape[:2]))[0][0]
    return labels, known, weights[0] + np.hstack([known, z]) @ weights[1:]


def _design(
    fit: FitData,
    side: str,
    kind: str,
    given: Any,
    labels: pd.Index,
    coding: Coding,
    annotations: Any = None,
) -> np.ndarray:
    """New rows' covariates or features, coded as the fit's own were."""
    own = getattr(fit.options, f"{side}_{kind}")
    if own is None and kind == "features":  # equal scores share them
        own = getattr(fit.options, f"{_other(side)}_features")
    if (own is None) != (given is None):
        raise InputError(
            f"this fit has no {side}_{kind}"
            if own is None
            else f"this fit has {side}_{kind}: give those of the new {side}s as {kind}="
        )
    if own is None:
        return np.zeros((len(labels), 0))
    frame = line_variables(kind, given, labels, side, annotations, check=False).frame
    if list(frame.columns) == [f"x{number + 1}" for number in range(own.shape[1])]:  # they have no names
        frame = frame.set_axis(own.columns, axis=1) if set(frame.columns) != set(own.columns) else frame
    if len(absent := own.columns.difference(frame.columns, sort=False)):
        raise InputError(f"{kind} must have the fit's {own.shape[1]} columns; absent: {some_of(absent)}")
    frame = frame[own.columns]
    Variables(frame).check_complete(kind)
    for name, dtype in own.dtypes.items():
        if dtype == "category":
            codes = dtype.categories.get_indexer(frame[name].to_numpy())
            if (codes < 0).any():
                unknown = some_of(frame[name][codes < 0].unique())
                raise InputError(f"{kind} {name!r} has levels that the fit lacks: {unknown}")
            frame[name] = pd.Categorical.from_codes(codes, dtype=dtype)
        elif frame[name].dtype != dtype:
            raise InputError(f"{kind} {name!r} must hold numbers, as it did in the fit")
    variables = Variables(frame)
    return coding.standardise(
        variables.design()[:, pd.Index(variables.design_names).get_indexer(coding.names)]
    )


def _from_counts(
    fit: FitData, fixed: _Fixed, side: str, new: Table, covariates: Any, offset: Any
) -> np.ndarray:
    """Each row is a softmax regression on g, and on any column covariates, whose effects are its own too."""
    terms = fixed.terms
    q = fixed.penalised
    used = fixed.used
    labels = (fit.g if side == "row" else fit.f).index
    positions = label_positions(new.columns, labels, _other(side), f"the new {side}s", partial=True)[used]
    z = _design(fit, side, "covariates", covariates, new.rows, terms.rows.coding, new.row_annotations)
    offsets = _offsets(offset, terms, side, new.rows, labels)
    dimensions = fixed.phi > NEGLIGIBLE_PHI
    size = np.sqrt(fixed.phi[dimensions])
    g = np.hstack([q.g[0][:, dimensions] / size, terms.columns.basis.vectors[:, 1:]])
    precision = np.pad(fit.ridge / size**2, (0, g.shape[1] - len(size)))
    found, own = np.empty((len(z), len(size))), _excluded_cells(new.rows, fit, side)
    step = max(1, _CHUNK_NUMBERS // max(g.size, len(g)))
    for first in range(0, len(z), step):
        part = slice(first, first + step)
        counts = (new.values[part].toarray() if new.is_sparse else new.values[part])[:, positions]
        known = np.ones(counts.shape, bool) if new.missing is None else ~new.missing[part][:, positions]
        counts[:, positions < 0], known[:, positions < 0] = 0, True
        if own is not None:
            known &= ~own[part].toarray()[:, used]
            counts = counts * known
        logits = q.b[0] + z[part] @ terms.effects(q)[1][0].T + offsets[part][:, used]
        if not np.isfinite(logits[known]).all():
            raise InputError(f"offset must be finite in every known cell of the new {side}s")
        logits = logits - np.max(logits, axis=1, where=known, initial=-1e300, keepdims=True) * known.any(
            1, keepdims=True
        )
        prior = known * fixed.column_marginal[used]
        smoothing = fit.options.smoothing
        totals = counts.sum(1, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            p = (1 - smoothing) * counts / totals + smoothing * prior / prior.sum(1, keepdims=True)
            ridge = precision / (totals if fit.options.ridge_weights == "unit" else np.ones_like(totals))
        found[part] = best_features(p, np.where(known, logits, -np.inf), g, ridge)[:, : len(size)]
    if not fit.ridge:
        scores = np.zeros((len(z), fit.k))
        scores[:, dimensions] = found / size
        return scores
    # A change of gauge is linear in the scores and the covariates, so the fit's own rows give it.
    before = np.column_stack([np.ones(q.a.shape[1]), terms.rows.covariates, q.f[0][:, dimensions] * size])
    scale = np.abs(before).max(axis=0)
    return (
        np.column_stack([np.ones(len(z)), z, found])
        / scale
        @ np.linalg.lstsq(before / scale, fixed.reported.f[0])[0]
    )


def _offsets(offset: Any, terms: Predictor, side: str, new: pd.Index, labels: pd.Index) -> np.ndarray:
    if offset is None:
        if terms.offset is not None:
            raise InputError(f"this fit has an offset: give that of the new {side}s as offset=")
        return np.broadcast_to(0.0, (len(new), len(labels)))
    return (
        cell_numbers("offset", offset, new, labels)
        if side == "row"
        else cell_numbers("offset", offset, labels, new).T
    )


def _new_table(data: Any, side: str) -> Table:
    """NaN marks an unknown cell."""
    if isinstance(data, pd.Series):
        data = data.to_frame().T if side == "row" else data.to_frame()
    elif isinstance(data, list | tuple | np.ndarray) and len(data) and np.ndim(data[0]) == 0:
        data = [list(data)] if side == "row" else [[count] for count in data]
    unknown = pd.DataFrame(data).isna().to_numpy() if _is_grid(data) else None
    with warnings.catch_warnings():  # the fit's labels say which columns count, so none is in doubt
        warnings.filterwarnings("ignore", ".*skip_columns", InputWarning)
        table = as_table(data, unknown if unknown is not None and unknown.any() else None)
    return table if side == "row" else transposed(table)


def _is_grid(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(np.ndim(row) == 1 and len(row) == len(data[0]) for row in data)
    return isinstance(data, pd.DataFrame | np.ndarray) and data.ndim == 2


def _excluded_cells(labels: pd.Index, fit: FitData, side: str) -> Any:
    """A sparse mask of the cells that the fit excludes from its lines with these labels, or None."""
    own = fit.table.rows if side == "row" else fit.table.columns
    if not len(fit.excluded) or is_unlabelled(labels) or is_unlabelled(own):
        return None
    shape = fit.table.shape if side == "row" else fit.table.shape[::-1]
    cells = fit.excluded if side == "row" else fit.excluded[:, ::-1]
    # A label that the table lacks gets −1, the empty line at the end.
    lines = pd.Index(map(str, own)).get_indexer(list(map(str, labels)))
    return sparse_mask(cells, (shape[0] + 1, shape[1]))[lines]


def _other(side: str) -> str:
    return "column" if side == "row" else "row"
