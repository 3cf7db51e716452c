"""Take k features from one SVD, as the usual shortcuts do, and give them their best intercepts."""

import numpy as np

from gslfast.common.errors import InputError
from gslfast.model.parameters import Parameters

_MOST_ROUNDS = 300
_CLOSE = 1e-13


def correspondence(p: np.ndarray, k: int) -> Parameters:
    """Fit by correspondence analysis, whose features are those of maximal correlation."""
    rows, columns = p.sum(2, keepdims=True), p.sum(1, keepdims=True)
    return _from_svd(p / rows / columns - 1, np.sqrt(rows), np.sqrt(columns), p, k)


def pmi_svd(p: np.ndarray, k: int, positive: bool = False) -> Parameters:
    """Fit by the SVD of the PMI matrix, or of its positive part."""
    if not (positive or p.all()):
        raise InputError("the PMI of a zero cell is not finite; use smoothing")
    ratio = p / p.sum(2, keepdims=True) / p.sum(1, keepdims=True)
    pmi = np.log(np.maximum(ratio, 1) if positive else ratio)
    return _from_svd(pmi, np.ones_like(p[:, :, :1]), np.ones_like(p[:, :1]), p, k)


def _from_svd(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, p: np.ndarray, k: int) -> Parameters:
    """Take k scores from the SVD of `matrix` weighted by `rows` and `columns`, and fit intercepts to p."""
    left, values, right = np.linalg.svd(rows * matrix * columns, full_matrices=False)
    f = left[:, :, :k] * values[:, None, :k] / rows
    g = (right[:, :k] / columns).mT
    return Parameters(*_best_intercepts(f @ g.mT, p), f, g)


def _best_intercepts(products: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find a and b by iterative proportional fitting. Each table stops on its own, whatever the others do."""
    a = -products.max(2)
    b = -(products + a[:, :, None]).max(1)
    cells = np.exp(products + a[:, :, None] + b[:, None])
    p_x, p_y = p.sum(2), p.sum(1)
    rows, columns = np.ones_like(p_x), np.ones_like(p_y)
    active = np.arange(len(p))
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ROUNDS):
            before = columns[active]
            rows[active] = p_x[active] / (cells[active] @ before[:, :, None])[:, :, 0]
            columns[active] = p_y[active] / (rows[active, None] @ cells[active])[:, 0]
            active = active[np.abs(columns[active] / before - 1).max(1) > _CLOSE]
            if not len(active):
                break
        return a + np.log(rows), b + np.log(columns)
