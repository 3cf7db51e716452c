"""Degrees of freedom, which a mask of excluded cells can change by less than its size."""

import numpy as np

from gslfast.model.terms import Terms

_MAX_COUNTED_CELLS = 2_000  # beyond this, every excluded cell is taken to cost a degree of freedom


def degrees_of_freedom(n: int, m: int, k: int, excluded: np.ndarray) -> int:
    """The kept cells less the parameters that they determine, with `excluded` as (cells, 2)."""
    k = min(k, n - 1, m - 1)
    return max((n - 1 - k) * (m - 1 - k) - determined_cells(n, m, k, excluded), 0)


def degrees_of_freedom_with_terms(terms: Terms, k: int, excluded: int) -> int:
    """By counting parameters, which gives the rank of the design if no cell is excluded."""
    (n, m), rows, columns = terms.shape, terms.rows, terms.columns
    scores = k * (rows.dimensions + columns.dimensions - k)
    return max(
        (n - rows.basis.rank) * (m - columns.basis.rank) - scores - len(terms.cell_names) - excluded, 0
    )


def determined_cells(n: int, m: int, k: int, excluded: np.ndarray) -> int:
    """How many excluded cells the kept ones predict. If not all, the scores are not identified.

    Residuals lie in the space orthogonal to (1, f) on the left and to (1, g) on the right. This is the rank
    of its projector on the excluded cells, which is the same for almost all scores, so random ones serve.
    """
    if not 0 < len(excluded) <= _MAX_COUNTED_CELLS:
        return len(excluded)
    rng, projector = np.random.default_rng(0), np.ones((len(excluded), len(excluded)))
    for size, lines in zip((n, m), excluded.T, strict=True):
        scores = rng.normal(size=(size, min(k, size - 1)))
        basis = np.linalg.qr(np.column_stack([np.ones(size), scores]))[0][lines]
        projector *= np.equal.outer(lines, lines) - basis @ basis.T
    return int((np.linalg.eigvalsh(projector) > 1e-12).sum())
