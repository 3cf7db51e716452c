"""Warnings for a wide table whose cells are all numbers, and yet perhaps not all counts."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.tables.formats.grid import Grid
from gslfast.tables.messages import named, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table

Signs = dict[str, np.ndarray]  # what sets some rows or columns apart, and a mask of them

_MOST_ROWS = 200  # a longer table was written by a program, which adds no rows of its own
_LEAST_LINES = 4  # in fewer, most patterns arise by chance
_SUBTOTAL = r"(?i).+[ _.](sub)?total|.+ / (all|sum)"
_MEASUREMENT = (
    r"(?i)(.*[ _.])?(code|id|index|no\.|nr\.?|(?<!/ )number|rank|#|year|date|age|wave|batch|length|start|end"
    r"|lat(itude)?|lon(gitude)?|easting|northing|depth|elev(ation)?|altitude|area|temp(erature)?|ph|salinity"
    r"|weight|mean|average|median|sd|std|(?<=/ )se|moe|pct|percent(age)?|%|p-?value|padj)"
    r"([ _.][(\[].*|_[a-z]{1,2})?"
)


def doubts(table: Table, columns: pd.Index, options: ReadOptions) -> Iterator[str]:
    """The warnings, some of them empty. `columns` has the file's own labels, which the options take."""
    values, rows = table.values, table.rows
    is_small = max(table.shape) <= _MOST_ROWS and options.totals is None
    if is_small and (percentages := _percentages(table)):
        yield percentages
        return
    if options.totals != "keep" and options.skip_columns != ():
        yield column_doubt(table, columns, options)
    if is_small and options.header is None and isinstance(columns, pd.RangeIndex) and _dominant(values)[0]:
        yield "the first row holds most of the total; give header=True if it is labels, or else header=False"
    if is_small and options.skip_rows != ():
        header = {"{lines} may be a second header": np.asarray(rows == (rows.name or ""))}
        yield _advice("row", _signs(values, rows, table.columns) | header, rows, options)


def column_doubt(table: Table, columns: pd.Index, options: ReadOptions) -> str:
    values, rows = table.values[:: 1 + min(table.values.size // 250_000, len(table.rows) // 20)], table.rows
    is_unlabelled = isinstance(rows, pd.RangeIndex)
    if options.layout is None and (answers := _answers(values, columns, rows)):
        return answers
    if options.layout is None and is_unlabelled and (keys := level_advice(values, _names(columns, rows))):
        return f"the first columns may hold codes, not counts; {keys}, or else layout='wide'"
    signs = _signs(values.T, columns, rows) | _column_signs(values.T, columns)
    return _advice("column", signs, columns, options, is_unlabelled)


def unusable_columns(cells: Grid, columns: pd.Index, options: ReadOptions) -> str:
    """Advice for a table that is refused, if some columns are text, or measurements that go below zero."""
    side = np.nan_to_num(cells.words.rough_numbers(cells.codes[:1000]).T)
    negative = (side < 0).mean(axis=1) > np.where(_named_like(_MEASUREMENT, columns), 0, 0.5)
    if not (unusable := cells.text_columns() | negative).any() or unusable.all():
        return ""
    signs = {"{lines} cannot be counts": unusable} | _column_signs(side, columns)
    return f"; {_advice('column', signs, columns, options)}"


def _advice(noun: str, signs: Signs, labels: pd.Index, options: ReadOptions, unlabelled: bool = False) -> str:
    odd, reasons = np.zeros(len(labels), bool), []
    for sign, found in signs.items():
        if (new := labels[found & ~odd]).size and not found.all():
            s, has = ("s", "has") if len(new) == 1 else ("", "have")
            reasons.append(sign.format(lines=named(noun, new), s=s, has=has))
            odd |= found
    if not reasons:
        return ""
    if 2 * odd.sum() > (last := np.flatnonzero(odd)[-1]) + 1 and last < len(odd) - 2:
        odd[:last] = True  # measurements stand together, before the counts
    option, names = f"skip_{noun}s", labels[odd].unique().tolist()
    advice = f"{option}={[*(getattr(options, option) or ()), *names]} to leave out what is not counts"
    if unlabelled and isinstance(names[0], str):
        advice += f", label_columns={names} for what names the rows"
    return f"{', and '.join(reasons)}; give {advice}, or {option}=[] to keep all"


def _signs(side: np.ndarray, own: pd.Index, across: pd.Index) -> Signs:
    """Signs that rows of `side` hold no counts. `side` is the table or its transpose."""
    if len(side) < 3:
        return {}
    fractions, counting = (side % 1 > 0).mean(axis=1), (np.diff(side, axis=1) == 1).all(axis=1)
    whole = np.count_nonzero((fractions == 0) & side.any(axis=1))
    extra = ~own.isin(across) & _named_like(r".*\D.*", own)
    is_square = len(own) - 1 == len(across) >= _LEAST_LINES and across.isin(own).all()
    return {
        "{lines} look{s} like a numbering": counting & (len(side.T) + _named_like(_MEASUREMENT, own) > 4),
        "only {lines} {has} fractions": (fractions > 0.5) & (whole >= max(2, (fractions > 0).sum() / 3)),
        "rows and columns have the same labels but for {lines}": extra & is_square,
        "{lines} may hold subtotals": _named_like(_SUBTOTAL, own),
    }


def _column_signs(side: np.ndarray, labels: pd.Index) -> Signs:
    if len(side) < 3:
        return {}
    names = _named_like(_MEASUREMENT, labels)
    names[12:-3] &= len(labels) <= 50  # in the midst of a vocabulary, "year" is just a word
    largest, enough = side.max(axis=1), len(side.T) >= _LEAST_LINES
    spread = side.std(axis=1) / np.maximum(side.mean(axis=1), 1e-300)
    steady = (spread < np.median(spread) / 20) & (largest > 0)
    lowest = side.min(axis=1)
    binary = (lowest <= 1) & (largest == lowest + 1) & ~(side % 1).any(axis=1)
    are_large = binary.sum() <= 2 and min(np.median(side[~binary]), *largest[~binary]) >= 10
    rising = np.diff(side, axis=1).min(axis=1, initial=1) > 0
    at_edge = rising.sum() == 1 and (rising[0] or rising[-1])  # a table may be sorted by any of its counts
    return {
        "{lines} {has} the name of an id or a measurement": names,
        "{lines} hold{s} most of the total": _dominant(side),
        "{lines} hardly change{s} from row to row": steady & enough,
        "{lines} hold{s} only 0 and 1, or 1 and 2": binary & (enough and are_large),
        "{lines} rise{s} from row to row": rising & (at_edge and len(side.T) >= 6),
    }


def _named_like(pattern: str, labels: pd.Index) -> np.ndarray:
    return np.array([bool(re.fullmatch(pattern, str(label)[:100])) for label in labels.tolist()])


def _dominant(side: np.ndarray) -> np.ndarray:
    """Up to three columns that hold most of the total, far more than the next, and lead in most rows."""
    sums = side.sum(axis=1)
    ranked = np.sort(sums)[::-1]
    for count in range(min(3, (len(sums) - 1) // 2), 0, -1):
        top, ratio = sums >= ranked[count - 1], 3 if len(sums) > 3 * count + 1 else 10
        stand_out = ranked[count - 1] > ratio * ranked[count] and 2 * sums[top].sum() > sums.sum()
        if stand_out and (side[top] > side[~top].max(axis=0)).mean() > 0.7:
            return top
    return np.zeros(len(sums), bool)


def _percentages(table: Table) -> str:
    for noun, side, across in (("row", table.values, table.columns), ("column", table.values.T, table.rows)):
        for cells, but in ((side, ""), (side[:, :-1], f", apart from {shown(across[-1])}")):
            is_whole = not (cells % 1).any()
            rounding = min((0.5 if is_whole else 0.05) * cells.shape[1], 3)
            enough = min(cells.shape) > 1 and (len(cells) >= _LEAST_LINES or not is_whole)
            if enough and (np.abs(cells.sum(axis=1) - 100) <= rounding).all():
                return (
                    f"each {noun} adds up to 100{but}; if these are percentages, turn them back into counts, "
                    "or the deviance, p-values and standard errors will be wrong"
                )
    return ""


def _answers(values: np.ndarray, columns: pd.Index, rows: pd.Index) -> str:
    """Many lines of small whole numbers, as a survey codes the answers of each respondent."""
    has_id = isinstance(rows, pd.RangeIndex) and len(np.unique(values[:, 0])) == len(values)
    codes, names = values[:, int(has_id) :], _names(columns, rows)
    if len(codes) < 20 or codes.shape[1] < 2 or not np.isin(codes, range(codes.shape[1] > 2, 10)).all():
        return ""
    respondent = shown(names.pop(0) if has_id else rows.name or "line")
    return (
        f"{named('column', names)} may hold codes, not counts; if each {respondent} is one observation, give "
        f"two of them, as in variables={names[:2]}, or else layout='wide'"
    )


def level_advice(values: np.ndarray, names: list[str | int]) -> str:
    """First columns that repeat their values, and that together tell the lines apart, in order or crossed."""
    height = len(values)
    for count in range(2, min(len(names), 5)):
        keys, distinct = np.unique(values[:, :count], axis=0), [len(set(each)) for each in values.T[:count]]
        if len(keys) < height or not 1 < distinct[0] <= height / 2 or min(distinct) < 2:
            continue
        is_crossed = height >= max(6, 0.75 * np.prod(distinct))
        if is_crossed or np.array_equal(keys, values[:, :count]):
            return (
                f"give label_columns={names[:count]} if these name the rows, or variables="
                f"{[*names[:2], names[count]]} if a line is one cell"
            )
    return ""


def _names(columns: pd.Index, rows: pd.Index) -> list[str | int]:
    """What `variables` takes: names, or else the file's column numbers."""
    first = 1 if isinstance(rows, pd.RangeIndex) else 2
    return [label if isinstance(label, str) else label + first for label in columns.tolist()]
