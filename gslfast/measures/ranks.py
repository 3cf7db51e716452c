"""Find the ranks of a table's logarithm, which say which k can fit it exactly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gslfast.common.records import PerTable
from gslfast.kernels.small.svd import suits_jacobi, thin_svd

TOLERANCE = 1e-12  # of a singular value, times the Frobenius norm of log P (at least 1)
_FLOAT32_TOLERANCE = 1e-7
MAX_WORK = 4e9  # max(n, m)·min(n, m)²; about a second
MAX_CELLS = 4_000_000
# The squares of singular values have rounding errors of about 1e-16 of their sum. These shares of that sum
# are large enough to prove a value above the tolerance, and to give it to nine digits.
_CLEARLY_POSITIVE, _ACCURATE = 1e-13, 1e-7
_LEAST_LANCZOS_SIZE = 300  # from here on, a few eigenvalues cost much less than all


@dataclass
class Ranks(PerTable):
    """The ranks of each table as floats, with NaN where a table has a zero."""

    pmi_rank: np.ndarray
    interaction_rank: np.ndarray
    rank_gap: np.ndarray  # singular value k + 1 of the centred log P


def can_be_ranked(n: int, m: int) -> bool:
    """Say whether a fit of this shape reports ranks, which need the dense table."""
    return n * m <= MAX_CELLS and n * m * min(n, m) <= MAX_WORK


def ranks(p: np.ndarray, k: int = 0, is_float32: ArrayLike = False) -> Ranks:
    """Find the PMI rank, interaction rank and rank gap of each distribution of a stack (tables, n, m).

    A table with a zero gets NaN. `is_float32` marks those that need a looser tolerance.
    """
    result = Ranks(*np.full((3, len(p)), np.nan))
    positive = np.flatnonzero((p > 0).all(axis=(1, 2)))
    p = p if len(positive) == len(p) else p[positive]
    p = p if p.shape[1] >= p.shape[2] else p.mT
    log_p = np.log(p)
    # Rounding errors follow the size of log P, not of what is left of it, so independence has rank 0.
    is_rounded = np.broadcast_to(is_float32, len(result.rank_gap))[positive]
    precision = np.where(is_rounded, _FLOAT32_TOLERANCE, TOLERANCE)
    tolerance = precision * np.sqrt(np.maximum(np.einsum("txy,txy->t", log_p, log_p), 1))
    pmi = log_p - np.log(p.sum(axis=2, keepdims=True))
    pmi -= np.log(p.sum(axis=1, keepdims=True))
    centred = log_p - log_p.mean(axis=2, keepdims=True)
    centred -= centred.mean(axis=1, keepdims=True)

    result[positive] = Ranks(_pmi_ranks(pmi, tolerance), *_interaction_ranks(centred, tolerance, k))
    return result


def _pmi_ranks(pmi: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Count the singular values above the tolerance, in a stack of tall PMI matrices.

    Most tables of counts have full rank, which a Cholesky factor shows at a fraction of the cost.
    """
    tables, n, m = pmi.shape
    rank, unknown = np.full(tables, m), np.ones(tables, bool)
    if not suits_jacobi(n, m):
        for table, matrix in enumerate(pmi):
            unknown[table] = not _is_definite(matrix.T @ matrix, tolerance[table])
    if unknown.any():
        values = thin_svd(pmi[unknown], with_vectors=False)[0]
        rank[unknown] = (values > tolerance[unknown, None]).sum(axis=1)
    # PMI rank 1 is impossible. It shows up where dependence is so weak that its square is lost in rounding.
    rank[rank == 1] = 2
    return rank


def _interaction_ranks(centred: np.ndarray, tolerance: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank and singular value k + 1 of each tall matrix of a stack of doubly centred log P."""
    tables, n, m = centred.shape
    rank, gap = np.full(tables, m - 1), np.full(tables, np.nan)
    if not suits_jacobi(n, m) and k < m - 1:
        for table, matrix in enumerate(centred):
            gap[table] = _gap_at_full_rank(matrix, tolerance[table], k)
    unknown = np.isnan(gap)
    if unknown.any():
        values = thin_svd(centred[unknown], with_vectors=False)[0]
        rank[unknown] = (values > tolerance[unknown, None]).sum(axis=1)
        gap[unknown] = values[:, k] if k < m - 1 else 0
    return rank, gap


def _gap_at_full_rank(centred: np.ndarray, tolerance: float, k: int) -> float:
    """Return singular value k + 1 of a centred matrix, or NaN unless it clearly has the highest rank."""
    m = centred.shape[1]
    gram = centred.T @ centred
    # Centring makes the constant a null vector, which this gives a typical eigenvalue.
    if not _is_definite(gram + gram.trace() / m**2, tolerance):
        return np.nan
    if m >= _LEAST_LANCZOS_SIZE and k < m // 20:
        from scipy.sparse.linalg import eigsh  # SciPy takes longer to import than a small table takes to fit

        start = np.sin(np.arange(1, m + 1) ** 2.0)
        square = eigsh(gram, k + 1, v0=start, tol=1e-10, return_eigenvectors=False).min()
    else:
        square = np.linalg.eigvalsh(gram)[m - 1 - k]
    return np.sqrt(square) if square >= _ACCURATE * gram.trace() else np.nan


def _is_definite(gram: np.ndarray, tolerance: float) -> bool:
    """Say whether every eigenvalue of a Gram matrix is surely above the square of the tolerance."""
    shifted = gram.copy()
    shifted[np.diag_indices_from(shifted)] -= _CLEARLY_POSITIVE * gram.trace() + tolerance**2
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True
