"""Build, compare and match the labels of rows and columns."""

import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.messages import warn


def joined(parts: Iterable[Any]) -> str:
    """Join the levels of a label, such as a region and a town, into one text."""
    return " / ".join(str(part) for part in parts if part not in ("", None))


def flat_labels(index: pd.Index) -> pd.Index:
    """Return a copy of `index` in which the levels of a MultiIndex are joined."""
    if not isinstance(index, pd.MultiIndex):
        return index.copy()
    return pd.Index([joined(parts) for parts in index], name=joined(index.names) or None)


def axis_names(corner: str) -> tuple[str | None, str | None]:
    r"""Split a corner cell such as `origin\destination` into the names of the row and column variables."""
    rows, _, columns = corner.partition("\\")
    return rows.strip() or None, columns.strip() or None


def made_unique(labels: pd.Index, quietly: bool = False) -> pd.Index:
    """Append -1, -2, ... to the repeats of a label, as scanpy does with gene names, and warn of them."""
    if labels.is_unique:
        return labels
    if not quietly:
        repeated = some_of(labels[labels.duplicated()].unique())
        warn(f"labels that repeat are numbered, with -1, -2 and so on: {repeated}")
    repeats = labels.to_series().groupby(labels.to_numpy()).cumcount()
    unique = [f"{label}-{count}" if count else label for label, count in repeats.items()]
    return pd.Index(unique, name=labels.name)


def plain_spelling(label: Any) -> str:
    """Write a label without case, spaces or a final `.` or `.0`, so that slips of typing compare equal."""
    return re.sub(r"\.0*$|\s", "", normalize("NFKC", str(label)).casefold())


def spelling_variants(labels: Iterable[Any]) -> list[Any]:
    """Return the first two labels that differ only in case, spacing or a final `.0`, or an empty list."""
    seen: dict[str, Any] = {}
    for label in labels:
        plain = plain_spelling(label)
        if plain in seen:
            return [seen[plain], label]
        seen[plain] = label
    return []


def is_unlabelled(labels: pd.Index) -> bool:
    """Say whether the labels are pandas' default index, which stands for no labels."""
    return isinstance(labels, pd.RangeIndex) and labels.start == 0


def is_numbering(labels: pd.Index) -> bool:
    """Say whether the labels, as numbers or as text, are 0 to n − 1 or 1 to n in any order."""
    if labels.empty or not str(labels[0])[:1].isdigit():
        return False
    numbers = np.sort(_as_numbers(labels))
    return numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def locate(given: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Return where each `wanted` label first stands among the `given` ones, or −1.

    Labels are compared as text. If that leaves some unmatched they are compared as numbers, so 01 matches 1.
    """
    positions = _first_positions(_as_texts(given), _as_texts(wanted))
    if (positions >= 0).all():
        return positions
    numbers = _as_numbers(wanted)
    known = numbers.dropna()
    if known.empty or not known.is_unique:
        return positions
    by_number = _first_positions(pa.array(_as_numbers(given)), pa.array(numbers))
    return np.where((positions < 0) & numbers.notna(), by_number, positions)


def label_positions(
    given: pd.Index, wanted: pd.Index, side: str, source: str, if_absent: str | None = None
) -> np.ndarray:
    """Return where each of a table's `wanted` labels stands among the `given` labels of another `source`.

    If either has no labels they are matched by position. An absent label is refused, unless `if_absent` says
    what becomes of it: then it gets −1 and a warning. Given labels that the table lacks get a warning.
    """
    if is_unlabelled(given) or is_unlabelled(wanted):
        if len(given) != len(wanted):
            raise InputError(f"{source} must have the table's {len(wanted)} {side}s, not {len(given)}")
        return np.arange(len(wanted))
    if given.equals(wanted):
        return np.arange(len(wanted))
    positions = locate(given, wanted)
    absent = positions < 0
    unused = given.delete(positions[~absent])
    if len(unused) and len(repeated := unused.intersection(given[positions[~absent]])):
        raise InputError(f"{source} has a {side} twice: {some_of(repeated)}")
    if absent.all() or (absent.any() and not if_absent):
        others = f"; it has instead: {some_of(unused)}" if len(unused) else ""
        raise InputError(
            f"{source} must have every {side} of the table; absent: {some_of(wanted[absent])}{others}"
        )
    if absent.any():
        warn(f"{side}s absent from {source} {if_absent}: {some_of(wanted[absent])}")
    if len(unused):
        warn(f"left out of {source}, as not {side}s of the table: {some_of(unused)}")
    return positions


def check_paired(option: str, rows: pd.Index, columns: pd.Index) -> None:
    """Refuse to pair rows and columns by position if some label has different positions on the two sides."""
    if is_unlabelled(rows) or is_unlabelled(columns):
        return
    places = {str(label): place for place, label in enumerate(columns)}
    for place, label in enumerate(map(str, rows)):
        if places.get(label, place) != place:
            raise InputError(
                f"{option} needs rows and columns in one order, but {label!r} is row {place + 1} and "
                f"column {places[label] + 1}; spell and order the classes alike on both sides or, "
                "to pair them by position, give a table without labels"
            )


def _as_numbers(labels: pd.Index) -> pd.Index:
    """Convert labels to floats, with NaN for text and for ids that are too long for a float."""
    values = labels if labels.dtype.kind in "iuf" else pd.to_numeric(labels.map(str), errors="coerce")
    numbers = pd.Index(values.to_numpy(np.float64, na_value=np.nan))
    return numbers.where(abs(numbers) < 2**53)


def _as_texts(labels: pd.Index) -> pa.Array:
    """Convert labels to an Arrow array of their text, in which they can be looked up quickly."""
    return pa.array([str(label).encode(errors="replace") for label in labels.tolist()], pa.large_binary())


def _first_positions(given: pa.Array, wanted: pa.Array) -> np.ndarray:
    """Return where each wanted value first stands among the given ones, or −1."""
    return pc.index_in(wanted, given).fill_null(-1).to_numpy().astype(np.intp)
