"""Users' own Python files, and functions whose further arguments are keys of the config."""

import inspect
import math
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from gslfast.errors import InputError
from gslfast.options import whole_number

# A user's code may also end in `sys.exit`.
USER_ERRORS = (Exception, SystemExit)
_folders: list[str] = []  # those added to sys.path


def load_file(path: str | os.PathLike[str]) -> ModuleType:
    """Run a file as a module. It may import the files beside it, and those of the working folder."""
    file = Path(path).resolve()
    if not file.is_file():
        raise InputError(f"there is no file {os.fspath(path)!r}")
    module = ModuleType(f"gslfast_user_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    _import_from(file.parent, Path.cwd())
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except USER_ERRORS as error:
        raise InputError(located(error, path)) from error
    return module


def _import_from(*folders: Path) -> None:
    """They come after the libraries, and before the folders of files that were loaded earlier."""
    names = list(dict.fromkeys(map(str, folders)))
    for path in folders[0].glob("*.py"):  # two folders may each have a utils.py
        other = os.path.dirname(getattr(sys.modules.get(path.stem), "__file__", None) or "")
        if other in _folders and other != names[0]:
            del sys.modules[path.stem]
    libraries = [each for each in sys.path if each not in _folders]
    _folders[:] = [each for each in dict.fromkeys(names + _folders) if each not in libraries]
    sys.path[:] = libraries + _folders


def located(error: BaseException, path: str | os.PathLike[str]) -> str:
    """Such as `mine/solver.py, line 7: ZeroDivisionError: division by zero`."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    lines = [line for file, line in places if Path(file).resolve() == Path(path).resolve()]
    text = error.msg if isinstance(error, SyntaxError) else error
    return f"{os.fspath(path)}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {text}"


@dataclass(frozen=True)
class Configurable:
    """A family or a solver: a function with keys."""

    name: str
    function: Callable[..., Any]
    keys: dict[str, inspect.Parameter]
    limits: Mapping[str, tuple[float, float]]

    def completed(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """These keys, checked, with the default of each that is left out."""
        for key in keys.keys() - self.keys.keys():
            raise InputError(
                f"{self.name} has no key {key!r}; its keys are: {', '.join(self.keys) or 'none'}"
            )
        return {key: self.checked(key, keys.get(key, each.default)) for key, each in self.keys.items()}

    def checked(self, key: str, value: Any) -> Any:
        """The value in one form, however it was written, so that 1 and 1.0 are the same grid point."""
        annotation, default = self.keys[key].annotation, self.keys[key].default
        if value is inspect.Parameter.empty:
            raise InputError(f"{self.name} needs a value for {key}")
        if default is None and value is None:
            return None
        for kind in (bool, str):
            is_free = default is None and annotation is inspect.Parameter.empty and isinstance(value, kind)
            if is_free or isinstance(default, kind) or annotation in (kind, kind.__name__):
                if not isinstance(value, kind):
                    raise InputError(f"{key} must be {'text' if kind is str else 'true or false'}")
                return value
        least, most = self.limits.get(key, (-1e300, 1e300))
        if annotation in (int, "int", int | None):
            return whole_number(key, value, math.ceil(least), math.floor(most))
        if isinstance(value, bool) or not isinstance(value, Real) or not least <= value <= most:  # type: ignore[operator]
            raise InputError(f"{key} must be a number from {least:g} to {most:g}, not {value!r}")
        is_float = annotation in (float, "float") or isinstance(default, float) or value % 1 != 0
        return float(value) + 0.0 if is_float else round(value)


def further_arguments(function: Callable[..., Any], first: int) -> dict[str, inspect.Parameter]:
    """The named arguments after the first few. One whose default no config could give keeps that default."""
    arguments = list(inspect.signature(function).parameters.values())[first:]
    return {
        each.name: each
        for each in arguments
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and (each.default is each.empty or isinstance(each.default, Real | str | None))
    }
