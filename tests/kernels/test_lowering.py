"""Our shorter IR must do what Python does."""

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.jit import subroutine

bounds = st.integers(-4, 4)


def walk(cells, flags, start, stop, step):
    total = 0.0
    for i in range(start, stop, step):
        for j in range(len(cells)):
            if flags[j]:
                total += 0.5 * total + cells[j, i] * cells.shape[1] + 2**j
        for j in range(1, 3):
            cells[-j, i] = i - 7 // j
            flags[i] = not flags[i]
    return total


compiled_walk = subroutine(walk)


@numba.njit
def compiled_call(cells, flags, start, stop, step):
    return compiled_walk(cells, flags, start, stop, step)


@given(bounds, bounds, st.sampled_from([-2, -1, 1, 3]), st.booleans())
def test_loops_and_indexing_match_the_interpreter(start, stop, step, strided):
    results = []
    for function in (walk, compiled_call):
        cells, flags = np.arange(120.0).reshape(10, 12), np.arange(10) % 3 == 0
        value = function(cells[::-1, ::2] if strided else cells, flags, start, stop, step)
        results.append((value, cells.tolist(), flags.tolist()))
    assert results[0] == results[1]
