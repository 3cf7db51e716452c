"""Format users' labels for messages and summaries, and read numbers that they typed."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

LONGEST_LABEL = 40


def as_number(value: Any) -> Any:
    """Convert text such as `08` or `1e5` to an int or a float, and return anything else unchanged."""
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return value


def suggestion(word: object, known: Iterable[str]) -> str:
    """Return the end of an error message, with the known name that the mistyped `word` resembles.

    It also lists all the `known` names, unless the resemblance is very close.
    """
    names = list(known)
    typed = str(word).lower()
    if very_close := difflib.get_close_matches(typed, names, n=1, cutoff=0.8):
        return f"did you mean {very_close[0]!r}?"
    choices = f"choices are {', '.join(names)}"
    if close := difflib.get_close_matches(typed, names, n=1, cutoff=0.65):
        return f"did you mean {close[0]!r}? The {choices}"
    return f"the {choices}"


def printable(label: object) -> str:
    """Return a label as one line of text, with control characters escaped and a tuple joined by slashes."""
    text = " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = re.sub(r"[\t\r\n]+", " ", text)
    return "".join(map(_escaped, text))


def elided(label: object, most: int) -> str:
    """Return a printable label of at most `most` characters, with its middle replaced by … if need be.

    The end is kept because similar labels often differ only there.
    """
    text = printable(label)
    if len(text) <= most:
        return text
    tail = most // 3
    head = most - tail - 1
    return f"{text[:head]}…{text[-tail:]}"


def shortened(labels: Collection[object], most: int) -> list[str]:
    """Cut each label to `most` characters, and append its position to any that then equals another."""
    short = [elided(label, most) for label in labels]
    uses = Counter(short)
    return [f"{text} [{number}]" if uses[text] > 1 else text for number, text in enumerate(short, start=1)]


def some_of(labels: Any, most: int = 10) -> str:
    """Quote the first `most` labels for a message, and say how many more there are."""
    quoted = ", ".join(f"'{elided(label, LONGEST_LABEL)}'" for label in labels[:most])
    if len(labels) > most:
        return f"{quoted} and {len(labels) - most:,} more"
    return quoted


def _escaped(character: str) -> str:
    """Return an escape sequence for a character that would steer a terminal, and any other unchanged."""
    is_control = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
    changes_direction = "\u202a" <= character <= "\u202e"
    if is_control or changes_direction:
        return character.encode("unicode_escape").decode()
    return character
