"""Reading a table from a file."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.convert import as_table
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import suffix
from gslfast.tables.table import Table


def read_table(path: str | os.PathLike[str], **options: Any) -> Table:
    """The table in a file. `options` are the fields of `ReadOptions`."""
    ReadOptions.from_keywords(options)
    try:
        if suffix(Path(path)) == ".mtx":
            from scipy.io import mmread

            return as_table(mmread(path))
        frame = pd.read_csv(path, index_col=0, dtype={0: str})
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
    rows, _, columns = str(frame.index.name or "").partition("\\")
    return as_table(frame.rename_axis(index=rows or None, columns=columns or None))
