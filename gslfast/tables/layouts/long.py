"""Long tables, with a line per cell, and raw pairs, with a line per observation."""

import re
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gslfast.errors import InputError
from gslfast.tables.checks import check_size, unchecked
from gslfast.tables.formats.grid import EMPTY, Grid, as_mask, first_true
from gslfast.tables.layouts.counts import read_counts, settle_blanks
from gslfast.tables.layouts.selection import skipped
from gslfast.tables.layouts.totals import TOTAL, find_totals, refuse
from gslfast.tables.messages import leave_out, shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, part
from gslfast.text import some_of

MAX_DENSE_CELLS = 100_000
COUNT_NAME = re.compile(r"(?i)n|(.*[ _.])?(counts?|freq(uency)?|weight|abundance|value|size|anzahl|effectif)")
_VARIABLE_NAME = re.compile(r"(?i)(rows?|col(umn)?s?|origin|destination|source|target|word|context|var)_?\d?")


def long_table(grid: Grid, options: ReadOptions) -> Table:
    """The table of a grid whose columns are the row label, the column label and, unless raw, the count."""
    from scipy.sparse import coo_array

    header = _has_header(grid) if options.header is None else options.header
    names = grid.line(0) if header else ["", "", ""]
    grid = _without_skipped_labels(grid.part(slice(int(header), None)), options)
    if not grid.height:
        raise InputError("the table is empty: the file has a header but no lines of data")
    grid = _without_unlabelled_lines(_without_total_line(grid, options), options)
    if grid.width == 2:
        counts, blank = np.ones(grid.height), None
    else:
        cells = grid.part(columns=[2])
        counts = read_counts(cells, options, cells.place)
        blank = settle_blanks(counts, cells, options, cells.place)
    orders = _label_orders(grid)
    shape, missing = (len(orders[0]), len(orders[1])), None
    check_size(shape, None if blank is not None else grid.height)
    places = tuple(_positions(grid, axis, order) for axis, order in enumerate(orders))
    if blank is not None:
        missing = np.zeros(shape, bool)
        missing[places[0][blank[:, 0]], places[1][blank[:, 0]]] = True
    values = coo_array((counts.ravel(), places), shape=shape)
    values.has_canonical_format = True  # two counting sorts, and then the sums, are twice as quick
    values = values.tocsc()
    del counts, places
    values = values.tocsr()
    values.sum_duplicates()
    if grid.width == 3 and values.nnz < grid.height and not options.variables:  # SciPy has added some up
        _report_repeat(grid, names, options)
    labels = [pd.Index(grid.words.spell(orders[axis]), name=names[axis] or None) for axis in (0, 1)]
    for side in labels:
        _warn_of_near_duplicates(side)
    table = unchecked(
        values if shape[0] * shape[1] > MAX_DENSE_CELLS else values.toarray(), *labels, missing=missing
    )
    return part(table, *find_totals(table, options.totals, refuse))


def _without_skipped_labels(grid: Grid, options: ReadOptions) -> Grid:
    for axis, noun in enumerate(("row", "column")) if options.skip_rows or options.skip_columns else ():
        unwanted = grid.present(axis)
        unwanted[unwanted] = skipped(grid.words.spell(np.flatnonzero(unwanted)), noun, options)
        grid = grid.part(~unwanted[grid.codes[:, axis]])
    return grid


def _has_header(grid: Grid) -> bool:
    """Whether the first line names the variables. The cells of such a line never come again."""
    words, first, names = grid.words, grid.codes[0], grid.line(0)
    if grid.width == 3 and COUNT_NAME.fullmatch(names[2]):
        return True
    seen = [np.bincount(grid.codes[:, axis]) for axis in (0, 1)]
    recurring = sum(seen[axis][first[axis]] > 1 for axis in (0, 1))
    # The chance that a line of data would have two labels that are found nowhere else.
    chance = np.prod([(np.count_nonzero(times == 1) - 1) / max(grid.height - 1, 1) for times in seen])
    named = any(_VARIABLE_NAME.fullmatch(name) for name in names[:2])
    if grid.width == 3:
        if words.is_text[first[2]]:
            return recurring < 2 or named
        if recurring or chance > 0.01 or names[2] in ("", "0"):  # pandas names counts "" or 0
            return not recurring and names[2] in ("", "0") and bool(words.is_text[first[:2]].all())
    elif (words.is_text[first] & ~grid.part(slice(1, None)).text_columns()).any() and not recurring:
        return True
    elif not recurring and words.is_text[first].any():
        if chance > 0.01 and not named:
            warn(f"{grid.place(0)} ({some_of(names)}) is read as a header; if it is data, give header=False")
        return True
    elif not all(_VARIABLE_NAME.fullmatch(name) for name in names) and (recurring == 2 or not named):
        return False
    raise InputError(
        f"{grid.place(0)} ({some_of(names)}) could be a header or data; give header=True or False"
    )


def _without_total_line(grid: Grid, options: ReadOptions) -> Grid:
    """The grid without a last line such as `Total,,1660`."""
    marked = [axis for axis in (0, 1) if TOTAL.fullmatch(grid.text(-1, axis))]
    if options.totals == "keep" or not marked or grid.height < 3:
        return grid
    if (grid.codes[:-1, marked[0]] == grid.codes[-1, marked[0]]).any():
        return grid
    if len(marked) == 1 and grid.words.is_text[grid.codes[-1, 1 - marked[0]]]:
        return grid
    leave_out(grid.place(-1), None if options.totals else "{} holds totals and is left out")
    return grid.part(slice(-1))


def _without_unlabelled_lines(grid: Grid, options: ReadOptions) -> Grid:
    labels = grid.codes[:, :2]
    unknown = as_mask(pc.match_substring_regex(grid.words.texts, "^(NA|N/A|NaN|<NA>|#N/A|)$"))
    if (unknown.sum() == 1 and labels.all()) or not unknown[labels].any():
        return grid
    unknown = unknown[labels]
    if options.empty_cells == "missing":
        leave_out(
            "lines with an empty or NA label", f"{{}} are left out: {unknown.any(axis=1).sum():,} of them"
        )
        return grid.part(~unknown.any(axis=1))
    advice = "give empty_cells='missing' to leave such lines out"
    if (labels == EMPTY).any():
        raise InputError(f"{grid.place(*first_true(labels == EMPTY))} has an empty label; {advice}")
    if options.empty_cells is None:
        line, column = first_true(unknown)
        place = grid.place(line, column)
        warn(
            f"{grid.text(line, column)!r} in {place} is read as a category; {advice}, or 'zero' to keep them"
        )
    return grid


def _label_orders(grid: Grid) -> list[np.ndarray]:
    """The codes of each axis: numbers by size, raw pairs by alphabet, and others as they first appear."""
    orders = []
    for axis in (0, 1):
        codes = pd.unique(grid.codes[:, axis])
        if grid.words.is_number[codes].all():
            codes = codes[np.argsort(grid.words.rough_numbers(codes), kind="stable")]
        elif grid.width == 2:
            codes = codes[pc.sort_indices(grid.words.texts.take(codes)).to_numpy()]
        orders.append(codes)
    if np.array_equal(np.sort(orders[0]), np.sort(orders[1])):  # so that the diagonal is the diagonal
        orders[1] = orders[0]
    return orders


def _warn_of_near_duplicates(labels: pd.Index) -> None:
    """Among a few categories, `Blue` beside `blue.` or `1` beside `1.0` is likely one, typed twice."""
    spellings: dict[str, str] = {}
    for label in labels if len(labels) <= 200 else ():
        plain = re.sub(r"\.0*$|\s", "", normalize("NFKC", label).casefold())
        if spellings.setdefault(plain, label) != label:
            warn(f"the labels {some_of([spellings[plain], label])} are nearly alike, and are kept apart")
            return


def _positions(grid: Grid, axis: int, order: np.ndarray) -> np.ndarray:
    position = np.zeros(len(grid.words.texts), np.int32)
    position[order] = np.arange(len(order))
    return pc.take(position, grid.codes[:, axis]).to_numpy()  # in memory that Arrow holds from splitting


def _report_repeat(grid: Grid, names: list[str], options: ReadOptions) -> None:
    second = pd.DataFrame(grid.codes[:, :2]).duplicated().argmax()
    first = (grid.codes[:, :2] == grid.codes[second, :2]).all(axis=1).argmax()
    message = (
        f"duplicate cell ({some_of(grid.line(first)[:2])}) in {grid.place(first)} and {grid.place(second)}"
    )
    if options.layout is None:
        count = shown(names[2]) if all(names) else "the third column"
        variables = names[:2] if all(names) else grid.column_numbers[:2].tolist()
        raise InputError(
            f"{message}; give variables={variables} if a line is one observation, or layout='long' if "
            f"{count} holds counts that are to be added up"
        )
    warn(f"{message}; such counts are added up")
