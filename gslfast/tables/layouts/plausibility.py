"""Warn of the rows and columns of a wide table that hold numbers, and yet perhaps no counts."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from gslfast.tables.formats.grid import Grid
from gslfast.tables.messages import named, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table

_MOST_ROWS = 200  # a longer table was written by a program, which adds no rows of its own
_LEAST_LINES = 4  # in fewer, most patterns arise by chance
_MEASUREMENT_NAME = re.compile(
    r"(?i)(.*[ _.])?(code|id|index|no\.|nr\.?|(?<!/ )number|rank|#|year|date|age|wave|batch|length|start|end"
    r"|lat(itude)?|lon(gitude)?|easting|northing|depth|elev(ation)?|altitude|area|temp(erature)?|ph|salinity"
    r"|weight|mean|average|median|sd|std|(?<=/ )se|moe|pct|percent(age)?|%|p-?value|padj)"
    r"([ _.][(\[].*|_[a-z]{1,2})?"
)
_NOT_ALL_DIGITS = re.compile(r".*\D.*")


class _Sign(NamedTuple):
    """Describe a sign that some rows, or columns, are no counts."""

    found: np.ndarray  # a mask of them
    of_one: str  # the wording for one of them, with {} for its name
    of_several: str


def doubts(table: Table, columns: pd.Index, options: ReadOptions) -> list[str]:
    """Return the warnings for a wide table. `columns` are the file's own labels, which the options take."""
    is_checked_in_full = max(table.shape) <= _MOST_ROWS and options.totals is None
    if is_checked_in_full and (percentages := _percentages_doubt(table)):
        return [percentages]
    messages = []
    if options.totals != "keep" and options.skip_columns != ():
        messages.append(column_doubt(table, columns, options))
    if not is_checked_in_full:
        return list(filter(None, messages))
    if options.header is None and isinstance(columns, pd.RangeIndex) and _are_dominant(table.values)[0]:
        messages.append(
            "the first row holds most of the total; give header=True if it is labels, or else header=False"
        )
    if options.skip_rows != ():
        repeats_corner = np.asarray(table.rows == (table.rows.name or ""))
        signs = _signs_on_either_side(table.values, table.rows, table.columns)
        signs.append(_Sign(repeats_corner, "{} may be a second header", "{} may be further headers"))
        messages.append(_advice("row", signs, table.rows, options))
    return list(filter(None, messages))


def column_doubt(table: Table, columns: pd.Index, options: ReadOptions) -> str:
    """Return a warning if some columns look like codes or measurements, and otherwise an empty string."""
    rows = table.rows
    step = 1 + min(table.values.size // 250_000, len(rows) // 20)
    values = table.values[::step]
    lacks_row_labels = isinstance(rows, pd.RangeIndex)
    if options.layout is None:
        if answers := _survey_doubt(values, columns, rows):
            return answers
        if lacks_row_labels and (advice := key_columns_advice(values, _option_names(columns, rows))):
            return f"the first columns may hold codes, not counts; {advice}, or else layout='wide'"
    signs = _signs_on_either_side(values.T, columns, rows) + _signs_of_columns(values.T, columns)
    return _advice("column", signs, columns, options, lacks_row_labels)


def unusable_columns_advice(cells: Grid, columns: pd.Index, options: ReadOptions) -> str:
    """Return advice to add to a refusal if some columns are text or go below zero, or an empty string."""
    lines = np.nan_to_num(cells.words.rough_numbers(cells.codes[:1000]).T)
    most_negative_share = np.where(_named_like(_MEASUREMENT_NAME, columns), 0, 0.5)
    is_unusable = cells.text_columns() | ((lines < 0).mean(axis=1) > most_negative_share)
    if not is_unusable.any() or is_unusable.all():
        return ""
    signs = [_Sign(is_unusable, "{} cannot be counts", "{} cannot be counts")]
    return f"; {_advice('column', signs + _signs_of_columns(lines, columns), columns, options)}"


def key_columns_advice(values: np.ndarray, names: list[str | int]) -> str:
    """Return advice if the first columns repeat their values yet tell the lines apart, or an empty string.

    They must also be sorted, or have most of their combinations.
    """
    height = len(values)
    for count in range(2, min(len(names), 5)):
        keys = np.unique(values[:, :count], axis=0)
        distinct = [len(set(column)) for column in values.T[:count]]
        if len(keys) < height or distinct[0] > height / 2 or min(distinct) < 2:
            continue
        is_crossed = height >= max(6, 0.75 * np.prod(distinct))
        if is_crossed or np.array_equal(keys, values[:, :count]):
            return (
                f"give label_columns={names[:count]} if these name the rows, or variables="
                f"{[*names[:2], names[count]]} if a line is one cell"
            )
    return ""


def _advice(
    noun: str, signs: list[_Sign], labels: pd.Index, options: ReadOptions, lacks_row_labels: bool = False
) -> str:
    """Describe the signs that were found and the option that skips those lines, or return an empty string."""
    is_odd = np.zeros(len(labels), bool)
    reasons = []
    for sign in signs:
        is_new = sign.found & ~is_odd
        if is_new.any() and not sign.found.all():
            new = labels[is_new]
            wording = sign.of_one if len(new) == 1 else sign.of_several
            reasons.append(wording.format(named(noun, new)))
            is_odd |= sign.found
    if not reasons:
        return ""
    last = np.flatnonzero(is_odd)[-1]
    if 2 * is_odd.sum() > last + 1 and last < len(labels) - 2:
        is_odd[:last] = True  # measurements stand together, before the counts
    option = f"skip_{noun}s"
    names = labels[is_odd].unique().tolist()
    already_skipped = getattr(options, option) or ()
    advice = f"{option}={[*already_skipped, *names]} to leave out what is not counts"
    if lacks_row_labels and isinstance(names[0], str):
        advice += f", label_columns={names} for what names the rows"
    return f"{', and '.join(reasons)}; give {advice}, or {option}=[] to keep all"


def _signs_on_either_side(lines: np.ndarray, labels: pd.Index, other_labels: pd.Index) -> list[_Sign]:
    """Look for signs that rows of `lines`, which is the table or its transpose, hold no counts."""
    if len(lines) < 3:
        return []
    least_length = np.where(_named_like(_MEASUREMENT_NAME, labels), 4, 5)
    is_numbering = (np.diff(lines, axis=1) == 1).all(axis=1) & (lines.shape[1] >= least_length)

    fractions = (lines % 1 > 0).mean(axis=1)
    whole_lines = np.count_nonzero((fractions == 0) & lines.any(axis=1))
    alone_has_fractions = (fractions > 0.5) & (whole_lines >= max(2, np.count_nonzero(fractions) / 3))

    is_nearly_square = (
        len(labels) - 1 == len(other_labels) >= _LEAST_LINES and other_labels.isin(labels).all()
    )
    is_extra = np.zeros(len(labels), bool)
    if is_nearly_square:
        is_extra = ~labels.isin(other_labels) & _named_like(_NOT_ALL_DIGITS, labels)
    same_labels = "rows and columns have the same labels but for {}"
    return [
        _Sign(is_numbering, "{} looks like a numbering", "{} look like numberings"),
        _Sign(alone_has_fractions, "only {} has fractions", "only {} have fractions"),
        _Sign(is_extra, same_labels, same_labels),
    ]


def _signs_of_columns(lines: np.ndarray, labels: pd.Index) -> list[_Sign]:
    """Look for signs that columns, which are the rows of `lines`, hold ids, codes or measurements."""
    if len(lines) < 3:
        return []
    is_named = _named_like(_MEASUREMENT_NAME, labels)
    if len(labels) > 50:  # in the midst of a vocabulary, "year" is just a word
        is_named[12:-3] = False
    has_enough_rows = lines.shape[1] >= _LEAST_LINES
    lowest = lines.min(axis=1)
    highest = lines.max(axis=1)

    variation = lines.std(axis=1) / np.maximum(lines.mean(axis=1), 1e-300)
    is_steady = (variation < np.median(variation) / 20) & (highest > 0) & has_enough_rows

    is_binary = (lowest <= 1) & (highest == lowest + 1) & ~(lines % 1).any(axis=1)
    others_are_large = is_binary.sum() <= 2 and min(np.median(lines[~is_binary]), *highest[~is_binary]) >= 10
    is_binary &= has_enough_rows and others_are_large

    is_rising = np.diff(lines, axis=1).min(axis=1, initial=1) > 0
    # Only a first or last column counts, since a table may be sorted by any of its counts.
    is_rising &= is_rising.sum() == 1 and (is_rising[0] or is_rising[-1]) and lines.shape[1] >= 6
    return [
        _Sign(is_named, "{} has the name of an id or a measurement", "{} have names of ids or measurements"),
        _Sign(_are_dominant(lines), "{} holds most of the total", "{} hold most of the total"),
        _Sign(is_steady, "{} hardly changes from row to row", "{} hardly change from row to row"),
        _Sign(is_binary, "{} holds only 0 and 1, or 1 and 2", "{} hold only 0 and 1, or 1 and 2"),
        _Sign(is_rising, "{} rises from row to row", "{} rise from row to row"),
    ]


def _named_like(pattern: re.Pattern[str], labels: pd.Index) -> np.ndarray:
    """Mark the labels that match a pattern in full."""
    return np.array([bool(pattern.fullmatch(str(label)[:100])) for label in labels.tolist()])


def _are_dominant(lines: np.ndarray) -> np.ndarray:
    """Mark up to three rows that hold most of the total, far more than the next, and lead in most columns."""
    sums = lines.sum(axis=1)
    ranked = np.sort(sums)[::-1]
    for count in range(min(3, (len(sums) - 1) // 2), 0, -1):
        is_top = sums >= ranked[count - 1]
        least_ratio = 3 if len(sums) > 3 * count + 1 else 10
        stand_out = ranked[count - 1] > least_ratio * ranked[count] and 2 * sums[is_top].sum() > sums.sum()
        if stand_out and (lines[is_top] > lines[~is_top].max(axis=0)).mean() > 0.7:
            return is_top
    return np.zeros(len(sums), bool)


def _percentages_doubt(table: Table) -> str:
    """Return a warning if each row or each column adds up to 100, perhaps before a last cell of N."""
    for noun, lines, labels in (("row", table.values, table.columns), ("column", table.values.T, table.rows)):
        for cells, exception in ((lines, ""), (lines[:, :-1], f", apart from {shown(labels[-1])}")):
            are_whole = not (cells % 1).any()
            rounding_error = min((0.5 if are_whole else 0.05) * cells.shape[1], 3)
            is_beyond_chance = min(cells.shape) > 1 and (len(cells) >= _LEAST_LINES or not are_whole)
            if is_beyond_chance and (np.abs(cells.sum(axis=1) - 100) <= rounding_error).all():
                return (
                    f"each {noun} adds up to 100{exception}; if these are percentages, turn them back into "
                    "counts, or the deviance, p-values and standard errors will be wrong"
                )
    return ""


def _survey_doubt(values: np.ndarray, columns: pd.Index, rows: pd.Index) -> str:
    """Return a warning if there are many lines of single digits, as a survey's coded answers are."""
    names = _option_names(columns, rows)
    respondent = rows.name or "line"
    if isinstance(rows, pd.RangeIndex) and len(np.unique(values[:, 0])) == len(values):  # a column of ids
        respondent = names.pop(0)
        values = values[:, 1:]
    lowest_code = 1 if values.shape[1] > 2 else 0  # several columns with zeros are more likely counts
    if len(values) < 20 or values.shape[1] < 2 or not np.isin(values, range(lowest_code, 10)).all():
        return ""
    return (
        f"{named('column', names)} may hold codes, not counts; if each {shown(respondent)} is one "
        f"observation, give two of them, as in variables={names[:2]}, or else layout='wide'"
    )


def _option_names(columns: pd.Index, rows: pd.Index) -> list[str | int]:
    """Return what `variables` takes for each column: its name, or else its number in the file."""
    first_number = 1 if isinstance(rows, pd.RangeIndex) else 2
    return [label if isinstance(label, str) else label + first_number for label in columns.tolist()]
