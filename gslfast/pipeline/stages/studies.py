"""Run a study, put its table among the results, and judge the claims."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from gslfast.common.errors import InputError
from gslfast.fitting import fit
from gslfast.pipeline.points import GridPoint, check_unchanged
from gslfast.pipeline.stages.job import JobFile
from gslfast.pipeline.store import read_parquet, write_parquet
from gslfast.studies import registry
from gslfast.studies.checks import COLUMN_TYPES, judge_check, judge_claim
from gslfast.studies.lab import Lab
from gslfast.tables.read import read_table


def study(job: JobFile, output: str) -> None:
    """Run a study, and store its table."""
    os.nice(5)  # the sweeps' results and figures come first
    source = job["source"]
    job.watch(source)
    tables = tuple(_TableFromConfig(point, job.threads) for point in job.points)
    frame = Lab(job["seed"], job.threads, tables).run(registry.load_study(source, job["settings"]))
    for point in job.points:
        check_unchanged(point.data_files)
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"{source}: the table that run gave cannot be stored as Parquet: {error}") from None
    write_parquet(table, output, seed=job["seed"])


def copy_study(job: JobFile) -> None:
    """Copy a study's stored table to studies/NAME.parquet."""
    with job.publishing() as folder:
        (folder / "studies").mkdir()
        shutil.copyfile(job.store.path("studies", job["table"]), folder / job["results"][0])


def judge(job: JobFile) -> None:
    """Write checks.parquet and claims.parquet from the finished studies."""
    claims, checks = [], []
    for source, table in job["claims"]:
        job.watch(source)
        frame = read_parquet(job.store.path("studies", table)).to_pandas()
        module = registry.load_module(source)
        with registry.running(source):
            rows = [judge_check(check) for check in module.check(frame)]
        name = {"claim": Path(source).stem}
        checks += [name | row for row in rows]
        claims.append(name | judge_claim(rows))
    schema = pa.schema({"claim": "string", **COLUMN_TYPES})
    with job.publishing() as folder:
        write_parquet(pa.Table.from_pylist(checks, schema), folder / "checks.parquet", seed=job["seed"])
        write_parquet(pa.Table.from_pylist(claims, schema), folder / "claims.parquet", seed=job["seed"])


@dataclass(frozen=True)
class _TableFromConfig:
    """One of the config's tables, as `lab.tables` offers it. It is read only if it is used."""

    point: GridPoint
    threads: int

    @property
    def name(self) -> str:
        """The name of the table in the config."""
        return str(self.point.name)

    @cached_property
    def table(self) -> Any:
        """The table, which is read from its file on first use."""
        return read_table(self.point.location, **self.point.source["read"])

    def fit(self, k: int) -> Any:
        """Fit the table with its entry's options, and the defaults of `fit_many`."""
        options = self.point.fit_options(self.threads, self.table).for_stack()
        return fit(self.table, k, **vars(options))
