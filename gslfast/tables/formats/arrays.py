"""NumPy's .npy and .npz, SciPy's sparse .npz, and the JSON of BIOM 1. Nothing is ever unpickled."""

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.checks import MAX_STORED, check_size, unchecked
from gslfast.tables.messages import leave_out, named, parsing
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table
from gslfast.text import some_of

_PICKLED = "pickled Python objects, which are not safe to load"


def read_npy(path: Path, options: ReadOptions) -> Table:
    with parsing(".npy"), path.open("rb") as stream:
        if _declared_shape(stream, path.stat().st_size) is None:
            raise InputError(f"the array holds {_PICKLED}; save numbers")
        return unchecked(np.load(path))


def read_npz(path: Path, options: ReadOptions) -> Table:
    with parsing(".npz"), zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        shapes = {
            member.filename.removesuffix(".npy"): _declared_shape(archive.open(member), member.file_size)
            for member in archive.infolist()
        }
        if {"format", "shape", "data"} <= shapes.keys():
            from scipy.sparse import load_npz

            check_size(arrays["shape"].tolist(), 0)
            return unchecked(sound(load_npz(path)))
        pickled = [name for name, shape in shapes.items() if shape is None]
        tables = [name for name, shape in shapes.items() if len(shape or ()) == 2]
        if not tables:
            raise InputError("no array has two dimensions" + f", or it holds {_PICKLED}" * bool(pickled))
        if options.sheet not in tables and (options.sheet or len(tables) > 1):
            raise InputError(f"give `sheet` the name of the array that is the table, among {some_of(tables)}")
        if pickled:
            leave_out(
                named("array", pickled), f"{{}} cannot be read: {_PICKLED}; save labels with .astype(str)"
            )
        rows, columns = (
            next((arrays[name].astype(str) for name in names if shapes.get(name)), None)
            for names in (["rows"], ["columns", "cols"])
        )
        return unchecked(arrays[options.sheet or tables[0]], rows, columns)


def read_json_biom(data: bytes) -> Table:
    from scipy.sparse import coo_array

    with parsing("BIOM"):
        biom = json.loads(data)
        if "matrix_type" not in biom:
            raise InputError("JSON other than BIOM is not supported; save the table as CSV")
        values = np.array(biom["data"], np.float64)
        if biom["matrix_type"] == "sparse":
            entries = values.reshape(len(values), 3)
            values = coo_array((entries[:, 2], tuple(entries[:, :2].T.astype(np.int64))), shape=biom["shape"])
        return unchecked(values, *([str(each["id"]) for each in biom[side]] for side in ("rows", "columns")))


def sound(matrix: Any) -> Any:
    """`matrix`, once its indices are checked: SciPy's compiled routines trust them."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("indptr decreases")
    return matrix


def _declared_shape(stream: IO[bytes], size: int) -> tuple[int, ...] | None:
    """The shape in the header of an array, or None if the array is pickled."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if math.prod(shape) > MAX_STORED:
        raise InputError(
            f"the header declares the size {shape}, too large: the limit is {MAX_STORED:,} cells"
        )
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > size - stream.tell():
        raise InputError(
            f"the file is truncated: its header declares the size {shape}, but has {size:,} bytes"
        )
    return None if dtype.hasobject else shape
