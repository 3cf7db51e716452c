"""Degrees of freedom, which a mask of excluded cells can change by less than its size."""

import numpy as np

from gslfast.model.terms import Terms

_MAX_COUNTED_CELLS = 2_000  # beyond this, every excluded cell is taken to cost a degree of freedom
_MAX_JACOBIAN = 2_000_000


def degrees_of_freedom(n: int, m: int, k: int, excluded: np.ndarray) -> int:
    """The kept cells less the parameters that they determine, with `excluded` as (cells, 2)."""
    k = min(k, n - 1, m - 1)
    return max((n - 1 - k) * (m - 1 - k) - determined_cells(n, m, k, excluded), 0)


def degrees_of_freedom_of_equal_scores(n: int, m: int, k: int, excluded: np.ndarray) -> int:
    """Scores have at most as many free parameters as there are symmetric interactions among kept cells."""
    kept = np.ones((n, m), bool)
    kept[tuple(excluded.T)] = False
    symmetric = np.triu(kept | kept.T).sum() - n
    scores = min(k * (n - 1) - k * (k - 1) // 2, max(symmetric, 0))
    return max(kept.sum() - (2 * n - 1) - scores, 0)


def degrees_of_freedom_with_terms(terms: Terms, k: int, excluded: int) -> int:
    """By counting parameters, for a table too large for the rank of its design."""
    (n, m), rows, columns = terms.shape, terms.rows, terms.columns
    scores = k * (rows.dimensions + columns.dimensions - k)
    return max(
        (n - rows.basis.rank) * (m - columns.basis.rank) - scores - len(terms.cell_names) - excluded, 0
    )


def is_identified(n: int, m: int, k: int, excluded: np.ndarray, equal_scores: bool = False) -> bool:
    """Whether the kept cells fix the excluded ones too. A table too large to check is taken to."""
    if not equal_scores or k == 0:
        return determined_cells(n, m, k, excluded) == len(excluded)
    k = min(k, n - 1)
    if not len(excluded) or n**3 * (k + 2) > _MAX_JACOBIAN:
        return True
    # The derivatives of each cell by a, b and the shared scores, at random scores.
    scores, unit = np.random.default_rng(0).normal(size=(n, k)), np.eye(n)
    by_row = np.einsum("xi,yd->xyid", unit, np.column_stack([np.ones(n), np.zeros(n), scores]))
    by_column = np.einsum("yi,xd->xyid", unit, np.column_stack([np.zeros(n), np.ones(n), scores]))
    jacobian = (by_row + by_column).reshape(n * n, -1)
    kept = np.delete(jacobian, excluded @ [n, 1], axis=0)
    return bool(np.linalg.matrix_rank(kept) == np.linalg.matrix_rank(jacobian))


def determined_cells(n: int, m: int, k: int, excluded: np.ndarray) -> int:
    """How many excluded cells the kept ones predict. If not all, the scores are not identified.

    Residuals lie in the space orthogonal to (1, f) on the left and to (1, g) on the right. This is the rank
    of its projector on the excluded cells, which is the same for almost all scores, so random ones serve.
    """
    if not 0 < len(excluded) <= _MAX_COUNTED_CELLS:
        return len(excluded)
    rng, projector = np.random.default_rng(0), np.ones((len(excluded), len(excluded)))
    for size, lines in zip((n, m), excluded.T, strict=True):
        basis = np.linalg.qr(np.column_stack([np.ones(size), rng.normal(size=(size, min(k, size - 1)))]))[0][
            lines
        ]
        projector *= np.equal.outer(lines, lines) - basis @ basis.T
    return int((np.linalg.eigvalsh(projector) > 1e-12).sum())
