"""Refuse to add up the lines of a long file that are in different units, or are a total and its parts."""

import re
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import EMPTY, Grid
from gslfast.tables.layouts.totals import LEAST_LOG_ODDS, find_sums, hints_at_total, rounding_unit
from gslfast.tables.messages import shown
from gslfast.tables.options import ReadOptions

# The numbers cannot show that persons and households are different units, but such a header does.
_UNIT_NAME = re.compile(r"(?i)(units?|uom|measures?|statistics?)([ _:].*)?")
_DERIVED_UNIT = re.compile(r"(?i)%|\bper|rate")  # only to choose the example in the advice
_SAMPLE_LINES = 5_000
_MOST_LEVELS = 1000
_MOST_UNITS = 12
_MOST_CELLS = 1000


@dataclass(frozen=True)
class _Breakdown:
    """Hold the counts of a long file by the levels of one further column, in cells that can be compared."""

    levels: pd.Index
    counts: np.ndarray  # (levels, cells), with NaN where a level has no line
    row_groups: np.ndarray  # for each cell, a number that it shares with the others of its row
    column_groups: np.ndarray


def check_pooling(whole: Grid, lines: Grid, has_header: bool, options: ReadOptions) -> None:
    """Refuse a long file if the levels of a column that is not used must not be added up.

    `lines` are the lines of data, with the row, the column and the count; `whole` has all the file's columns.
    """
    others = np.flatnonzero(~np.isin(whole.column_numbers, lines.column_numbers))
    if not len(others):
        return
    if has_header:
        check_one_unit(whole, others.tolist(), options)
    lines = _sample(lines)
    sample = whole.part(np.searchsorted(whole.line_numbers, lines.line_numbers))
    counts = _likely_counts(lines, options)
    names = whole.line(0) if has_header else [""] * whole.width
    level_counts = {int(column): len(np.unique(sample.codes[:, column])) for column in others}
    # A column with a value for nearly each line is a further measurement or an id, not a variable.
    most_levels = min(_MOST_LEVELS, max(3, sample.height // 2))
    variables = [column for column, count in level_counts.items() if 1 < count <= most_levels]
    for column in variables:
        name = names[column] or str(whole.column_numbers[column])
        is_chosen = _is_in_where(whole, column, options)
        # The other variables are added up first, and then held fixed, since a file may have margins alone.
        crossed = [other for other in variables if _are_crossed(sample, column, other)]
        for fixed in [[], crossed] if crossed else [[]]:
            breakdown = _breakdown(sample, lines, counts, column, fixed)
            if len(breakdown.levels) < 2:
                continue
            if not is_chosen and _differ_in_unit(breakdown):
                raise _units_error(name, _most_count_like_first(breakdown), options)
            if options.totals != "keep":
                _check_no_total(name, breakdown, options)


def check_one_unit(grid: Grid, columns: list[int], options: ReadOptions) -> None:
    """Refuse a grid if one of these columns is named as offices name the unit, and has several values."""
    for column in columns:
        name = grid.text(0, column)
        if _UNIT_NAME.fullmatch(name) and not _is_in_where(grid, column, options):
            codes = pd.unique(grid.codes[1:, column])
            units = grid.words.spell(codes[codes != EMPTY])
            if len(units) > 1:
                raise _units_error(name, units, options)


def _is_in_where(grid: Grid, column: int, options: ReadOptions) -> bool:
    """Say whether `where` names a column, by its header or its number."""
    return any(key in (grid.text(0, column), str(grid.column_numbers[column])) for key in options.where or ())


def _units_error(name: str, levels: list[str], options: ReadOptions) -> InputError:
    """Build the refusal of lines in several units, whose advice picks the first level that is no rate."""
    example = min(levels, key=lambda level: bool(_DERIVED_UNIT.search(level)))
    return InputError(
        f"the lines are in different units, by their {shown(name)} ({some_of(levels)}); keep those that are "
        f"counts, as with {_where(options, name, example)}, or list several values there if they belong "
        "together"
    )


def _where(options: ReadOptions, name: str, wanted: str | list[str]) -> str:
    """Write the option `where` with the user's conditions and one more."""
    given = (options.where or {}).items()
    conditions = {column: values[0] if len(values) == 1 else list(values) for column, values in given}
    return f"where={conditions | {name: wanted}}"


def _sample(lines: Grid) -> Grid:
    """Return all lines of a small file, and of a large one all the lines of some rows and columns."""
    for axis in (0, 1):
        step = lines.height // _SAMPLE_LINES
        if step > 1:
            labels = lines.codes[:, axis]
            is_sampled = np.zeros(len(lines.words.texts), bool)
            is_sampled[pd.unique(labels[::step])[::step]] = True
            lines = lines.part(np.flatnonzero(is_sampled.take(labels)))
    return lines


def _likely_counts(lines: Grid, options: ReadOptions) -> np.ndarray:
    """Read the counts with NaN for any text, since the lines that `where` should remove often hold some."""
    codes = lines.codes[:, 2]
    marks = options.decimal or (",." if options.delimiter == ";" else ".,")
    readings = [lines.words.numbers[mark][codes] for mark in marks]
    counts = max(readings, key=lambda numbers: np.isfinite(numbers).sum())
    return np.where(np.isfinite(counts), counts, np.nan)


def _are_crossed(sample: Grid, first: int, second: int) -> bool:
    """Say whether neither of two columns follows from the other, as a label follows from its code."""
    pair_count = _combined(sample.codes[:, first], sample.codes[:, second]).max() + 1
    return pair_count > max(sample.count_distinct(first), sample.count_distinct(second))


def _breakdown(sample: Grid, lines: Grid, counts: np.ndarray, column: int, fixed: list[int]) -> _Breakdown:
    """Tabulate the counts by the levels of `column`, for each row, column and value of the `fixed` ones."""
    usable = ~np.isnan(counts) & (sample.codes[:, column] != EMPTY)
    rows, columns = lines.codes[usable, :2].T
    others = _combined(np.zeros_like(rows), *sample.codes[usable][:, fixed].T)
    cells = _combined(others, rows, columns)
    levels, level_codes = pd.factorize(sample.codes[usable, column])
    # The cells with most lines say most.
    chosen = np.argsort(-np.bincount(cells), kind="stable")[:_MOST_CELLS]
    places = pd.Index(chosen).get_indexer(cells)
    kept = places >= 0
    table = np.full((len(level_codes), len(chosen)), np.nan)
    table[levels[kept], places[kept]] = 0
    np.add.at(table, (levels[kept], places[kept]), counts[usable][kept])
    first_lines = np.unique(cells, return_index=True)[1][chosen]
    groups = (_combined(others, labels)[first_lines] for labels in (rows, columns))
    return _Breakdown(pd.Index(sample.words.spell(level_codes)), table, *groups)


def _combined(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of several columns of codes, from 0."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        numbers = pd.factorize(numbers << 32 | codes)[0]
    return numbers


def _share_of_fractions(breakdown: _Breakdown) -> np.ndarray:
    """Return, for each level, the share of its non-zero cells that are not whole numbers."""
    counts = np.nan_to_num(breakdown.counts)
    return (np.abs(counts - counts.round()) > 1e-6).sum(axis=1) / np.maximum((counts != 0).sum(axis=1), 1)


def _most_count_like_first(breakdown: _Breakdown) -> list[str]:
    """List the levels with those of whole numbers first, and among them the largest first."""
    order = np.lexsort([-np.nansum(breakdown.counts, axis=1), _share_of_fractions(breakdown) > 0])
    return breakdown.levels[order].tolist()


def _differ_in_unit(breakdown: _Breakdown) -> bool:
    """Say whether one level has whole numbers and another fractions, or one is a rescaling of another."""
    if len(breakdown.levels) > _MOST_UNITS:
        return False
    fractions = _share_of_fractions(breakdown)
    for first, second in permutations(range(len(breakdown.levels)), 2):
        larger, smaller = breakdown.counts[[first, second]]
        shared = (larger > 0) & (smaller >= 0)
        if shared.sum() < 4:
            continue
        if fractions[first] == 0 and fractions[second] > 0.5:
            return True
        larger, smaller = larger[shared], smaller[shared]
        if smaller.sum() > larger.sum():
            continue
        if _is_proportional(larger, smaller, np.zeros(len(larger), int)):
            # Halves of the same counts may be added up, but not thousands or percentages.
            if smaller.sum() < larger.sum() / 50 or abs(smaller.sum() - 100) < 1:
                return True
        elif any(
            _is_proportional(larger, smaller, groups[shared])
            for groups in (breakdown.row_groups, breakdown.column_groups)
        ):
            return True
    return False


def _is_proportional(larger: np.ndarray, smaller: np.ndarray, groups: np.ndarray) -> bool:
    """Say whether, within each group, `smaller` is a rounded multiple of `larger`, as a rate is of a count.

    Counts of their own would stray from that by about their square root.
    """
    unit = min(rounding_unit(smaller), 1)
    if not smaller.any():
        return False
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ratios = np.bincount(groups, smaller) / np.bincount(groups, larger)
    if np.abs(smaller - ratios[groups] * larger).max() > unit:
        return False
    odds = np.maximum(np.sqrt(2 * np.pi * smaller / unit) / 2, 1)
    free_share = 1 - 1 / sizes[groups]  # each group's ratio was fitted to it
    return bool(free_share @ np.log(odds) >= LEAST_LOG_ODDS)


def _check_no_total(name: str, breakdown: _Breakdown, options: ReadOptions) -> None:
    """Refuse a level that is the sum of others, or that is labelled as a total and is nowhere smaller."""
    levels, counts = breakdown.levels, breakdown.counts
    suspected = hints_at_total(levels)
    sums = find_sums(counts, suspected)
    parts = levels.delete(list(sums))
    largest = int(np.nansum(counts, axis=1).argmax())
    others = np.delete(counts, largest, axis=0)
    tops_all = (counts[largest] > others).any() and not (counts[largest] < others).any()
    wanted: str | list[str]
    if (suspected[largest] and tops_all) or len(sums.get(largest, ())) == len(parts):
        totals = levels[sorted({largest, *sums})]
        wanted = levels[largest]
    elif sums:
        totals = levels[list(sums)]
        wanted = parts.tolist()
    else:
        return
    raise InputError(
        f"the lines hold a total ({some_of(totals)}) beside its parts, by their {shown(name)}; count "
        f"everything once, as with {_where(options, name, wanted)}, or give totals='keep' to add up all lines"
    )
