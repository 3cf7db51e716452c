"""Find the index or column of a sheet of covariates that holds a table's labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.covariates import SheetNotes
from gslfast.tables.labels import flat_labels, is_numbering, is_unlabelled, locate
from gslfast.tables.layouts.edges import LABEL_NAME
from gslfast.tables.messages import warn


def indexed_by_labels(
    source: str, frame: pd.DataFrame, notes: SheetNotes, labels: pd.Index, side: str
) -> pd.DataFrame:
    """Return the frame indexed by the column that holds the table's labels, if its own index does not."""
    if is_unlabelled(labels):
        return _for_unlabelled_table(source, frame, notes)
    if frame.index.equals(labels) and not (notes.index_is_guessed and is_numbering(labels)):
        return frame
    index = flat_labels(frame.index)
    index_share = 0.0 if is_unlabelled(index) else _share_held(index, labels)
    # A mere numbering of the lines may hold all the labels by accident.
    has_tables_name = index.name is not None and index.name == labels.name
    if notes.index_is_chosen or (index_share == 1 and (has_tables_name or not is_numbering(index))):
        return frame.set_axis(index)

    keys = _best_label_column(frame, notes, labels, least_share=index_share)
    if keys is None:
        if notes.needs_labels and index_share == 0:
            raise InputError(_no_labels_message(source, frame, labels, side))
        return frame.set_axis(index)
    if keys.name != labels.name:
        if index_share == 1:
            if notes.index_is_guessed:
                _check_one_label_column(source, index, keys)
            return frame.set_axis(index)
        if not notes.path and keys.dtype.kind in "iuf" and not _are_labels(source, keys, labels):
            return frame
    if notes.index_is_guessed and notes.takes_all_columns:
        frame = _with_index_as_variable(source, frame)
    return frame.drop(columns=keys.name, errors="ignore").set_axis(keys)


def _best_label_column(
    frame: pd.DataFrame, notes: SheetNotes, labels: pd.Index, least_share: float
) -> pd.Index | None:
    """Return the column that holds most of the table's labels, or None if none holds enough of them."""
    # Ranks and scores also run from 1 to n, so such labels must be matched more fully.
    least_share = max(least_share, 0.9 if is_numbering(labels) else 0.6)
    ranked = []
    for keys in _label_candidates(frame, notes, labels):
        if (share := _share_held(keys, labels)) >= least_share:
            ranked.append(((keys.name == labels.name, share), keys))
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _are_labels(source: str, keys: pd.Index, labels: pd.Index) -> bool:
    """Say whether a DataFrame's numbers that match the labels are labels, rather than a score or a rank."""
    if LABEL_NAME.fullmatch(keys.name) and is_numbering(keys):
        return True
    holds = f"{source} {keys.name!r} holds the table's labels"
    is_in_order = np.array_equal(locate(keys, labels), np.arange(len(keys)))
    if not is_numbering(keys):
        if is_in_order:
            warn(f"{holds}, so it is no variable; if it is one, give the frame the labels as its index")
        return True
    if not is_in_order:
        raise InputError(
            f"{holds} in another order, and could be labels or ranks; give the frame its labels as its index"
        )
    warn(f"{holds}, and is fitted as a number; if it is only labels, make it the frame's index")
    return False


def _for_unlabelled_table(source: str, frame: pd.DataFrame, notes: SheetNotes) -> pd.DataFrame:
    """Sort a file whose lines are numbered from 0, and refuse or warn of other numbers taken for labels."""
    index = frame.index
    if not notes.path or index.dtype.kind not in "iu":
        return frame
    if is_numbering(index) and index.min() == 0:
        return frame.sort_index()
    if notes.index_is_guessed and notes.takes_all_columns and (np.diff(index) != 1).any():
        raise InputError(
            f"{source}: the table has no labels, so {index.name!r} could be labels or a variable; give "
            f"label_column={index.name!r} to match the other columns by position, or columns="
            f"{[index.name, *frame.columns]}"
        )
    if not index.is_monotonic_increasing:
        warn(f"{source} is not in the order of its labels; the table has none, so it is matched by position")
    return frame


def _label_candidates(frame: pd.DataFrame, notes: SheetNotes, labels: pd.Index) -> Iterator[pd.Index]:
    """Yield the index levels and columns that could hold labels. A lone column is a variable."""
    if frame.index.nlevels > 1:
        for number, name in enumerate(frame.index.names):
            yield frame.index.get_level_values(number).rename(str(name))
    for name, label_of in notes.unpicked_labels.items():
        yield frame.index.map(str).map(label_of).rename(name)
    if frame.shape[1] == 1 and not (notes.index_is_guessed and not is_numbering(frame.index)):
        return
    may_be_numbers = pd.to_numeric(labels[:100].map(str), errors="coerce").notna().any()
    for name, dtype in frame.dtypes.items():
        if may_be_numbers or dtype.kind == "O":
            first_cells = frame[name].iloc[:100]
            has_fractions = dtype.kind == "f" and (first_cells % 1 > 0).any()
            are_mostly_distinct = 2 * first_cells.nunique() > len(first_cells)
            if name == labels.name or (are_mostly_distinct and (notes.path or not has_fractions)):
                yield pd.Index(frame[name].to_numpy(), name=name)


def _share_held(keys: pd.Index, labels: pd.Index) -> float:
    """Return the share of the table's labels that are among `keys`."""
    return float((locate(keys, labels) >= 0).mean())


def _check_one_label_column(source: str, numbering: pd.Index, other: pd.Index) -> None:
    """Refuse a sheet in which both a numbering of the lines and another column could be the labels."""
    if numbering.name is None or (locate(numbering, other) != np.arange(len(other))).any():
        raise InputError(
            f"{source}: both the first column and {other.name!r} hold the table's labels; give "
            f"label_column={other.name!r} or label_column=1"
        )


def _with_index_as_variable(source: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Turn the column that was mistaken for the labels back into a variable, unless it numbers the lines."""
    index = frame.index
    if index.name is None:
        return frame
    if is_numbering(index) and index.is_monotonic_increasing:
        warn(f"{source}: {index.name!r} numbers the lines and is left out, unless `columns` names it")
        return frame
    if index.name in frame.columns:
        raise InputError(f"{source} has two columns named {index.name!r}")
    return frame.reset_index()


def _no_labels_message(source: str, frame: pd.DataFrame, labels: pd.Index, side: str) -> str:
    """Say that no column of a file holds the table's labels, with the likely cause."""
    message = f"{source} has no column that holds the table's {side} labels ({some_of(labels, 3)})"
    if _share_held(frame.columns, labels) > 0.5:
        return f"{message}; they are in its first line, so transpose it"
    other_side = "column" if side == "row" else "row"
    return (
        f"{message}; its first line must hold names, and a column must hold those labels, spelt alike. "
        f"If it describes the table's {other_side}s, give it to the option for {other_side}s"
    )
