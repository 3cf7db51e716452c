"""A user's table that cannot be used is a row that says why. A fault of the machine fails the job."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gslfast.errors import InputError, InputWarning


@dataclass
class Caught:
    error: str | None = None
    warnings: str | None = None  # a line for each


@contextmanager
def catching() -> Iterator[Caught]:
    caught = Caught()
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", InputWarning)
        try:
            yield caught
        except (MemoryError, OSError):
            raise
        except Exception as error:
            caught.error = str(error) if isinstance(error, InputError) else repr(error)
    caught.warnings = joined(*(str(each.message) for each in raised if each.category is InputWarning))


def joined(*texts: str | None) -> str | None:
    """Each distinct line once."""
    return "\n".join(dict.fromkeys(line for text in texts for line in (text or "").splitlines())) or None
