"""Tabulate long files, with a line for each cell, and files of pairs, with a line for each observation."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import EMPTY, Grid, first_true
from gslfast.tables.labels import spelling_variants
from gslfast.tables.layouts.counts import read_counts, settle_blanks
from gslfast.tables.layouts.pooling import check_pooling
from gslfast.tables.layouts.selection import skipped
from gslfast.tables.layouts.totals import TOTAL, find_totals
from gslfast.tables.messages import leave_out, shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, check_size, part, unchecked

MAX_DENSE_CELLS = 100_000
COUNT_NAME = re.compile(r"(?i)n|(.*[ _.])?(counts?|freq(uency)?|weight|abundance|value|size|anzahl|effectif)")
_VARIABLE_NAME = re.compile(r"(?i)(rows?|col(umn)?s?|origin|destination|source|target|word|context|var)_?\d?")
_MOST_CATEGORIES = 200  # more labels are a vocabulary, in which `Blue` and `blue` may well differ
_PANDAS_COUNT_NAMES = ("", "0")


def long_table(whole: Grid, columns: list[int], options: ReadOptions) -> Table:
    """Tabulate a grid by the `columns` that hold the row label, the column label and any count."""
    from scipy.sparse import coo_array  # a wide table does without SciPy's start-up time

    grid = whole.part(columns=columns)
    has_header = _has_header(grid) if options.header is None else options.header
    names = grid.line(0) if has_header else ["", "", ""]
    grid = _without_skipped_labels(grid.body() if has_header else grid, options)
    if not grid.height:
        raise InputError("the table is empty: the file has a header but no lines of data")
    grid = _without_total_line(grid, options)
    grid = _without_unlabelled_lines(grid, options)

    if grid.width == 2:
        counts = np.ones(grid.height)
        is_missing = None
    else:
        check_pooling(whole, grid, has_header, options)
        cells = grid.part(columns=[2])
        counts = read_counts(cells, options, cells.place)
        is_missing = settle_blanks(counts, cells, options, cells.place)
    orders = _label_orders(grid)
    shape = len(orders[0]), len(orders[1])
    check_size(shape, grid.height if is_missing is None else None)
    places = tuple(_positions(grid, axis, order) for axis, order in enumerate(orders))
    missing = None
    if is_missing is not None:
        missing = np.zeros(shape, bool)
        missing[places[0][is_missing[:, 0]], places[1][is_missing[:, 0]]] = True

    # Two counting sorts, and then the sums, are twice as quick as SciPy's own way to CSR.
    values = coo_array((counts.ravel(), places), shape=shape)
    values.has_canonical_format = True
    values = values.tocsc()
    del counts, places
    values = values.tocsr()
    values.sum_duplicates()
    if grid.width == 3 and values.nnz < grid.height and not options.variables:
        _report_repeated_cell(grid, names, options)

    labels = [pd.Index(grid.words.spell(orders[axis]), name=names[axis] or None) for axis in (0, 1)]
    for side in labels:
        if len(side) <= _MOST_CATEGORIES and (variants := spelling_variants(side)):
            warn(f"the labels {some_of(variants)} are nearly alike, and are kept apart")
    if shape[0] * shape[1] <= MAX_DENSE_CELLS:
        values = values.toarray()
    table = unchecked(values, *labels, missing=missing)
    return part(table, *find_totals(table, options.totals))


def _without_skipped_labels(grid: Grid, options: ReadOptions) -> Grid:
    """Drop the lines whose row label is in `skip_rows`, or whose column label is in `skip_columns`."""
    if not (options.skip_rows or options.skip_columns):
        return grid
    for axis, noun in enumerate(("row", "column")):
        codes = np.flatnonzero(grid.present(axis))
        is_skipped = np.zeros(len(grid.words.texts), bool)
        is_skipped[codes] = skipped(grid.words.spell(codes), noun, options)
        grid = grid.part(~is_skipped[grid.codes[:, axis]])
    return grid


def _has_header(grid: Grid) -> bool:
    """Say whether the first line names the variables, and refuse if that is unclear.

    The main sign is that the cells of a header never come again, while labels do.
    """
    names = grid.line(0)
    if grid.width == 3 and COUNT_NAME.fullmatch(names[2]):
        return True
    first = grid.codes[0]
    is_text = grid.words.is_text[first]
    occurrences = [np.bincount(grid.codes[:, axis]) for axis in (0, 1)]
    recurring = sum(occurrences[axis][first[axis]] > 1 for axis in (0, 1))
    # Whether another line of data could well have had two labels that are found nowhere else.
    shares_of_single = [(np.count_nonzero(each == 1) - 1) / max(grid.height - 1, 1) for each in occurrences]
    could_be_data = np.prod(shares_of_single) > 0.01
    are_variable_names = [bool(_VARIABLE_NAME.fullmatch(name)) for name in names[:2]]

    if grid.width == 3:
        if is_text[2]:
            return recurring < 2 or any(are_variable_names)
        if recurring:
            return False
        if names[2] in _PANDAS_COUNT_NAMES:
            return bool(is_text[:2].all())
        if could_be_data:
            return False
    elif not recurring and is_text.any():
        stands_over_numbers = (is_text & ~grid.body().text_columns()).any()
        if could_be_data and not stands_over_numbers and not any(are_variable_names):
            warn(f"{grid.place(0)} ({some_of(names)}) is read as a header; if it is data, give header=False")
        return True
    elif not any(are_variable_names) or (recurring == 2 and not all(are_variable_names)):
        return False
    raise InputError(
        f"{grid.place(0)} ({some_of(names)}) could be a header or data; give header=True or False"
    )


def _without_total_line(grid: Grid, options: ReadOptions) -> Grid:
    """Drop a last line such as `Total,,1660`."""
    marked = [axis for axis in (0, 1) if TOTAL.fullmatch(grid.text(-1, axis))]
    if options.totals == "keep" or not marked or grid.height < 3:
        return grid
    labels = grid.codes[:, marked[0]]
    is_also_above = (labels[:-1] == labels[-1]).any()
    has_other_label = len(marked) == 1 and grid.words.is_text[grid.codes[-1, 1 - marked[0]]]
    if is_also_above or has_other_label:
        return grid
    leave_out(grid.place(-1), None if options.totals else "{} holds totals and is left out")
    return grid.part(slice(-1))


def _without_unlabelled_lines(grid: Grid, options: ReadOptions) -> Grid:
    """Drop the lines with an empty or NA label if `empty_cells` says to, and otherwise refuse or warn."""
    labels = grid.codes[:, :2]
    is_unknown_word = grid.words.is_missing_label | grid.words.is_error
    if is_unknown_word.sum() == 1 and labels.all():  # the usual case, without a mask of every line
        return grid
    is_unknown = is_unknown_word[labels]
    if not is_unknown.any():
        return grid
    if options.empty_cells == "missing":
        lines = is_unknown.any(axis=1)
        leave_out("lines with an empty or NA label", f"{{}} are left out: {lines.sum():,} of them")
        return grid.part(~lines)
    advice = "give empty_cells='missing' to leave such lines out"
    grid.part(columns=[0, 1]).check_no_errors(f", or {advice}")
    if (labels == EMPTY).any():
        raise InputError(f"{grid.place(*first_true(labels == EMPTY))} has an empty label; {advice}")
    if options.empty_cells is None:
        cell = first_true(is_unknown)
        warn(
            f"{grid.text(*cell)!r} in {grid.place(*cell)} is read as a category; {advice}, or 'zero' to keep "
            "them"
        )
    return grid


def _label_orders(grid: Grid) -> list[np.ndarray]:
    """Order the codes of each axis: numbers by size, text of pairs by alphabet, other text as it appears."""
    orders = []
    for axis in (0, 1):
        codes = pc.unique(grid.codes[:, axis]).to_numpy()
        if grid.words.is_number[codes].all():
            codes = codes[np.argsort(grid.words.rough_numbers(codes), kind="stable")]
        elif grid.width == 2:
            codes = codes[pc.sort_indices(grid.words.texts.take(codes)).to_numpy()]
        orders.append(codes)
    if np.array_equal(np.sort(orders[0]), np.sort(orders[1])):  # so that the diagonal is the diagonal
        orders[1] = orders[0]
    return orders


def _positions(grid: Grid, axis: int, order: np.ndarray) -> np.ndarray:
    """Return the position in `order` of each line's label on one axis."""
    position_of_code = np.zeros(len(grid.words.texts), np.int32)
    position_of_code[order] = np.arange(len(order))
    # Arrow puts the result in memory that it still holds from splitting the file.
    return pc.take(position_of_code, grid.codes[:, axis]).to_numpy()


def _report_repeated_cell(grid: Grid, names: list[str], options: ReadOptions) -> None:
    """Refuse two lines for one cell or, if the user gave the layout, warn that they are added up."""
    second = pd.DataFrame(grid.codes[:, :2]).duplicated().argmax()
    first = (grid.codes[:, :2] == grid.codes[second, :2]).all(axis=1).argmax()
    message = (
        f"duplicate cell ({some_of(grid.line(first)[:2])}) in {grid.place(first)} and {grid.place(second)}"
    )
    if options.layout is not None:
        warn(f"{message}; such counts are added up")
        return
    variables = names if all(names) else grid.column_numbers.tolist()
    count = shown(names[2]) if all(names) else "the third column"
    raise InputError(
        f"{message}; give variables={variables} if {count} holds counts that are to be added up, or "
        f"variables={variables[:2]} if a line is one observation"
    )
