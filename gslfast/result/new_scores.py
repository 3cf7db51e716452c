"""Score new rows or columns, from their counts or their features.

New columns are scored as the rows of the transposed fit, so the code below speaks of rows.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.text import some_of
from gslfast.model.basis import Basis, Coding
from gslfast.model.masks import sparse_mask
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor
from gslfast.result.cells import parameters_of
from gslfast.result.data import NEGLIGIBLE_PHI, FitData, kept_counts, model_of, observations_per_count
from gslfast.solvers.softmax.fixed_weights import best_scores
from gslfast.tables.aligning import cell_numbers, line_variables
from gslfast.tables.convert import as_table
from gslfast.tables.labels import is_unlabelled, label_positions
from gslfast.tables.table import Table, transposed
from gslfast.tables.variables import Variables, is_factor

_NUMBERS_AT_ONCE = 4_000_000
_OTHER_SIDE = {"row": "column", "column": "row"}


@dataclass
class _FixedParts:
    """The parts of a fit that stay fixed while new rows are scored, without its empty rows and columns."""

    fit: FitData
    side: str  # "row", or "column" if the parts are transposed
    used: np.ndarray  # a mask of the columns that are not empty
    predictor: Predictor
    reported: Parameters
    penalised: Parameters  # in the gauge in which the ridge acts
    phi: np.ndarray  # in that gauge

    @classmethod
    def of(cls, fit: FitData, side: str) -> "_FixedParts":
        """Take the parts that score new lines of this side."""
        row_marginal, column_marginal = fit.row_marginal.to_numpy(), fit.column_marginal.to_numpy()
        rows, columns = np.flatnonzero(row_marginal), np.flatnonzero(column_marginal)
        model = model_of(fit).restricted(rows, columns)
        reported = penalised = parameters_of(fit).restricted(rows, columns)
        phi = fit.phi.to_numpy()
        if fit.ridge:
            weights = "none" if fit.options.ridge_weights == "unit" else "marginal"
            marginals = row_marginal[None, rows], column_marginal[None, columns]
            penalised, [phi] = model.gauge(reported.trimmed(model.k), *marginals, weights)
        if side == "row":
            return cls(fit, side, column_marginal > 0, model.predictor, reported, penalised, phi)
        predictor = model.predictor.transposed
        return cls(fit, side, row_marginal > 0, predictor, reported.transposed(), penalised.transposed(), phi)

    @property
    def columns(self) -> pd.Index:
        """Return the labels of the columns, with the empty ones."""
        return self.fit.table.columns if self.side == "row" else self.fit.table.rows

    def covariate_terms(self, parameters: Parameters, covariates: np.ndarray) -> np.ndarray:
        """Return the columns' intercepts plus the effects of the new rows' standardised covariates."""
        [effects] = self.predictor.effects(parameters)[1]
        return parameters.b[0] + covariates @ effects.T


def score(fit: FitData, side: str, counts: Any, features: Any, covariates: Any, offset: Any) -> pd.DataFrame:
    """Return the scores of new lines of the "row" or "column" side."""
    fixed = _FixedParts.of(fit, side)
    if fixed.predictor.rows.features is not None or features is not None:
        if counts is not None or offset is not None:
            raise InputError(
                f"a fit with {side}_features scores new {side}s by features=, and any other by their counts"
            )
        labels, _, scores = _from_features(fixed, features, covariates)
        return pd.DataFrame(scores, labels, fit.f.columns)
    if fixed.predictor.cells:
        raise InputError(f"a fit with cell_covariates cannot score new {side}s")
    new = _new_table(counts, side)
    scores = _from_counts(fixed, new, covariates, offset)
    if (unscored := np.isnan(scores).any(axis=1)).any():
        scores[unscored] = np.nan
        message = (
            f"no finite scores for the new {side}s {some_of(new.rows[unscored])}: they are empty, mostly NaN "
            "(unknown), or have their counts in too few cells, which a fit with a ridge cures"
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    return pd.DataFrame(scores, new.rows, fit.f.columns)


def predict(fit: FitData, features: Any, covariates: Any) -> pd.DataFrame:
    """Return the probability of each column for new rows with these features."""
    fixed = _FixedParts.of(fit, "row")
    if fixed.predictor.is_per_cell or fixed.predictor.columns.covariates.size:
        raise InputError("a fit with an offset, cell_covariates or column_covariates cannot predict new rows")
    labels, standardised, scores = _from_features(fixed, features, covariates)
    logits = np.full((len(labels), len(fixed.used)), -np.inf)
    logits[:, fixed.used] = (
        fixed.covariate_terms(fixed.reported, standardised) + scores @ fixed.reported.g[0].T
    )
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), labels, fit.table.columns)


def match_new_lines(new: Table, columns: pd.Index, side: str) -> np.ndarray:
    """Return where each of a table's columns stands in new rows, or −1. New columns come transposed.

    An AnnData object lists all that was measured, so what it lacks is unknown. A list of words lacks those
    that did not occur.
    """
    if_absent = "count as zero" if new.column_annotations is None else "are taken as unknown"
    return label_positions(new.columns, columns, _OTHER_SIDE[side], f"the new {side}s", if_absent)


def _from_features(
    fixed: _FixedParts, features: Any, covariates: Any
) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Return the new rows' labels, their standardised covariates, and the scores that their features give."""
    own, f, side = fixed.predictor.rows, fixed.reported.f, fixed.side
    if own.features is None:
        raise InputError(f"this fit has no {side}_features, so score new {side}s by their counts")
    if features is not None and not pd.api.types.is_list_like(features):
        raise InputError(f"features must be a DataFrame, a Series or an array, not {type(features).__name__}")
    labels = pd.DataFrame(features.toarray() if hasattr(features, "toarray") else features).index
    features = _standardised(fixed, "features", features, labels, own.feature_coding)
    covariates = _standardised(fixed, "covariates", covariates, labels, own.coding)
    [weights], _ = Basis.of(np.hstack([own.covariates, own.features])).regress(f, np.ones(f.shape[:2]))
    return labels, covariates, weights[0] + np.hstack([covariates, features]) @ weights[1:]


def _standardised(
    fixed: _FixedParts, kind: str, given: Any, labels: pd.Index, coding: Coding, annotations: Any = None
) -> np.ndarray:
    """Code the new rows' "covariates" or "features" as the fit's own were."""
    options, side = fixed.fit.options, fixed.side
    own = getattr(options, f"{side}_{kind}")
    if own is None and kind == "features":  # equal scores share them
        own = getattr(options, f"{_OTHER_SIDE[side]}_features")
    if own is None and given is None:
        return np.zeros((len(labels), 0))
    if own is None:
        raise InputError(f"this fit has no {side}_{kind}")
    if given is None:
        raise InputError(f"this fit has {side}_{kind}: give those of the new {side}s as {kind}=")

    frame = line_variables(kind, given, labels, side, annotations, check=False).frame
    is_unnamed = list(frame.columns) == [f"x{number + 1}" for number in range(own.shape[1])]
    if is_unnamed and set(frame.columns) != set(own.columns):
        frame = frame.set_axis(own.columns, axis=1)
    if len(absent := own.columns.difference(frame.columns, sort=False)):
        raise InputError(f"{kind} must have the fit's {own.shape[1]} columns; absent: {some_of(absent)}")
    frame = frame[own.columns]
    Variables(frame).check_complete(kind)
    for name, dtype in own.dtypes.items():
        if is_factor(dtype):
            codes = dtype.categories.get_indexer(frame[name].to_numpy())
            if (codes < 0).any():
                unknown = some_of(frame[name][codes < 0].unique())
                raise InputError(f"{kind} {name!r} has levels that the fit lacks: {unknown}")
            frame[name] = pd.Categorical.from_codes(codes, dtype=dtype)
        elif frame[name].dtype != dtype:
            raise InputError(f"{kind} {name!r} must hold numbers, as it did in the fit")
    variables = Variables(frame)
    fitted_columns = pd.Index(variables.design_names).get_indexer(coding.names)
    return coding.standardise(variables.design()[:, fitted_columns])


def _from_counts(fixed: _FixedParts, new: Table, covariates: Any, offset: Any) -> np.ndarray:
    """Score new rows from their counts, by regressing each on the fit's g and column covariates."""
    fit, predictor = fixed.fit, fixed.predictor
    reader = _CountReader(fixed, new)
    covariates = _standardised(
        fixed, "covariates", covariates, new.rows, predictor.rows.coding, new.row_annotations
    )
    offsets = _offsets(fixed, offset, new.rows)

    # Scores of unit variance keep the regressions well conditioned.
    is_used = fixed.phi > NEGLIGIBLE_PHI
    scale = np.sqrt(fixed.phi[is_used])
    design = np.hstack([fixed.penalised.g[0][:, is_used] / scale, predictor.columns.basis.vectors[:, 1:]])
    precision = np.pad(fit.ridge / scale**2, (0, design.shape[1] - len(scale)))
    dispersion = (fit.dispersion or 0.0) * observations_per_count(fit)
    likelihood = model_of(fit).likelihood

    scores = np.empty((len(new.rows), len(scale)))
    height = max(1, _NUMBERS_AT_ONCE // max(design.size, len(design)))
    for top in range(0, len(scores), height):
        rows = slice(top, top + height)
        counts, known = reader.read(rows)
        logits = fixed.covariate_terms(fixed.penalised, covariates[rows]) + offsets[rows][:, fixed.used]
        if not np.isfinite(logits[known]).all():
            raise InputError(f"offset must be finite in every known cell of the new {fixed.side}s")
        totals = counts.sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):  # an empty row gets NaN
            shares = counts / totals
            ridge = precision / (totals if fit.options.ridge_weights == "unit" else np.ones_like(totals))
        found = best_scores(
            shares, np.where(known, logits, -np.inf), design, ridge, likelihood, dispersion * totals[:, 0]
        )
        scores[rows] = found[:, : len(scale)] / scale
    return _in_reported_gauge(fixed, scores, is_used, covariates)


def _in_reported_gauge(
    fixed: _FixedParts, scores: np.ndarray, is_used: np.ndarray, covariates: np.ndarray
) -> np.ndarray:
    """Convert scores in the used dimensions of the ridge's gauge to those of the fit."""
    if not fixed.fit.ridge:
        reported = np.zeros((len(scores), fixed.fit.k))
        reported[:, is_used] = scores
        return reported
    # A change of gauge is linear in the scores and the covariates, so the fit's own rows give it.
    own_scores = fixed.penalised.f[0][:, is_used]
    own = np.column_stack([np.ones(len(own_scores)), fixed.predictor.rows.covariates, own_scores])
    scale = np.abs(own).max(axis=0)
    change = np.linalg.lstsq(own / scale, fixed.reported.f[0])[0]
    return np.column_stack([np.ones(len(scores)), covariates, scores]) / scale @ change


class _CountReader:
    """Give the counts of new rows in the fit's columns, excluded and smoothed as the fit's own were."""

    def __init__(self, fixed: _FixedParts, new: Table) -> None:
        """Match the new rows' columns to the fit's, and find the cells that the fit excludes."""
        fit, side = fixed.fit, fixed.side
        self._new, self._used, self._smoothing = new, fixed.used, fit.options.smoothing
        self._is_absent_zero = new.column_annotations is None
        positions = match_new_lines(new, fixed.columns, side)
        self._positions = positions[fixed.used]
        self._excluded = _excluded_from(fixed, new, positions)
        if self._smoothing:
            self._independence = _smoothing_profile(fixed)[fixed.used]

    def read(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts of these rows, and the mask of the cells that are known."""
        new, is_absent = self._new, self._positions < 0
        counts = (new.values[rows].toarray() if new.is_sparse else new.values[rows])[:, self._positions]
        known = np.ones(counts.shape, bool) if new.missing is None else ~new.missing[rows][:, self._positions]
        counts[:, is_absent] = 0
        known[:, is_absent] = self._is_absent_zero
        if self._excluded is not None:
            known &= ~self._excluded[rows].toarray()[:, self._used]
        counts = counts * known
        if self._smoothing:
            independent = counts.sum(axis=1, keepdims=True) * self._independence * known
            counts = (1 - self._smoothing) * counts + self._smoothing * independent
        return counts, known


def _smoothing_profile(fixed: _FixedParts) -> np.ndarray:
    """Return the row of P_X P_Y that smoothing mixes in, for a row total of 1, scaled over the kept cells."""
    fit = fixed.fit
    rows, columns, counts = kept_counts(fit)
    row_marginal = np.bincount(rows, counts / counts.sum(), len(fit.f))
    column_marginal = np.bincount(columns, counts / counts.sum(), len(fit.g))
    kept_share = 1 - row_marginal[fit.excluded[:, 0]] @ column_marginal[fit.excluded[:, 1]]
    return (column_marginal if fixed.side == "row" else row_marginal) / kept_share


def _excluded_from(fixed: _FixedParts, new: Table, positions: np.ndarray) -> Any:
    """Return a sparse mask of the fit's excluded cells in the rows of `new` that it was fitted to.

    It is None if the fit excludes nothing. A row is known by its label or, without labels, by its counts.
    `positions` matches the fit's columns with those of `new`.
    """
    fit = fixed.fit
    if not len(fit.excluded):
        return None
    own = fit.table if fixed.side == "row" else transposed(fit.table)
    if is_unlabelled(new.rows) or is_unlabelled(own.rows):
        own_keys, new_keys = _row_keys(own, np.arange(own.shape[1])), _row_keys(new, positions)
    else:
        own_keys, new_keys = list(map(str, own.rows)), list(map(str, new.rows))
    n, m = own.shape
    if new_keys == own_keys:  # so that equal rows each get their own cells
        rows = list(range(n))
    else:
        number_of = {key: number for number, key in enumerate(own_keys)}
        rows = [number_of.get(key, n) for key in new_keys]  # row n of the mask excludes nothing
    cells = fit.excluded if fixed.side == "row" else fit.excluded[:, ::-1]
    return sparse_mask(cells, (n + 1, m))[rows]


def _row_keys(table: Table, positions: np.ndarray) -> list[Any]:
    """Return a key for each row, which is the same for rows with the same counts in these columns."""
    from scipy.sparse import csr_array  # SciPy takes longer to import than a small table takes to fit

    counts = csr_array(table.values)[:, positions]
    counts.sort_indices()
    # Sums in one order have the same rounding, and random weights make other rows differ.
    weights = np.random.default_rng(0).random(len(positions)) * (positions >= 0)
    return (counts @ weights).tolist()


def _offsets(fixed: _FixedParts, offset: Any, labels: pd.Index) -> np.ndarray:
    """Return the offset of the new rows with these labels, in all the fit's columns."""
    if offset is None:
        if fixed.predictor.offset is not None:
            raise InputError(f"this fit has an offset: give that of the new {fixed.side}s as offset=")
        return np.broadcast_to(0.0, (len(labels), len(fixed.columns)))
    if fixed.side == "row":
        return cell_numbers("offset", offset, labels, fixed.columns)
    return cell_numbers("offset", offset, fixed.columns, labels).T


def _new_table(data: Any, side: str) -> Table:
    """Make a table with a row for each new line, from one line or several. NaN marks an unknown cell."""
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
    """Say whether data is a 2-D array, a data frame, or a list of rows of equal length."""
    if isinstance(data, list | tuple):
        return all(np.ndim(row) == 1 and len(row) == len(data[0]) for row in data)
    return isinstance(data, pd.DataFrame | np.ndarray) and data.ndim == 2
