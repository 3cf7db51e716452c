"""Where descents begin.

Start 0 is correspondence analysis. The others project the table's log ratios on random directions: they miss
the best optimum several times less often than plain random scores, since log ratios show the tiny cells that
make the hard cases.
"""

import numpy as np

from gslfast.kernels.small.projection import project
from gslfast.kernels.small.svd import thin_svd
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.solvers.noise import noise

_DEEPEST_RATIO = -12.0  # a lower one puts other cells of a start far too high
_RATIOS_OF_ZEROS = (-12.0, -24.0, -40.0)


def numbered_starts(problems: Problems, k: int, seeds: np.ndarray, numbers: range) -> Parameters:
    """These starts of each tall table, with axes (tables, starts)."""
    p = problems.p
    (tables, n, m), count = p.shape, len(numbers)
    rows, columns = p.sum(axis=2), p.sum(axis=1)
    a, b = np.log(rows)[:, None].repeat(count, axis=1), np.log(columns)[:, None].repeat(count, axis=1)
    f, g = np.empty((tables, count, n, k)), np.empty((tables, count, m, k))
    if numbers.stop > 1:
        project(_log_ratios(problems, rows, columns), noise(seeds, numbers, (n, k)), numbers.start, f, g)
    if 0 in numbers:
        # The descent's first row step finds the f that goes with this g.
        f[:, 0], g[:, 0] = 0, _correspondence_scores(problems, rows, columns)[:, :, :k]
    return Parameters(a, b, f, g)


def _log_ratios(problems: Problems, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The clipped and centred PMI matrices, (kinds, tables, n, m).

    A zero cell may be a rare event, or lead to a fit at infinity whose basin lies far out. So the first kind
    counts it as a tenth of the least positive cell, and the others as ever smaller.
    """
    p = problems.p
    least = p.min(axis=(1, 2), where=p > 0, initial=1, keepdims=True)
    ratios = np.log(np.where(p > 0, p, least / 10)) - np.log(rows)[:, :, None] - np.log(columns)[:, None, :]
    ratios = np.clip(ratios, _DEEPEST_RATIO, np.where(p > 0, -_DEEPEST_RATIO, 0))
    kinds = np.empty((1 if p.all() else 1 + len(_RATIOS_OF_ZEROS), *p.shape))
    kinds[:] = ratios * problems.kept
    for kind, ratio in zip(kinds[1:], _RATIOS_OF_ZEROS, strict=False):
        kind[(p == 0) & problems.kept] = ratio
    # Sums by `einsum`, since `mean` is slow along axes this short.
    kinds -= np.einsum("ktxy->ktx", kinds)[:, :, :, None] / p.shape[2]
    kinds -= np.einsum("ktxy->kty", kinds)[:, :, None, :] / p.shape[1]
    return kinds


def _correspondence_scores(problems: Problems, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    scale = np.sqrt(rows)[:, :, None] * np.sqrt(columns)[:, None, :]
    _, right = thin_svd((problems.p / scale - scale) * problems.kept)
    return right / np.sqrt(columns)[:, :, None]
