"""Run the command `gslfast fit-layers`."""

import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from gslfast.analysis.exports import plain, write_csv
from gslfast.analysis.findings import FitFindings
from gslfast.analysis.folder import with_warnings, write_fit, write_text
from gslfast.cli.arguments import given
from gslfast.common.errors import InputError
from gslfast.common.files import FOLDER_FORMAT, Ledger
from gslfast.common.interrupt import run_stoppable
from gslfast.common.options import Options
from gslfast.common.text import printable, some_of
from gslfast.fitting.layers import fit_layers
from gslfast.result.layered import LayeredFit
from gslfast.tables.aligning import with_mask_read
from gslfast.tables.layers import layer_tables
from gslfast.tables.options import ReadOptions, split_names
from gslfast.tables.read import read_and_describe, read_frame
from gslfast.tables.table import Table

_OPTIONS_OF_A_LONG_FILE = {
    "variables",
    "where",
    "skip_lines",
    "decimal",
    "delimiter",
    "quotes",
    "encoding",
    "sheet",
    "cell_range",
}
_SCALARS = (
    "association",
    "k",
    "status",
    "certified",
    "deviance",
    "df",
    "p_value",
    "aic",
    "bic",
    "dissimilarity",
    "ridge",
    "dispersion",
)
_LAYER_SCALARS = ("deviance", "ridge", "dispersion")
_COEFFICIENT_FILES = [f"layer_coefficients.{ending}" for ending in ("csv", "png", "pdf")]


def run(arguments: dict[str, Any], warned: list[str]) -> None:
    """Fit the layers, print their summary, and write any output folder.

    The caller adds each warning to `warned` as it is raised.
    """
    paths, output = arguments["tables"], arguments.get("output")
    options, reading = given(arguments, Options), given(arguments, ReadOptions)
    tables, accounts = _read_long(paths[0], reading) if len(paths) == 1 else _read_each(paths, reading)
    folders = [f"layer{number + 1}" for number in range(len(tables))]  # a name may be no safe path
    entries = ["summary.txt", "fit.json", "fit.npz", "coefficients.csv", *_COEFFICIENT_FILES, *folders]
    if output is not None:
        Ledger(output).check(entries)
    options = with_mask_read(options, next(iter(tables.values())))
    fitted = run_stoppable(
        lambda: fit_layers(tables, arguments.get("k"), arguments["association"], **options)
    )
    record = _record(fitted, warned)
    try:
        if output is not None:
            with Ledger(output).replacing(entries) as scratch:
                _write(fitted, record, scratch, folders)
    finally:  # a folder that cannot be written must not cost the result
        print(*(f"gslfast: {printable(account)}" for account in accounts), sep="\n", file=sys.stderr)
        print(json.dumps(record, indent=2) if arguments["json"] else fitted)


def _read_each(paths: list[str], reading: dict[str, Any]) -> tuple[dict[Any, Table], list[str]]:
    """Read a layer from each file, and return the tables by name, and a line on what was read from each."""
    if len(set(paths)) < len(paths):
        raise InputError("a file is given twice, and each is one layer")
    tables, accounts = zip(*(read_and_describe(path, **reading) for path in paths), strict=True)
    stems = [Path(path).stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else paths
    return dict(zip(names, tables, strict=True)), list(accounts)


def _read_long(path: str, reading: dict[str, Any]) -> tuple[dict[Any, Table], list[str]]:
    """Read all the layers from one long file, and return them as `_read_each` does."""
    if unsuited := sorted(reading.keys() - _OPTIONS_OF_A_LONG_FILE):
        raise InputError(f"{unsuited[0]} applies only where each layer has a file of its own")
    variables = split_names(reading.pop("variables", ()))
    frame = read_frame(path, **reading)
    names, tables = layer_tables(frame, variables, None)
    size = "{} layers of {:,} rows x {:,} columns".format(len(tables), *tables[0].shape)
    total = sum(table.values.sum() for table in tables)
    others = frame.columns.difference(variables, sort=False)
    rest = f"left out: {some_of(others)}" if len(others) else "no column left out"
    return dict(zip(names, tables, strict=True)), [f"read {path} as {size}, total {total:,.12g}; {rest}"]


def _record(fitted: LayeredFit, warned: list[str]) -> dict[str, Any]:
    """Build the object that `--json` prints."""
    record = {name: getattr(fitted, name) for name in _SCALARS}
    record["layers"] = [
        {"layer": layer} | {name: getattr(fit, name) for name in _LAYER_SCALARS}
        for layer, fit in fitted.fits.items()
    ]
    record["layer_coefficients"] = _rows(fitted.layer_coefficients, "layer", ["dimension", "layer"])
    record["coefficients"] = _rows(fitted.coefficients, "covariate", ["covariate", "layer"])
    record["warnings"] = warned
    return plain(record)


def _rows(table: pd.DataFrame | None, single: str, pair: list[str]) -> list[dict[Any, Any]] | None:
    """List the rows of any table, with its labels under the `single` key or, if it has two, the `pair`."""
    if table is None:
        return None
    keys = [single] if table.index.nlevels == 1 else pair
    return table.rename_axis(keys).reset_index().to_dict("records")


def _write(fitted: LayeredFit, record: dict[str, Any], folder: Path, layer_folders: list[str]) -> None:
    """Write the whole fit, its summary, its coefficients and a folder for each layer."""
    from gslfast.figures.style import save_figure  # Matplotlib takes 0.3 s to import

    fitted.save(folder / "fit.npz")
    write_text(with_warnings(str(fitted), record["warnings"]), folder / "summary.txt")
    write_text(json.dumps(record | {"format_version": FOLDER_FORMAT}, indent=2), folder / "fit.json")
    if fitted.coefficients is not None:
        write_csv(fitted.coefficients, folder / "coefficients.csv")
    if fitted.layer_coefficients is not None:
        table, *figures = (folder / name for name in _COEFFICIENT_FILES)
        write_csv(fitted.layer_coefficients, table)
        save_figure(fitted.plot(), *figures)
    for name, (layer, fit) in zip(layer_folders, fitted.fits.items(), strict=True):
        write_fit(FitFindings(fit, notes=[f"This is the layer {layer!r}."]), folder / name)
