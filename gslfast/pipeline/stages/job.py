"""Give a stage its job: the settings, the fits to read, a safe way to write, and a progress log."""

import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.files import Ledger
from gslfast.common.text import printable
from gslfast.common.user_code import UseRecord, user_file
from gslfast.pipeline.points import FitRange, GridPoint
from gslfast.pipeline.store import BatchFile, Place, Store


class JobFile:
    """A job file of the store, with the threads that the job may use."""

    def __init__(self, path: str | os.PathLike[str], threads: int = 1) -> None:
        """Read a job file, and locate the store that holds it."""
        self.path = Path(path)
        self.threads = threads
        self.store = Store(self.path.parents[2])
        try:
            self.spec: dict[str, Any] = json.loads(self.path.read_bytes())
        except ValueError:
            raise InputError(f"{path} is damaged; delete it and run again") from None
        self._open = lru_cache(maxsize=4)(BatchFile)

    def __getitem__(self, key: str) -> Any:
        return self.spec[key]

    @cached_property
    def fits(self) -> list[FitRange]:
        """List the fits of a batch."""
        points = {key: GridPoint(**plain) for key, plain in self["points"].items()}
        return [FitRange(points[key], start, stop) for key, start, stop in self["fits"]]

    @cached_property
    def points(self) -> list[GridPoint]:
        """List the grid points of a job that reads their fits."""
        return [GridPoint(**plain) for plain in self["points"]]

    def places(self, point: GridPoint) -> list[Place]:
        """List where a point's replicates are stored, in their order."""
        places = [Place(*each) for each in self["places"][point.key]]
        return [
            each._replace(stop=min(each.stop, point.replicates))
            for each in places
            if each.start < point.replicates
        ]

    def measures_file(self, place: Place) -> BatchFile:
        """Open the file that has the measures of these replicates."""
        return self._open(self.store.measures(place.measures))

    def coefficient_columns(self, point: GridPoint) -> list[str]:
        """List the columns `coefficient[NAME]` and `se[NAME]` that a point has."""
        names = [self._coefficient_names(place) for place in self.places(point)]
        return max(names, key=len)

    def measures(self, point: GridPoint, columns: tuple[str, ...]) -> Iterator[pa.Table]:
        """Yield a point's measures in the order of its replicates, with those of `columns` that it has."""
        for place in self.places(point):
            names = self._coefficient_names(place)
            wanted = (*columns, "coefficients") if names else columns
            for part in self.measures_file(place).parts(place.stored_as, place.start, place.stop, wanted):
                for number, name in enumerate(names):
                    part = part.append_column(name, pc.list_element(part["coefficients"], number))
                yield part

    def _coefficient_names(self, place: Place) -> list[str]:
        """List the coefficient and standard-error columns of the measures that are stored at a place."""
        return self.measures_file(place).notes.get("coefficients", {}).get(place.stored_as, [])

    def steps(self, point: GridPoint) -> Iterator[tuple[FitRange, pa.Table]]:
        """Yield a point's recorded steps in parts, as (range of replicates, a row for each of them)."""
        for batch, start, stop in self["traces"].get(point.key, ()):
            file = self._open(self.store.path("traces", batch))
            for part in file.parts(point.key, start, min(stop, point.replicates)):
                yield FitRange(point, start, start + len(part)), part
                start += len(part)

    def saved_fit(self, point: GridPoint) -> Any:
        """Load the `Fit` of a user's table, or return None if the fit failed."""
        from gslfast.result.fit import Fit  # with Numba, 0.2 s to import

        [place] = self.places(point)
        path = self.store.saved_fit(place.measures, place.stored_as)
        return Fit.load(path) if path.exists() else None

    def watch(self, path: str | None, user_code: Any = None) -> None:
        """Check that a user's file is the one that was planned, and start to record the files it uses."""
        for each in self.spec.get("user_code", ()) if user_code is None else user_code:
            if each["path"] != path:
                continue
            try:
                file = user_file(each["path"])
                is_same = file.digest(*each["names"], draws=each["draws"]) == each["digest"]
            except (InputError, SyntaxError):
                is_same = False
            if not is_same:
                raise SystemExit(f"{path} has changed since this run began. Run Snakemake again.")
            folder = self.store.folder.absolute() / "uses" / each["version"]
            if file.uses is None or file.uses.folder != folder:
                file.uses = UseRecord(folder, self._results_and_store())

    def _results_and_store(self) -> tuple[str, ...]:
        """List what gslfast itself writes, which a user's code may read without becoming stale by it."""
        names = ["store/", *self.store.written_hashes()]
        return tuple(os.path.join(os.path.abspath(self.store.output), name) for name in names)

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Yield a folder for the job's results. If the block succeeds, they move to the output folder."""
        ledger = Ledger(self.store.output, self.store.ledgers / self.path.name)
        with ledger.replacing(self["results"]) as scratch:
            yield scratch
            if not self.path.exists():
                raise InputError("a later run has taken over the output folder, so this job is not needed")

    @staticmethod
    def seconds_compiling() -> float:
        """Return the time that this process has spent on compiling and loading kernels."""
        jit = sys.modules.get("gslfast.kernels.jit")
        return jit.seconds_compiling() if jit else 0.0


class Progress:
    """Logs the share of a job that is done, ever less often. The run reads it to tell the time left."""

    def __init__(self, total: float) -> None:
        """Start the clock for a job with `total` units of work."""
        self.done = 0.0
        self._total = max(total, 1e-12)
        self._began = self._now()
        self._due = 0.5

    def report(self, note: str | None = None) -> None:
        """Log the share that is done, with any note, unless the last line is too recent."""
        seconds = self._now() - self._began
        if seconds >= self._due:
            self._due = seconds + min(max(seconds / 20, 1), 60)
            line = f"{100 * min(self.done / self._total, 1):.2f}% after {seconds:.1f} s"
            print(printable(f"{line}: {note}") if note else line, flush=True)

    @staticmethod
    def _now() -> float:
        """Return the monotonic time, less the seconds that were spent on compiling kernels."""
        return time.monotonic() - JobFile.seconds_compiling()


@dataclass
class Caught:
    """Why a user's table could not be used, and what was changed to use it."""

    error: str | None = None
    warnings: str | None = None  # a line for each


@contextmanager
def catching() -> Iterator[Caught]:
    """Record a block's error and input warnings in a `Caught`. Memory and OS errors still propagate."""
    caught = Caught()
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", InputWarning)
        try:
            yield caught
        except (MemoryError, OSError):
            raise
        except Exception as error:
            caught.error = joined(str(error) if isinstance(error, InputError) else repr(error))
    caught.warnings = joined(*(str(each.message) for each in raised if each.category is InputWarning))


def joined(*texts: str | None) -> str | None:
    """Join the distinct lines of these texts as valid UTF-8, or return None if there is no line."""
    lines = dict.fromkeys(line for text in texts for line in (text or "").splitlines())
    return "\n".join(lines).encode("utf-8", "replace").decode() or None
