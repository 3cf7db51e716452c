"""Looking after an output folder: one run at a time, nothing stale in it, and no file of the user's lost."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import filelock

from gslfast.analysis.written_files import remove_written
from gslfast.errors import InputError
from gslfast.files import atomic_path
from gslfast.pipeline import format_1
from gslfast.pipeline.parquet import DAMAGE, read_notes
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import GridPoint, fingerprint
from gslfast.pipeline.store import DIGEST

_LEDGER = "store/outputs.json"  # the last run's results, each with `results_of` without and with code
_ENDINGS = {".png": b"IEND", ".pdf": b"%%EOF", ".html": b"</html>"}


def results_of(plan: Plan, with_code: bool = False) -> dict[str, str]:
    """Each result, from the output folder, with a digest of all in the config that it depends on."""

    def code(points: list[GridPoint]) -> list[str]:
        batches = plan.batches_of(points) if with_code else []
        return sorted({plan.batches[name].code.get("diagnose", "") for name in batches})

    studies = {name: each.stem + each.code["run"] * with_code for name, each in plan.studies.items()}
    fits = fingerprint(
        [(each.experiment, each.name, each.key, each.replicates) for each in plan.points],
        plan.seed,
        plan.metrics,
        sorted(plan.metric_files.values()),
        code(plan.points),
    )
    results = {"fits.parquet": fits}
    summary = fingerprint(fits, plan.summarised)
    results |= {f"{name}.parquet": summary for name in ("summary", "timings", "scores")}
    for entry in plan.figures.values():
        if "file" not in entry.settings:
            shown = fits if entry.kind == "script" else summary
            results |= {
                f"figures/{entry.name}.{end}": fingerprint(shown, entry.settings) for end in ("png", "pdf")
            }
    for name, digest in studies.items():
        paths = f"studies/{name}.parquet", f"figures/studies/{name}.png", f"figures/studies/{name}.pdf"
        results |= dict.fromkeys(paths, digest)
    for name, analysis in plan.analyses.items():
        keys = [(point.name, point.key) for point in analysis.points]
        results[f"store/analyses/{name}.json"] = fingerprint(
            keys, analysis.options, analysis.files, code(analysis.points)
        )
    claims = fingerprint([studies[name] for name, study in plan.studies.items() if study.is_claim], plan.seed)
    results |= {"claims.parquet": claims, "checks.parquet": claims}
    return results | {"report.html": fingerprint(plan.config, results)}


class OutputFolder:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._path, self.results = plan, Path(plan.output), results_of(plan)
        self._lock = filelock.FileLock(self._path / "store" / "lock", timeout=0, fallback_to_soft=False)

    def check(self) -> None:
        """Refuse to replace a file that gslfast did not write, and delete its own that are damaged."""
        earlier = self._earlier()
        for name in self.results:
            path = self._path / name
            if not os.path.lexists(path):
                continue
            if name not in earlier and not name.startswith("store/"):
                raise InputError(
                    f"output: {path} is not from gslfast and would be replaced; move it, or choose another"
                )
            if _is_damaged(path):
                path.unlink()
        for name in ("index", "histograms", f"studies/*-{DIGEST}"):
            for path in filter(_is_damaged, self._path.glob(f"store/{name}.parquet")):
                path.unlink()

    def take(self) -> bool:
        """Lock it, if its file system can. Unlike Snakemake's lock, this one ends with its process."""
        try:
            (self._path / "store").mkdir(parents=True, exist_ok=True)
            for folder in (self._path, self._path / "store"):
                with atomic_path(folder / ".partial-trial") as scratch:
                    scratch.touch()
        except OSError as error:
            raise InputError(f"output: cannot write to {self._path}: {error.strerror}") from None
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another run is writing to {self._path}; wait for it to end") from None
        except (OSError, NotImplementedError):
            return False
        for name in ("", "figures", "figures/studies", "studies", "store", "store/*"):
            for leftover in self._path.glob(os.path.join(name, ".partial-*")):
                leftover.unlink(missing_ok=True)
        return True

    def remove_stale(self, keep_changed: bool = False) -> None:
        """Delete the results of another config or code first, so that a run that is cut short leaves none.

        A result that the config no longer names is moved to store/dropped/, in case the user has edited it.
        """
        with_code = results_of(self._plan, with_code=True)
        present = {name: [digest, with_code[name]] for name, digest in self.results.items()}
        compared = 0 if keep_changed else 1 if self._plan.keep_old_results else 2
        for name, digests in self._earlier().items():
            path = self._path / name
            if name in present and digests[:compared] == present[name][:compared]:
                continue
            if name.startswith("store/analyses/"):
                remove_written(self._path / "tables" / path.stem)
            if name not in self.results and path.is_file():
                (dropped := self._path / "store" / "dropped" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, dropped)
            path.unlink(missing_ok=True)
        with atomic_path(self._path / _LEDGER) as scratch:
            scratch.write_text(json.dumps(present, indent=0))

    def _earlier(self) -> dict[str, list[str]]:
        """The results that gslfast wrote, with their digests if those are known."""
        try:
            names = dict(json.loads((self._path / _LEDGER).read_text()))
        except (OSError, ValueError, TypeError):
            names = {name: [] for name in format_1.results(self._path) or self._guessed()}
        return {name: digests for name, digests in names.items() if not re.search(r"^/|(^|/)\.\./", name)}

    def _guessed(self) -> list[str]:
        """If the store or the tables are gslfast's, so is all else but the figures that the user named."""
        if (self._path / _LEDGER).exists():
            return list(self.results)
        is_ours = any(self._path.glob(f"store/*/{DIGEST}.parquet"))
        for path in self._path.glob("[!.]*.parquet"):
            with suppress(*DAMAGE):
                is_ours |= bool(read_notes(path))
        own = tuple(f"figures/{each.name}." for each in self._plan.figures.values() if each.is_own)
        return [name for name in self.results if is_ours and not name.startswith(own)]


def _is_damaged(path: Path) -> bool:
    """Cut short or, for the receipt of an analysis, with one of its files gone."""
    try:
        if path.suffix == ".parquet":
            read_notes(path)
            return False
        if path.suffix == ".json":
            folder = path.parents[2] / "tables" / path.stem
            return not all((folder / name).stat().st_size for name in json.loads(path.read_text())["files"])
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 4096, 0))
            return _ENDINGS[path.suffix] not in file.read()
    except PermissionError:
        return False
    except DAMAGE:
        return True
