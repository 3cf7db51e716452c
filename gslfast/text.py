"""Users' words: in messages and summaries, and as numbers."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

LONGEST_LABEL = 40


def as_number(value: Any) -> Any:
    """Text such as `08` or `1e5` as the number that it spells. Anything else stays as it is."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


def suggestion(word: object, known: Iterable[str]) -> str:
    """The name that a mistyped one is close to, if there is one. Unless it is very close, all the names."""
    names, typed = list(known), str(word).lower()
    if close := difflib.get_close_matches(typed, names, n=1, cutoff=0.8):
        return f"did you mean {close[0]!r}?"
    choices = f"choices are {', '.join(names)}"
    close = difflib.get_close_matches(typed, names, n=1, cutoff=0.65)
    return f"did you mean {close[0]!r}? The {choices}" if close else f"the {choices}"


def printable(label: object) -> str:
    """A label on one line, with the characters that would steer a terminal spelled out."""
    text = " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = re.sub(r"[\t\r\n]+", " ", text)
    return "".join(repr(each)[1:-1] if _is_control(each) else each for each in text)


def elided(label: object, most: int) -> str:
    """A printable label of at most `most` characters. Its end is kept, since similar labels differ there."""
    text, tail = printable(label), most // 3
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"


def shortened(labels: Collection[object], most: int) -> list[str]:
    """Elided labels. Those that become alike gain their position."""
    short = [elided(label, most) for label in labels]
    uses = Counter(short)
    return [f"{text} [{number + 1}]" if uses[text] > 1 else text for number, text in enumerate(short)]


def some_of(labels: Any, most: int = 10) -> str:
    """The first few labels, for a sentence."""
    listed = ", ".join(f"'{text}'" for text in shortened(labels[:most], LONGEST_LABEL))
    return listed + f" and {len(labels) - most:,} more" * (len(labels) > most)


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or "\u202a" <= character <= "\u202e"
