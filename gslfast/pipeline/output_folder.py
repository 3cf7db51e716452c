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
from gslfast.pipeline.parquet import DAMAGE, read_notes
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import fingerprint

_LEDGER = "store/outputs.json"  # the last run's results, each with a digest of the config that it shows
_ENDINGS = {".png": b"IEND", ".pdf": b"%%EOF", ".html": b"</html>"}


def results_of(plan: Plan) -> dict[str, str]:
    """Each result, from the output folder, with a digest of all in the config that it depends on."""
    fits = fingerprint(
        [(each.experiment, each.name, each.key, each.replicates) for each in plan.points],
        plan.seed,
        plan.metrics,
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
    for name, study in plan.studies.items():
        paths = f"studies/{name}.parquet", f"figures/studies/{name}.png", f"figures/studies/{name}.pdf"
        results |= dict.fromkeys(paths, study.stem)
    for name, analysis in plan.analyses.items():
        keys = [(point.name, point.key) for point in analysis.points]
        results[f"store/analyses/{name}.json"] = fingerprint(keys, analysis.options, analysis.files)
    claims = fingerprint([study.stem for study in plan.studies.values() if study.is_claim], plan.seed)
    results |= {"claims.parquet": claims, "checks.parquet": claims}
    return results | {"report.html": fingerprint(plan.config, results)}


class OutputFolder:
    def __init__(self, plan: Plan) -> None:
        self._path, self.results = Path(plan.output), results_of(plan)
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
        for path in (*self._path.glob("store/*.parquet"), *self._path.glob("store/studies/[!.]*.parquet")):
            if _is_damaged(path):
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
        """Delete the results of another config first, so that a run that is cut short leaves none.

        A result that the config no longer names is moved to store/dropped/, in case the user has edited it.
        """
        for name, digest in self._earlier().items():
            path = self._path / name
            if digest == self.results.get(name) or (keep_changed and name in self.results):
                continue
            if name.startswith("store/analyses/"):
                remove_written(self._path / "tables" / path.stem)
            if name not in self.results and path.is_file():
                (dropped := self._path / "store" / "dropped" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, dropped)
            path.unlink(missing_ok=True)
        with atomic_path(self._path / _LEDGER) as scratch:
            scratch.write_text(json.dumps(self.results, indent=0))

    def _earlier(self) -> dict[str, str]:
        """Without a ledger, as in format 1, a folder is gslfast's if its store or its tables say so."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            names = json.loads((self._path / _LEDGER).read_text()).items()
            return {name: digest for name, digest in names if not re.search(r"^/|(^|/)\.\./", name)}
        is_ours = any(self._path.glob("store/*/*")) or (self._path / _LEDGER).exists()
        for path in self._path.glob("[!.]*.parquet"):
            with suppress(*DAMAGE):
                is_ours |= bool(read_notes(path))
        return dict.fromkeys(self.results, "") if is_ours else {}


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
