"""Finding the counts of an AnnData object. Observations are the rows, and variables the columns."""

import sys
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.checks import unchecked
from gslfast.tables.formats.arrays import sound
from gslfast.tables.labels import made_unique
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table
from gslfast.text import some_of


def is_anndata(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("anndata"), "AnnData", ()))


def anndata_table(adata: Any, options: ReadOptions) -> Table:
    """The table shares its cells with `adata`."""
    found = {"X": adata.X, "raw": None if adata.raw is None else adata.raw.X, **adata.layers}
    matrices = {name: _in_memory(each) for name, each in found.items() if name and each is not None}
    name = options.sheet or _name_of_counts(matrices, "log1p" in adata.uns)
    if name not in matrices:
        raise InputError(f"there is no matrix {shown(name)}; `sheet` may be: {some_of(list(matrices))}")
    variables = adata.raw.var if name == "raw" and name not in adata.layers else adata.var
    obs, var = (frame.set_axis(made_unique(frame.index)) for frame in (adata.obs, variables))
    return unchecked(sound(matrices[name]), obs.index, var.index, row_annotations=obs, column_annotations=var)


def _name_of_counts(matrices: dict[str, Any], logged: bool) -> str:
    cells = {name: _some_cells(matrix) for name, matrix in matrices.items()}
    usable = [name for name in cells if not (cells[name] < 0).any()]
    whole = [name for name in usable if not (cells[name] % 1 > 0).any()]
    if "X" in whole:
        return "X"
    found = [name for name in usable if name.lower() == "counts"] or whole
    fault = "X does not hold counts, and may have been normalised"
    if len(found) == 1:
        warn(f"{fault}; {found[0]!r} is read instead, unless read_table is given another `sheet`")
        return found[0]
    if found:
        raise InputError(f"{fault}; give read_table the `sheet` that holds them, among {some_of(found)}")
    if "X" in usable and not logged:
        warn(f"{fault}; give read_table sheet='X' if its fractions are estimated counts")
        return "X"
    states = [f"{name} has {'fractions' if name in usable else 'negative cells'}" for name in cells]
    raise InputError(
        f"no matrix holds counts ({', '.join(states) or 'there is none'}), as after log-normalising or "
        "scaling; go back to the raw counts, and keep them as layers['counts']"
    )


def _some_cells(matrix: Any) -> np.ndarray:
    cells = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return cells.flat[:: 1 + cells.size // 1_000_000]


def _in_memory(matrix: Any) -> Any:
    matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
    return matrix if hasattr(matrix, "tocoo") else np.asarray(matrix)
