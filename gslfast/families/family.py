"""Finding a family's module."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from gslfast.errors import InputError
from gslfast.sources import code_digest, file_digest
from gslfast.text import suggestion
from gslfast.user_code import Configurable, further_arguments, load_file

NAMES = tuple(
    sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"family", "sampling"})
)


@dataclass(frozen=True)
class Family(Configurable):
    square: bool
    source: str  # a shipped family's name, or the path of a user's file

    @property
    def digest(self) -> str:
        return (
            code_digest(f"gslfast.families.{self.name}") if self.source in NAMES else file_digest(self.source)
        )


@cache
def load_family(name: str) -> Family:
    """A shipped family by its name, or the user's own by the path of its `.py` file."""
    if name not in NAMES and not name.endswith(".py"):
        raise InputError(f"unknown family {name!r}; {suggestion(name, [*NAMES, 'the path of a .py file'])}")
    names = vars(import_module(f"gslfast.families.{name}") if name in NAMES else load_file(name))
    if not callable(weights := names.get("weights")):
        raise InputError(f"the family {name} has no function weights(rng, shape, ...)")
    limits, square = names.get("LIMITS", {}), names.get("SQUARE", False)
    return Family(Path(name).stem, weights, further_arguments(weights, 2), limits, square, name)


def parse_shape(text: Any) -> tuple[int, int]:
    """`8x6` as (8, 6)."""
    if not (match := re.fullmatch(r"\s*(\d{1,18})\s*[x×]\s*(\d{1,18})\s*", str(text))):
        raise InputError(f"must be rows x columns, such as 8x6, not {text!r}")
    return int(match[1]), int(match[2])
