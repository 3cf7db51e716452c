"""Parquet files, wide or long, with the index that pandas stores in them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gslfast.errors import InputError
from gslfast.tables.checks import check_size
from gslfast.tables.convert import flat_labels
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.layouts.words import intern
from gslfast.tables.messages import parsing
from gslfast.tables.options import ReadOptions


def read_parquet(path: Path, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    with parsing("Parquet"), pq.ParquetFile(path) as file:
        height, width = file.metadata.num_rows, file.metadata.num_columns
        check_size((min(height, 1), width), height * width)  # a long file has more lines than a table rows
        frame = file.read().to_pandas()
        names, columns = (
            [str(name) for name in flat_labels(frame.columns)],
            [column for _, column in frame.items()],
        )
        index = frame.index
        if index.name is not None or not (isinstance(index, pd.RangeIndex) and index.start == 0):
            names = [*_index_names(frame, options), *names]
            columns = [*map(index.get_level_values, range(index.nlevels)), *columns]
        if index.nlevels == 2 and frame.shape[1] == 1 and options.layout is None and not options.variables:
            options = replace(options, layout="long")
        encoded = [_encode(column) for column in columns]
    words, codes = intern(pa.concat_arrays([pa.array(names), *(texts for texts, _ in encoded)]))
    starts = np.cumsum([len(names), *(len(texts) for texts, _ in encoded)])
    cells = np.empty((len(frame) + 1, len(names)), np.int32, order="F")
    cells[0] = codes[: len(names)]
    for column, (_, places) in enumerate(encoded):
        cells[1:, column] = codes[starts[column] :][places]
    if options.header is False:
        raise InputError("header=False does not apply: the columns of a Parquet file always have names")
    grid = Grid(words, cells, np.arange(len(cells)), np.arange(1, len(names) + 1), "row")
    return grid, replace(options, header=True, decimal=options.decimal or ".")


def _index_names(frame: pd.DataFrame, options: ReadOptions) -> list[str]:
    """A named index beside numbers alone is that of a wide table, which a corner cell then says."""
    names = ["" if name is None else str(name) for name in frame.index.names]
    numeric = all(kind.kind in "biuf" for kind in frame.dtypes)
    wide = numeric and frame.index.nlevels == 1 and frame.index.is_unique and not options.variables
    if wide and (names[0] or frame.columns.name):
        return [f"{names[0]}\\{frame.columns.name or ''}"]
    return names


def _encode(column: pd.Series | pd.Index) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells as text, and which of them each cell is."""
    places, distinct = column.factorize(use_na_sentinel=False)
    if distinct.dtype.kind in "biuf":
        numbers = pa.array(
            distinct.astype("Int8") if distinct.dtype.kind == "b" else distinct, from_pandas=True
        )
        return numbers.cast(pa.string()), places
    texts = distinct.astype(str).to_numpy(dtype=object)
    return pa.array(texts, pa.string(), mask=np.asarray(distinct.isna())), places
