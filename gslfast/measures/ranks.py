"""The ranks of a table's logarithm, which say which k can fit it exactly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gslfast.kernels.small.svd import thin_svd
from gslfast.records import PerTable

TOLERANCE = 1e-12  # of a singular value, times the Frobenius norm of log P (at least 1)
_FLOAT32_TOLERANCE = 1e-7
MAX_WORK = 4e9  # max(n, m)·min(n, m)²; about a second
MAX_CELLS = 4_000_000


@dataclass
class Ranks(PerTable):
    """Floats, NaN where a table has a zero."""

    pmi_rank: np.ndarray
    interaction_rank: np.ndarray
    rank_gap: np.ndarray  # singular value k + 1 of the centred log P


def can_be_ranked(n: int, m: int) -> bool:
    """Whether a fit reports ranks. They need the dense table and its singular values."""
    return n * m <= MAX_CELLS and n * m * min(n, m) <= MAX_WORK


def ranks(p: np.ndarray, k: int = 0, is_float32: ArrayLike = False) -> Ranks:
    """Find the ranks of each distribution of a stack (tables, n, m), given which came in single precision."""
    result = Ranks(*np.full((3, len(p)), np.nan))
    positive = (p > 0).all(axis=(1, 2))
    p = p[positive] if p.shape[1] >= p.shape[2] else p[positive].transpose(0, 2, 1)
    log_p = np.log(p)
    # Rounding errors follow the size of log P, not of what is left of it, so independence has rank 0.
    precision = np.where(np.broadcast_to(is_float32, positive.shape)[positive], _FLOAT32_TOLERANCE, TOLERANCE)
    tolerance = (precision * np.sqrt(np.maximum((log_p * log_p).sum(axis=(1, 2)), 1)))[:, None]

    pmi = log_p - np.log(p.sum(axis=2, keepdims=True)) - np.log(p.sum(axis=1, keepdims=True))
    pmi_rank = (thin_svd(pmi, with_vectors=False)[0] > tolerance).sum(axis=1)
    # PMI rank 1 is impossible. It shows up where dependence is so weak that its square is lost in rounding.
    pmi_rank[pmi_rank == 1] = 2

    centred = log_p - log_p.mean(axis=2, keepdims=True)
    values = thin_svd(centred - centred.mean(axis=1, keepdims=True), with_vectors=False)[0]
    gap = values[:, k] if k < values.shape[1] - 1 else np.zeros(len(p))
    result[positive] = Ranks(pmi_rank, (values > tolerance).sum(axis=1), gap)
    return result
