"""Store a fit without pickle, as a zip of `fit.json` and the plain `.npy` arrays that it refers to."""

import json
import os
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.files import atomic_path
from gslfast.common.options import Options
from gslfast.model.terms.resolving import with_terms
from gslfast.result.cells import log_q_at
from gslfast.result.data import FitData, kept_counts
from gslfast.tables.table import Table

Loaded = TypeVar("Loaded")

FORMAT_VERSION = 3
_CONTENTS = "fit.json"
_RECORDS: dict[str, Any] = {"dict": dict, "Table": Table, "Options": Options}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError)


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a `Fit` or a `LayeredFit`. The only file that this replaces is another saved fit."""
    if os.path.lexists(path) and not _is_saved_fit(path):
        raise InputError(f"{path} exists and is not a saved fit, so it is left alone; choose another name")
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        writer = _Writer(archive)
        contents = {
            "format_version": FORMAT_VERSION,
            "kind": "Fit" if isinstance(result, FitData) else "LayeredFit",
            "fields": writer.fields(vars(result)),
            "indexes": writer.indexes,
        }
        archive.writestr(zipfile.ZipInfo(_CONTENTS), json.dumps(contents), zipfile.ZIP_DEFLATED)


def load(kind: type[Loaded], path: str | os.PathLike[str], fit_class: type[FitData]) -> Loaded:
    """Read a result of this `kind`, in any format so far. It is, or has for each layer, a `fit_class`."""
    wanted = "Fit" if issubclass(kind, FitData) else "LayeredFit"
    try:
        with zipfile.ZipFile(path) as archive:
            contents = json.loads(archive.read(_CONTENTS))
            version, found = contents["format_version"], contents.get("kind", "Fit")
            if version <= FORMAT_VERSION and found == wanted:
                reader = _Reader(archive, contents["indexes"], version, fit_class)
                if wanted == "Fit":
                    return reader.decode({"Fit": contents["fields"]})
                return kind(**reader.fields(contents["fields"]))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (*_DAMAGE, MemoryError) as error:
        raise InputError(f"{path} is not a saved fit, or is damaged: {error}") from None
    if version > FORMAT_VERSION:
        message = f"{path} has format version {version}, and this gslfast reads up to {FORMAT_VERSION}"
        raise InputError(f"{message}; upgrade gslfast")
    other = "Fit" if wanted == "LayeredFit" else "LayeredFit"
    raise InputError(f"{path} holds no {wanted}: open it with gslfast.{other}.load")


def _upgraded(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """Upgrade the fields of a `Fit` that was saved in this format version, and rebuild its terms."""
    options = fields["options"]
    if version < 3:  # the counts were taken for independent, and a ridge had to be asked for
        options = options.changed(dispersion=0, ridge=options.ridge or 0)
        # No other fit without a penalty lacked degrees of freedom.
        fields["is_layer"] = fields["df"] is None and not options.ridge
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the fit gave them
        fields["options"] = with_terms(options, fields["table"], fields["excluded"], check=False)
    return _from_format_1(fields) if version == 1 else fields


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Add the fields that format 1 lacks. Its fits had no penalty, and did not count their iterations."""
    fit = FitData(**fields | {"objective": fields["kl"]})
    rows, columns, counts = kept_counts(fit)
    log_q, optima = log_q_at(fit, rows, columns), fit.local_optima
    return vars(fit) | {
        "log_likelihood": None if fit.deviance is None else float(counts @ log_q),
        "dissimilarity": float(np.maximum(counts / counts.sum() - np.exp(log_q), 0).sum()),
        "local_optima": None if optima is None else optima.assign(objective=optima["kl"]),
    }


def _is_saved_fit(path: str | os.PathLike[str]) -> bool:
    """Say whether a path is a zip file that holds a `fit.json`."""
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return _CONTENTS in archive.namelist()


class _Writer:
    """A converter of values to JSON. What JSON lacks becomes an object of one key, which names its kind."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        """Start an encoder that writes its arrays to this archive."""
        self.indexes: list[dict[str, Any]] = []
        self._seen: list[pd.Index] = []
        self._archive = archive

    def fields(self, values: dict[str, Any]) -> dict[str, Any]:
        """Encode each value of a record."""
        return {name: self.encode(value) for name, value in values.items()}

    def encode(self, value: Any) -> Any:
        """Return a value as JSON, and write its arrays to the archive."""
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if value is None or value is pd.NA:
            return None
        if isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, np.ndarray):
            return self.encode(value.tolist()) if value.dtype == object else {"array": self._array(value)}
        if isinstance(value, pd.Index):
            return {"index": self._index(value)}
        if isinstance(value, pd.Series):
            return {"series": self.encode([_plain_values(value), value.index, value.name])}
        if isinstance(value, pd.DataFrame):
            columns = [_plain_values(column) for _, column in value.items()]
            return {"frame": self.encode([columns, value.index, value.columns])}
        if isinstance(value, pd.Categorical):
            return {"factor": self.encode([value.codes, value.categories, value.ordered])}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": self.fields(value)}
        if isinstance(value, dict):
            return {"pairs": self.encode(list(value.items()))}
        if isinstance(value, Table | Options):
            return {type(value).__name__: self.fields(vars(value))}
        if isinstance(value, FitData):
            return {"Fit": self.fields(vars(value))}
        if hasattr(value, "tocsr"):
            matrix = value.tocsr()
            return {"sparse": self.encode([matrix.data, matrix.indices, matrix.indptr, matrix.shape])}
        return str(value)  # a label of another type, such as an interval

    def _array(self, array: np.ndarray) -> str:
        """Write an array to the archive as a new .npy member, and return that member's name."""
        name = f"{len(self._archive.infolist())}.npy"
        with self._archive.open(name, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, allow_pickle=False)
        return name

    def _index(self, index: pd.Index) -> int:
        """Encode a pandas index, unless an identical one is stored, and return its number in `indexes`."""
        for number, seen in enumerate(self._seen):
            if seen.identical(index):
                return number
        entry = {"names": self.encode(list(index.names))}
        if isinstance(index, pd.RangeIndex):
            entry["range"] = [index.start, index.stop, index.step]
        else:
            dates = isinstance(index.dtype, np.dtype) and index.dtype.kind in "mM"
            entry["labels"] = self.encode(index.to_numpy() if dates else index.tolist())
        self._seen.append(index)
        self.indexes.append(entry)
        return len(self.indexes) - 1


class _Reader:
    """The reverse of `_Writer`."""

    def __init__(
        self, archive: zipfile.ZipFile, indexes: list[dict[str, Any]], version: int, fit_class: type[FitData]
    ) -> None:
        """Start a decoder for an archive of this format version, and rebuild its shared indexes."""
        self._archive, self._version, self._fit_class = archive, version, fit_class
        self._indexes = [self._index(entry) for entry in indexes]

    def fields(self, values: dict[str, Any]) -> dict[str, Any]:
        """Decode each value of a record."""
        return {name: self.decode(value) for name, value in values.items()}

    def decode(self, value: Any) -> Any:
        """Rebuild a value from its JSON and the archive's arrays."""
        if isinstance(value, list):
            return [self.decode(each) for each in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            with self._archive.open(content) as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        if kind == "index":
            return self._indexes[content]
        if kind in _RECORDS:
            return _RECORDS[kind](**self.fields(content))
        if kind == "Fit":
            return self._fit_class(**_upgraded(self.fields(content), self._version))
        return _BUILDERS[kind](*self.decode(content))

    def _index(self, entry: dict[str, Any]) -> pd.Index:
        """Rebuild a pandas index from its JSON entry."""
        names = self.decode(entry["names"])
        if "range" in entry:
            return pd.RangeIndex(*entry["range"], name=names[0])
        labels = self.decode(entry["labels"])
        if len(names) > 1:
            return pd.MultiIndex.from_tuples(labels, names=names)
        return pd.Index(labels, name=names[0], tupleize_cols=False)


def _plain_values(column: pd.Series) -> Any:
    """Return a column's values as a NumPy array, or as a `Categorical` if it is one."""
    return column.array if column.dtype == "category" else column.to_numpy()


def _series(values: Any, index: pd.Index, name: Any = None) -> pd.Series:
    """Rebuild a Series from its stored values, index and name."""
    return pd.Series(values, index=index, name=name)


def _frame(values: list[Any], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Rebuild a data frame from a list of its columns' values, keeping the type of each."""
    frame = pd.DataFrame({number: _series(each, index) for number, each in enumerate(values)}, index=index)
    return frame.set_axis(columns, axis="columns")


def _sparse(data: np.ndarray, indices: np.ndarray, pointers: np.ndarray, shape: tuple[int, int]) -> Any:
    """Rebuild a CSR array from its stored parts, and check that they are consistent."""
    from scipy.sparse import csr_array  # slow to import, and only sparse tables need it

    matrix = csr_array((data, indices, pointers), shape=shape)
    matrix.check_format()
    return matrix


_BUILDERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "pairs": lambda *pairs: dict(pairs),
    "series": _series,
    "frame": _frame,
    "factor": pd.Categorical.from_codes,
    "sparse": _sparse,
}
