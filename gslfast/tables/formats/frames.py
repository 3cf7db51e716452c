"""Read Parquet and Stata files as data frames, and turn a data frame into a grid."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.common.errors import InputError
from gslfast.tables.formats.grid import Grid, intern
from gslfast.tables.labels import flat_labels, is_unlabelled
from gslfast.tables.messages import parsing
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import parquet_parts
from gslfast.tables.table import check_size


def read_parquet(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a Parquet file, or a folder of them, once the size that it declares is checked."""
    import pyarrow.parquet as pq  # slow to import

    with parsing("Parquet"):
        parts = parquet_parts(path)
        declared = [pq.read_metadata(part) for part in parts or [path]]
        _check_cell_count(sum(each.num_rows for each in declared), declared[0].num_columns)
        table = pq.read_table(path) if parts else pq.ParquetFile(path).read()
        table = _with_categories(table, declared[0].metadata or {})
        stored = table.schema.pandas_metadata
        if not stored:
            return table.to_pandas()
        for level in stored.get("column_indexes", ()):
            if level["pandas_type"] == "categorical":  # a pivot's header, which Arrow cannot restore
                level.update(pandas_type="unicode", numpy_type="object")
        frame = table.replace_schema_metadata({"pandas": json.dumps(stored)}).to_pandas()
        if parts:  # Arrow puts the variables that name the folders last
            order = [column["name"] for column in stored["columns"] if column["name"] in frame]
            if len(order) == frame.shape[1]:
                return frame[order]
        return frame


def _with_categories(table: pa.Table, metadata: dict[bytes, bytes]) -> pa.Table:
    """Make categorical again each column that was written so. Arrow itself restores only those of text."""
    if b"ARROW:schema" not in metadata:
        return table
    for written in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"]))):
        place = table.schema.get_field_index(written.name)
        if pa.types.is_dictionary(written.type) and not pa.types.is_dictionary(table.schema[place].type):
            column = table.column(place).combine_chunks()
            levels = column.drop_null().unique().sort()
            factor = pa.DictionaryArray.from_arrays(pc.index_in(column, levels), levels)
            table = table.set_column(place, written.name, factor)
    return table


def read_stata(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a Stata file, in which a variable with value labels is categorical."""
    with parsing("Stata"):
        return pd.read_stata(path)


def frame_grid(frame: pd.DataFrame, options: ReadOptions) -> Grid:
    """Turn a data frame into a grid, with its names as the first line and any index as the first columns."""
    if options.header is False or options.skip_lines:
        raise InputError("header=False and skip_lines do not apply: a data frame's columns always have names")
    _check_cell_count(*frame.shape)
    names = [str(name) for name in flat_labels(frame.columns)]
    columns = [column for _, column in frame.items()]
    settled_options: dict[str, Any] = {"header": True, "decimal": options.decimal or "."}
    index = frame.index
    if index.name is not None or not is_unlabelled(index):
        level_names = ["" if name is None else str(name) for name in index.names]
        is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        layout_is_given = options.variables or options.layout or options.label_columns or options.where
        if is_numeric and index.is_unique and not layout_is_given:
            if index.nlevels == 2 and len(columns) == 1:
                settled_options["layout"] = "long"
            elif index.nlevels > 1 and len(columns) > 1:
                settled_options["label_columns"] = tuple(str(level + 1) for level in range(index.nlevels))
            elif index.nlevels == 1 and (index.name or frame.columns.name):
                level_names = [f"{level_names[0]}\\{frame.columns.name or ''}"]  # the corner of a wide table
        names = level_names + names
        columns = [index.get_level_values(level) for level in range(index.nlevels)] + columns

    factorised = [column.factorize(use_na_sentinel=False) for column in columns]
    distinct_texts = [_as_texts(distinct) for _, distinct in factorised]
    words, (header, *codes_of_distinct) = intern([pa.array(names), *distinct_texts])
    codes = np.empty((len(frame) + 1, len(names)), np.int32, order="F")
    codes[0] = header
    for column, (places, _) in enumerate(factorised):
        codes[1:, column] = codes_of_distinct[column][places]
    return Grid(words, codes, np.arange(len(codes)), np.arange(1, len(names) + 1), "frame", settled_options)


def _check_cell_count(height: int, width: int) -> None:
    """Check a frame's size but not its height, since a long file may have more lines than a table rows."""
    check_size((min(height, 1), width), height * width)


def _as_texts(cells: pd.Index) -> pa.Array:
    """Convert a column's values to Arrow text, with null for a missing one, and 1 and 0 for booleans."""
    if cells.dtype.kind == "b":
        return pa.array(cells.to_numpy(np.float64, na_value=np.nan), from_pandas=True).cast(pa.string())
    if cells.dtype.kind in "iuf":
        return pa.array(cells, from_pandas=True).cast(pa.string())
    return pa.array(cells.astype(str).to_numpy(dtype=object), pa.string(), mask=np.asarray(cells.isna()))
