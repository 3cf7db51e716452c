"""Finding a family's module and checking the values of its keys."""

import hashlib
import inspect
import math
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.options import whole_number
from gslfast.sources import source_digest
from gslfast.text import nearest

NAMES = tuple(
    sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"family", "sampling"})
)


@dataclass(frozen=True)
class Family:
    name: str
    weights: Callable[..., np.ndarray]
    keys: dict[str, inspect.Parameter]
    limits: Mapping[str, tuple[float, float]]
    square: bool
    digest: str  # of its source

    def completed(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """These keys, checked, with the default of each that is left out."""
        for key in keys.keys() - self.keys.keys():
            raise InputError(
                f"{self.name} has no key {key!r}; its keys are: {', '.join(self.keys) or 'none'}"
            )
        return {key: self.checked(key, keys.get(key, each.default)) for key, each in self.keys.items()}

    def checked(self, key: str, value: Any) -> Any:
        """The value in one form, however it was written, so that 1 and 1.0 draw the same tables."""
        annotation, default = self.keys[key].annotation, self.keys[key].default
        if value is inspect.Parameter.empty:
            raise InputError(f"{self.name} needs a value for {key}")
        for kind in (bool, str):
            if isinstance(default, kind) or annotation in (kind, kind.__name__):
                if not isinstance(value, kind):
                    raise InputError(f"{key} must be {'text' if kind is str else 'true or false'}")
                return value
        least, most = self.limits.get(key, (-1e300, 1e300))
        if annotation in (int, "int"):
            return whole_number(key, value, math.ceil(least), math.floor(most))
        if isinstance(value, bool) or not isinstance(value, Real) or not least <= value <= most:  # type: ignore[operator]
            raise InputError(f"{key} must be a number from {least:g} to {most:g}, not {value!r}")
        is_float = annotation in (float, "float") or isinstance(default, float) or value % 1 != 0
        return float(value) + 0.0 if is_float else round(value)


@cache
def load_family(name: str) -> Family:
    """A shipped family by its name, or the user's own by the path of its `.py` file."""
    if name in NAMES:
        module = f"gslfast.families.{name}"
        names, digest = vars(import_module(module)), source_digest(module)
    elif name.endswith(".py"):
        try:
            digest = hashlib.sha256(Path(name).read_bytes()).hexdigest()[:16]
            names = runpy.run_path(name)
        except Exception as error:
            raise InputError(f"cannot load the family {name}: {type(error).__name__}: {error}") from error
    else:
        hint = nearest(name, NAMES)
        raise InputError(f"unknown family {name!r}; did you mean {hint!r}, or the path of a .py file?")
    if not callable(names.get("weights")):
        raise InputError(f"the family {name} has no function weights(rng, shape, ...)")
    keys = dict(list(inspect.signature(names["weights"]).parameters.items())[2:])
    limits, square = names.get("LIMITS", {}), names.get("SQUARE", False)
    return Family(Path(name).stem, names["weights"], keys, limits, square, digest)
