"""The config's `tables:`, for the studies that use them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gslfast.pipeline.table_files import TableFile, fit_keywords

if TYPE_CHECKING:
    from gslfast.result.fit import Fit
    from gslfast.tables.table import Table


@dataclass(frozen=True)
class TableFromConfig:
    threads: int
    name: str
    source: dict[str, Any]
    options: dict[str, Any]

    @cached_property
    def table(self) -> "Table":
        return TableFile(**self.source).table()

    def fit(self, k: int) -> "Fit":
        from gslfast.fitting import fit

        return fit(self.table, k, threads=self.threads, **fit_keywords(self.options, self.table))
