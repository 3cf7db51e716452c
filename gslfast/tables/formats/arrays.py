"""NumPy's .npy and .npz files, and the .npz of a SciPy sparse matrix. Nothing is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import MAX_STORED, check_size
from gslfast.tables.convert import Labels, labelled
from gslfast.tables.messages import listed, parsing, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table


def read_npy(path: Path, options: ReadOptions) -> Table:
    with parsing(".npy"), path.open("rb") as stream:
        check_size(_declared_shape(stream, path.stat().st_size))
        values = np.load(path)
    return array_table(values, None, options)


def read_npz(path: Path, options: ReadOptions) -> Table:
    with parsing(".npz"), zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        shapes = {}
        for member in archive.infolist():
            with archive.open(member) as stream:
                shapes[member.filename.removesuffix(".npy")] = _declared_shape(stream, member.file_size)
        if {"format", "shape", "data"} <= shapes.keys():
            from scipy.sparse import load_npz

            check_size(arrays["shape"].tolist(), 0)
            return array_table(sound(load_npz(path)), None, options)
        values = arrays[_chosen(shapes, options.sheet)]
        check_size(values.shape)
        rows, columns = (
            next(
                (pd.Index(arrays[name].astype(str)) for name in names if name in shapes), pd.RangeIndex(size)
            )
            for names, size in zip((["rows"], ["columns", "cols"]), values.shape, strict=True)
        )
    return array_table(values, (rows, columns), options)


def array_table(values: Any, labels: Labels | None, options: ReadOptions) -> Table:
    """The table of a stored array or sparse matrix, in which NaN is an empty cell."""
    dense = isinstance(values, np.ndarray)
    values = values if dense else values.tocoo()
    cells = values if dense else values.data
    missing = None
    if options.empty_cells and cells.dtype.kind == "f" and (blank := np.isnan(cells)).any():
        cells[blank] = 0
        if options.empty_cells == "missing":
            check_size(values.shape)
            missing = np.zeros(values.shape, bool)
            missing[blank if dense else (values.row[blank], values.col[blank])] = True
    for axis, index, size in zip(("row", "column"), labels or (), values.shape, strict=False):
        if len(index) != size:
            raise InputError(f"there are {len(index):,} {axis} labels for {size:,} {axis}s")
    return labelled(values, labels, missing)


def sound(matrix: Any) -> Any:
    """`matrix`, once its indices are checked: SciPy's compiled routines trust them."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("indptr decreases")
    return matrix


def _declared_shape(stream: IO[bytes], size: int) -> tuple[int, ...]:
    version = np.lib.format.read_magic(stream)
    read_header = (
        np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError("the array holds pickled Python objects, which are not safe to load; save numbers")
    if math.prod(shape) > MAX_STORED:
        raise InputError(
            f"the header declares the size {shape}, too large: the limit is {MAX_STORED:,} cells"
        )
    if math.prod(shape) * dtype.itemsize > size - stream.tell():
        raise InputError(
            f"the file is truncated: its header declares the size {shape}, but has {size:,} bytes"
        )
    return shape


def _chosen(shapes: dict[str, tuple[int, ...]], name: str | None) -> str:
    if name is not None:
        if name not in shapes:
            raise InputError(f"sheet: there is no array {shown(name)}, only {listed(list(shapes))}")
        return name
    tables = [name for name, shape in shapes.items() if len(shape) == 2]
    if not tables:
        raise InputError(f"no array has two dimensions: the shapes are {listed(list(shapes.values()))}")
    if len(tables) > 1:
        raise InputError(f"several arrays could be the table ({listed(tables)}); choose one with `sheet`")
    return tables[0]
