"""Generalized softmax learning: the best rank-k softmax model of a table of counts."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that reading a config or printing help does not import Numba.
_HOMES = {
    "Fit": "gslfast.result.fit",
    "InputError": "gslfast.errors",
    "InputWarning": "gslfast.errors",
    "Table": "gslfast.tables.table",
    "bootstrap": "gslfast.analysis.bootstrap",
    "choose_k": "gslfast.analysis.choose_k",
    "fit": "gslfast.fitting",
    "fit_many": "gslfast.fitting",
    "interaction_rank": "gslfast.fitting",
    "load_fit": "gslfast.pipeline.storage.load",
    "pmi_rank": "gslfast.fitting",
    "read_table": "gslfast.tables.read",
    "snakefile": "gslfast.pipeline.project",
}
__all__ = sorted([*_HOMES, "softmax"])


def __getattr__(name: str) -> Any:
    if name == "softmax":
        return import_module("gslfast.softmax")
    if name not in _HOMES:
        raise AttributeError(f"module 'gslfast' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
