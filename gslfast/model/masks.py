"""Convert the option `exclude` to a mask or to a list of cells."""

from typing import Any

import numpy as np

from gslfast.common.errors import InputError


def exclusion_mask(exclude: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """Return the option `exclude` as a dense boolean array with one of these shapes."""
    n, m = shapes[0][-2:]
    if exclude is None:
        return np.zeros((n, m), bool)
    if isinstance(exclude, str):
        return np.eye(n, dtype=bool)
    try:
        mask = exclude.toarray() if hasattr(exclude, "toarray") else np.asarray(exclude)
    except ValueError:
        raise InputError("the rows of the mask for exclude differ in length") from None
    _check_mask(mask, mask.shape, shapes)
    return mask.astype(bool, copy=False)


def excluded_cells(exclude: Any, shape: tuple[int, int]) -> np.ndarray:
    """Return the option `exclude` as (cells, 2) row and column numbers, without making a mask dense."""
    if exclude is None:
        return np.zeros((0, 2), int)
    if isinstance(exclude, str):
        return np.column_stack(np.diag_indices(shape[0]))
    if hasattr(exclude, "tocoo"):
        _check_mask(exclude.tocoo().data, exclude.shape, (shape,))
        return np.column_stack(exclude.nonzero())
    return np.argwhere(exclusion_mask(exclude, shape))


def kept_mask(excluded: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask that is false in the `excluded` cells (cells, 2) of a table, or of each of a stack."""
    kept = np.ones(shape, bool)
    kept[..., excluded[:, 0], excluded[:, 1]] = False
    return kept


def sparse_mask(cells: np.ndarray, shape: tuple[int, int]) -> Any:
    """Return a CSR array that is true in these cells (cells, 2), or None if there are none."""
    if not len(cells):
        return None
    from scipy.sparse import csr_array  # slow to import, and most tables exclude nothing

    return csr_array((np.ones(len(cells), bool), tuple(cells.T)), shape=shape)


def _check_mask(values: np.ndarray, shape: tuple[int, ...], allowed: tuple[tuple[int, ...], ...]) -> None:
    """Refuse an `exclude` mask whose shape is not allowed, or whose values are not all true or false."""
    if shape not in allowed:
        raise InputError(f"the mask for exclude has shape {shape}, but the table has {allowed[0]}")
    if values.dtype != bool and not np.isin(values, (0, 1)).all():
        raise InputError("the mask for exclude must hold only true and false")
