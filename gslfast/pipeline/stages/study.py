"""Run one study."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gslfast.pipeline.parquet import write_parquet
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import GridPoint
from gslfast.pipeline.table_files import TableFile, options_of
from gslfast.studies.lab import Lab
from gslfast.studies.registry import study

if TYPE_CHECKING:
    from gslfast.result.fit import Fit
    from gslfast.tables.table import Table


def run(plan: Plan, name: str, output: str, threads: int = 1) -> None:
    os.nice(5)  # the sweeps' results and figures come first
    entry = plan.studies[name]
    tables = tuple(_TableFromConfig(point, threads) for point in entry.tables)
    frame = Lab(plan.seed, threads, tables).run(study(entry.source, entry.settings))
    write_parquet(frame, output, plan.seed, code=entry.code["run"])


@dataclass(frozen=True)
class _TableFromConfig:
    point: GridPoint
    threads: int

    @property
    def name(self) -> str:
        return str(self.point.name)

    @cached_property
    def table(self) -> "Table":
        return TableFile(**self.point.source).table()

    def fit(self, k: int) -> "Fit":
        from gslfast.fitting import fit

        return fit(self.table, k, **vars(options_of(self.point, self.threads, self.table)))
