"""Make the starting points of descents on small tables.

Start 0 is correspondence analysis. Most others project the table's log ratios on random directions. Some, the
cross starts, spend a dimension on one of the emptiest cells, with its row and column: such optima lie far
out, in basins that random starts seldom find.
"""

from functools import lru_cache

import numpy as np

from gslfast.kernels.small.svd import thin_svd
from gslfast.model.problems import Problems
from gslfast.solvers.noise import noise, scramble

_LEAST_LOG_RATIO = -12.0  # a lower one puts other cells of a start far too high
# A zero cell may be a rare event, or lead to a fit at infinity whose basin lies far out.
_SHIFTS_OF_ZEROS = np.array([0, -8, -20, -36], np.float32)  # added to their log ratios
_CROSS_EVERY = 3
_CROSS_DROPS = np.array([5.0, 25.0])  # how far a cross start lowers its cell's log ratio
# One row and column are seldom worth a dimension of a larger table, so its first 32 starts have no crosses.
_CROSS_CELLS = 200


def first_scores(problems: Problems) -> np.ndarray:
    """Return the column scores g (tables, m, k) of start 0, by correspondence analysis of each tall table.

    The first Newton step of the rows finds the f to go with them.
    """
    rows, columns = problems.marginals
    scale = np.sqrt(rows)[:, :, None] * np.sqrt(columns)[:, None, :]
    _, right = thin_svd((problems.p / scale - scale) * problems.kept)
    return right[:, :, : problems.model.k] / np.sqrt(columns)[:, :, None]


def numbered_scores(problems: Problems, seed: int, numbers: range) -> tuple[np.ndarray, np.ndarray]:
    """Return f (tables, n, k, starts) and g (tables, m, k, starts) of the random starts with these numbers.

    The tables must be tall, and the scores are in float32. All tables share the random directions. Their
    canonical order makes those a different draw for each.
    """
    _, n, m = problems.shape
    k = problems.model.k
    on_rows, on_columns = _directions(n, m, k, seed, numbers)

    def projections(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Double-centre a stack of matrices, and project it on the random directions to give f and g."""
        cells = _centred(cells.astype(np.float32))
        f = cells @ on_columns.reshape(m, -1)
        g = cells.mT @ (0.5 * on_rows.reshape(n, -1))
        return f.reshape(-1, *on_rows.shape), g.reshape(-1, *on_columns.shape)

    ratios = _log_ratios(problems)
    f, g = projections(ratios)
    sparse = np.flatnonzero(problems.has_zeros)
    if len(sparse):
        shifts = _SHIFTS_OF_ZEROS[np.array(numbers) // 2 % len(_SHIFTS_OF_ZEROS)]
        zeros = (problems.p[sparse] == 0) & problems.kept[sparse]
        for scores, of_zeros in zip((f, g), projections(zeros), strict=True):
            scores[sparse] += shifts * of_zeros
    f += on_rows
    g += on_columns
    first_cross = 1 if n * m <= _CROSS_CELLS else 33
    cross, remainder = np.divmod(np.array(numbers) - first_cross, _CROSS_EVERY)
    is_cross = (cross >= 0) & (remainder == _CROSS_EVERY - 1)
    if is_cross.any():
        f[:, :, 0, is_cross], g[:, :, 0, is_cross] = crosses(ratios, cross[is_cross])
    return f, g


def crosses(ratios: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one dimension of f and g, each (tables, lines, starts), for these cross starts.

    Each picks one of the cells with the lowest log `ratios`, fits its row and column, and fits that cell far
    lower still.
    """
    tables, n, m = ratios.shape
    place, drop = np.divmod(numbers, len(_CROSS_DROPS))
    emptiest_first = ratios.reshape(tables, -1).argsort(kind="stable")
    x, y = np.divmod(emptiest_first[:, place % (n * m)], m)
    table, start = np.arange(tables)[:, None], np.arange(len(numbers))
    down, across = ratios[table, :, y], ratios[table, x]
    pivot = np.minimum(ratios[table, x, y], 0) - _CROSS_DROPS[drop]
    down[table, start, x] = pivot
    across[table, start, y] = pivot
    scale = (-pivot[:, :, None]) ** -0.5
    return (down * scale).mT, (-across * scale).mT


@lru_cache(8)
def _directions(n: int, m: int, k: int, seed: int, numbers: range) -> tuple[np.ndarray, np.ndarray]:
    """Return random orthonormal, centred directions (lines, k, starts) for the rows and for the columns.

    An odd start has them on the rows and zeros on the columns, and an even start the reverse. Those of the
    columns come from cubed noise, which singles out a few columns.
    """
    [draws] = noise(scramble(np.array([seed], np.uint64)), numbers, (n, k))
    odd = np.array(numbers) % 2
    on_rows = _centred_basis(draws) * odd
    on_columns = _centred_basis(draws[:, :m] ** 3) * (1 - odd)
    return np.ascontiguousarray(on_rows, np.float32), np.ascontiguousarray(on_columns, np.float32)


def _centred_basis(draws: np.ndarray) -> np.ndarray:
    """Centre and orthonormalise each start's draws (starts, lines, k), and move the axis of starts last."""
    basis, _ = np.linalg.qr(draws - draws.mean(axis=1, keepdims=True))
    return basis.transpose(1, 2, 0)


def _log_ratios(problems: Problems) -> np.ndarray:
    """Return log P/(P_X P_Y) of each table, clipped, and with 0 in excluded cells.

    A zero cell counts as a tenth of the least positive one.
    """
    p = problems.p
    rows, columns = problems.marginals
    least = p.min(axis=(1, 2), where=p > 0, initial=1, keepdims=True)
    ratios = np.log(np.maximum(p, least / 10)) - np.log(rows)[:, :, None] - np.log(columns)[:, None, :]
    most = np.where(p > 0, -_LEAST_LOG_RATIO, 0.0)
    return np.clip(ratios, _LEAST_LOG_RATIO, most) * problems.kept


def _centred(cells: np.ndarray) -> np.ndarray:
    """Subtract the row means and the column means from each matrix of a stack, in place, and return it."""
    # Sums by `einsum`, since `mean` is slow along axes this short.
    cells -= np.einsum("txy->tx", cells)[:, :, None] / cells.shape[2]
    cells -= np.einsum("txy->ty", cells)[:, None, :] / cells.shape[1]
    return cells
