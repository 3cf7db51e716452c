"""A grid point: some tables, one k, one solver and one set of options."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

DEFAULT_SOLVER = "gsl"


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_name(name: str) -> str:
    """A user's name as part of a path. Different names stay apart, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[-60:]
    return name if plain == name else f"{plain}-{fingerprint(name)[:6]}".lstrip("-")


@dataclass(frozen=True)
class GridPoint:
    """Made of JSON values only, so that a stored file can say what it holds."""

    experiment: str
    source: dict[str, Any]  # the fields of a `families.Source`, or of a `TableFile`
    k: int
    options: dict[str, Any] = field(default_factory=dict)  # those that differ from the defaults
    solver: str = DEFAULT_SOLVER  # a built-in solver's name, or the path of a user's file
    solver_keys: dict[str, Any] = field(default_factory=dict)
    option_files: dict[str, str] = field(default_factory=dict)  # the digest of each file that an option names
    replicates: int = 1
    name: str | None = None  # of a user's table; None for sampled ones
    threads: int | None = None
    size: tuple[int, int, int] = (1, 1, 1)  # rows, columns and stored cells; of a file, only an estimate

    @property
    def is_sampled(self) -> bool:
        return self.name is None

    @property
    def own_keys(self) -> dict[str, Any]:
        """The values of its family's keys and its solver's."""
        return self.source.get("keys", {}) | self.solver_keys

    @cached_property
    def key(self) -> str:
        """What its fits are stored under. Names, sizes and code are no part of it.

        A point that format 1 could hold has the key that it had there.
        """
        source, files = self.source, dict(self.option_files)
        if not self.is_sampled:
            source = source | {"mask_digest": files.pop(str(self.options.get("exclude")), None)}
        added = [self.solver, self.solver_keys, files] if files or self.solver != DEFAULT_SOLVER else []
        return fingerprint(source, self.k, self.options, *added)

    @cached_property
    def source_key(self) -> str:
        """What its tables are stored under. With `-` and the replicate, it is a sampled table's id."""
        return f"{Path(self.source.get('family', 'file')).stem}-{fingerprint(self.source)[:12]}"

    def with_paths(self, found: Callable[[str], str]) -> "GridPoint":
        """With each path of a user's file replaced."""

        def moved(value: Any) -> Any:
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
        return {each.name: getattr(self, each.name) for each in fields(self)}


class FitRange(NamedTuple):
    """Consecutive replicates of a point."""

    point: GridPoint
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def chunks(self) -> list["FitRange"]:
        """Parts small enough to hold at once, so that a job's memory does not grow with its batch."""
        size = max(1, 2**19 // max(self.point.size[2], 16))
        starts = range(self.start, self.stop, size)
        return [FitRange(self.point, start, min(start + size, self.stop)) for start in starts]
