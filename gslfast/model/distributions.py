"""Turn counts into the distribution that is fitted: find their faults, normalise and smooth them."""

from typing import Any

import numpy as np

from gslfast.model.likelihood import POISSON

_ALL_ZERO = "the table is all zero, apart from any excluded cells"
_TOO_WIDE = "the largest cell is over 1e305 times the least positive one, a ratio that float64 cannot fit"
UNEQUAL_EMPTIES = "equal_scores needs each category to be empty both as a row and as a column, or as neither"
_PROBABILITY_SLACK = 1e-6  # a total this near 1 marks probabilities, also in float32


def faults(counts: np.ndarray, equal_scores: bool = False) -> np.ndarray:
    """Return for each table the reason why it cannot be fitted, or None. Excluded cells must be 0."""
    errors, filled = np.full(len(counts), None, object), counts > 0
    largest = counts.max(axis=(1, 2), initial=0)
    if equal_scores:
        errors[(filled.any(axis=1) != filled.any(axis=2)).any(axis=1)] = UNEQUAL_EMPTIES
    errors[(filled & (counts < 1e-305 * largest[:, None, None])).any(axis=(1, 2))] = _TOO_WIDE
    errors[largest == 0] = _ALL_ZERO
    for table in np.flatnonzero(~(largest < np.inf) | (counts.min(axis=(1, 2), initial=0) < 0)):
        row, column = np.argwhere(~((counts[table] >= 0) & (counts[table] < np.inf)))[0]
        value = counts[table, row, column]
        fault = f"negative ({value:g})"
        if not np.isfinite(value):
            fault = "NaN" if np.isnan(value) else "infinite"
        errors[table] = f"the cell in row {row}, column {column} (counting from 0) is {fault}"
    return errors


def sparse_fault(counts: Any, equal_scores: bool) -> str | None:
    """Say why a sparse table, whose cells are finite and not negative, cannot be fitted, or give None."""
    if equal_scores and not np.array_equal(counts.sum(axis=0) > 0, counts.sum(axis=1) > 0):
        return UNEQUAL_EMPTIES
    return faults(counts.data[None, None])[0]


def came_as_float32(stack: np.ndarray) -> np.ndarray:
    """Say for each table whether its cells were rounded to single precision, whatever their type is now."""
    cells = stack.reshape(len(stack), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        fits_single = (cells.astype(np.float32) == cells).all(axis=1)
        # Whole numbers below 2²⁴ fit too, but are exact.
        return fits_single & ((cells != np.rint(cells)) | (cells > 2**24)).any(axis=1)


def is_probabilities(total: np.ndarray) -> np.ndarray:
    """Say whether each total is nearly 1, which marks a table of probabilities rather than counts."""
    return np.abs(total - 1) <= _PROBABILITY_SLACK


def sample_size(kept_total: Any, total: Any, effective_n: float | None) -> Any:
    """Return the N of the deviance, tests and errors: the kept cells' share of `effective_n`, or their total.

    It is NaN for probabilities, unless `effective_n` is given.
    """
    if effective_n is None:
        return np.where(is_probabilities(total), np.nan, kept_total)
    return effective_n * (kept_total / total)


def normalised(counts: np.ndarray) -> np.ndarray:
    """Divide each table of a stack by its total."""
    # Scaling by a power of two first is exact, and keeps the sum from overflowing.
    scaled = np.ldexp(counts, -np.frexp(counts.max(axis=(1, 2), keepdims=True))[1])
    return np.divide(scaled, scaled.sum(axis=(1, 2), keepdims=True), out=scaled)


def entropy(p: np.ndarray) -> np.ndarray:
    """Return −Σ p log p of each distribution along the first axis."""
    return -(p * np.log(np.where(p > 0, p, 1.0))).sum(axis=tuple(range(1, p.ndim)))


def divergence(p: np.ndarray, log_q: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return each D(P‖Q) on the kept cells. Where log Q is NaN, as in a row that was left out, Q is 0."""
    return POISSON.total_loss(p, np.where(kept & (log_q > -np.inf), log_q, -np.inf), 0.0)


def smoothed(p: np.ndarray, kept: np.ndarray | bool, smoothing: float) -> np.ndarray:
    """Mix this share of the product of its marginals, on the kept cells, into each distribution."""
    if not smoothing:
        return p
    product = p.sum(axis=2, keepdims=True) * p.sum(axis=1, keepdims=True)
    return (1 - smoothing) * p + smoothing * normalised(product * kept)


def marginals(counts: Any, excluded: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return P_X and P_Y of one table, dense or sparse, once it is smoothed."""
    rows, columns = (normalised(counts.sum(axis=axis)[None, None])[0, 0] for axis in (1, 0))
    return smoothed_marginals(rows, columns, excluded, smoothing)


def smoothed_marginals(
    rows: np.ndarray, columns: np.ndarray, excluded: np.ndarray, smoothing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the marginals after smoothing, which moves them only if cells (cells, 2) are excluded."""
    if not (smoothing and len(excluded)):
        return rows, columns
    lost = rows[excluded[:, 0]] * columns[excluded[:, 1]]

    def moved(side: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Return one marginal after smoothing. `lines` has the line of each excluded cell on that side."""
        floor = (side - np.bincount(lines, lost, len(side))) / (1 - lost.sum())
        return (1 - smoothing) * side + smoothing * floor

    return moved(rows, excluded[:, 0]), moved(columns, excluded[:, 1])
