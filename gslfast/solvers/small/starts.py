"""Where descents begin.

Start 0 is correspondence analysis. The others project the table's log ratios on random directions: they miss
the best optimum several times less often than plain random scores, since log ratios show the tiny cells that
make the hard cases.
"""

from functools import lru_cache

import numpy as np

from gslfast.kernels.small.svd import thin_svd
from gslfast.model.problems import Problems
from gslfast.solvers.noise import noise, scramble

_DEEPEST_RATIO = -12.0  # a lower one puts other cells of a start far too high
# A zero cell may be a rare event, or lead to a fit at infinity whose basin lies far out.
_DEPTHS_OF_ZEROS = np.array([0, -8, -20, -36], np.float32)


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

    f, g = projections(_log_ratios(problems))
    if len(sparse := np.flatnonzero(problems.has_zeros)):
        depths = _DEPTHS_OF_ZEROS[np.array(numbers) // 2 % len(_DEPTHS_OF_ZEROS)]
        zeros = (problems.p[sparse] == 0) & problems.kept[sparse]
        for scores, deeper in zip((f, g), projections(zeros), strict=True):
            scores[sparse] += depths * deeper
    f += on_rows
    g += on_columns
    return f, g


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
    return np.ascontiguousarray(on_rows * odd, np.float32), np.ascontiguousarray(
        on_columns * (1 - odd), np.float32
    )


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
