"""What a run of format 1 left beside its fits. It wrote a file in store/orders/ for each of its jobs."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gslfast.files import atomic_path
from gslfast.pipeline.parquet import read_notes, read_parquet
from gslfast.pipeline.plan import Plan, StudyEntry
from gslfast.pipeline.points import GridPoint
from gslfast.user_code import USER_ERRORS


def results(output: Path) -> list[str]:
    """The files that it wrote, from the output folder. An analysis goes by the name of its receipt."""
    paths = (Path(path).relative_to(job["output"]) for job in _jobs(output) for path in job["outputs"])
    return [
        f"store/analyses/{path.name}.json" if path.parts[0] == "tables" else path.as_posix()
        for path in paths
        if path.parts[0] != "store"
    ]


def keep_studies(plan: Plan) -> None:
    """Copy its studies into the store, if they have the config's settings and today's columns."""
    for job in _jobs(Path(plan.output)):
        entry = plan.studies.get(job["name"]) if job["step"] == "study" else None
        if entry is None or (stored := plan.store.study(entry.stem)).exists():
            continue
        with suppress(*USER_ERRORS):  # the study then runs again
            table = Path(plan.output, "studies", f"{entry.name}.parquet")
            if read_notes(table)["format_version"] == 1 and _is_same(job, entry, plan.seed):
                _try_out(entry, table)
                with atomic_path(stored) as scratch:
                    shutil.copyfile(table, scratch)


def _jobs(output: Path) -> Iterator[dict[str, Any]]:
    for path in output.glob("store/orders/*.json"):
        with suppress(OSError, ValueError, AttributeError):
            if (job := json.loads(path.read_text("utf-8"))).get("outputs"):
                yield job


def _is_same(job: dict[str, Any], entry: StudyEntry, seed: int) -> bool:
    from gslfast.studies.registry import study

    tables = {(name, GridPoint("", source, 1, options).key) for name, source, options in job["tables"]}
    return (
        (job["source"], job["seed"]) == (entry.source, seed)
        and study(entry.source, job["settings"]).settings.model_dump(mode="json") == entry.settings
        and tables == {(point.name, point.key) for point in entry.tables}
    )


def _try_out(entry: StudyEntry, table: Path) -> None:
    """Raises if the study has since been given other columns."""
    from matplotlib.figure import Figure

    from gslfast.studies.registry import load_module

    module, frame = load_module(entry.source), read_parquet(table).to_pandas()
    if entry.is_claim:
        list(module.check(frame))
    module.draw(frame, Figure())
