"""Recognising a row or column of totals."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.messages import leave_out, shown, warn
from gslfast.tables.table import Table

# The first kind of word marks totals even where the sums are wrong; the second also names real categories.
TOTAL = re.compile(
    r"(?i)\W*((grand|rows?|col(umn)?s?|sub)[ _.-]?)?(tota(l[est]?|les|ux|al|is)|sums?|summ[ea]|somm[ea]|suma"
    r"|(ins)?gesamt(ergebnis|summe)?|razem|ogółem|celkem|yhteensä|toplam|итого|всего|合計|合计|总计|総計|합계)\W*"
)
_MAYBE_TOTAL = re.compile(
    r"(?i)\W*(all|alle|overall|n|tot|σ|∑|margin(al)?s?|ensemble|(.*\W)?(total|sum)(\W.*)?|)\W*"
)
_ODDS = 1e5  # against a line that adds up by chance, before it counts as totals without such a label


def find_totals(
    table: Table, choice: str | None, doubt: Callable[[str], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows and of the columns to keep. NaN is an empty cell. `doubt` hears of unclear cases."""
    values, labels = table.values, (table.rows, table.columns)
    keep = np.ones(values.shape[0], bool), np.ones(values.shape[1], bool)
    if choice == "keep":
        return keep
    sides = (values, values.T)
    with np.errstate(all="ignore"):
        unnamed = [_adds_up_beyond_chance(side) for side in sides]
        for axis, name in enumerate(("row", "column")):
            found = _named_totals(sides[axis], labels[axis], name, doubt if choice is None else None)
            if unnamed[axis] and not found:
                if all(unnamed) or choice == "drop":
                    found = [len(labels[axis]) - 1]
                else:
                    doubt(f"the last {name}, {shown(labels[axis][-1])}, is the sum of the others")
            for place in found:
                keep[axis][place] = False
                leave_out(
                    f"the {name} {shown(labels[axis][place])}",
                    None if choice else "{} holds totals and is left out",
                )
    return keep


def refuse(doubt: str) -> None:
    raise InputError(f"{doubt}; give totals='drop' to leave it out or totals='keep' to fit it")


def _named_totals(side: Any, labels: pd.Index, name: str, doubt: Callable[[str], None] | None) -> list[int]:
    """The rows of `side` that label and sums show to be totals; without `doubt`, the label is enough."""
    if isinstance(labels, pd.RangeIndex) or len(labels) < 2:
        return []
    last = len(labels) - 1
    found = []
    places = list(range(last + 1)) if last < 1000 else [0, last]  # in a vocabulary, "total" is just a word
    for place, label in zip(places, labels[places].tolist(), strict=True):
        if not isinstance(label, str) or len(label) > 60:
            continue
        sure = TOTAL.fullmatch(label)
        if not (sure or (place in (0, last) and _MAYBE_TOTAL.fullmatch(label))):
            continue
        if (sure or last > 1 or label == "All") and _adds_up(side, place, 5e-3 if sure else 1e-6):
            found.append(place)
        elif (sure and (place in (0, last) or _is_subtotal(side, place, label))) or (
            label == "All" and place == last
        ):
            if doubt is None:
                found.append(place)
            else:
                say = doubt if sure else lambda message: warn(f"{message}, so it is kept")
                say(
                    f"the {name} {shown(label)} is labelled as totals but is not the sum of the other {name}s"
                )
    return found


def _is_subtotal(side: Any, place: int, label: str) -> bool:
    return "sub" in label.lower() or _adds_up(side[: place + 1], place, 5e-3)


def _row(side: Any, place: int) -> np.ndarray:
    return side[place] if isinstance(side, np.ndarray) else side[[place]].toarray()[0]


def _adds_up(side: Any, place: int, tolerance: float) -> bool:
    row = _row(side, place)
    sums = side.sum(axis=0)
    if isinstance(side, np.ndarray) and np.isnan(sums).any():
        sums = np.nansum(side, axis=0)
    known = ~np.isnan(row)
    return bool(row[known].any() and np.allclose(sums[known], 2 * row[known], rtol=tolerance / 2, atol=0))


def _adds_up_beyond_chance(side: Any) -> bool:
    if side.shape[0] < 3 or not _adds_up(side, side.shape[0] - 1, 1e-9):
        return False
    first, last = (np.nan_to_num(_row(side, place)) for place in (0, side.shape[0] - 1))
    odds = np.where(last % 1 == 0, 1 + last, 100).prod()
    # In an outer product, such as that of (1, 2, 3), one coincidence makes the whole row add up.
    return odds >= _ODDS and not np.allclose(first / first.sum(), last / last.sum())
