"""Tell the user about a reading: errors and warnings that name the file, and all that was left out."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.text import some_of

_LONGEST_QUOTE = 60


@dataclass
class ReadingLog:
    """Record how a table was read: its layout, what was left out, and the warnings."""

    layout: str = "matrix"
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Each pattern of `skip_rows` or `skip_columns` that matched a label, after the name of its option.
    matched_patterns: set[tuple[str, str]] = field(default_factory=set)


current_log: ContextVar[ReadingLog] = ContextVar("current_log")


@contextmanager
def reading(source: object) -> Iterator[ReadingLog]:
    """Begin each error and warning of the block with `source`, and hold the warnings until it succeeds."""
    log = ReadingLog()
    token = current_log.set(log)
    try:
        with np.errstate(all="ignore"):  # a cell may be infinite until it is checked
            yield log
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{source}: reading it needs more memory than there is") from None
    finally:
        current_log.reset(token)
    for message in log.warnings:
        warnings.warn(f"{source}: {message}", InputWarning, stacklevel=5)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a broken file of this `kind` into an `InputError`."""
    try:
        yield
    except (InputError, MemoryError, PermissionError, Warning, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        raise InputError(f"not a readable {kind} file; it may be truncated or damaged ({error})") from error


def warn(message: str) -> None:
    """Give an `InputWarning`, at once or, during a reading, when that has succeeded."""
    if log := current_log.get(None):
        log.warnings.append(message)
    else:
        warnings.warn(message, InputWarning, stacklevel=2)


def leave_out(what: str, warning: str | None = None) -> None:
    """Record that a part of the file is not in the table, and give any `warning`, with `what` for its {}."""
    if log := current_log.get(None):
        log.left_out.append(what)
    if warning:
        warn(warning.replace("{}", what, 1))


def shown(value: Any) -> str:
    """Quote one label or cell for a message, as Python would write it, and cut it if it is long."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    if len(text) <= _LONGEST_QUOTE:
        return text
    return f"{text[: _LONGEST_QUOTE - 5]}...{text[-1]}"


def named(noun: str, labels: Sequence[Any]) -> str:
    """Build a phrase such as "the column 'a'" or "the columns 'a', 'b'"."""
    if len(labels) == 1:
        return f"the {noun} {shown(labels[0])}"
    return f"the {noun}s {some_of(labels)}"
