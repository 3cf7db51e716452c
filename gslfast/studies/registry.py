"""Finding the studies that a config names, and checking their settings."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from gslfast.errors import InputError
from gslfast.families import load_family
from gslfast.studies.digest import reachable_digest
from gslfast.studies.protocol import FamilyCases, Sizes
from gslfast.text import suggestion
from gslfast.user_code import load_file

PAPER_ORDER = (
    "lemma_1", "theorem_1", "lemma_2", "non_uniqueness", "stationarity", "property_1", "property_2",
    "property_3", "lemma_3", "theorem_2", "remark_1", "proposition_1", "simulation",
)  # fmt: skip
_SHIPPED = {
    file.stem: f"gslfast.studies.{folder}.{file.stem}"
    for folder in ("claims", "further")
    for file in Path(__file__).with_name(folder).glob("[a-z]*.py")
}


@dataclass(frozen=True)
class Study:
    source: str  # a built-in study's name, or the path of a user's module
    settings: Sizes

    @property
    def name(self) -> str:
        return Path(self.source).stem

    @property
    def module(self) -> ModuleType:
        return load_module(self.source)

    @property
    def is_claim(self) -> bool:
        return hasattr(self.module, "check")

    @property
    def kind(self) -> str:
        return "paper" if self.source in PAPER_ORDER else "claim" if self.is_claim else "study"

    def digest(self, function: str) -> str:
        """A hash of the code behind `run`, `check` or `draw`. That of `run` covers the settings too."""
        path = Path(str(self.module.__file__))
        if function == "run":
            return reachable_digest(path, {"run", "Settings"}, self.settings.model_dump(mode="json"))
        return reachable_digest(path, {function})


def named_studies(entries: Any, expand_range: Callable[..., list] | None = None) -> list[Study]:
    """The studies of a config's `studies:`: names, a mapping from names to settings, or a list of both.

    `all` stands for every built-in study and `claims` for the paper's; naming one as well sets its sizes.
    `expand_range(range, check)` lists the values of `{from: 1, to: 3}`.
    """
    chosen: dict[str, Any] = {}
    groups = {"all": built_in(), "claims": list(PAPER_ORDER)}
    grouped = []
    for source, settings in _pairs(entries):
        if source in groups:
            if settings:
                raise InputError(f"studies.{source}: a group has no settings; name a study to set its sizes")
            grouped += groups[source]
        elif source in chosen:
            raise InputError(f"studies.{source}: named twice")
        elif expand_range and isinstance(settings, Mapping):
            chosen[source] = {key: _expanded(source, key, settings[key], expand_range) for key in settings}
        else:
            chosen[source] = settings
    studies = [study(source, settings) for source, settings in (dict.fromkeys(grouped) | chosen).items()]
    names = [each.name for each in studies]
    for each in studies:
        if names.count(each.name) > 1:
            raise InputError(
                f"studies.{each.source}: another study is also called {each.name}; rename a file"
            )
    return sorted(studies, key=lambda each: _position(each.name))


def study(source: str, settings: Any = None) -> Study:
    """One study, with its settings checked."""
    model = getattr(load_module(source), "Settings", Sizes)
    if not isinstance(settings, Mapping | None):
        raise InputError(f"studies.{source}: must be settings such as {{replicates: 100}}, not {settings!r}")
    try:
        model()  # the defaults must be valid too, since a job's cost is judged against them
        return Study(source, model.model_validate(settings or {}))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        path = ".".join(["studies", source, *map(str, error["loc"][:1])])
        if error["type"] in ("extra_forbidden", "invalid_key"):
            families = defaults.family if isinstance(defaults := model(), FamilyCases) else []
            keys = dict.fromkeys(
                [*model.model_fields, *(key for name in families for key in load_family(name).keys)]
            )
            hint = suggestion(error["loc"][0], keys) if keys else "the study has no settings"
            raise InputError(f"{path}: unknown key; {hint}") from None
        if isinstance(error["input"], list) and error["type"].endswith("_type") and len(error["loc"]) == 1:
            raise InputError(f"{path}: takes one value, not a list") from None
        given = f" (it is {error['input']!r})" if error["loc"] else ""
        raise InputError(f"{path}: {error['msg'].removeprefix('Value error, ')}{given}") from None


def built_in() -> list[str]:
    return sorted(_SHIPPED, key=_position)


def load_module(source: str) -> ModuleType:
    if source in _SHIPPED:
        return importlib.import_module(_SHIPPED[source])
    if not source.endswith(".py"):
        hint = suggestion(source, [*built_in(), "all", "claims"])
        raise InputError(
            f"studies.{source}: unknown study; {hint} (name your own by its path, with .py, "
            "and indent a setting below its study)"
        )
    return _own_module(Path(source), Path.cwd())


@cache  # the same relative path is another file in another project
def _own_module(path: Path, _project: Path) -> ModuleType:
    """Run a user's file as a module. It may import the files beside it."""
    if not re.fullmatch(r"\w[\w-]*", path.stem):
        raise InputError(f"studies.{path}: the file's name may hold only letters, digits, _ and -")
    try:
        module = load_file(path)
    except InputError as error:
        raise InputError(f"studies.{path}: cannot be loaded: {error}") from error
    for function in ("run(settings, lab)", "draw(frame, figure)"):
        if not callable(getattr(module, function.partition("(")[0], None)):
            raise InputError(f"studies.{path}: the module needs a function {function}")
    if Sizes not in getattr(getattr(module, "Settings", Sizes), "__mro__", ()):
        raise InputError(f"studies.{path}: Settings must be a subclass of gslfast.studies.Sizes")
    return module


def _expanded(source: str, key: str, given: Any, expand_range: Callable[..., list]) -> Any:
    if not (isinstance(given, Mapping) and given.keys() & {"from", "to"}):
        return given
    try:
        return list(dict.fromkeys(sorted(expand_range(given, partial(_refuse_fraction, source, key)))))
    except InputError as error:
        raise InputError(f"studies.{source}.{key}: {error}") from None


def _refuse_fraction(source: str, key: str, value: float) -> float:
    """Where a setting is whole, so that a range rounds its values there."""
    try:
        getattr(load_module(source), "Settings", Sizes).model_validate({key: value})
    except ValidationError as invalid:
        if invalid.errors()[0]["type"] == "int_from_float":
            raise InputError(f"must be whole numbers, not {value}") from None
    return int(value) if value % 1 == 0 else value


def _pairs(entries: Any) -> Iterator[tuple[str, Any]]:
    if entries is None:
        return
    for entry in entries if isinstance(entries, list) else [entries]:
        for source, settings in entry.items() if isinstance(entry, Mapping) else [(entry, None)]:
            if not isinstance(source, str):
                raise InputError(f"studies: {source!r} is not the name of a study")
            yield source, settings


def _position(name: str) -> tuple[int, str]:
    return PAPER_ORDER.index(name) if name in PAPER_ORDER else len(PAPER_ORDER), name
