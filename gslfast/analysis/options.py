"""The options of an analysis, shared by the command line and the pipeline. Light to import."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from gslfast.errors import InputError
from gslfast.options import checked_k, whole_number

MAX_REPLICATES = 1_000_000
MAX_FOLDS = 100
ALIGNMENTS = ("axes", "rotation")


@dataclass(frozen=True)
class AnalysisOptions:
    """What to work out beyond the fits themselves."""

    bootstrap: int = 0  # replicates; 0 for none
    level: float = 0.95  # of intervals and ellipses
    align: Literal["axes", "rotation"] = "axes"
    folds: int = 5  # of the held-out KL, when there are several k; 0 for none
    new_rows: str | None = None  # the path of a table of rows to score against each fit
    new_columns: str | None = None

    def __post_init__(self) -> None:
        for name, most in (("bootstrap", MAX_REPLICATES), ("folds", MAX_FOLDS)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 0, most))
            if getattr(self, name) == 1:
                raise InputError(f"{name} must be at least 2, or 0 for none")
        if not (isinstance(self.level, Real) and 0 < float(self.level) < 1):
            raise InputError(f"level must lie between 0 and 1, as 0.95 does, not {self.level!r}")
        if self.align not in ALIGNMENTS:
            raise InputError(f"align must be one of {', '.join(ALIGNMENTS)}, not {self.align!r}")
        for name in ("new_rows", "new_columns"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be the path of a table, not {getattr(self, name)!r}")


def checked_ks(values: Iterable[Any]) -> list[int]:
    """The distinct values of k, in order."""
    ks = sorted({checked_k(value) for value in values})
    if not ks:
        raise InputError("k must list at least one value")
    return ks
