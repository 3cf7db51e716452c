"""The labels of rows and columns."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from gslfast.tables.messages import listed, warn


def joined(parts: Iterable[Any]) -> str:
    """One label from several levels."""
    return " / ".join(str(part) for part in parts if part not in ("", None))


def flat_labels(index: pd.Index) -> pd.Index:
    """A copy of `index`, with the levels of a MultiIndex joined."""
    if not isinstance(index, pd.MultiIndex):
        return index.copy()
    return pd.Index([joined(parts) for parts in index], name=joined(index.names) or None)


def axis_names(corner: str) -> tuple[str | None, str | None]:
    r"""The row and column variables that a corner cell such as `origin\destination` names."""
    rows, _, columns = corner.partition("\\")
    return rows.strip() or None, columns.strip() or None


def made_unique(labels: pd.Index, quietly: bool = False) -> pd.Index:
    """Gene names, which may repeat, with -1, -2, ... after each repeat, as scanpy would write them."""
    if labels.is_unique:
        return labels
    if not quietly:
        repeated = listed(labels[labels.duplicated()].unique())
        warn(f"labels that repeat are numbered, with -1, -2 and so on: {repeated}")
    repeats = labels.to_series().groupby(labels.to_numpy()).cumcount()
    return pd.Index(
        [f"{label}-{count}" if count else label for label, count in repeats.items()], name=labels.name
    )
