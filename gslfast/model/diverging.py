"""Find the rows and columns whose parameters diverge in an unbounded fit.

In such a fit, Q tends to 0 in some zero cells, or to 0 or infinity in some excluded ones. `p` is a dense
or CSR table of any size, `excluded` a mask like it or None, and `parameters` holds one fit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gslfast.model.masks import sparse_mask
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems

VANISHED_LOG_RATIO = -20.0  # a zero cell with a lower log Q/(P_X P_Y) may be on its way to 0
_NAMED_LOG_RATIO = -30.0  # and one below this surely is, in a fit that is unbounded
_CELLS_AT_ONCE = 2**17


def diverging(p: Any, parameters: Parameters, excluded: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows and of the columns in whose cells an unbounded fit's Q vanishes.

    A gene that vanishes in half of all cells of a tissue crosses half of the columns, which are not to
    blame. So a cell does not count for a line if the crossing line has far more of them for its length.
    """
    n, m = p.shape
    threshold = max(_NAMED_LOG_RATIO, lowest_log_ratio(p, parameters, excluded) / 2)
    row_counts, column_counts = np.zeros(n), np.zeros(m)
    for rows, ratios in _log_ratios(p, parameters, excluded):
        vanished = ratios < threshold
        row_counts[rows] = np.count_nonzero(vanished, axis=1)
        column_counts += np.count_nonzero(vanished, axis=0)
    named_rows, named_columns = np.zeros(n, bool), np.zeros(m, bool)
    for rows, ratios in _log_ratios(p, parameters, excluded):
        vanished, counts = ratios < threshold, row_counts[rows, None]
        named_rows[rows] = (vanished & ((column_counts - 1) / n <= 3 * counts / m)).any(axis=1)
        named_columns |= (vanished & ((counts - 1) / m <= 3 * column_counts / n)).any(axis=0)
    return np.flatnonzero(named_rows), np.flatnonzero(named_columns)


def has_vanished_cells(problem: AnyProblem, table: int, parameters: Parameters) -> bool:
    """Say whether a fit's Q is nearly 0 in a zero cell, or extreme in an excluded one.

    The fit may then be diverging, although a finite optimum can have such cells too.
    """
    model, p, bound = problem.model, problem.table(table), VANISHED_LOG_RATIO
    excluded = sparse_mask(problem.excluded_cells(table), p.shape)
    if model.terms and not model.smoothing:  # the cells of absent levels are meant to vanish
        parameters = model.predictor.with_effects(
            parameters, *model.predictor.intercepts_and_effects(parameters)
        )
        shift = model.predictor.with_absent_levels(parameters.map(np.zeros_like), p)
        parameters = parameters.map(np.subtract, shift)
    parameters = model.predictor.folded(parameters)
    if model.smoothing and excluded is not None:
        # Smoothed cells cannot vanish, however small, so an excluded one must lie far beyond them all.
        p = (
            problem.unsmoothed[table]
            if isinstance(problem, Problems) and problem.unsmoothed is not None
            else p
        )
        bound = min(bound, 2 * lowest_log_ratio(p + excluded * 1e-300, parameters))
    return lowest_log_ratio(p, parameters, excluded) < bound


def lowest_log_ratio(p: Any, parameters: Parameters, excluded: Any = None) -> float:
    """Return the least of 0, log Q/(P_X P_Y) in zero cells, and −|log Q/(P_X P_Y)| in excluded ones."""
    return min(0.0, *(float(ratios.min()) for _, ratios in _log_ratios(p, parameters, excluded)))


def _log_ratios(p: Any, parameters: Parameters, excluded: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield log Q/(P_X P_Y) by slices of rows, with 0 in positive cells and −|value| in excluded ones."""
    n, m = p.shape
    f = np.column_stack([parameters.f[0], parameters.a[0] - np.log(p.sum(axis=1)), np.ones(n)])
    g = np.vstack([parameters.g[0].T, np.ones(m), parameters.b[0] - np.log(p.sum(axis=0))])
    height = max(1, _CELLS_AT_ONCE // m)
    for top in range(0, n, height):
        rows = slice(top, top + height)
        ratios = f[rows] @ g
        ratios[p[rows].nonzero()] = 0
        if excluded is not None:
            cells = excluded[rows].nonzero()
            ratios[cells] = -np.abs(ratios[cells])
        yield rows, ratios
