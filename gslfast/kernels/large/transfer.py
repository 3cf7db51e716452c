"""Into and out of a pass. Other threads wait meanwhile, so each is one loop and not several NumPy calls."""

import numpy as np

from gslfast.kernels.jit import kernel
from gslfast.kernels.large import BLOCK
from gslfast.kernels.large.sweep import FEATURES, INTERCEPT

_ABSENT = -1e30  # the intercept of padding, where Q is then 0


@kernel
def load(x: np.ndarray, mass: np.ndarray, lines: np.ndarray) -> float:
    """Round the parameters into `lines`. Gives Σ mass · rounded intercept, so that rounding cancels."""
    total = 0.0
    for block in range(len(x)):
        part = 0.0
        for line in range(BLOCK):
            lines[block, INTERCEPT, line] = x[block, 0, line] if mass[block, 0, line] > 0 else _ABSENT
            part += mass[block, 0, line] * lines[block, INTERCEPT, line]
        total += part
        for score in range(1, x.shape[1]):
            for line in range(BLOCK):
                lines[block, FEATURES + score, line] = x[block, score, line]
    return total


@kernel
def collect(column_sums: np.ndarray, row_sums: np.ndarray, out: np.ndarray) -> None:
    """Add up the panels' sums in `out`, and clear the columns' for the next pass."""
    split = len(out) - row_sums.shape[1]
    for block in range(split):
        sums = column_sums[block % len(column_sums), block // len(column_sums)]
        for feature in range(out.shape[1]):
            for line in range(BLOCK):
                out[block, feature, line] = sums[feature, line]
                sums[feature, line] = 0
    rows = out[split:]
    for block in range(len(rows)):
        rows[block] = 0
        for panel in range(len(row_sums)):
            for feature in range(out.shape[1]):
                for line in range(BLOCK):
                    rows[block, feature, line] += row_sums[panel, block, feature, line]
