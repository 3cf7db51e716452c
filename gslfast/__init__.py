"""Generalized softmax learning: the best rank-k softmax model of a table of counts."""

from typing import TYPE_CHECKING, Any

from gslfast.importing import import_quickly

__version__ = "0.1.0"

# Loaded on first use, so that reading a config or printing help does not import Numba.
_HOMES = {
    "Fit": "gslfast.result.fit",
    "InputError": "gslfast.errors",
    "InputWarning": "gslfast.errors",
    "LayeredFit": "gslfast.result.layered",
    "Table": "gslfast.tables.table",
    "assess": "gslfast.fitting",
    "bootstrap": "gslfast.analysis.bootstrap",
    "choose_k": "gslfast.analysis.choose_k",
    "compare": "gslfast.analysis.compare",
    "fit": "gslfast.fitting",
    "fit_layers": "gslfast.fitting.layers",
    "fit_many": "gslfast.fitting",
    "interaction_rank": "gslfast.fitting",
    "load_fit": "gslfast.pipeline.load",
    "load_fits": "gslfast.pipeline.load",
    "permutation_test": "gslfast.analysis.permutation",
    "pmi_rank": "gslfast.fitting",
    "read_covariates": "gslfast.tables.covariates",
    "read_table": "gslfast.tables.read",
    "snakefile": "gslfast.pipeline.project",
}
if TYPE_CHECKING:
    from gslfast import softmax as softmax
    from gslfast.analysis.bootstrap import bootstrap as bootstrap
    from gslfast.analysis.choose_k import choose_k as choose_k
    from gslfast.analysis.compare import compare as compare
    from gslfast.analysis.permutation import permutation_test as permutation_test
    from gslfast.errors import InputError as InputError
    from gslfast.errors import InputWarning as InputWarning
    from gslfast.fitting import assess as assess
    from gslfast.fitting import fit as fit
    from gslfast.fitting import fit_many as fit_many
    from gslfast.fitting import interaction_rank as interaction_rank
    from gslfast.fitting import pmi_rank as pmi_rank
    from gslfast.fitting.layers import fit_layers as fit_layers
    from gslfast.pipeline.load import load_fit as load_fit
    from gslfast.pipeline.load import load_fits as load_fits
    from gslfast.pipeline.project import snakefile as snakefile
    from gslfast.result.fit import Fit as Fit
    from gslfast.result.layered import LayeredFit as LayeredFit
    from gslfast.tables.covariates import read_covariates as read_covariates
    from gslfast.tables.read import read_table as read_table
    from gslfast.tables.table import Table as Table
else:
    __all__ = sorted([*_HOMES, "softmax"])

    def __getattr__(name: str) -> Any:
        if name == "softmax":
            return import_quickly("gslfast.softmax")
        if name not in _HOMES:
            raise AttributeError(f"module 'gslfast' has no attribute {name!r}")
        globals()[name] = getattr(import_quickly(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
