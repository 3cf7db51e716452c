"""What a reading tells the user: errors and warnings that name the file, and all that was left out."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gslfast.errors import InputError, InputWarning


@dataclass
class Account:
    """How a table was read: its layout, what was left out, and the warnings."""

    layout: str = "matrix"
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    matched: set[tuple[str, str]] = field(default_factory=set)  # an option, and a pattern of it that served


account: ContextVar[Account] = ContextVar("account")


@contextmanager
def reading(source: object) -> Iterator[Account]:
    """Begin each error and warning of the block with `source`. Warnings wait until the block succeeds."""
    token = account.set(done := Account())
    try:
        with np.errstate(all="ignore"):  # a cell may be infinite until it is checked
            yield done
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{source}: reading it needs more memory than there is") from None
    finally:
        account.reset(token)
    for message in done.warnings:
        warnings.warn(f"{source}: {message}", InputWarning, stacklevel=5)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a broken file into an `InputError`."""
    try:
        yield
    except (InputError, MemoryError, PermissionError, Warning, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        raise InputError(f"not a readable {kind} file; it may be truncated or damaged ({error})") from error


def warn(message: str) -> None:
    if done := account.get(None):
        done.warnings.append(message)
    else:
        warnings.warn(message, InputWarning, stacklevel=2)


def leave_out(what: str, warning: str | None = None) -> None:
    """Record a part that is not in the table. Unless the user asked for that, warn, with the part for {}."""
    account.get(Account()).left_out.append(what)
    if warning:
        warn(warning.replace("{}", what, 1))


def shown(value: Any) -> str:
    """A label or cell as a message quotes it."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:55]}...{text[-1]}"


def listed(values: Sequence[Any]) -> str:
    more = f" and {len(values) - 12:,} more" if len(values) > 12 else ""
    return ", ".join(map(shown, values[:12])) + more


def named(noun: str, labels: Sequence[Any]) -> str:
    return f"the {noun}{'s' * (len(labels) > 1)} {listed(labels)}"
