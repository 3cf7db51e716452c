"""AnnData's .h5ad files: observations are the rows and variables the columns."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import check_size
from gslfast.tables.formats.arrays import array_table, sound
from gslfast.tables.messages import listed, parsing, shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table


def read_h5ad(path: Path, options: ReadOptions) -> Table:
    try:
        import h5py
    except ImportError:
        raise InputError("reading .h5ad needs h5py: pip install 'gslfast[h5ad]'") from None

    with parsing(".h5ad"), h5py.File(path, "r") as file:
        places = {"X": "X", "raw": "raw/X", **{name: f"layers/{name}" for name in file.get("layers", ())}}
        places = {name: place for name, place in places.items() if place in file}
        name = options.sheet or "X"
        if name not in places:
            raise InputError(f"there is no matrix {shown(name)}; `sheet` may be: {listed(list(places))}")
        values = _matrix(file[places[name]])
        variables = file["raw/var" if places[name] == "raw/X" else "var"]
        labels = _names(file["obs"], values.shape[0]), _names(variables, values.shape[1])
        cells = (values if isinstance(values, np.ndarray) else values.data).ravel()[:100_000]
        if options.sheet is None and ((cells < 0) | (np.floor(cells) < cells)).any():
            others = f"; `sheet` may choose among {listed(list(places))}" * (len(places) > 1)
            warn(f"X does not hold counts, and may have been normalised{others}")
    return array_table(values, labels, options)


def _matrix(node: Any) -> Any:
    if hasattr(node, "dtype"):
        check_size(node.shape)
        return node[()]
    from scipy.sparse import csc_array, csr_array

    kind = node.attrs.get("encoding-type", node.attrs.get("h5sparse_format"))
    shape = tuple(node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    parts = [node[part] for part in ("data", "indices", "indptr")]
    check_size(shape, max(part.size for part in parts))
    build = {"csr": csr_array, "csc": csc_array}[kind.removesuffix("_matrix")]
    return sound(build(tuple(part[()] for part in parts), shape=shape))


def _names(frame: Any, size: int) -> pd.Index:
    if hasattr(frame, "dtype"):  # before anndata 0.7, a frame was one array of records
        index, name = frame.fields(frame.dtype.names[0]), "_index"
    else:
        name = frame.attrs["_index"]
        index = frame[name]
    if hasattr(index, "keys") and "values" in index:  # nullable text
        index = index["values"]
    names = (
        index["categories"][()][index["codes"][: size + 1]] if hasattr(index, "keys") else index[: size + 1]
    )
    texts = [text.decode() if isinstance(text, bytes) else str(text) for text in names]
    return pd.Index(texts, name=None if name == "_index" else name)
