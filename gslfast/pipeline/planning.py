"""From a checked config and the store to the plan of a run."""

import inspect
import os
import re
from collections import defaultdict
from dataclasses import replace
from math import prod
from typing import Any

from gslfast.families import NAMES as FAMILIES
from gslfast.pipeline.batches import assigned
from gslfast.pipeline.code import batch_code, study_code
from gslfast.pipeline.columns import COUNTS, MEASURES, RESULTS
from gslfast.pipeline.config import Config
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.plan import Batch, Plan, StudyEntry
from gslfast.pipeline.points import DEFAULT_SOLVER, FitRange, GridPoint, fingerprint
from gslfast.pipeline.store import Ranges, Store, StoredBatch, is_format_1
from gslfast.pipeline.table_files import locate
from gslfast.solvers.plugins import NAMES as SOLVERS
from gslfast.sources import file_digest
from gslfast.tables.paths import source_files

_STUDY_SECONDS = 8  # at its default sizes, unless it says otherwise


def planned(config: Config, cores: int) -> tuple[Plan, dict[str, StoredBatch]]:
    """The plan, and the batches that the store holds already."""
    store = Store(config.output)
    stored = {
        each.name: each
        for each in store.batches() + (store.format_1_batches() if config.keep_old_results else [])
    }
    shares = assigned(config.points, list(stored.values()), config.batch_seconds, cores)
    index: dict[str, Ranges] = defaultdict(list)
    for name, fits in shares.items():
        for point, start, stop in fits:
            index[point.key].append((name, start, stop))
    drawn = [
        entry.settings[key] for entry in config.figures.values() if entry.kind == "lines" for key in "xy"
    ]
    plan = Plan(
        config=config.plain,
        output=config.output,
        seed=config.seed,
        keep=config.keep,
        keep_old_results=config.keep_old_results,
        points=config.points,
        batches={name: _batch(name, fits, stored.get(name)) for name, fits in shares.items()},
        index={key: sorted(ranges, key=lambda each: each[1]) for key, ranges in sorted(index.items())},
        metric_files={path: file_digest(path) for path in config.metric_files},
        metrics=config.metrics,
        summarised=[
            *MEASURES,
            *config.metrics,
            *sorted({*drawn} & RESULTS.keys() - {*MEASURES, *COUNTS, "rows", "columns"}),
        ],
        figures=config.figures,
        analyses=config.analyses,
        studies={study.name: _study(study, config) for study in config.studies},
    )
    return plan, stored


def declarable(paths: list[str]) -> list[str]:
    """The paths that can be a rule's inputs. Braces would be read as wildcards; digests cover those."""
    found = {os.path.normpath(locate(path)) for path in paths}
    return sorted(path for path in found if os.path.isfile(path) and not re.search(r"[{}<>\n]|^\s|\s$", path))


def _batch(name: str, fits: list[FitRange], stored: StoredBatch | None) -> Batch:
    if is_format_1(name):
        return Batch(name, fits, {}, {})
    points = [each.point for each in fits]
    if stored:
        needs = next(iter(stored.notes.values()))["needs"]
    else:
        families = sorted({point.source["family"] for point in points if point.is_sampled})
        paths = {point.source["path"] for point in points if not point.source.get("is_example", True)}
        data = [str(file) for path in paths for file in source_files(locate(path))]
        options = [path for point in points for path in point.option_files]
        needs = {
            "families": families,
            "sample": [*data, *(each for each in families if each not in FAMILIES)],
            "solve": [*options, *{points[0].solver}.difference(SOLVERS)],
        }
    needs = needs | {stage: declarable(needs[stage]) for stage in ("sample", "solve")}
    return Batch(name, fits, needs, batch_code(points[0].solver, tuple(needs["families"])))


def _study(study: Any, config: Config) -> StudyEntry:
    module = study.module
    settings = study.settings.model_dump(mode="json")
    tables = _study_tables(study, config)
    title, _, caption = (inspect.getdoc(module) or study.name).partition("\n")
    seconds = getattr(module, "SECONDS", _STUDY_SECONDS) * _growth(study.settings)
    digest = fingerprint(study.source, settings, config.seed, [(each.name, each.key) for each in tables])
    return StudyEntry(
        name=study.name,
        stem=f"{study.name}-{digest}",
        source=study.source,
        settings=settings,
        tables=tables,
        kind=study.kind,
        title=title,
        caption=" ".join(caption.split()),
        code={"run": study_code(study.digest("run"), bool(tables))}
        | {name: study.digest(name) for name in ("check", "draw")},
        seconds=seconds + 10 * sum(map(fit_seconds, tables)),
    )


def _study_tables(study: Any, config: Config) -> list[GridPoint]:
    """Each of the config's tables with each set of options, for a study that asks for them."""
    if not getattr(study.module, "USES_TABLES", False):
        return []
    points = [
        replace(each, k=1, solver=DEFAULT_SOLVER, solver_keys={})
        for each in config.points
        if not each.is_sampled
    ]
    return list({(point.name, point.key): point for point in points}.values())


def _growth(settings: Any) -> float:
    """How many times the default's work these settings ask for, roughly."""

    def work(sizes: Any) -> float:
        counts = [getattr(sizes, name, 1) for name in ("replicates", "starts", "epochs")]
        counts += [len(value) for _, value in sizes if isinstance(value, list)]
        counts += [max(map(prod, getattr(sizes, "shapes", [(1,)]))) ** 2]
        counts += [getattr(sizes, "samples", 1)] * hasattr(sizes, "epochs")
        return prod(count for count in counts if isinstance(count, int) and count)

    return work(settings) / work(type(settings)())
