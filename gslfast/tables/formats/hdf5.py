"""Read HDF5 files: AnnData, and Cell Ranger, loom, BIOM 2 and QIIME 2, whose rows are genes or taxa."""

import html
import io
import re
import warnings
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.annotation import anndata_table
from gslfast.tables.formats.text import MAX_TEXT_BYTES
from gslfast.tables.labels import made_unique
from gslfast.tables.messages import leave_out, named, parsing, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import suffix
from gslfast.tables.table import Table, check_size, unchecked, with_valid_indices


def read_hdf5(path: Path, options: ReadOptions) -> Table:
    """Read an HDF5 file by its content, as AnnData, loom, BIOM 2 or Cell Ranger's matrix."""
    h5py = _import_extra("h5py", "h5ad" if suffix(path) == ".h5ad" else "hdf5")
    with parsing("HDF5"), h5py.File(path, "r") as file:
        if "obs" in file and "var" in file:
            _check_anndata_size(file)
            with warnings.catch_warnings(action="ignore"):  # about old versions, and names that repeat
                return anndata_table(_import_extra("anndata", "h5ad").read_h5ad(path), options)
        if "row_attrs" in file:
            return _loom_table(file, options)
        if "observation/matrix" in file:
            return _biom_table(file)
        genomes = [name for name, node in file.items() if isinstance(node, h5py.Group) and "barcodes" in node]
        if not genomes:
            raise InputError("this HDF5 file is not supported: it is not 10x, BIOM, loom or AnnData")
        return _cell_ranger_table(file[_chosen(genomes, options.sheet, "genome")])


def read_qza(path: Path, options: ReadOptions) -> Table:
    """Read the feature table of a QIIME 2 artifact, which is a zip around a BIOM 2 file."""
    h5py = _import_extra("h5py", "hdf5")
    with parsing("QIIME 2"), zipfile.ZipFile(path) as archive:
        # The folder of provenance has a metadata.yaml for each earlier artifact too.
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if max(member.file_size for member in members.values()) > MAX_TEXT_BYTES:
            raise InputError(f"the artifact is too large: the limit is {MAX_TEXT_BYTES:,} bytes, unpacked")
        declared = re.search(r"(?m)^type: *(.+?)\s*$", archive.read(members["metadata.yaml"]).decode())
        kind = declared[1] if declared else "unknown"
        if "data/feature-table.biom" not in members:
            raise InputError(f"this QIIME 2 artifact is of the type {kind}, not FeatureTable[Frequency]")
        if "[Frequency]" not in kind:
            warn(f"this QIIME 2 artifact is a {kind}, which holds no counts; use FeatureTable[Frequency]")
        with h5py.File(io.BytesIO(archive.read(members["data/feature-table.biom"])), "r") as file:
            return _biom_table(file)


def _import_extra(module: str, extra: str) -> Any:
    """Import an optional module, or name the extra of gslfast that installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"reading this file needs {module}: pip install 'gslfast[{extra}]'") from None


def _check_anndata_size(file: Any) -> None:
    """Refuse an .h5ad file if one of its matrices declares a size past the limits."""
    for node in [file.get("X"), file.get("raw/X"), *file.get("layers", {}).values()]:
        if hasattr(node, "shape"):
            check_size(node.shape)
        elif node is not None:  # a sparse matrix is a group of arrays
            check_size(node.attrs.get("shape", (1, 1)), max(array.size for array in node.values()))


def _biom_table(file: Any) -> Table:
    """Read an open BIOM 2 file as a sparse table of taxa by samples."""
    values = _csc_matrix(file["sample/matrix"], file.attrs["shape"])
    return unchecked(values, _texts(file["observation/ids"]), _texts(file["sample/ids"]))


def _cell_ranger_table(group: Any) -> Table:
    """Read a group of a Cell Ranger file as a sparse table of features by barcodes."""
    values = _csc_matrix(group, group["shape"][:2])
    barcodes = _texts(group["barcodes"])
    if "features" not in group:  # before version 3
        return unchecked(values, _texts(group["genes"]), barcodes)
    columns = {name: _texts(group["features"][name]) for name in ("name", "feature_type")}
    features = pd.DataFrame(columns, _texts(group["features/id"]))
    return unchecked(values, features.index, barcodes, row_annotations=features)


def _loom_table(file: Any, options: ReadOptions) -> Table:
    """Read a layer of a loom file, which is stored dense, into a sparse table a block at a time."""
    from scipy.sparse import csr_array, vstack

    layers = {"matrix": file["matrix"], **file.get("layers", {})}
    matrix = layers[_chosen(list(layers), options.sheet, "layer")]
    check_size(matrix.shape)
    rows = _loom_labels(file["row_attrs"], "Gene", "gene|var_|accession")
    columns = _loom_labels(file["col_attrs"], "CellID", "cell_?(id|name)|obs_|barcode")
    blocks = [csr_array(matrix[start : start + 1024]) for start in range(0, len(matrix), 1024)]
    return unchecked(vstack(blocks), rows, columns)


def _loom_labels(attributes: Any, usual: str, pattern: str) -> pd.Index | None:
    """Return the labels in the `usual` attribute, or else in the first whose name begins like `pattern`."""
    names = (
        [usual] if usual in attributes else [name for name in attributes if re.match(pattern, name.lower())]
    )
    if not names:
        return None
    # Loom stores a character beyond ASCII as a reference, such as &#945; for α.
    return made_unique(_texts(attributes[names[0]]).map(html.unescape))


def _chosen(names: list[str], sheet: str | None, noun: str) -> str:
    """Return the layer or genome that `sheet` names, or else the only one or that called "matrix"."""
    name = sheet or (names[0] if len(names) == 1 else "matrix")
    if name not in names:
        raise InputError(f"give `sheet` the name of a {noun}, among {some_of(names)}")
    others = [other for other in names if other != name]
    if sheet is None and others:
        leave_out(named(noun, others), "{} can be read instead of the main matrix, with `sheet`")
    return name


def _csc_matrix(group: Any, shape: Any) -> Any:
    """Read a compressed sparse column matrix from the arrays `data`, `indices` and `indptr` of a group."""
    from scipy.sparse import csc_array

    arrays = [group[name] for name in ("data", "indices", "indptr")]
    check_size(shape, max(array.size for array in arrays))
    return with_valid_indices(csc_array(tuple(array[()] for array in arrays), shape=tuple(shape)))


def _texts(node: Any) -> pd.Index:
    """Read an HDF5 array of labels as an index of text."""
    check_size((len(node), 1))
    return pd.Index([text.decode() if isinstance(text, bytes) else str(text) for text in node[()]])
