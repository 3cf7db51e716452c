"""A row of fits.parquet as a `Fit`."""

import json
import math
import os
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from gslfast.errors import InputError, InputWarning
from gslfast.families import NAMES, Source, load_family
from gslfast.fitting import fit
from gslfast.options import Options, checked_k
from gslfast.pipeline.storage.columns import OPTION_COLUMNS, mask_text
from gslfast.pipeline.storage.parquet import read_notes, read_parquet
from gslfast.result.fit import Fit


def load_fit(output: str | os.PathLike[str], table: Any, k: int | None = None, **options: Any) -> Fit:
    """The fit of a row of fits.parquet, with its table.

    `table` is the row itself, or a value of that column, with `k` and as many options as it takes to tell the
    table's rows apart. The fit of a user's table is read from the store. A sampled table is drawn and fitted
    again, which gives the same numbers.
    """
    if hasattr(table, "keys") or hasattr(table, "_asdict"):
        if k is not None or options or isinstance(table, pd.DataFrame):
            raise InputError("load_fit takes one row, such as fits.iloc[0], with no k or options beside it")
        table, k, options = _named_by(table._asdict() if hasattr(table, "_asdict") else table)
    path = Path(output, "fits.parquet")
    if not path.is_file():
        raise InputError(f"there is no {path}; run the pipeline first")
    rows = read_parquet(path, filters=[("table", "==", str(table))]).to_pylist()
    if not rows:
        raise InputError(f"{path} has no table {table!r}")
    number = _chosen(rows, checked_k(k), options)
    row, notes = rows[number], read_notes(path)
    if row["status"] == "failed":
        raise InputError(f"the fit of {table} failed: {row['error']}")
    if row["family"] is not None:
        return _fitted_again(row, notes["seed"], Path(output))
    names = read_parquet(path, columns=["table"], filters=pc.field("family").is_null())["table"].to_pylist()
    saved = [file for name, file in zip(names, notes["saved_fits"], strict=True) if name == table]
    return Fit.load(Path(output, "store", "fits", saved[number]))


def _named_by(row: Any) -> tuple[str, int, dict[str, Any]]:
    options = {name: None if pd.isna(row[key]) else row[key] for name, key in OPTION_COLUMNS.items()}
    return row["table"], row["k"], options


def _chosen(rows: list[dict[str, Any]], k: int, options: dict[str, Any]) -> int:
    """The number of the row with these options; of several, the one whose other options are the defaults."""
    Options.from_keywords({name: value for name, value in options.items() if name != "exclude"})
    wanted = {OPTION_COLUMNS[name]: value for name, value in options.items() if name != "threads"} | {"k": k}
    if "exclude" in wanted:
        wanted["exclude"] = mask_text(wanted["exclude"])
    matches = [number for number, row in enumerate(rows) if all(row[key] == wanted[key] for key in wanted)]
    differing = [
        name for name, key in OPTION_COLUMNS.items() if len({rows[each][key] for each in matches}) > 1
    ]
    if not matches:
        held = dict.fromkeys(", ".join(f"{key}={row[key]!r}" for key in wanted) for row in rows)
        raise InputError(f"no fit of {rows[0]['table']} has those values; there are: {'; '.join(held)}")
    for number in matches:
        if all(rows[number][OPTION_COLUMNS[name]] == getattr(Options(), name) for name in differing):
            return number
    raise InputError(f"{rows[0]['table']} has several fits at k={k}; choose one by {' and '.join(differing)}")


def _fitted_again(row: dict[str, Any], seed: int, output: Path) -> Fit:
    family = _family_from(row["family"], output)
    keys = {key: row[key] for key in load_family(family).keys}
    source = Source(seed, family, row["rows"], row["columns"], keys, row["samples"])
    _, (table,) = source.draw(range(row["replicate"], row["replicate"] + 1))
    options = {name: row[column] for name, column in OPTION_COLUMNS.items()}
    if options["exclude"] not in (None, "diagonal"):
        options["exclude"] = [[bool(cell) for cell in line] for line in json.loads(options["exclude"])]
    result = fit(table, row["k"], **options)
    if not _agrees(result, row, "mutual_information"):
        raise InputError(f"the family {family} no longer draws {row['table']}: it, or NumPy, has changed")
    if not _agrees(result, row, "kl"):
        message = f"this fit has kl {result.kl:.9g} and its row {row['kl']:.9g}"
        warnings.warn(
            f"{message}: other code made the row, or a time limit ended it", InputWarning, stacklevel=3
        )
    return result


def _agrees(result: Fit, row: dict[str, Any], name: str) -> bool:
    return math.isclose(getattr(result, name), row[name], rel_tol=1e-6, abs_tol=1e-10)


def _family_from(name: str, output: Path) -> str:
    """The path of a user's family is relative to where the pipeline ran: here, or above the output."""
    places = () if name in NAMES else (Path(), *output.resolve().parents)
    return next((str(place / name) for place in places if (place / name).is_file()), name)
