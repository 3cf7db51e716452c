"""A grid point: some tables, one k and one set of options."""

import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_name(name: str) -> str:
    """A user's name as part of a path. Different names stay apart, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[-60:]
    return name if plain == name else f"{plain}-{fingerprint(name)[:6]}".lstrip("-")


@dataclass(frozen=True)
class Point:
    """Made of JSON values only, so that an order can hold it."""

    experiment: str
    source: dict[str, Any]  # the fields of a `families.Source`, or of a `TableFile`
    k: int
    options: dict[str, Any]  # those that differ from the defaults, but for threads
    code: str  # a digest of the code that reads or draws the tables and fits them
    replicates: int = 1
    name: str | None = None  # of a user's table; None for sampled ones
    threads: int | None = field(default=None, compare=False)

    @property
    def is_sampled(self) -> bool:
        return self.name is None

    @cached_property
    def key(self) -> str:
        """What its fits are stored under. Names, sizes and code are no part of it."""
        return fingerprint(self.source, self.k, self.options)

    def plain(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True)
class Piece:
    """Consecutive replicates of a point."""

    point: Point
    start: int
    stop: int

    def plain(self) -> list[Any]:
        return [self.point.plain(), self.start, self.stop]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> "Piece":
        return cls(Point(**plain[0]), *plain[1:])
