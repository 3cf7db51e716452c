"""Recognise the rows and columns that hold totals, by their labels and by their sums."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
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

# The odds against chance, beside those of having tried many sets of lines, at which a match is a sum.
LEAST_LOG_ODDS = math.log(1e4)
_LEAST_LOG_ODDS_IF_EXACT = math.log(1e5)  # higher, since tables that are typed by hand have round numbers
_LEAST_LOG_ODDS_IF_SUSPECTED = math.log(30)
_SAMPLE_CELLS = 50_000
_MOST_LINES_FOR_SUBSETS = 100
_MOST_PARTS_TO_TRY_ALL = 10
_MOST_LINES_FOR_RUNS = 20_000
_MOST_EXCESS = 0.03  # of a total over its parts, which may lack a small class such as "not stated"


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
    line = _dense_line(lines, place)
    known = ~np.isnan(line)
    others = _known_sums(lines, 0)[known] - line[known]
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
    sums = _known_sums(lines, 1)
    largest = int(np.where(kept, 0, sums).argmax())
    multiple = np.round(sums[kept].sum() / sums[largest])
    if not 2 <= multiple < np.inf:
        return
    total = np.nan_to_num(_dense_line(lines, largest))
    if np.allclose(_known_sums(lines[kept], 0), multiple * total, rtol=1e-6, atol=0):
        raise InputError(
            f"the other {noun}s add up to {multiple:g} times the {noun} {shown(labels[largest])}, so they "
            f"count everything more than once; give skip_{noun}s all but one set of them"
        )


def find_sums(lines: Any, suspected: np.ndarray) -> dict[int, np.ndarray]:
    """Return the position of each row of `lines` that is a sum of other rows, with those rows' positions.

    `lines` is dense, with NaN for an unknown cell, or sparse. A sum must hold up to rounding and beyond
    chance; less evidence is asked for the rows that the mask `suspected` marks. No part is itself a sum.
    """
    if lines.shape[0] < 3:
        return {}
    if lines.shape[0] > _MOST_LINES_FOR_RUNS:
        return _grand_total_of_many(lines, suspected)
    sample = _heaviest_columns(lines, int(np.clip(_SAMPLE_CELLS // lines.shape[0], 8, 256)))
    unit = rounding_unit(sample)
    found: dict[int, np.ndarray] = {}
    remaining = np.flatnonzero(np.nan_to_num(sample).any(axis=1))
    # A sum of subtotals shows only once those are out of the way.
    while len(remaining) >= 3:
        new = _sums_among(sample[remaining], suspected[remaining], unit, found_some=bool(found))
        if not new:
            break
        found |= {int(remaining[place]): remaining[parts] for place, parts in new.items()}
        remaining = np.delete(remaining, list(new))
    return dict(sorted(found.items()))


def rounding_unit(values: np.ndarray) -> float:
    """Return the coarsest usual step, from 1,000 down to 0.001, of which all values are multiples."""
    finite = values[np.isfinite(values)]
    for unit in (1000, 100, 10, 5, 1, 0.1, 0.01, 0.001):
        steps = finite / unit
        if (np.abs(steps - steps.round()) < 1e-6).all():
            return unit
    return 1e-6 * float(np.abs(finite).max())


def _dense_line(lines: Any, place: int) -> np.ndarray:
    """Return one row of a dense or sparse matrix as an array."""
    return lines[place] if isinstance(lines, np.ndarray) else lines[[place]].toarray()[0]


def _known_sums(lines: Any, axis: int) -> np.ndarray:
    """Sum a dense or sparse matrix along an axis, leaving out NaN."""
    sums = lines.sum(axis=axis)
    if isinstance(lines, np.ndarray) and np.isnan(sums).any():
        return np.nansum(lines, axis=axis)
    return sums


def _heaviest_columns(lines: Any, count: int) -> np.ndarray:
    """Return the columns with the largest sums as a dense array. They say most about a sum."""
    if lines.shape[1] > count:
        lines = lines[:, np.argpartition(_known_sums(lines, 0), -count)[-count:]]
    return lines if isinstance(lines, np.ndarray) else lines.toarray()


def _grand_total_of_many(lines: Any, suspected: np.ndarray) -> dict[int, np.ndarray]:
    """Check only whether the largest row is the sum of all others, in a table too long for more."""
    sums = _known_sums(lines, 1)
    second, largest = np.argpartition(sums, -2)[-2:]
    if abs(2 * sums[largest] / sums.sum() - 1) > _MOST_EXCESS:
        return {}
    total = _dense_line(lines, largest)
    part = np.nan_to_num(_dense_line(lines, second))
    rest = _known_sums(lines, 0) - np.nan_to_num(total) - part
    if 0 in find_sums(np.array([total, part, rest]), np.array([suspected[largest], False, False])):
        return {int(largest): np.delete(np.arange(len(sums)), largest)}
    return {}


def _sums_among(lines: np.ndarray, suspected: np.ndarray, unit: float, found_some: bool) -> dict[int, Any]:
    """Return the sums that one kind of search finds, trying the cheapest kind first."""
    values = np.nan_to_num(lines)
    searches = (_all_others(values), _adjacent_runs(values, suspected, unit), _subsets(lines, unit))
    for search in searches:
        found: dict[int, np.ndarray] = {}
        for place, parts, log_choices in search:
            if _is_sum(lines, place, parts, unit, log_choices, suspected[place]):
                found[place] = parts
                if search is searches[-1]:  # the later subsets must not have this line for a part
                    break
        if found:
            return found
    return _subtotals_of_one_line(values) if found_some else {}


def _all_others(values: np.ndarray) -> Iterator[tuple[int, np.ndarray, float]]:
    """Propose the largest row as the sum of all others, with the log of the number of such proposals."""
    place = int(values.sum(axis=1).argmax())
    is_at_edge = place in (0, len(values) - 1)
    yield place, np.delete(np.arange(len(values)), place), 0.0 if is_at_edge else math.log(len(values))


def _adjacent_runs(
    values: np.ndarray, suspected: np.ndarray, unit: float
) -> Iterator[tuple[int, np.ndarray, float]]:
    """Propose each row that nearly equals the sum of the rows right after it, or right before it."""
    count = len(values)
    log_choices = 2 * math.log(count)
    for order in (np.arange(count), np.arange(count)[::-1]):
        ordered = values[order]
        running = ordered.cumsum(axis=0)
        running_totals = running.sum(axis=1)
        targets = running_totals + ordered.sum(axis=1)
        ends = np.searchsorted((running_totals[:-1] + running_totals[1:]) / 2, targets)  # the nearest
        lengths = ends - np.arange(count)
        errors = np.abs(running[ends] - running - ordered).max(axis=1)
        places = np.flatnonzero(
            (lengths >= 2) & ((errors <= _rounding_error(unit, lengths)) | suspected[order])
        )
        widths = 2 * errors[places, None] + min(unit, 1)
        most_log_odds = np.log(np.maximum(ordered[places] / widths, 1)).sum(axis=1)
        for place in places[(most_log_odds > LEAST_LOG_ODDS + log_choices) | suspected[order[places]]]:
            yield int(order[place]), np.sort(order[place + 1 : ends[place] + 1]), log_choices


def _subsets(lines: np.ndarray, unit: float) -> Iterator[tuple[int, np.ndarray, float]]:
    """Propose, from the smallest row up, the set of smaller rows whose sum comes closest to it."""
    values = lines[:, ~np.isnan(lines).any(axis=0)]
    if len(values) > _MOST_LINES_FOR_SUBSETS or not values.size:
        return
    is_within = (values[None] <= values[:, None] + unit).all(axis=2)
    np.fill_diagonal(is_within, False)
    could_add_up = (is_within @ values >= values - _rounding_error(unit, len(values))).all(axis=1)
    for place in np.argsort(values.sum(axis=1)):
        if not could_add_up[place]:
            continue
        smaller = np.flatnonzero(is_within[place])
        parts = smaller[_closest_subset(values[smaller], values[place])]
        if len(parts) >= 2:
            yield int(place), parts, math.log(len(values)) + len(smaller) * math.log(2)


def _closest_subset(parts: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Mark the parts whose sum is closest to the total, or none if they are too many for so few cells."""
    count, cell_count = parts.shape
    if count <= cell_count:
        return np.linalg.lstsq(parts.T, total)[0] > 0.5
    if count > _MOST_PARTS_TO_TRY_ALL:
        return np.zeros(count, bool)
    subsets = np.arange(2**count)[:, None] >> np.arange(count) & 1
    return subsets[np.abs(subsets @ parts - total).sum(axis=1).argmin()] == 1


def _subtotals_of_one_line(values: np.ndarray) -> dict[int, np.ndarray]:
    """Return each row that copies the next. Beside other subtotals, it is that of a group of one."""
    are_copies = (values[:-1] == values[1:]).all(axis=1)
    log_odds = np.log(np.maximum(values[:-1], 1)).sum(axis=1)
    places = np.flatnonzero(are_copies & (log_odds > LEAST_LOG_ODDS + math.log(len(values))))
    return {int(place): np.array([place + 1]) for place in places}


def _rounding_error(unit: float, part_count: Any) -> Any:
    """Bound a total's distance from its parts' sum, if each is rounded to `unit` or slightly perturbed."""
    return 5 * unit * np.sqrt(part_count + 1)


def _is_sum(
    lines: np.ndarray, place: int, parts: np.ndarray, unit: float, log_choices: float, is_suspected: bool
) -> bool:
    """Say whether a row matches the sum of some others more closely than chance would have it."""
    total, part_values = _comparable_cells(lines[place], lines[parts])
    excess = total - part_values.sum(axis=0)
    is_grand_total = len(parts) == len(lines) - 1
    allowed = np.full(len(total), _rounding_error(unit, len(parts)))
    if is_grand_total or is_suspected:
        allowed += np.where(excess > 0, _MOST_EXCESS * total, 0)
    if not total.any() or (np.abs(excess) > allowed).any():
        return False

    # What chance would give is judged by how well the largest part alone, scaled up, predicts the total.
    step = min(unit, 1)
    largest = part_values[part_values.sum(axis=1).argmax()]
    if not largest.any():
        return False
    scale = np.sqrt(np.maximum(total, step))
    misfit = np.sqrt(np.mean(((total - largest * total.sum() / largest.sum()) / scale) ** 2))
    if np.abs(excess).max() < 1e-3 * step:
        if misfit < 1e-9 * scale.max():  # in an outer product, such as of (1, 2, 3), one match makes them all
            return is_suspected
        odds = total / max(1, unit / 10) if step == 1 else np.minimum(total / step, 100)
        least = _LEAST_LOG_ODDS_IF_SUSPECTED if is_suspected else _LEAST_LOG_ODDS_IF_EXACT + log_choices
    else:
        width = 2 * allowed * np.max(np.abs(excess) / allowed) + unit
        odds = np.minimum(total, math.sqrt(2 * math.pi) * misfit * scale) / width
        least = LEAST_LOG_ODDS if is_suspected else LEAST_LOG_ODDS + log_choices
    return bool(np.log(np.maximum(odds, 1)).sum() >= least)


def _comparable_cells(total: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the columns in which a total can be compared with its parts, and put 0 for an unknown part."""
    is_unknown = np.isnan(parts)
    parts = np.nan_to_num(parts)
    comparable = ~np.isnan(total) & ~is_unknown.all(axis=0)
    # An office suppresses a few cells, and there the total is more than the parts that are shown.
    has_suppressed_part = comparable & is_unknown.any(axis=0) & (total > parts.sum(axis=0))
    if 2 * has_suppressed_part.sum() <= comparable.sum():
        comparable &= ~has_suppressed_part
    return total[comparable], parts[:, comparable]
