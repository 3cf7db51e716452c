"""Choose between a kernel that is compiled for one k and the one that serves every k.

Both give the same bits. The first is faster on many tables, but takes seconds to compile.
"""

import numpy as np

from gslfast.model.sizing import iteration_cost

_WORTH_COMPILING = 1e6  # operations in one Newton iteration on every table: about sixty 8×6 tables at k = 3
_ks_in_use: set[int] = set()  # the last few tables of a long search keep the kernels that it began with


def kernel_width(shape: tuple[int, ...], k: int, largest_fixed_k: int) -> tuple[int, ...] | np.ndarray:
    """Return a sequence of length k + 1, by which a kernel knows k, for a stack (tables, n, m).

    A tuple's length is part of its type, so it selects a kernel for this k alone. An array's is not.
    """
    tables, n, m = shape
    if tables * iteration_cost(n, m, k) >= _WORTH_COMPILING:
        _ks_in_use.add(k)
    if k in _ks_in_use and 1 <= k <= largest_fixed_k:
        return (0,) * (k + 1)
    return np.zeros(k + 1)
