"""Data frames, wide or long: those of pandas, and Parquet and Stata files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.tables.checks import check_size
from gslfast.tables.formats.grid import Grid, intern
from gslfast.tables.labels import flat_labels
from gslfast.tables.messages import parsing
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import parquet_parts


def read_parquet(path: Path, options: ReadOptions) -> Grid:
    import pyarrow.parquet as pq

    with parsing("Parquet"):
        parts = parquet_parts(path)
        declared = [pq.read_metadata(part) for part in parts or [path]]
        height, width = sum(each.num_rows for each in declared), declared[0].num_columns
        check_size((min(height, 1), width), height * width)  # a long file has more lines than a table rows
        table = pq.read_table(path) if parts else pq.ParquetFile(path).read()
        if stored := table.schema.pandas_metadata:
            for level in stored.get("column_indexes", ()):
                if level["pandas_type"] == "categorical":  # a pivot's header, which Arrow cannot restore
                    level.update(pandas_type="unicode", numpy_type="object")
            table = table.replace_schema_metadata({"pandas": json.dumps(stored)})
        frame = table.to_pandas()
        if parts and stored:  # Arrow puts the variables that name the folders last
            order = [column["name"] for column in stored["columns"] if column["name"] in frame]
            frame = frame[order] if len(order) == frame.shape[1] else frame
        return frame_grid(frame, options)


def read_stata(path: Path, options: ReadOptions) -> Grid:
    with parsing("Stata"):
        return frame_grid(pd.read_stata(path), options)


def frame_grid(frame: pd.DataFrame, options: ReadOptions) -> Grid:
    """The names above the cells, after the index unless that only numbers the rows."""
    if options.header is False or options.skip_lines:
        raise InputError("header=False and skip_lines do not apply: a data frame's columns always have names")
    check_size((min(len(frame), 1), frame.shape[1]), frame.size)
    names, columns = list(map(str, flat_labels(frame.columns))), [column for _, column in frame.items()]
    evident: dict[str, Any] = {"header": True, "decimal": options.decimal or "."}
    index, numeric = frame.index, all(kind.kind in "biuf" for kind in frame.dtypes)
    if index.name is not None or not (isinstance(index, pd.RangeIndex) and index.start == 0):
        levels = ["" if name is None else str(name) for name in index.names]
        if numeric and index.is_unique and not (options.variables or options.layout or options.label_columns):
            if index.nlevels == 2 and len(columns) == 1:
                evident["layout"] = "long"
            elif index.nlevels > 1 and len(columns) > 1:
                evident["label_columns"] = tuple(str(level + 1) for level in range(index.nlevels))
            elif index.nlevels == 1 and (levels[0] or frame.columns.name):
                levels = [f"{levels[0]}\\{frame.columns.name or ''}"]  # the corner of a wide table
        names, columns = [*levels, *names], [*map(index.get_level_values, range(index.nlevels)), *columns]
    factors = [column.factorize(use_na_sentinel=False) for column in columns]
    words, (header, *known) = intern([pa.array(names), *(_texts(distinct) for _, distinct in factors)])
    codes = np.empty((len(frame) + 1, len(names)), np.int32, order="F")
    codes[0] = header
    for column, (places, _) in enumerate(factors):
        codes[1:, column] = known[column][places]
    return Grid(words, codes, np.arange(len(codes)), np.arange(1, len(names) + 1), "frame", evident)


def _texts(cells: pd.Index) -> pa.Array:
    if cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan) if cells.dtype.kind == "b" else cells
        return pa.array(numbers, from_pandas=True).cast(pa.string())
    return pa.array(cells.astype(str).to_numpy(dtype=object), pa.string(), mask=np.asarray(cells.isna()))
