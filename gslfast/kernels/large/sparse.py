"""Products of a CSR matrix with dense ones of (lines, vectors, lanes), several times faster than SciPy's."""

import numpy as np

from gslfast.kernels.jit import kernel
from gslfast.kernels.lanes import vectors


@kernel
def multiply(matrix: tuple, right: np.ndarray, out: np.ndarray) -> None:
    """Add (indptr, indices, data) times `right` to `out`."""
    indptr, indices, data = matrix
    source, target = vectors(right), vectors(out)
    for row in range(len(target)):
        for v in range(target.shape[1]):
            total = target[row, v]
            for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total += data[cell] * source[np.uint64(indices[cell]), v]
            target[row, v] = total


@kernel
def multiply_transposed(matrix: tuple, right: np.ndarray, out: np.ndarray) -> None:
    """Add the transpose of (indptr, indices, data) times `right` to `out`."""
    indptr, indices, data = matrix
    source, target = vectors(right), vectors(out)
    for row in range(len(source)):
        for v in range(source.shape[1]):
            line = source[row, v]
            for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                target[np.uint64(indices[cell]), v] += data[cell] * line
