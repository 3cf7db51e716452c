"""An entry of `tables:` as files and their grid points."""

import glob
import os
import re
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from gslfast.analysis.options import AnalysisOptions
from gslfast.errors import InputError
from gslfast.pipeline.code import table_code
from gslfast.pipeline.config.values import FIT_KEYS, Entry, grid_size, option_sets, parsed
from gslfast.pipeline.points import Point
from gslfast.pipeline.table_files import EXAMPLES, TableFile, content_digest, locate, mask_file
from gslfast.tables.options import ReadOptions
from gslfast.text import nearest, suggestion

_READ_KEYS = tuple(each.name for each in fields(ReadOptions))
_ANALYSIS_KEYS = tuple(each.name for each in fields(AnalysisOptions))


@dataclass(frozen=True)
class TableEntry:
    """One file, and all that is to be done with it."""

    experiment: str
    name: str  # the entry's or, for one of several files, the entry's and the path
    file: TableFile
    ks: list[int]
    options: list[dict[str, Any]]
    threads: int | None
    analysis: dict[str, Any] | None  # the fields of AnalysisOptions, if an analysis is asked for

    def points(self) -> list[Point]:
        return [point for options in self.options for point in self.points_with(options)]

    def points_with(self, options: dict[str, Any]) -> list[Point]:
        mask = mask_file(options)
        source = vars(replace(self.file, mask_digest=content_digest(mask) if mask else None))
        return [
            Point(self.experiment, source, k, options, table_code(), 1, self.name, self.threads)
            for k in self.ks
        ]


def table_entries(name: str, entry: Entry, seed: int, room: int) -> list[TableEntry]:
    entry.allow(("path", "example", "analysis", *FIT_KEYS, *_READ_KEYS, *_ANALYSIS_KEYS))
    is_example = "example" in entry.content
    if is_example and "path" in entry.content:
        raise InputError(f"{entry.path}: give a path or an example, not both")
    patterns = entry.axis("example", _example) if is_example else entry.axis("path", _text)
    with entry.at("path"):
        paths = patterns if is_example else sorted({path for each in patterns for path in _matches(each)})
    fitting = entry.fit_axes(seed, partial(_existing_file, "diagonal, a mask or a mask's file"))
    entry.check_count(len(paths) * grid_size(fitting), room)

    read, analysis, sets = _read_options(entry), _analysis_options(entry), option_sets(fitting)
    is_single = len(patterns) == 1 and paths == patterns
    files = [TableFile(path, is_example, read, content_digest(locate(path, is_example))) for path in paths]
    return [
        TableEntry(
            name,
            name if is_single else f"{name}/{file.path}",
            file,
            fitting["k"],
            sets,
            entry.threads(),
            analysis,
        )
        for file in files
    ]


def _matches(pattern: str) -> list[str]:
    """A file's own name is never read as a pattern, whatever it holds."""
    if os.path.lexists(locate(pattern)):
        return [pattern]
    if found := glob.glob(str(locate(pattern)), recursive=True):
        for path in filter(re.compile("[\ud800-\udfff]").search, found):
            raise InputError(f"the name of {path!r} is not UTF-8; rename the file")
        return found
    beside = glob.glob(os.path.join(glob.escape(str(locate(pattern).parent)), "*"))
    hint = f"; did you mean {nearest(pattern, beside)!r}?" if beside else ""
    raise InputError(f"no file matches {pattern!r} from {os.getcwd()}{hint}")


def _read_options(entry: Entry) -> dict[str, Any]:
    given = {key: entry.content[key] for key in _READ_KEYS if entry.content.get(key) is not None}
    for key, value in given.items():
        with entry.at(key):
            ReadOptions(**{key: value})
    with entry.at():
        return {key: getattr(ReadOptions(**given), key) for key in given}


def _analysis_options(entry: Entry) -> dict[str, Any] | None:
    given = {
        key: entry.one(key, partial(_analysis_option, key)) for key in _ANALYSIS_KEYS if key in entry.content
    }
    return vars(AnalysisOptions(**given)) if entry.flag("analysis", bool(given)) else None


def _analysis_option(key: str, value: Any) -> Any:
    value = _existing_file("a table's file", value) if key.startswith("new_") else parsed(value)
    return getattr(AnalysisOptions(**{key: value}), key)


def _example(name: Any) -> str:
    known = sorted(path.stem for path in EXAMPLES.glob("*.csv"))
    if name not in known:
        raise InputError(f"unknown example {name!r}; {suggestion(name, known)}")
    return name


def _existing_file(wanted: str, value: Any) -> str:
    if not os.path.exists(locate(_text(value))):
        raise InputError(f"must be {wanted}, but there is no file {value!r}")
    return str(value)


def _text(value: Any) -> str:
    if type(value) not in (str, int) or not str(value) or "\0" in str(value):
        raise InputError(f"must be a path, not {value!r}")
    return str(value)
