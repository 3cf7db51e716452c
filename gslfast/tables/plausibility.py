"""Warnings for a wide table whose cells are all numbers, and yet perhaps not all counts."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.tables.messages import listed, shown

_MOST_LINES = 200  # a larger table was written by a program, which adds no such lines
_LEAST_LINES = 4  # in fewer, each pattern arises by chance
_CODE_NAME = re.compile(r"(?i)(.*[ _.])?(code|id|index|no\.?|nr\.?|number|rank|#)")
_REMEDY = "if so, leave it out of the file"


def doubts(values: np.ndarray, rows: pd.Index, columns: pd.Index) -> Iterator[str]:
    if max(values.shape) > _MOST_LINES:
        return
    sides = (("row", values, rows, columns), ("column", values.T, columns, rows))
    for noun, side, _, across in sides:
        for cells in (side, side[:, :-1]):
            if _are_percentages(cells):
                but = "" if cells is side else f", apart from {shown(across[-1])}"
                yield (
                    f"each {noun} adds up to 100{but}; if these are percentages, turn them back into counts, "
                    "or the deviance, p-values and standard errors will be wrong"
                )
                return
    for noun, side, own, across in sides:
        if len(side) >= _LEAST_LINES and not isinstance(own, pd.RangeIndex):
            yield from _odd_lines(noun, side, own, across)


def _are_percentages(rows: np.ndarray) -> bool:
    if min(rows.shape) < 2:
        return False
    is_whole = not (rows % 1).any()
    rounding = min((0.5 if is_whole else 0.05) * rows.shape[1], 3)
    return bool((np.abs(rows.sum(axis=1) - 100) <= rounding).all()) and (
        len(rows) >= _LEAST_LINES or not is_whole
    )


def _odd_lines(noun: str, side: np.ndarray, own: pd.Index, across: pd.Index) -> Iterator[str]:
    numbering = (np.diff(side, axis=1) == 1).all(axis=1) & own.str.fullmatch(_CODE_NAME)
    fractional = (side % 1 > 0).mean(axis=1)
    extra = own.difference(across, sort=False)
    if side.shape[1] >= _LEAST_LINES and numbering.any():
        yield f"the {noun} {listed(own[numbering])} looks like a numbering, not counts; {_REMEDY}"
    elif np.count_nonzero(fractional) == 1 and fractional.max() > 0.5:
        label = shown(own[fractional.argmax()])
        yield f"only the {noun} {label} has fractions, so it may not hold counts; {_REMEDY}"
    elif (
        len(extra) == 1 and len(across) >= _LEAST_LINES and across.isin(own).all() and not extra[0].isdigit()
    ):
        yield (
            f"rows and columns have the same labels but for the {noun} {shown(extra[0])}, which may be a "
            f"subtotal or no category at all; {_REMEDY}"
        )
