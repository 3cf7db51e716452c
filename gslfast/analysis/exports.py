"""Turn results into CSV and JSON. In a spreadsheet, a label stays text and never becomes a formula."""

import csv
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gslfast.result.data import EFFECTS, STATISTICS
from gslfast.result.fit import Fit
from gslfast.result.uncertainty import Bootstrap

MAX_EXPORTED_CELLS = 1_000_000
_TABLE_FIELDS = ("local_optima", "trace", "ridge_path", *EFFECTS)  # None where a fit lacks them
_FORMULA = re.compile(r"'*[\t\r\n]|'*\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")


def as_text(label: Any) -> Any:
    """Make a label safe for a spreadsheet, by putting an apostrophe before text like a formula.

    Text that already has apostrophes before a formula gets one more. Numbers are unchanged.
    """
    if isinstance(label, int | float | np.number):
        return label
    text = " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table with its index as the first columns, and with its labels guarded."""
    header = [as_text(name or "") for name in table.index.names] + [as_text(name) for name in table.columns]
    levels = [table.index.get_level_values(level).map(as_text) for level in range(table.index.nlevels)]
    flat = table.set_axis(pd.MultiIndex.from_arrays(levels)).reset_index(allow_duplicates=True)
    # Quoting all text keeps a label whole where the spreadsheet splits on semicolons.
    text = flat.to_csv(index=False, header=header, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    # Excel reads UTF-8 only after a byte-order mark.
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    path.write_text(text, encoding=encoding, errors="backslashreplace", newline="")


def fit_tables(fit: Fit, bootstrap: Bootstrap | None) -> dict[str, pd.DataFrame]:
    """Return the tables of a fit, by file name, with the errors of a bootstrap if there is one."""
    tables = {
        "rows": _scores(fit, bootstrap, ("f", "mu"), {"marginal": fit.row_marginal, "alpha": fit.alpha}),
        "columns": _scores(fit, bootstrap, ("g", "nu"), {"marginal": fit.column_marginal, "beta": fit.beta}),
    }
    if fit.k:
        phi = fit.phi.to_frame("estimate") if bootstrap is None else bootstrap.phi
        tables["phi"] = phi.rename(columns={"estimate": "phi"}).rename_axis("dimension")
    if (coefficients := (bootstrap or fit).coefficients) is not None:
        tables["coefficients"] = coefficients.rename_axis("covariate")
    for name in EFFECTS:
        if (effects := getattr(bootstrap or fit, name)) is not None:
            tables[name] = effects.set_axis(map(_column_name, effects.columns), axis="columns")
    if fit.ridge_path is not None:
        tables["ridge_path"] = fit.ridge_path.set_index("ridge")
    if math.prod(fit.table.shape) <= MAX_EXPORTED_CELLS:
        tables |= {
            "fitted": fit.fitted(),
            "pearson_residuals": fit.residuals("pearson"),
            "deviance_residuals": fit.residuals("deviance"),
            "column_given_row": fit.conditional("row"),
            "row_given_column": fit.conditional("column"),
        }
    if 0 < len(fit.excluded) <= MAX_EXPORTED_CELLS:
        tables["excluded_cells"] = fit.excluded_cells()
    if fit.local_optima is not None and len(fit.local_optima) > 1:
        optima = fit.local_optima[["kl", "status", "tied", "objective"]]
        optima = optima.assign(starts=fit.local_optima["starts"].map(len))
        tables["local_optima"] = optima.set_axis(pd.RangeIndex(1, len(optima) + 1, name="optimum"))
    if fit.trace is not None:
        tables["trace"] = fit.trace.set_index(fit.trace.columns[0])
    return tables


def fit_record(fit: Fit, bootstrap: Bootstrap | None) -> dict[str, Any]:
    """Return the scalar fields of a fit, its statistics and phi, for its JSON record."""
    record: dict[str, Any] = {"rows": len(fit.f), "columns": len(fit.g)}
    for name, value in vars(fit).items():
        is_public_scalar = not name.startswith("_") and (value is None or np.isscalar(value))
        if is_public_scalar and name not in _TABLE_FIELDS:
            record[name] = value
    record |= {name: getattr(fit, name) for name in STATISTICS}
    record |= {
        "phi": fit.phi,
        "diverging_rows": fit.diverging_rows,
        "diverging_columns": fit.diverging_columns,
        "diverging_effects": fit.diverging_effects,
        "coefficients": None if fit.coefficients is None else fit.coefficients.to_dict("index"),
    }
    if bootstrap is not None:
        record |= {f"phi_{name}": bootstrap.phi[name] for name in ("se", "low", "high")}
    return record


def plain(value: Any) -> Any:
    """Convert a value to the types of strict JSON, which has null for NaN and for infinity."""
    if isinstance(value, dict):
        return {str(name): plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Series | pd.Index):
        return [plain(each) for each in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def _column_name(name: Any) -> Any:
    """Join a bootstrap's column name: ("x", "se") gives x_se, and ("x", "estimate") gives x."""
    return f"{name[0]}_{name[1]}".removesuffix("_estimate") if isinstance(name, tuple) else name


def _scores(
    fit: Fit, bootstrap: Bootstrap | None, names: tuple[str, str], others: dict[str, Any]
) -> pd.DataFrame:
    """Return a column for each dimension of the named scores, with their errors, and then the `others`."""
    columns = {}
    for name in names:
        for dimension in fit.f.columns:
            columns[f"{name}{dimension}"] = getattr(fit, name)[dimension]
            if bootstrap is not None:
                errors = getattr(bootstrap, name)[dimension]
                columns |= {f"{name}{dimension}_{each}": errors[each] for each in ("se", "low", "high")}
    return pd.DataFrame(columns | others)
