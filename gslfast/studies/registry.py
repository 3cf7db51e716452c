"""Find the studies that a config names, and check their settings."""

import importlib
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from gslfast.common.errors import InputError
from gslfast.common.grids import at_key, listed
from gslfast.common.sources import code_digest
from gslfast.common.text import suggestion
from gslfast.common.user_code import user_file
from gslfast.studies.settings import Sizes

PAPER_ORDER = (
    "lemma_1", "theorem_1", "lemma_2", "non_uniqueness", "stationarity", "property_1", "property_2",
    "property_3", "lemma_3", "theorem_2", "remark_1", "proposition_1", "simulation",
)  # fmt: skip
_SHIPPED = {
    file.stem: f"gslfast.studies.{folder}.{file.stem}"
    for folder in ("claims", "further")
    for file in Path(__file__).with_name(folder).glob("[a-z]*.py")
}
# The names in a study's module that each of its three jobs uses directly.
PARTS = {"run": ["run", "Settings"], "check": ["check"], "draw": ["draw", "FIGURE_SIZE"]}


@dataclass(frozen=True)
class Study:
    """A study has checked settings and a `source`: a shipped study's name, or the path of a user's module."""

    source: str
    settings: Sizes

    @property
    def name(self) -> str:
        """Return the name of the study's file, without its folder and suffix."""
        return Path(self.source).stem

    @property
    def module(self) -> ModuleType:
        """Import and return the module that defines the study."""
        return load_module(self.source)

    @property
    def is_shipped(self) -> bool:
        """Say whether the study comes with gslfast, rather than from a user's file."""
        return self.source in _SHIPPED

    @property
    def is_claim(self) -> bool:
        """Say whether the study is a claim, which it is if its module defines `check`."""
        return hasattr(self.module, "check")

    @property
    def kind(self) -> str:
        """Return "paper" for one of the paper's claims, "claim" for another, and otherwise "study"."""
        if self.source in PAPER_ORDER:
            return "paper"
        return "claim" if self.is_claim else "study"

    @property
    def title_and_caption(self) -> tuple[str, str]:
        """Split the module's docstring into its first line and the rest."""
        docstring = inspect.getdoc(self.module) or self.name
        title, _, caption = docstring.partition("\n")
        return title, " ".join(caption.split())

    def digest(self, part: str) -> str:
        """Hash the code that `run`, `check` or `draw` can reach, so that an edit repeats only that part."""
        source = Path(str(self.module.__file__)).read_bytes()
        return code_digest(source, PARTS[part], draws=part == "draw")


def named_studies(entries: Any) -> list[Study]:
    """Load the studies that a config's `studies:` names, with their settings, in the order of the report.

    It holds names, a mapping from names to settings, or a list of both. `all` stands for every shipped study
    and `claims` for the paper's; naming one of those as well sets its sizes.
    """
    groups = {"all": built_in(), "claims": list(PAPER_ORDER)}
    from_groups: dict[str, Any] = {}
    named: dict[str, Any] = {}
    for source, settings in _sources_with_settings(entries):
        with at_key(source):
            if source in named:
                raise InputError("named twice")
            if source not in groups:
                named[source] = settings
            elif settings:
                raise InputError("a group has no settings; name a study to set its sizes")
            else:
                from_groups |= dict.fromkeys(groups[source])

    studies: dict[str, Study] = {}
    for source, settings in (from_groups | named).items():
        with at_key(source):
            study = load_study(source, settings)
            if study.name in studies:
                raise InputError(f"another study is also called {study.name}; rename a file")
            studies[study.name] = study
    return [studies[name] for name in sorted(studies, key=_report_order)]


def load_study(source: str, settings: Any = None) -> Study:
    """Load one study by its name or path, and check its settings."""
    model = settings_model(source)
    if not isinstance(settings, Mapping | None):
        raise InputError(f"must be settings such as {{replicates: 100}}, not {settings!r}")
    with at_key():
        model()  # the defaults must be valid too, since a job's cost is judged against them
        return Study(source, model.model_validate(settings or {}))


def built_in() -> list[str]:
    """List the names of the shipped studies, with the paper's claims first."""
    return sorted(_SHIPPED, key=_report_order)


def settings_model(source: str) -> type[Sizes]:
    """Return the `Settings` class of the study with this name or path, or `Sizes` if it defines none."""
    model = getattr(load_module(source), "Settings", Sizes)
    if not (isinstance(model, type) and issubclass(model, Sizes)):
        raise InputError("Settings must be a subclass of gslfast.studies.Sizes")
    return model


def load_module(source: str) -> ModuleType:
    """Import a shipped study by its name, or a user's by its path, which must define `run` and `draw`."""
    if source in _SHIPPED:
        return importlib.import_module(_SHIPPED[source])
    if not source.endswith(".py"):
        hint = suggestion(source, [*built_in(), "all", "claims"])
        raise InputError(
            f"unknown study; {hint} (name your own by its .py path, and indent a setting below its study)"
        )
    if not re.fullmatch(r"\w[\w-]*", Path(source).stem):
        raise InputError("the file's name may hold only letters, digits, _ and -")
    module = user_file(source).module
    for name, arguments in (("run", "settings, lab"), ("draw", "frame, figure")):
        if not callable(getattr(module, name, None)):
            raise InputError(f"the module needs a function {name}({arguments})")
    return module


def running(source: str) -> AbstractContextManager[None]:
    """Return the context in which to call a study's functions. It shortens a user's error to one line."""
    return nullcontext() if source in _SHIPPED else user_file(source).running()


def _sources_with_settings(entries: Any) -> Iterator[tuple[str, Any]]:
    """Yield each name or path in a config's `studies:`, with its settings or None."""
    for entry in listed(entries or []):
        pairs = entry.items() if isinstance(entry, Mapping) else [(entry, None)]
        for source, settings in pairs:
            if not isinstance(source, str):
                raise InputError(f"{source!r} is not the name of a study")
            yield source, settings


def _report_order(name: str) -> tuple[int, str]:
    """Return a sort key that puts the paper's claims first, in its order, and the other studies by name."""
    place = PAPER_ORDER.index(name) if name in PAPER_ORDER else len(PAPER_ORDER)
    return place, name
