"""Estimate from a fit the dispersion of a table's counts, whose variance is mean + dispersion · mean².

The estimate maximises the negative-binomial likelihood at the fitted means, with Cox and Reid's adjustment
for the parameters that were fitted. Unlike a ratio of the deviance to its degrees of freedom, it holds where
most counts are 0. A large table is represented by a block of its rows and columns.
"""

import math
from dataclasses import dataclass

import numpy as np

from gslfast.common.options import Options
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Side
from gslfast.model.problems import AnyProblem, Problems

MOST_OBSERVATIONS = 1e15  # float64 holds whole numbers up to about here

_MOST_CELLS_WITHOUT_DISPERSION = 225
_LEAST_RESIDUAL_DF = 20
_LARGEST_DISPERSION = 1e3
_LEAST_BLOCK_CELLS = 20_000
_BLOCK_CELLS_PER_LINE = 10  # so that the estimate costs about as much memory as the scores
_MOST_UNITS_IN_LEAST_CELL = 10_000
_COMMON_ZEROS = 0.1  # from this share of zeros, a table's small cells are single observations


def is_dispersion_estimable(n: int, m: int) -> bool:
    """Return whether a table of this shape is large enough to tell dispersion from lack of fit."""
    return n * m > _MOST_CELLS_WITHOUT_DISPERSION


def judges_unit(n: int, m: int, options: Options) -> bool:
    """Say whether a fit of this shape infers from the cells the size of one observation.

    It does where it estimates the dispersion of a KL fit, so that rescaled counts get the same errors.
    """
    is_estimated = options.dispersion is None and is_dispersion_estimable(n, m)
    return is_estimated and options.effective_n is None and options.likelihood == "poisson"


def observations_in(problem: AnyProblem, options: Options) -> np.ndarray:
    """Return each table's number of observations in its kept cells, as tests and errors count them."""
    if judges_unit(*problem.shape[1:], options):
        return observations_shown(problem)
    return problem.total * problem.observations_per_count


def default_dispersion(problem: AnyProblem, parameters: Parameters, options: Options) -> np.ndarray:
    """Return the dispersion of KL fits that were given none: 0 for a small table, and else the estimate."""
    tables, n, m = problem.shape
    if not is_dispersion_estimable(n, m):
        return np.zeros(tables)
    return estimate_dispersion(problem, parameters, observations_in(problem, options))


def estimate_dispersion(problem: AnyProblem, parameters: Parameters, observations: np.ndarray) -> np.ndarray:
    """Estimate each table's dispersion from its fit, under either likelihood.

    The counts are `observations` (tables,) times P, and their means that number times Q. The estimate is NaN
    where the fit leaves too few degrees of freedom.
    """
    by_row, by_column = _parameters_per_line(problem, parameters)
    estimates = np.empty(len(observations))
    for table, size in enumerate(np.minimum(observations, MOST_OBSERVATIONS)):
        one = slice(table, table + 1)
        estimates[table] = _estimate(problem[one], parameters[one], size, by_row[table], by_column[table])
    return estimates


def positive_cells(problem: AnyProblem, table: int = 0) -> tuple[np.ndarray, float]:
    """Return a table's positive cells of P before smoothing, and the share of its kept cells that are 0."""
    _, n, m = problem.shape
    if isinstance(problem, Problems):
        p = (problem.p if problem.unsmoothed is None else problem.unsmoothed)[table]
        cells = p[p > 0]
    else:
        cells = problem.p.data
    return cells, 1 - len(cells) / (n * m - len(problem.excluded_cells(table)))


def count_unit(cells: np.ndarray, zero_share: float) -> float:
    """Estimate the amount that one observation adds to a cell, in the units of the positive `cells`.

    That is their greatest common divisor, which is 1 for plain counts. Weighted counts and shares have none,
    and get the size of their small cells.
    """
    return _common_divisor(cells) or _small_cell(cells, zero_share)


def observed_unit(cells: np.ndarray, zero_share: float) -> float | None:
    """Estimate what one observation adds to a cell, or return None if the cells do not show it.

    They do not if they have no common divisor, few zeros and a mean of at least 1.
    """
    if divisor := _common_divisor(cells):
        return divisor
    if zero_share >= _COMMON_ZEROS or cells.mean() < 1:
        return _small_cell(cells, zero_share)
    return None


def observations_shown(problem: AnyProblem) -> np.ndarray:
    """Return each table's total, divided by the size of one observation where its cells show that."""
    observations = np.minimum(problem.total, np.finfo(float).max)
    for table, total in enumerate(observations):
        cells, zero_share = positive_cells(problem, table)
        observations[table] /= observed_unit(total * cells, zero_share) or 1
    return observations


@dataclass
class LineSample:
    """Some of a table's rows, or of its columns, and how many lines each stands for."""

    lines: np.ndarray  # in rising order
    weights: np.ndarray

    @classmethod
    def of(cls, marginal: np.ndarray, most: int, phase: float) -> "LineSample":
        """Take all the lines, or a systematic sample of at most `most` in proportion to their marginal."""
        if len(marginal) <= most:
            return cls(np.arange(len(marginal)), np.ones(len(marginal)))
        order = np.argsort(marginal, kind="stable")
        steps = (np.arange(most) + phase) / most
        lines = np.unique(order[np.cumsum(marginal[order]).searchsorted(steps)])
        return cls(lines, 1 / np.minimum(most * marginal[lines], 1))


def representative_block(problem: AnyProblem, most_cells: float) -> tuple[LineSample, LineSample]:
    """Sample rows and columns of a single table that cross in about `most_cells` cells at most.

    A weighted sum over those cells estimates the sum over the whole table.
    """
    [rows], [columns] = problem.marginals
    side = math.sqrt(most_cells)
    most_rows = most_cells / min(len(columns), side)
    most_columns = most_cells / min(len(rows), side)
    # With one phase, a symmetric table would be represented by too many cells of its diagonal.
    return LineSample.of(rows, round(most_rows), 0.25), LineSample.of(columns, round(most_columns), 0.75)


def block_counts(problem: AnyProblem, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return P before smoothing, and the mask of the kept cells, in a block of a single table."""
    if isinstance(problem, Problems):
        p = problem.p if problem.unsmoothed is None else problem.unsmoothed
        return p[0][np.ix_(rows, columns)], problem.kept[0][np.ix_(rows, columns)]
    p = problem.p[rows][:, columns].toarray()
    if problem.excluded is None:
        return p, np.ones(p.shape, bool)
    return p, ~problem.excluded[rows][:, columns].toarray()


def _estimate(
    problem: AnyProblem, parameters: Parameters, size: float, by_row: np.ndarray, by_column: np.ndarray
) -> float:
    """Estimate one table's dispersion by Cox–Reid adjusted likelihood, given `size` observations."""
    # SciPy takes longer to import than a small table takes to fit.
    from scipy.optimize import brentq
    from scipy.special import digamma

    _, n, m = problem.shape
    if n * m - len(problem.excluded_cells()) - by_row.sum() - by_column.sum() < _LEAST_RESIDUAL_DF:
        return math.nan
    most_cells = max(_BLOCK_CELLS_PER_LINE * (n + m), _LEAST_BLOCK_CELLS)
    rows, columns = representative_block(problem, most_cells)
    p, kept = block_counts(problem, rows.lines, columns.lines)
    model = problem.model.restricted(rows.lines, columns.lines)
    [log_q] = model.log_q(parameters.restricted(rows.lines, columns.lines))
    counts, means = size * p, size * kept * np.exp(np.minimum(log_q, 0))
    if counts.max() < 1.5:  # presences, or a row for each sample: no cell can show overdispersion
        return 0.0
    # The digamma function is slow, and counts take few distinct values.
    distinct, which = np.unique(counts.ravel(), return_inverse=True)
    frequencies = np.bincount(which, np.outer(rows.weights, columns.weights).ravel())
    row_parameters = rows.weights * by_row[rows.lines]
    column_parameters = columns.weights * by_column[columns.lines]
    residuals = counts - means

    def slope(log_dispersion: float) -> float:
        """Return the derivative of the adjusted log-likelihood by the log of the dispersion."""
        dispersion = math.exp(log_dispersion)
        shape, inflation = 1 / dispersion, 1 + dispersion * means
        cells = np.log(inflation) + dispersion * residuals / inflation
        gammas = frequencies @ (digamma(distinct + shape) - digamma(shape))
        likelihood = shape * (rows.weights @ cells @ columns.weights - gammas)
        # Each parameter of a line is spread over its cells in proportion to their information.
        information = means / inflation
        adjustment = row_parameters @ _self_weighted_mean(information, columns.weights)
        adjustment += column_parameters @ _self_weighted_mean(information.T, rows.weights)
        return likelihood + dispersion * adjustment / 2

    # Below this dispersion, no cell's variance differs from its mean by a thousandth.
    least, most = math.log(1e-3 / max(means.max(), 1)), math.log(_LARGEST_DISPERSION)
    if slope(least) <= 0:
        return 0.0
    if slope(most) >= 0:
        return _LARGEST_DISPERSION
    return math.exp(brentq(slope, least, most, xtol=1e-4))


def _self_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Σ weights · values² / Σ weights · values along each row, or 0 for a row of zeros."""
    return values**2 @ weights / np.maximum(values @ weights, np.finfo(float).tiny)


def _parameters_per_line(problem: AnyProblem, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Return the effective number of parameters that each row (tables, n) and each column has to itself.

    A penalised score counts by the share of its curvature that comes from the counts.
    """
    predictor, penalty, (rows, columns) = problem.model.predictor, problem.penalty, problem.marginals
    row_scores = np.full(rows.shape, float(problem.model.k))
    column_scores = np.full(columns.shape, float(problem.model.k))
    if penalty is not None:
        balanced = penalty.balanced(parameters)[0]
        row_scores = _penalised_scores(rows, penalty.curvatures[0], balanced.g, columns)
        column_scores = _penalised_scores(columns, penalty.curvatures[1], balanced.f, rows)
    sharing = 2 if predictor.equal_scores else 1
    by_row = predictor.columns.basis.rank + row_scores * _free_share(predictor.rows) / sharing
    by_column = predictor.rows.basis.rank + column_scores * _free_share(predictor.columns) / sharing
    by_column += predictor.count_of_linked(problem.model.k) / columns.shape[1]
    # The gauge ties some of the rows' parameters to the columns'.
    tied = by_row.mean(axis=1) * by_column.mean(axis=1)
    untied = 1 - tied / (by_row.sum(axis=1) + by_column.sum(axis=1))
    return by_row * untied[:, None], by_column * untied[:, None]


def _free_share(side: Side) -> float:
    """Return the free parameters for each of a side's scores: 1, unless features or layers tie the scores."""
    return side.dimensions / max(len(side.covariates) - side.basis.rank, 1)


def _penalised_scores(
    marginal: np.ndarray, curvature: np.ndarray, other_scores: np.ndarray, other_marginal: np.ndarray
) -> np.ndarray:
    """Return each line's effective number of score parameters under a ridge of this `curvature`."""
    centred = other_scores - other_marginal[:, None] @ other_scores
    information = marginal[:, :, None] * (other_marginal[:, None] @ centred**2)
    total = np.maximum(information + curvature[:, :, None], np.finfo(float).tiny)
    return (information / total).sum(axis=2)


def _common_divisor(cells: np.ndarray) -> float | None:
    """Return the cells' greatest common divisor, or None if none is at least 1/10,000 of the least."""
    least = cells.min()
    ratios = cells / least
    if ratios.max() > MOST_OBSERVATIONS:
        return None
    if _is_whole(ratios).all():
        return least
    parts = np.arange(2, _MOST_UNITS_IN_LEAST_CELL + 1)
    while len(parts):
        broken = ratios[~_is_whole(ratios * parts[0])]
        if not len(broken):
            return least / parts[0]
        parts = parts[_is_whole(broken.min() * parts)]
    return None


def _is_whole(values: np.ndarray) -> np.ndarray:
    """Say which values are whole numbers, to a relative error of 1e-12."""
    return np.abs(values - np.rint(values)) <= 1e-12 * values


def _small_cell(cells: np.ndarray, zero_share: float) -> float:
    """Return a low quantile of the positive cells, within bounds that keep a stray cell from deciding it."""
    small = np.quantile(cells, min(zero_share, _COMMON_ZEROS))
    return float(np.clip(small, cells.mean() / 1000, cells.sum() / 1000))
