"""Errors and warnings that say which file they are about."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from gslfast.errors import InputError, InputWarning

_prefix = ContextVar("prefix", default="")


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Begin each error and warning of the block with `path`."""
    token = _prefix.set(f"{path}: ")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    finally:
        _prefix.reset(token)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a broken file into an `InputError`."""
    try:
        yield
    except (InputError, Warning, KeyboardInterrupt, SystemExit):
        raise
    except MemoryError:
        raise InputError("the file needs more memory than there is") from None
    except BaseException as error:  # a panic in a Rust library is not an Exception
        raise InputError(f"not a readable {kind} file; it may be truncated or damaged ({error})") from error


def warn(message: str) -> None:
    warnings.warn(_prefix.get() + message, InputWarning, stacklevel=2)


def shown(value: Any) -> str:
    """A label or cell as a message quotes it."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:55]}...{text[-1]}"


def listed(values: Sequence[Any]) -> str:
    return ", ".join(map(shown, values[:12])) + (", ..." if len(values) > 12 else "")
