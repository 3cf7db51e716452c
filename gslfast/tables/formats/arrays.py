"""Read NumPy's .npy and .npz, SciPy's sparse .npz and the JSON of BIOM 1. Nothing is ever unpickled."""

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.messages import leave_out, named, parsing
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import MAX_STORED, Table, check_size, unchecked, with_valid_indices

_PICKLED = "pickled Python objects, which are not safe to load"


def read_npy(path: Path, options: ReadOptions) -> Table:
    """Read the array in a .npy file as a table without labels."""
    return unchecked(load_npy(path))


def load_npy(path: Path) -> np.ndarray:
    """Load an array of any shape from a .npy file, once the size that it declares is checked."""
    with parsing(".npy"), path.open("rb") as stream:
        if _declared_shape(stream, path.stat().st_size) is None:
            raise InputError(f"the array holds {_PICKLED}; save numbers, or text with .astype(str)")
        return np.load(path)


def read_npz(path: Path, options: ReadOptions) -> Table:
    """Read a SciPy sparse matrix, or a two-dimensional array with any labels, from a .npz file."""
    with parsing(".npz"), zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        shapes = {
            member.filename.removesuffix(".npy"): _declared_shape(archive.open(member), member.file_size)
            for member in archive.infolist()
        }
        if {"format", "shape", "data"} <= shapes.keys():
            from scipy.sparse import load_npz

            check_size(arrays["shape"].tolist(), 0)
            return unchecked(with_valid_indices(load_npz(path)))
        pickled = [name for name, shape in shapes.items() if shape is None]
        tables = [name for name, shape in shapes.items() if shape is not None and len(shape) == 2]
        if not tables and pickled:
            raise InputError(f"no array has two dimensions, or it holds {_PICKLED}")
        if not tables:
            raise InputError("no array has two dimensions")
        if options.sheet not in tables and (options.sheet or len(tables) > 1):
            raise InputError(f"give `sheet` the name of the array that is the table, among {some_of(tables)}")
        if pickled:
            warning = f"{{}} cannot be read: {_PICKLED}; save labels with .astype(str)"
            leave_out(named("array", pickled), warning)
        rows = _labels(arrays, shapes, ["rows"])
        columns = _labels(arrays, shapes, ["columns", "cols"])
        return unchecked(arrays[options.sheet or tables[0]], rows, columns)


def read_json_biom(data: bytes) -> Table:
    """Read the JSON of a BIOM 1 file, whose rows are taxa and whose columns are samples."""
    from scipy.sparse import coo_array

    with parsing("BIOM"):
        biom = json.loads(data)
        if "matrix_type" not in biom:
            raise InputError("JSON other than BIOM is not supported; save the table as CSV")
        values = np.array(biom["data"], np.float64)
        if biom["matrix_type"] == "sparse":
            entries = values.reshape(len(values), 3)
            rows, columns = entries[:, :2].T.astype(np.int64)
            values = coo_array((entries[:, 2], (rows, columns)), shape=biom["shape"])
        taxa = [str(each["id"]) for each in biom["rows"]]
        samples = [str(each["id"]) for each in biom["columns"]]
        return unchecked(values, taxa, samples)


def _labels(arrays: Any, shapes: dict[str, Any], names: list[str]) -> np.ndarray | None:
    """Return as text the first array of these names that can be loaded, or None."""
    for name in names:
        if shapes.get(name):
            return arrays[name].astype(str)
    return None


def _declared_shape(stream: IO[bytes], byte_count: int) -> tuple[int, ...] | None:
    """Return the shape in an array's header, or None if it is pickled. Refuse one too large or cut short."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if math.prod(shape) > MAX_STORED:
        raise InputError(
            f"the header declares the size {shape}, too large: the limit is {MAX_STORED:,} cells"
        )
    if dtype.hasobject:
        return None
    if math.prod(shape) * dtype.itemsize > byte_count - stream.tell():
        raise InputError(
            f"the file is truncated: its header declares the size {shape}, but has {byte_count:,} bytes"
        )
    return shape
