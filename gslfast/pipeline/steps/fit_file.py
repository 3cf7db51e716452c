"""Read one of the user's tables, fit it and save the fit."""

import warnings
from pathlib import Path
from typing import Any

import pyarrow as pa

from gslfast.errors import InputError, InputWarning
from gslfast.files import atomic_path
from gslfast.fitting import fit
from gslfast.pipeline.points import Point
from gslfast.pipeline.storage.results import RESULTS, rows_of
from gslfast.pipeline.table_files import TableFile, content_digest, fit_keywords, mask_file


def fitted_row(point: Point, saved: Path, threads: int) -> pa.Table:
    """A table that cannot be read or fitted is a row that says why. A fault of the machine fails the job."""
    file, values = TableFile(**point.source), dict[str, Any]()
    with warnings.catch_warnings(record=True) as caught, atomic_path(saved) as scratch:
        warnings.simplefilter("always", InputWarning)
        try:
            table = file.table()
            values["rows"], values["columns"] = table.shape
            result = fit(table, point.k, threads=threads, **fit_keywords(point.options, table))
        except (MemoryError, OSError):
            raise
        except Exception as error:
            values |= {
                "status": "failed",
                "error": str(error) if isinstance(error, InputError) else repr(error),
            }
            scratch.touch()
        else:
            values = {name: getattr(result, name, None) for name in RESULTS.names} | values
            result.save(scratch)
        _check_unchanged(file, mask_file(point.options))
    messages = dict.fromkeys(str(each.message) for each in caught if each.category is InputWarning)
    return rows_of(RESULTS, 1, values | {"warnings": "\n".join(messages) or None})


def _check_unchanged(file: TableFile, mask: Path | None) -> None:
    """Else the fit of a new table would be stored under the digest of the old."""
    for path, digest in ((file.location, file.digest), (mask, file.mask_digest)):
        if path and content_digest(path) != digest:
            raise SystemExit(f"{path} has changed since this run began. Run Snakemake again.")
