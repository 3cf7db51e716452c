"""Describe a grid point: some tables, one k, one solver and one set of options."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gslfast.common.files import file_hash
from gslfast.common.options import BUILT_IN_CELL_COVARIATES, TERM_OPTIONS, Options
from gslfast.common.sources import fingerprint
from gslfast.families import NAMES as FAMILIES
from gslfast.solvers.plugins import DEFAULT_SOLVER
from gslfast.solvers.plugins import NAMES as SOLVERS
from gslfast.tables.aligning import read_mask
from gslfast.tables.convert import as_table
from gslfast.tables.paths import source_files, suffix

EXAMPLES = Path(__file__).parent.parent / "data"
FILE_OPTIONS = ("exclude", *TERM_OPTIONS)  # those whose values may name files
_CHUNK_CELLS = 2**19
_CHUNK_SECONDS = 2


@dataclass(frozen=True)
class GridPoint:
    """A point of the grid. It is made of JSON values only, so that a stored file can say what it holds."""

    experiment: str
    source: dict[str, Any]  # the fields of a `families.Source`, or a file's path, is_example, read and digest
    k: int
    options: dict[str, Any] = field(default_factory=dict)  # those that differ from `option_defaults`
    solver: str = DEFAULT_SOLVER  # a built-in solver's name, or the path of a user's file
    solver_keys: dict[str, Any] = field(default_factory=dict)
    option_files: dict[str, str] = field(default_factory=dict)  # the digest of each file that an option names
    replicates: int = 1
    name: str | None = None  # of a user's table; None for sampled ones
    threads: int | None = None
    size: tuple[int, int, int] = (1, 1, 1)  # rows, columns and stored cells; of a file, only an estimate
    stack: int | None = None  # the tables in each call of a user's `solve_many`
    seconds: float = 0.0  # for one fit on one core, by estimate

    @property
    def is_sampled(self) -> bool:
        """Say whether the point's tables are drawn from a family, rather than read from a file."""
        return self.name is None

    @property
    def own_family(self) -> str | None:
        """Return the path of the family's file, if it is the user's."""
        family = self.source.get("family")
        return None if family in FAMILIES else family

    @property
    def own_solver(self) -> str | None:
        """Return the path of the solver's file, if it is the user's."""
        return None if self.solver in SOLVERS else self.solver

    @property
    def may_yield_steps(self) -> bool:
        """Say whether `solve` records the solver's steps, as it does for `adam` and for a user's solver."""
        return self.own_solver is not None or self.solver == "adam"

    @property
    def own_keys(self) -> dict[str, Any]:
        """Return the values of its family's keys and its solver's."""
        return self.source.get("keys", {}) | self.solver_keys

    @property
    def all_options(self) -> dict[str, Any]:
        """Return the value of every option, given or not."""
        return option_defaults(self.is_sampled, self.options) | self.options

    @property
    def location(self) -> Path:
        """Return the path of a user's table, or of a shipped example."""
        return locate(self.source["path"], self.source["is_example"])

    @property
    def data_files(self) -> dict[str, str]:
        """Map each file of the table and of the options to the digest that its fits are stored under."""
        if self.is_sampled:
            return self.option_files
        return {str(self.location): self.source["digest"]} | self.option_files

    @property
    def alignment(self) -> int:
        """Return the number of replicates that are only ever solved together.

        `solve_many` may let tables affect each other, so it always gets the same whole stacks, whatever the
        batches and the number of replicates. A result under `max_seconds` cannot be repeated anyway.
        """
        if self.stack and self.is_sampled and "max_seconds" not in self.options:
            return self.stack
        return 1

    @cached_property
    def key(self) -> str:
        """Return the id that its fits are stored under. It is the same in every format of the store."""
        source, files = self.source, dict(self.option_files)
        if not self.is_sampled:
            source = source | {"mask_digest": files.pop(str(self.options.get("exclude")), None)}
        if files or self.solver != DEFAULT_SOLVER:
            return fingerprint(source, self.k, self.options, self.solver, self.solver_keys, files)
        return fingerprint(source, self.k, self.options)

    @cached_property
    def source_key(self) -> str:
        """Return the id that its tables are stored under. A sampled table's id adds `-` and the replicate."""
        return f"{Path(self.source.get('family', 'file')).stem}-{fingerprint(self.source)[:12]}"

    def with_paths(self, found: Callable[[str], str]) -> "GridPoint":
        """Return the point of a sweep with `found` applied to the path of each of the user's files."""

        def moved(value: Any) -> Any:
            """Apply `found` to each path of a user's file in a value, also inside lists and dicts."""
            if isinstance(value, dict):
                return {key: moved(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(moved, value))
            is_path = isinstance(value, str) and (value.endswith(".py") or value in self.option_files)
            return found(value) if is_path else value

        return replace(
            self,
            source=self.source | {"family": moved(self.source["family"])},
            solver=moved(self.solver),
            options=moved(self.options),
            option_files={found(path): digest for path, digest in self.option_files.items()},
        )

    def plain(self) -> dict[str, Any]:
        """Return the fields as a dictionary, from which `GridPoint(**plain)` builds the point again."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def fit_options(self, threads: int | None, table: Any = None) -> Options:
        """Build the `Options` for a user's `Table`, or for sampled tables, with any mask read."""
        values = dict(self.options)
        if str(values.get("exclude")) in self.option_files:
            matched_to = table or as_table(np.ones(self.size[:2]))
            values["exclude"] = read_mask(locate(values["exclude"]), matched_to)
        return Options(**values, threads=threads)

    def stack_options(self, threads: int | None, table: Any = None) -> Options:
        """Build the `Options` as `solve_stack` and `measure_stack` take them, with the terms read too."""
        options = self.fit_options(threads, table)
        if not options.asks_for_terms:
            return options
        from gslfast.model.terms.resolving import with_terms  # with Numba, 0.2 s to import

        return with_terms(options, table or (self.size[0], self.size[1]))


class FitRange(NamedTuple):
    """Consecutive replicates of a point."""

    point: GridPoint
    start: int
    stop: int

    @property
    def size(self) -> int:
        """The number of replicates in the range."""
        return self.stop - self.start

    def chunks(self, threads: int | None = None) -> list["FitRange"]:
        """Split the range into chunks that fit in memory and, given `threads`, solve in about 2 seconds."""
        point = self.point
        size = _CHUNK_CELLS // max(point.size[2], 16)
        if threads and point.seconds and not point.own_solver:
            per_thread = max(1, int(_CHUNK_SECONDS / point.seconds))
            size = min(size, threads * per_thread)
        unit = point.stack or 1
        size = max(unit, size - size % unit)
        starts = range(self.start, self.stop, size)
        return [FitRange(point, start, min(start + size, self.stop)) for start in starts]


def option_defaults(is_sampled: bool, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return each option's default: as in `fit` for a user's table, and as in `fit_many` for sampled ones."""
    return _option_defaults(is_sampled, given.get("likelihood"))


@cache
def _option_defaults(is_sampled: bool, likelihood: Any) -> dict[str, Any]:
    """Compute and cache each option's default, for sampled or users' tables under this likelihood."""
    usual = Options()
    if not is_sampled:
        return vars(usual)
    for_stack = Options(likelihood=likelihood or usual.likelihood).for_stack()
    return vars(for_stack) | {"likelihood": usual.likelihood}


def file_name(name: str) -> str:
    """Make a user's name safe as part of a path. Different names stay apart, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[-60:]
    return name if plain == name else f"{plain}-{fingerprint(name)[:6]}".lstrip("-")


def locate(path: str, is_example: bool = False) -> Path:
    """Return the file that a config means by a path, or by the name of an example."""
    return EXAMPLES / f"{path}.csv" if is_example else Path(os.path.expanduser(path))


def texts_in(value: Any) -> Iterator[str]:
    """Yield each text in an option's value that may name a file. Of a sheet's mapping, only its path does."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping) and isinstance(value.get("path"), str):
        yield value["path"]
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(each)


def is_data_file(text: str) -> bool:
    """Say whether a text in an option's value names a file, rather than a built-in term or an annotation."""
    is_parquet_folder = suffix(text) == ".parquet" and os.path.isdir(locate(text))
    return text not in BUILT_IN_CELL_COVARIATES and (os.path.isfile(locate(text)) or is_parquet_folder)


def content_digest(path: Path) -> str:
    """Hash a table's files. If they cannot be read, return a short text that says why."""
    if suffix(path) == ".h5ad" and not find_spec("h5py"):
        return "no h5py"
    digest = hashlib.sha256()
    try:
        for each in source_files(path):
            if not each.is_file():
                return "no file"
            digest.update(bytes.fromhex(file_hash(each)))
    except PermissionError:
        return "PermissionError"
    return digest.hexdigest()[:16]


def check_unchanged(files: Mapping[str, str]) -> None:
    """Exit the job if any of these files no longer has the digest that it had when the run began."""
    for path, digest in files.items():
        if content_digest(locate(path)) != digest:
            raise SystemExit(f"{path} has changed since this run began. Run Snakemake again.")
