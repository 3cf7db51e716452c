"""An entry of `tables:` as grid points and analyses."""

import difflib
import glob
import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from gslfast.analysis.options import AnalysisOptions
from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.pipeline.config.fitting import FitGrid
from gslfast.pipeline.config.values import Entry, one_of, parsed, text
from gslfast.pipeline.plan import Analysis
from gslfast.pipeline.points import GridPoint, file_name, fingerprint
from gslfast.pipeline.table_files import EXAMPLES, TableFile, content_digest, locate
from gslfast.tables.options import ReadOptions
from gslfast.tables.size import estimate_size

READ_KEYS = tuple(vars(ReadOptions()))
ANALYSIS_KEYS = tuple(vars(AnalysisOptions()))
EXAMPLE_NAMES = sorted(path.stem for path in EXAMPLES.glob("*.csv"))


def table_points(name: str, entry: Entry, seed: int, room: int) -> list[GridPoint]:
    fitting = FitGrid(entry)
    entry.allow(("path", "example", "analysis", *fitting.keys, *READ_KEYS, *ANALYSIS_KEYS))
    is_example = "example" in entry.content
    if is_example and "path" in entry.content:
        raise InputError(f"{entry.path}: give a path or an example, not both")
    patterns = (
        entry.axis("example", one_of(EXAMPLE_NAMES, "example")) if is_example else entry.axis("path", text)
    )
    with entry.at("path"):
        paths = patterns if is_example else sorted({path for each in patterns for path in _matches(each)})
    settings, read = fitting.settings(seed, len(paths), room), _read_options(entry)

    points = []
    for path in paths:
        location = locate(path, is_example)
        source = vars(TableFile(path, is_example, read, content_digest(location)))
        size = estimate_size(location)
        own_name = name if paths == patterns[:1] == patterns else f"{name}/{path}"
        points += [
            GridPoint(name, source, name=own_name, size=(size.rows, size.columns, size.entries), **each)
            for each in settings
        ]
    return points


def analyses(entry: Entry, points: list[GridPoint]) -> dict[str, Analysis]:
    """One for each table and set of options of an entry that asks, by the name of its folder."""
    given = {
        key: entry.one(key, partial(_analysis_option, key)) for key in ANALYSIS_KEYS if key in entry.content
    }
    if not entry.flag("analysis", bool(given)):
        return {}
    files = {path: content_digest(locate(path)) for key, path in given.items() if key.startswith("new_")}
    settings = [_settings(point) for point in points]
    names = dict.fromkeys(name for each in settings for name in each)
    varied = [
        name for name in names if len({fingerprint(each[name]) for each in settings if name in each}) > 1
    ]
    folders = defaultdict(list)
    for point, own in zip(points, settings, strict=True):
        words = (f"-{name}-{_word(own[name])}" for name in varied if name in own)
        folders[file_name(str(point.name)) + "".join(words)].append(point)
    return {name: Analysis(each, vars(AnalysisOptions(**given)), files) for name, each in folders.items()}


def _settings(point: GridPoint) -> dict[str, Any]:
    return vars(Options()) | point.options | {"solver": Path(point.solver).stem} | point.solver_keys


def _word(value: Any) -> str:
    return file_name(str(value)) if isinstance(value, str | list | dict) else str(value).lower()


def _matches(pattern: str) -> list[str]:
    """A file's own name is never read as a pattern, whatever it holds."""
    if os.path.lexists(locate(pattern)):
        return [pattern]
    if found := glob.glob(str(locate(pattern)), recursive=True):
        for path in filter(re.compile("[\ud800-\udfff]").search, found):
            raise InputError(f"the name of {path!r} is not UTF-8; rename the file")
        return found
    beside = glob.glob(os.path.join(glob.escape(str(locate(pattern).parent)), "*"))
    hint = "".join(f"; did you mean {each!r}?" for each in difflib.get_close_matches(pattern, beside, n=1))
    raise InputError(f"no file matches {pattern!r} from {os.getcwd()}{hint}")


def _read_options(entry: Entry) -> dict[str, Any]:
    given = {key: entry.content[key] for key in READ_KEYS if entry.content.get(key) is not None}
    for key, value in given.items():
        with entry.at(key):
            ReadOptions(**{key: value})
    with entry.at():
        return {key: getattr(ReadOptions(**given), key) for key in given}


def _analysis_option(key: str, value: Any) -> Any:
    value = _existing_file(value) if key.startswith("new_") else parsed(value)
    return getattr(AnalysisOptions(**{key: value}), key)


def _existing_file(value: Any) -> str:
    if not os.path.exists(locate(text(value))):
        raise InputError(f"must be a table's file, but there is no file {value!r}")
    return str(value)
