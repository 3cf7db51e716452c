"""Recognise the rows and columns that hold totals, by their labels and by their sums."""

import re
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.layouts.sums import dense_line, find_sums, known_sums
from gslfast.tables.messages import leave_out, named, shown, warn
from gslfast.tables.table import Table

# These words mark totals even where the sums are wrong, or are too few to tell from chance.
TOTAL = re.compile(
    r"(?i)\W*((grand|rows?|col(umn)?s?|sub)[ _.-]?)?(tota(l[est]?|les|ux|al|is)|sums?|summ[ea]|somm[ea]|suma"
    r"|(ins)?gesamt(ergebnis|summe)?|razem|ogółem|celkem|yhteensä|toplam|итого|всего|合計|合计|总计|総計|합계)\W*"
)
# These also name real categories, so they count only where the sums are right.
_MAYBE_TOTAL = re.compile(r"(?i)\W*(all|n|(.*\W)?(total|sum)(\W.*)?|)\W*")
_HINTS_AT_TOTAL = re.compile(r"(?i)total|(?<![a-z])(all|overall|sum)(?![a-z])")
_LONGEST_LABELLED = 1000  # among more labels, which are a vocabulary, "total" is just a word


def find_totals(
    table: Table, choice: str | None, only_warn_of_labels: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows and columns that are not totals. NaN in the table is an empty cell.

    `choice` is the option `totals`. Without it, a line that is a sum of others is left out if its label says
    so, and is otherwise refused. So is a line that is labelled as totals and is no sum, unless
    `only_warn_of_labels`.
    """
    keep = np.ones(table.shape[0], bool), np.ones(table.shape[1], bool)
    if choice == "keep":
        return keep
    advice = "give totals='drop' to leave out all totals or totals='keep' to fit them"
    sides = (("row", table.values, table.rows), ("column", table.values.T, table.columns))
    with np.errstate(all="ignore"):
        sums = [find_sums(lines, hints_at_total(labels)) for _, lines, labels in sides]
        # A last row and a last column that both add up are the margins, whatever their labels.
        has_margins = all(list(found) == [size - 1] for found, size in zip(sums, table.shape, strict=True))
        for (noun, lines, labels), found, kept in zip(sides, sums, keep, strict=True):
            labelled, mislabelled = _labelled_totals(lines, labels)
            unlabelled = {place: parts for place, parts in found.items() if place not in labelled}
            if choice == "drop":
                places = {*labelled, *mislabelled, *found}
            elif unlabelled and not has_margins:
                raise InputError(f"{_describe_sums(noun, labels, unlabelled)}; {advice}")
            else:
                places = {*labelled, *found}
            for label in labels[sorted(set(mislabelled) - places)]:
                doubt = (
                    f"the {noun} {shown(label)} is labelled as totals but is not the sum of the other {noun}s"
                )
                if not only_warn_of_labels and TOTAL.fullmatch(label):
                    raise InputError(f"{doubt}; {advice}")
                warn(f"{doubt}, so it is kept")
            kept[list(places)] = False
            _check_counted_once(noun, lines, labels, kept)
            if places:
                verb = "holds totals and is" if len(places) == 1 else "hold totals and are"
                leave_out(named(noun, labels[~kept]), None if choice else f"{{}} {verb} left out")
    return keep


def hints_at_total(labels: pd.Index) -> np.ndarray:
    """Mark the labels that may stand for a total or a subtotal, such as "North total" or "All ages"."""
    if len(labels) > _LONGEST_LABELLED:
        return np.zeros(len(labels), bool)
    texts = map(str, labels.tolist())
    return np.array([bool(_HINTS_AT_TOTAL.search(text) or TOTAL.fullmatch(text)) for text in texts], bool)


def _labelled_totals(lines: Any, labels: pd.Index) -> tuple[list[int], list[int]]:
    """Return the positions of the rows that are labelled as totals and add up, and of those that do not."""
    labelled: list[int] = []
    mislabelled: list[int] = []
    if isinstance(labels, pd.RangeIndex) or len(labels) < 2:
        return labelled, mislabelled
    last = len(labels) - 1
    is_short = len(labels) <= _LONGEST_LABELLED
    for place, label in enumerate(labels.tolist()) if is_short else [(0, labels[0]), (last, labels[last])]:
        if not isinstance(label, str) or len(label) > 60:
            continue
        is_at_edge = place in (0, last)
        if TOTAL.fullmatch(label):
            if _adds_up(lines, place, tolerance=5e-3):
                labelled.append(place)
            elif is_at_edge or "sub" in label.lower():
                mislabelled.append(place)
        elif is_at_edge and _MAYBE_TOTAL.fullmatch(label):
            if (last > 1 or label == "All") and _adds_up(lines, place, tolerance=1e-6):
                labelled.append(place)
            elif label == "All" and place == last:  # where pandas puts its margins
                mislabelled.append(place)
    return labelled, mislabelled


def _adds_up(lines: Any, place: int, tolerance: float) -> bool:
    """Say whether a row is the sum of all the others in its known cells, within a relative tolerance."""
    line = dense_line(lines, place)
    known = ~np.isnan(line)
    others = known_sums(lines, 0)[known] - line[known]
    return bool(line[known].any() and np.allclose(others, line[known], rtol=tolerance, atol=0))


def _describe_sums(noun: str, labels: pd.Index, sums: dict[int, np.ndarray]) -> str:
    """Say which rows or columns are sums, and what the parts of the first are."""
    place, parts = next(iter(sums.items()))
    of_what = f"the other {noun}s" if len(parts) == len(labels) - 1 else some_of(labels[parts], 4)
    description = f"the {noun} {shown(labels[place])} is the sum of {of_what}"
    if len(sums) > 1:
        description += f", and there are more such sums: {some_of(labels[list(sums)[1:]])}"
    return description


def _check_counted_once(noun: str, lines: Any, labels: pd.Index, kept: np.ndarray) -> None:
    """Refuse rows that add up to a multiple of a total, as those by sex and those by age do together."""
    if kept.all() or not kept.any():
        return
    sums = known_sums(lines, 1)
    largest = int(np.where(kept, 0, sums).argmax())
    multiple = np.round(sums[kept].sum() / sums[largest])
    if not 2 <= multiple < np.inf:
        return
    total = np.nan_to_num(dense_line(lines, largest))
    if np.allclose(known_sums(lines[kept], 0), multiple * total, rtol=1e-6, atol=0):
        raise InputError(
            f"the other {noun}s add up to {multiple:g} times the {noun} {shown(labels[largest])}, so they "
            f"count everything more than once; give skip_{noun}s all but one set of them"
        )
