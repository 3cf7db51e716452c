"""HDF5 files: Cell Ranger's .h5, BIOM 2 and loom, whose rows are genes or taxa, and AnnData's .h5ad."""

import re
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import check_size, unchecked
from gslfast.tables.formats.annotated import anndata_table
from gslfast.tables.formats.arrays import sound
from gslfast.tables.labels import made_unique
from gslfast.tables.messages import leave_out, named, parsing
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import suffix
from gslfast.tables.table import Table
from gslfast.text import some_of


def read_hdf5(path: Path, options: ReadOptions) -> Table:
    h5py = _extra("h5py", "h5ad" if suffix(path) == ".h5ad" else "hdf5")
    with parsing("HDF5"), h5py.File(path, "r") as file:
        if "obs" in file and "var" in file:
            for node in [file.get("X"), file.get("raw/X"), *file.get("layers", {}).values()]:
                if isinstance(node, h5py.Dataset):
                    check_size(node.shape)
                elif node is not None:
                    check_size(node.attrs.get("shape", (1, 1)), max(part.size for part in node.values()))
            with warnings.catch_warnings(action="ignore"):  # about old versions, and names that repeat
                return anndata_table(_extra("anndata", "h5ad").read_h5ad(path), options)
        if "row_attrs" in file:
            return _loom(file, options)
        if "observation/matrix" in file:
            values = _compressed(file["sample/matrix"], file.attrs["shape"])
            return unchecked(values, _texts(file["observation/ids"]), _texts(file["sample/ids"]))
        groups = [name for name, node in file.items() if isinstance(node, h5py.Group) and "barcodes" in node]
        if not groups:
            raise InputError("this HDF5 file is not supported: it is not 10x, BIOM, loom or AnnData")
        return _cell_ranger(file[_chosen(groups, options.sheet, "matrix", "genome")])


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"reading this file needs {module}: pip install 'gslfast[{extra}]'") from None


def _cell_ranger(group: Any) -> Table:
    values, barcodes = _compressed(group, group["shape"][:2]), _texts(group["barcodes"])
    if "features" not in group:  # before version 3
        return unchecked(values, _texts(group["genes"]), barcodes)
    columns = {name: _texts(group["features"][name]) for name in ("name", "feature_type")}
    features = pd.DataFrame(columns, _texts(group["features/id"]))
    return unchecked(values, features.index, barcodes, row_annotations=features)


def _loom(file: Any, options: ReadOptions) -> Table:
    from scipy.sparse import csr_array, vstack

    layers = {"matrix": file["matrix"], **file.get("layers", {})}
    matrix = layers[_chosen(list(layers), options.sheet, "matrix", "layer")]
    check_size(matrix.shape)
    rows = _loom_labels(file["row_attrs"], "Gene", "gene|var_|accession")
    columns = _loom_labels(file["col_attrs"], "CellID", "cell_?(id|name)|obs_|barcode")
    blocks = [csr_array(matrix[start : start + 1024]) for start in range(0, len(matrix), 1024)]
    return unchecked(vstack(blocks), rows, columns)


def _loom_labels(attributes: Any, usual: str, pattern: str) -> pd.Index | None:
    names = [usual] * (usual in attributes) + [name for name in attributes if re.match(pattern, name.lower())]
    return made_unique(_texts(attributes[names[0]])) if names else None


def _chosen(names: list[str], sheet: str | None, usual: str, noun: str) -> str:
    name = sheet or (names[0] if len(names) == 1 else usual)
    if name not in names:
        raise InputError(f"give `sheet` the name of a {noun}, among {some_of(names)}")
    if sheet is None and (others := [other for other in names if other != name]):
        leave_out(named(noun, others), "{} can be read instead of the main matrix, with `sheet`")
    return name


def _compressed(group: Any, shape: Any) -> Any:
    from scipy.sparse import csc_array

    parts = [group[part] for part in ("data", "indices", "indptr")]
    check_size(shape, max(part.size for part in parts))
    return sound(csc_array(tuple(part[()] for part in parts), shape=tuple(shape)))


def _texts(node: Any) -> pd.Index:
    check_size((len(node), 1))
    return pd.Index([text.decode() if isinstance(text, bytes) else str(text) for text in node[()]])
