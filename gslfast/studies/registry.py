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
from gslfast.studies.protocol import Sizes

PAPER_ORDER = (
    "lemma_1", "theorem_1", "lemma_2", "non_uniqueness", "stationarity", "property_1", "property_2",
    "property_3", "lemma_3", "theorem_2", "remark_1", "proposition_1", "simulation",
)  # fmt: skip
_SHIPPED = {
    file.stem: f"gslfast.studies.{folder}.{file.stem}"
    for folder in ("claims", "further")
    for file in Path(__file__).with_name(folder).glob("[a-z]*.py")
}
# The names in a study's module that each of its three jobs begins from.
PARTS = {"run": ["run", "Settings"], "check": ["check"], "draw": ["draw", "FIGURE_SIZE"]}


@dataclass(frozen=True)
class Study:
    """A study with its settings. `source` is a shipped one's name, or the path of a user's module."""

    source: str
    settings: Sizes

    @property
    def name(self) -> str:
        return Path(self.source).stem

    @property
    def module(self) -> ModuleType:
        return load_module(self.source)

    @property
    def is_shipped(self) -> bool:
        return self.source in _SHIPPED

    @property
    def is_claim(self) -> bool:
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
        title, _, caption = (inspect.getdoc(self.module) or self.name).partition("\n")
        return title, " ".join(caption.split())

    def digest(self, part: str) -> str:
        """Hash the code that `run`, `check` or `draw` can reach, so that an edit repeats only that part."""
        source = Path(str(self.module.__file__)).read_bytes()
        return code_digest(source, PARTS[part], draws=part == "draw")


def named_studies(entries: Any) -> list[Study]:
    """Check a config's `studies:`, which holds names, a mapping from names to settings, or a list of both.

    `all` stands for every shipped study and `claims` for the paper's; naming one as well sets its sizes.
    """
    groups = {"all": built_in(), "claims": list(PAPER_ORDER)}
    grouped: dict[str, Any] = {}
    named: dict[str, Any] = {}
    for source, settings in _pairs(entries):
        with at_key(source):
            if source in named:
                raise InputError("named twice")
            if source not in groups:
                named[source] = settings
            elif settings:
                raise InputError("a group has no settings; name a study to set its sizes")
            else:
                grouped |= dict.fromkeys(groups[source])
    studies: dict[str, Study] = {}
    for source, settings in (grouped | named).items():
        with at_key(source):
            found = study(source, settings)
            if studies.setdefault(found.name, found) is not found:
                raise InputError(f"another study is also called {found.name}; rename a file")
    return [studies[name] for name in sorted(studies, key=_position)]


def study(source: str, settings: Any = None) -> Study:
    """Load one study, and check its settings."""
    model = settings_model(source)
    if not isinstance(settings, Mapping | None):
        raise InputError(f"must be settings such as {{replicates: 100}}, not {settings!r}")
    with at_key():
        model()  # the defaults must be valid too, since a job's cost is judged against them
        return Study(source, model.model_validate(settings or {}))


def built_in() -> list[str]:
    """List the shipped studies, with the paper's claims first."""
    return sorted(_SHIPPED, key=_position)


def settings_model(source: str) -> type[Sizes]:
    """Return the model of a study's settings."""
    model = getattr(load_module(source), "Settings", Sizes)
    if not (isinstance(model, type) and issubclass(model, Sizes)):
        raise InputError("Settings must be a subclass of gslfast.studies.Sizes")
    return model


def load_module(source: str) -> ModuleType:
    """Import a shipped study by its name, or run the user's own by the path of its `.py` file."""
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
    for function in ("run(settings, lab)", "draw(frame, figure)"):
        if not callable(getattr(module, function.partition("(")[0], None)):
            raise InputError(f"the module needs a function {function}")
    return module


def running(source: str) -> AbstractContextManager[None]:
    """Return the block in which to call a study's functions. A user's error becomes one line there."""
    return nullcontext() if source in _SHIPPED else user_file(source).running()


def _pairs(entries: Any) -> Iterator[tuple[str, Any]]:
    for entry in listed(entries or []):
        pairs = entry.items() if isinstance(entry, Mapping) else [(entry, None)]
        for source, settings in pairs:
            if not isinstance(source, str):
                raise InputError(f"{source!r} is not the name of a study")
            yield source, settings


def _position(name: str) -> tuple[int, str]:
    place = PAPER_ORDER.index(name) if name in PAPER_ORDER else len(PAPER_ORDER)
    return place, name
