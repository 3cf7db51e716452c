"""The distinct cells of a file, each parsed once as a number."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EMPTY = 0  # the code of ""
_BLANKS = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—", ".", ".."]
_SPACERS = " '’\u00a0\u2009\u202f"


def _number_pattern(decimal: str, thousands: str) -> str:
    point, group = re.escape(decimal), f"[{thousands}{_SPACERS}]"
    grouped = rf"[1-9]\d?\d?({group}\d\d\d)+|[1-9]\d?({group}\d\d)+{group}\d\d\d"  # the last: 1,23,456
    plain = rf"(\d+({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
    return rf"^[+-]?({plain}|({grouped})({point}\d*)?|[iI]nf(inity)?)$"


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@dataclass(frozen=True)
class Words:
    """Each array has an entry per distinct cell, and a cell's code is its position."""

    texts: pa.StringArray
    numbers: dict[str, np.ndarray]  # by decimal mark; NaN where the text is no number
    is_number: np.ndarray  # under either mark
    is_text: np.ndarray  # neither a number nor a blank, such as "" or NA

    def spell(self, codes: np.ndarray) -> list[str]:
        return self.texts.take(codes).to_pylist()

    def rough_numbers(self, codes: np.ndarray) -> np.ndarray:
        """Numbers under whichever decimal mark fits: good enough to see order and spacing."""
        return np.fmin(self.numbers["."][codes], self.numbers[","][codes])


def intern(texts: pa.Array) -> tuple[Words, np.ndarray]:
    """The words of `texts`, trimmed and with accents in one form, and the code of each text."""
    texts = pc.utf8_trim_whitespace(texts.fill_null(""))
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = _composed(pc.utf8_trim(texts, "\ufeff\u200b"))
    encoded = pa.concat_arrays([pa.array([""]), texts]).dictionary_encode()
    distinct = encoded.dictionary
    # A whole number reads the same under either mark, and R's millions of row names are such.
    whole = flags(pc.ascii_is_decimal(distinct))
    numbers = {mark: np.empty(len(distinct)) for mark in ".,"}
    numbers["."][whole] = numbers[","][whole] = distinct.filter(whole).cast(pa.float64()).to_numpy()
    for mark in ".,":
        numbers[mark][~whole] = _numbers(distinct.filter(~whole), mark)
    is_number = ~(np.isnan(numbers["."]) & np.isnan(numbers[","]))
    is_blank = flags(pc.is_in(pc.ascii_lower(distinct), pa.array(_BLANKS)))
    return Words(distinct, numbers, is_number, ~(is_number | is_blank)), encoded.indices.to_numpy()[1:]


def flags(booleans: Any) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def _composed(texts: pa.Array) -> pa.Array:
    from unicodedata import normalize  # Arrow's `utf8_normalize` does not compose

    return pa.array([normalize("NFC", text) for text in texts.to_pylist()], pa.string())


def _numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    valid = pc.match_substring_regex(texts, _PATTERNS[decimal])
    digits = texts.filter(valid)
    separators = f"[{',' if decimal == '.' else '.'}{_SPACERS}]"
    if pc.any(pc.match_substring_regex(digits, separators)).as_py():
        digits = pc.replace_substring_regex(digits, separators, "")
    if decimal == ",":
        digits = pc.replace_substring(digits, ",", ".")
    numbers = np.full(len(texts), np.nan)
    numbers[flags(valid)] = digits.cast(pa.float64()).to_numpy()
    return numbers
