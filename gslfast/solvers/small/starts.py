"""Where descents begin.

Start 0 is correspondence analysis. Most others project the table's log ratios on random directions. Some
spend a dimension on one of the emptiest cells, with its row and column: such optima lie far out, in basins
that random starts seldom find.
"""

from functools import lru_cache

import numpy as np

from gslfast.kernels.small.svd import thin_svd
from gslfast.model.problems import Problems
from gslfast.solvers.noise import noise, scramble

_DEEPEST_RATIO = -12.0  # a lower one puts other cells of a start far too high
# A zero cell may be a rare event, or lead to a fit at infinity whose basin lies far out.
_DEPTHS_OF_ZEROS = np.array([0, -8, -20, -36], np.float32)
_CROSS_EVERY = 3
_CROSS_DEPTHS = np.array([5.0, 25.0])
# One row and column are seldom worth a dimension of a larger table, so its first 32 starts have no crosses.
_CROSS_CELLS = 200


def first_scores(problems: Problems) -> np.ndarray:
    """g (tables, m, k) of start 0 of each tall table. The first row step finds the f to go with it."""
    rows, columns = problems.marginals
    scale = np.sqrt(rows)[:, :, None] * np.sqrt(columns)[:, None, :]
    _, right = thin_svd((problems.p / scale - scale) * problems.kept)
    return right[:, :, : problems.model.k] / np.sqrt(columns)[:, :, None]


def numbered_scores(problems: Problems, seed: int, numbers: range) -> tuple[np.ndarray, np.ndarray]:
    """f (tables, n, k, starts) and g (tables, m, k, starts) of these starts of each tall table, in float32.

    All tables share the random directions. Their canonical order makes those a different draw for each.
    """
    (_, n, m), k = problems.shape, problems.model.k
    on_rows, on_columns = _directions(n, m, k, seed, numbers)

    def projections(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = _centred(cells.astype(np.float32))
        f, g = cells @ on_columns.reshape(m, -1), cells.mT @ (0.5 * on_rows.reshape(n, -1))
        return f.reshape(-1, *on_rows.shape), g.reshape(-1, *on_columns.shape)

    ratios = _log_ratios(problems)
    f, g = projections(ratios)
    if len(sparse := np.flatnonzero(problems.has_zeros)):
        depths = _DEPTHS_OF_ZEROS[np.array(numbers) // 2 % len(_DEPTHS_OF_ZEROS)]
        zeros = (problems.p[sparse] == 0) & problems.kept[sparse]
        for scores, deeper in zip((f, g), projections(zeros), strict=True):
            scores[sparse] += depths * deeper
    f += on_rows
    g += on_columns
    cross, rest = np.divmod(np.array(numbers) - (1 if n * m <= _CROSS_CELLS else 33), _CROSS_EVERY)
    if (due := (cross >= 0) & (rest == _CROSS_EVERY - 1)).any():
        f[:, :, 0, due], g[:, :, 0, due] = crosses(ratios, cross[due])
    return f, g


def crosses(ratios: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A dimension (tables, lines, starts) that fits a cell's row and column, and puts that cell far down."""
    tables, n, m = ratios.shape
    place, depth = np.divmod(numbers, len(_CROSS_DEPTHS))
    x, y = np.divmod(ratios.reshape(tables, -1).argsort(kind="stable")[:, place % (n * m)], m)
    table, start = np.arange(tables)[:, None], np.arange(len(numbers))
    down, across = ratios[table, :, y], ratios[table, x]
    down[table, start, x] = across[table, start, y] = pivot = (
        np.minimum(ratios[table, x, y], 0) - _CROSS_DEPTHS[depth]
    )
    scale = (-pivot[:, :, None]) ** -0.5
    return (down * scale).mT, (-across * scale).mT


@lru_cache(8)
def _directions(n: int, m: int, k: int, seed: int, numbers: range) -> tuple[np.ndarray, np.ndarray]:
    """Centred and orthonormal scores (lines, k, starts): on the rows in odd starts, else on the columns.

    The columns' come from the cube of the noise, which singles out a few of them.
    """
    [draws] = noise(scramble(np.array([seed], np.uint64)), numbers, (n, k))
    odd = np.array(numbers) % 2
    on_rows, on_columns = (
        np.linalg.qr(each - each.mean(axis=1, keepdims=True))[0].transpose(1, 2, 0)
        for each in (draws, draws[:, :m] ** 3)
    )
    on_rows, on_columns = on_rows * odd, on_columns * (1 - odd)
    return np.ascontiguousarray(on_rows, np.float32), np.ascontiguousarray(on_columns, np.float32)


def _log_ratios(problems: Problems) -> np.ndarray:
    """The clipped PMI matrices. A zero cell counts as a tenth of the least positive one."""
    p, (rows, columns) = problems.p, problems.marginals
    least = p.min(axis=(1, 2), where=p > 0, initial=1, keepdims=True)
    ratios = np.log(np.maximum(p, least / 10)) - np.log(rows)[:, :, None] - np.log(columns)[:, None, :]
    return np.clip(ratios, _DEEPEST_RATIO, (p > 0) * -_DEEPEST_RATIO) * problems.kept


def _centred(cells: np.ndarray) -> np.ndarray:
    # Sums by `einsum`, since `mean` is slow along axes this short.
    cells -= np.einsum("txy->tx", cells)[:, :, None] / cells.shape[2]
    cells -= np.einsum("txy->ty", cells)[:, None, :] / cells.shape[1]
    return cells
