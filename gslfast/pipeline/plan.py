"""All that the jobs of a run need to know of its config. Light to import."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gslfast.files import atomic_path
from gslfast.pipeline.points import FitRange, GridPoint
from gslfast.pipeline.store import BatchFile, Ranges, Store, merged

if TYPE_CHECKING:
    from gslfast.result.fit import Fit

MOST_SCORE_PANELS = 12


@dataclass(frozen=True)
class Batch:
    """Fits that go through the stages together. They depend on the same code, and have tables of one kind."""

    name: str
    fits: list[FitRange]  # those that the config asks for; the stored files may hold more
    # The families, and the user's files that `sample` and `solve` read. Snakemake runs a job again if its
    # inputs change, so these stay as they were when the config drops a fit.
    needs: dict[str, list[str]]
    code: dict[str, str]  # a digest for each stage

    @property
    def fit_ranges(self) -> Ranges:
        return [(each.point.key, each.start, each.stop) for each in self.fits]

    @property
    def table_ranges(self) -> Ranges:
        return merged((each.point.source_key, each.start, each.stop) for each in self.fits)

    def notes(self, stage: str) -> dict[str, Any]:
        return {"fits": self.fit_ranges, "needs": self.needs, "code": self.code[stage]}


@dataclass(frozen=True)
class FigureEntry:
    name: str  # of its files
    kind: str
    title: str
    caption: str
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_own(self) -> bool:
        return self.kind in ("lines", "script", "image", "table")


@dataclass(frozen=True)
class Analysis:
    points: list[GridPoint]  # one table and one set of options, at each k
    options: dict[str, Any]  # the fields of `AnalysisOptions`
    files: dict[str, str]  # the digests of `new_rows` and `new_columns`


@dataclass(frozen=True)
class StudyEntry:
    name: str
    stem: str  # of its stored table: the name, and a digest of all that the config says of it
    source: str
    settings: dict[str, Any]
    tables: list[GridPoint]
    kind: str  # paper, claim or study
    title: str
    caption: str
    code: dict[str, str]  # a digest for each of run, check and draw
    seconds: float

    @property
    def is_claim(self) -> bool:
        return self.kind != "study"


@dataclass(frozen=True)
class Plan:
    config: dict[str, Any]  # as it was written
    output: str
    seed: int
    keep: list[str]
    keep_old_results: bool
    points: list[GridPoint]  # in the order of fits.parquet
    batches: dict[str, Batch]
    index: dict[str, Ranges]  # for each point's key, the batch of each range of its replicates, in order
    metric_files: dict[str, str]  # with their digests
    metrics: list[str]
    summarised: list[str]  # the columns whose quantiles summary.parquet has
    figures: dict[str, FigureEntry]
    analyses: dict[str, Analysis]
    studies: dict[str, StudyEntry]

    @property
    def store(self) -> Store:
        return Store(self.output)

    @property
    def plotted(self) -> list[FigureEntry]:
        """Those that the rule `plot` draws."""
        return [entry for entry in self.figures.values() if entry.kind not in ("script", "image", "table")]

    def figure_files(self, name: str) -> list[str]:
        return [f"{self.output}/figures/{name}.{suffix}" for suffix in ("png", "pdf")]

    def batches_of(self, points: list[GridPoint]) -> list[str]:
        return sorted({batch for point in points for batch, _, _ in self.index[point.key]})

    def measures(self, point: GridPoint, columns: tuple[str, ...] | None = None) -> Iterator[pa.Table]:
        """The point's rows in the order of its replicates, a row group at a time."""
        for batch, start, stop in self.index[point.key]:
            yield from self.measures_file(batch).parts(point.key, start, min(stop, point.replicates), columns)

    def saved_fit(self, point: GridPoint) -> "Fit | None":
        """Of a user's table, unless the fit failed."""
        from gslfast.result.fit import Fit

        path = self.store.saved_fit(self.index[point.key][0][0], point.key)
        return Fit.load(path) if path.exists() and path.stat().st_size else None

    @cached_property
    def measures_file(self) -> Any:
        return lru_cache(maxsize=4)(lambda batch: BatchFile(self.store.path("diagnose", batch)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "measures_file"}

    def save(self, path: Path) -> None:
        """For this run's jobs alone, as Snakemake passes values to a script. No result is a pickle."""
        with atomic_path(path) as scratch:
            scratch.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(path: Path) -> "Plan":
        return pickle.loads(path.read_bytes())
