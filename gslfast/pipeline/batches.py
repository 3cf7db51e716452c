"""Share the fits among batches, which is the one thing about what runs that Snakemake cannot decide.

A fit stays in the batch that holds it, so a grid that grows adds batches and disturbs none. A batch's name is
a digest of its fits and of their code, so that after an edit the same fits make another batch.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from gslfast.common.files import names_in
from gslfast.common.sources import fingerprint
from gslfast.pipeline.cost import MAX_BATCHES, POINT_SECONDS, seconds_of
from gslfast.pipeline.points import FitRange, GridPoint, content_digest, locate
from gslfast.pipeline.store import DIGEST, Ranges, Store, is_cut_short, read_notes

# A batch is long enough to be worth starting its three jobs, and short enough that a killed one loses little.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 4, 120
_FORMAT_2 = "format 2"  # in place of the digest of the code, which is not known

# From the paths of the user's family and solver, if any, to the batch's `code` and `user_code`.
CodeOf = Callable[[str | None, str | None], dict[str, Any]]


@dataclass
class Batch:
    """Fits that go through the stages together. They depend on the same code, and on the same term files."""

    name: str
    spec: dict[str, Any]  # the content of its job file, which lists all the fits that it holds
    wanted: list[tuple[FitRange, str]] = field(default_factory=list)  # each with the key of its stored rows
    measures: str = ""  # the name of its measures
    has_old_measures: bool = False  # they are those of earlier code, and are only ever read
    is_current: bool = True  # it was made by today's code
    can_be_made: bool = True  # it is current and its data files are unchanged; otherwise it is only read

    @property
    def fits(self) -> list[FitRange]:
        """List all the fits that it holds, which may be more than the config asks for."""
        points = {key: GridPoint(**plain) for key, plain in self.spec["points"].items()}
        points |= {key: fits.point for fits, key in self.wanted}
        return [FitRange(points[key], start, stop) for key, start, stop in self.spec["fits"] if key in points]


class Batching:
    """Finds the stored batch of each fit that has one, and packs the other fits into new batches."""

    def __init__(self, store: Store, code_of: CodeOf, keep_old_results: bool, seconds: float | None) -> None:
        """Read the job files of the batches that the store already holds."""
        self._store = store
        self._code_of = code_of
        self._keep_old_results = keep_old_results
        self._seconds = seconds
        self._listing = cache(lambda kind: set(names_in(store.folder / kind)))
        self._digest = cache(lambda path: content_digest(locate(path)))
        self._specs = dict(self._stored_specs())

    def has(self, kind: str, name: str) -> bool:
        """Say whether the store's folder `kind` has a Parquet file of this name."""
        return f"{name}.parquet" in self._listing(kind)

    def assign(
        self,
        points: list[GridPoint],
        metrics: dict[str, Any] | None,
        cores: int,
        if_stored: Collection[str] = (),
    ) -> list[Batch]:
        """Put each fit in one batch, but make no new batch for the points whose keys are in `if_stored`.

        Without `metrics`, the batches are of traces, which have no measures.
        """
        missing = _Missing(points, matches_format_2=self._keep_old_results)
        batches = []
        for batch in self._stored_batches(missing, metrics):
            is_solved = self._is_solved(batch)
            if is_solved or (missing.includes(batch) and batch.spec["seconds"] == self._seconds):
                batch.wanted = missing.take(batch)
                if batch.wanted:
                    batches.append(batch)
        new = [each for each in missing.ranges() if each.point.key not in if_stored]
        batches += self._new_batches(new, metrics, cores)
        return sorted(batches, key=lambda batch: batch.name)  # so that the next run makes the same plan

    def _new_batches(self, fits: list[FitRange], metrics: dict[str, Any] | None, cores: int) -> list[Batch]:
        """Pack fits that no stored batch holds into new batches of about equal cost."""
        seconds = _batch_seconds(seconds_of(fits), self._seconds, cores)
        batches = []
        for group in _groups(fits, seconds):
            code = self._code_of(group[0].point.own_family, group[0].point.own_solver)
            count = math.ceil(seconds_of(group) / seconds - 1e-6)
            for number, own in enumerate(packed(group, count)):
                if number % 2:  # each k has its own kernels, so the first two jobs compile side by side
                    own.reverse()
                ranges = [[each.point.key, each.start, each.stop] for each in own]
                spec = code | {"fits": ranges, "is_trace": metrics is None, "seconds": self._seconds}
                spec["points"] = {each.point.key: each.point.plain() for each in own}
                name = fingerprint(ranges, spec["code"], spec["is_trace"])
                while not self._is_free(name, ranges):
                    name = fingerprint(name)
                batch = Batch(name, self._specs.get(name) or spec, [(each, each.point.key) for each in own])
                batch.measures = self._current_measures(name, metrics) if metrics else ""
                batches.append(batch)
        return batches

    def _is_free(self, name: str, ranges: list[Any]) -> bool:
        """Say whether a new batch may use this name: no damaged batch, or one of other fits, has it."""
        if f"{name}.json" in self._listing("batches") and self._specs.get(name, {}).get("fits") != ranges:
            return False
        return not self._is_damaged(name)

    def _stored_batches(self, missing: "_Missing", metrics: dict[str, Any] | None) -> list[Batch]:
        """List the usable stored batches that hold a wanted fit: solved ones first, then the newest."""
        batches = []
        for name, spec in self._specs.items():
            point = missing.first_point(spec["fits"]) if spec["is_trace"] == (metrics is None) else None
            if point is None:
                continue
            is_current = spec["code"] == self._code_of(point.own_family, point.own_solver)["code"]
            if not (is_current or self._keep_old_results) or self._is_damaged(name):
                continue
            can_be_made = is_current and self._has_its_data(spec)
            batch = Batch(name, spec, is_current=is_current, can_be_made=can_be_made)
            if metrics:
                current = self._current_measures(name, metrics)
                is_kept = self._keep_old_results and not self.has("measures", current)
                old = self._old_measures(name, metrics) if is_kept else None
                batch.measures, batch.has_old_measures = old or current, old is not None
            if batch.can_be_made or self._is_complete(batch, point):
                batches.append(batch)
        return sorted(
            batches, key=lambda each: (not self._is_solved(each), not each.is_current, self._age(each))
        )

    def _is_solved(self, batch: Batch) -> bool:
        """Say whether the store has a batch's parameters or measures or, for a trace batch, its traces."""
        if batch.spec["is_trace"]:
            return self.has("traces", batch.name)
        return self.has("parameters", batch.name) or self.has("measures", batch.measures)

    def _is_complete(self, batch: Batch, point: GridPoint) -> bool:
        """Say whether a batch that cannot be made again has its results, or can be measured."""
        if batch.spec["is_trace"] or self.has("measures", batch.measures):
            return self._is_solved(batch)
        can_be_drawn = point.is_sampled and not point.own_family  # shipped families never change
        return self.has("parameters", batch.name) and (self.has("tables", batch.name) or can_be_drawn)

    def _has_its_data(self, spec: dict[str, Any]) -> bool:
        """Say whether each data file of a stored batch still has the digest that was recorded."""
        points = (GridPoint(**plain) for plain in spec["points"].values())
        return all(
            self._digest(path) == digest for each in points for path, digest in each.data_files.items()
        )

    def _age(self, batch: Batch) -> float:
        """Return a sort key that is larger for an older batch."""
        if batch.spec["code"] == _FORMAT_2:
            return math.inf
        return -self._store.path("batches", batch.name, ".json").stat().st_mtime

    def _old_measures(self, batch: str, metrics: dict[str, Any]) -> str | None:
        """Name the stored measures of a batch that any code made with today's metrics, or return None."""
        for name in self._measures_by_batch.get(batch, ()):
            if self._are_damaged(name):
                continue
            if read_notes(self._store.measures(name))["metrics"] == metrics["versions"]:
                return name
        return None

    @cached_property
    def _measures_by_batch(self) -> dict[str, list[str]]:
        """Map the name of each batch to the names of its stored measures."""
        names = defaultdict(list)
        for file in sorted(self._listing("measures")):
            name = file.removesuffix(".parquet")
            names[name.partition("-")[0]].append(name)
        return names

    def _current_measures(self, batch: str, metrics: dict[str, Any]) -> str:
        """Name the file of a batch's measures under today's code, skipping names of damaged files."""
        digest = fingerprint(metrics)
        while self._are_damaged(f"{batch}-{digest}"):
            digest = fingerprint(digest)
        return f"{batch}-{digest}"

    def _is_damaged(self, batch: str) -> bool:
        """Say whether a batch's stored file of tables, parameters or traces is truncated."""
        kinds = [kind for kind in ("tables", "parameters", "traces") if self.has(kind, batch)]
        return any(is_cut_short(self._store.path(kind, batch)) for kind in kinds)

    def _are_damaged(self, measures: str) -> bool:
        """Say whether stored measures are truncated, or a saved fit they list is lost or truncated."""
        if not self.has("measures", measures):
            return False
        path = self._store.measures(measures)
        if is_cut_short(path):
            return True
        saved = [self._store.saved_fit(measures, key) for key in read_notes(path)["saved_fits"]]
        return not all(each.exists() and not is_cut_short(each) for each in saved)

    def _stored_specs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name and the job file's content of each batch in the store."""
        if self._keep_old_results:
            for file in sorted(self._listing("measures") | self._listing("parameters")):
                name = file.removesuffix(".parquet")
                if DIGEST.fullmatch(name) and f"{name}.json" not in self._listing("batches"):
                    yield from self._format_2_spec(name)
        for file in sorted(self._listing("batches")):
            name = file.removesuffix(".json")
            if DIGEST.fullmatch(name):
                try:
                    yield name, json.loads(self._store.path("batches", name, ".json").read_bytes())
                except ValueError:
                    continue  # it is damaged, and its fits get a new batch

    def _format_2_spec(self, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Describe a batch of format 2, which has no job file, by the notes of the files that it has."""
        paths = [self._store.path(kind, name) for kind in ("parameters", "tables", "measures")]
        notes = [read_notes(path) for path in paths if path.exists() and not is_cut_short(path)]
        if notes and all(each.get("format_version") == 2 for each in notes):
            fits = [fits for fits in notes[0]["fits"] if all(fits in each["fits"] for each in notes)]
            spec = {"code": _FORMAT_2, "user_code": [], "fits": fits, "points": notes[0].get("points", {})}
            yield name, spec | {"is_trace": False, "seconds": None}


class _Missing:
    """The replicates of each point that no batch has yet been found for."""

    def __init__(self, points: list[GridPoint], matches_format_2: bool) -> None:
        """Begin with every replicate of every point missing, rounded up to whole stacks."""
        self._gaps: dict[str, list[FitRange]] = {}
        self._points: dict[str, GridPoint] = {}
        for point in sorted(points, key=lambda point: point.replicates):  # experiments may share fits
            self._points[point.key] = point
        for key in dict.fromkeys(point.key for point in points):
            point = self._points[key]
            stacks = math.ceil(point.replicates / point.alignment)
            self._gaps[key] = [FitRange(point, 0, stacks * point.alignment)]
        # In format 2 a table's ridge was 0 by default, so it is no part of the key there.
        self._with_ridge_0 = {}
        for key, point in self._points.items():
            if matches_format_2 and point.options.get("ridge") == 0:
                options = {name: value for name, value in point.options.items() if name != "ridge"}
                self._with_ridge_0[replace(point, options=options).key] = key

    def first_point(self, ranges: Ranges) -> GridPoint | None:
        """Return the first of the config's points that any of these ranges belongs to, or None."""
        keys = (each for key, _, _ in ranges for each in (key, self._with_ridge_0.get(key)))
        return next((self._points[key] for key in keys if key in self._points), None)

    def includes(self, batch: Batch) -> bool:
        """Say whether all of a batch's fits are missing."""
        return all(
            any(gap.start <= start and stop <= gap.stop for gap in self._gaps.get(key, ()))
            for key, start, stop in batch.spec["fits"]
        )

    def take(self, batch: Batch) -> list[tuple[FitRange, str]]:
        """Mark a batch's fits as found, and return each wanted range with the key it is stored under."""
        taken = []
        for stored_as, start, stop in batch.spec["fits"]:
            keys = [stored_as]
            if batch.spec["code"] == _FORMAT_2 and stored_as in self._with_ridge_0:
                keys.append(self._with_ridge_0[stored_as])
            for key in filter(self._gaps.__contains__, keys):
                rest = []
                for point, first, last in self._gaps[key]:
                    inside = FitRange(point, max(first, start), min(last, stop))
                    if inside.size > 0:
                        taken.append((inside, stored_as))
                    rest += [
                        FitRange(point, first, min(last, start)),
                        FitRange(point, max(first, stop), last),
                    ]
                self._gaps[key] = [gap for gap in rest if gap.size > 0]
        return taken

    def ranges(self) -> list[FitRange]:
        """List the ranges of replicates that no batch holds yet."""
        return [gap for gaps in self._gaps.values() for gap in gaps]


def packed(fits: list[FitRange], count: int) -> list[list[FitRange]]:
    """Split fits into at most `count` batches of about equal cost, keeping a table's fits together."""
    count = max(count, 1)
    share = seconds_of(fits) / count
    batches: dict[int, list[FitRange]] = defaultdict(list)
    spent = 0.0
    for points, start, end in _sharing_tables(fits, share):
        unit = points[0].alignment
        unit_seconds = unit * sum(point.seconds for point in points)
        spent += POINT_SECONDS * len(points)
        while start < end:
            number = min(int((spent + unit_seconds / 2) / share), count - 1)
            room = max(1, round(((number + 1) * share - spent) / unit_seconds))
            stop = end if number == count - 1 else min(end, start + room * unit)
            batches[number] += [FitRange(point, start, stop) for point in points]
            spent += unit_seconds * (stop - start) / unit
            start = stop
    return list(batches.values())


def _sharing_tables(fits: list[FitRange], share: float) -> Iterator[tuple[list[GridPoint], int, int]]:
    """Yield (points, start, stop) for each group of points that fit the same replicates.

    A group is split into single points if one table's fits would take over half of `share` seconds.
    """
    together = defaultdict(list)
    for point, start, stop in fits:
        together[point.source_key, point.alignment, start, stop].append(point)
    for (_, _, start, stop), points in together.items():
        if sum(point.seconds * point.alignment for point in points) <= share / 2:
            yield points, start, stop
        else:
            yield from (([point], start, stop) for point in points)


def _batch_seconds(total: float, asked: float | None, cores: int) -> float:
    """Choose the seconds of work in a batch: as `asked`, or so that each core gets equally many."""
    if asked is None:
        rounds = max(1, math.ceil(total / cores / _LONGEST_SECONDS))
        asked = max(total / cores / rounds, _SHORTEST_SECONDS)
    return max(asked, total / MAX_BATCHES)


def _groups(fits: list[FitRange], batch_seconds: float) -> list[list[FitRange]]:
    """Group fits by the user's files that they depend on, so that editing one reruns fewer batches."""
    groups = defaultdict(list)
    for each in fits:
        point = each.point
        if point.is_sampled:
            tables = point.own_family or "sampled"
        elif point.seconds > min(batch_seconds, _SHORTEST_SECONDS):
            tables = point.source_key
        else:
            tables = "small files"
        groups[tables, point.own_solver, fingerprint(point.option_files)].append(each)
    return list(groups.values())
