"""A rectangle of cells from a text file, a sheet or a data frame, before anything is known of its meaning."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

EMPTY = 0  # the code of ""
_BLANKS = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—", ".", ".."]
_SPACERS = " '’\u00a0\u2009\u202f"


class Words:
    """The distinct cells of a file, each parsed once. A cell's code is its position in these arrays."""

    def __init__(self, texts: pa.StringArray) -> None:
        self.texts = texts
        self.numbers = {mark: _numbers(texts, mark) for mark in ".,"}  # by decimal mark; NaN for no number
        self.is_number = ~(np.isnan(self.numbers["."]) & np.isnan(self.numbers[","]))
        self.is_text = ~(self.is_number | flags(pc.is_in(pc.ascii_lower(texts), pa.array(_BLANKS))))

    def spell(self, codes: np.ndarray) -> list[str]:
        return self.texts.take(codes).to_pylist()

    def rough_numbers(self, codes: np.ndarray) -> np.ndarray:
        """Numbers under whichever decimal mark fits: good enough to see order and spacing."""
        return np.fmin(self.numbers["."][codes], self.numbers[","][codes])


@dataclass(frozen=True)
class Grid:
    words: Words
    codes: np.ndarray  # (lines, columns), into `words`
    line_numbers: np.ndarray  # where each line and column stands in the file, from 1
    column_numbers: np.ndarray
    source: str  # "text", "sheet" or "frame"
    evident: dict[str, Any] = field(default_factory=dict)  # the reading options that the format has settled
    padded: dict[int, int] = field(default_factory=dict)  # by line number, the cells of lines with too few
    cut: dict[int, int] = field(default_factory=dict)  # and of those with too many

    @property
    def height(self) -> int:
        return self.codes.shape[0]

    @property
    def width(self) -> int:
        return self.codes.shape[1]

    @property
    def unit(self) -> str:
        return "line" if self.source == "text" else "row"

    def part(self, lines: Any = slice(None), columns: Any = slice(None)) -> "Grid":
        """The lines and columns that slices, masks or lists pick. Picking all in order copies nothing."""
        lines, columns = _as_slice(lines), _as_slice(columns)
        numbers = {"line_numbers": self.line_numbers[lines], "column_numbers": self.column_numbers[columns]}
        return replace(self, codes=self.codes[lines][:, columns], **numbers)

    def without(self, lines: Any) -> "Grid":
        return self.part(np.delete(np.arange(self.height), lines)) if len(lines) else self

    def filled(self, line: int) -> np.ndarray:
        return self.codes[line][self.codes[line] != EMPTY]

    def extent(self, line: int) -> int:
        """The cells of a line, up to the last that holds anything."""
        return self.cut.get(self.line_numbers[line]) or int(np.flatnonzero(self.codes[line])[-1]) + 1

    def line(self, line: int) -> list[str]:
        return self.words.spell(self.codes[line])

    def column(self, column: int) -> list[str]:
        return self.words.spell(self.codes[:, column])

    def text(self, line: int, column: int) -> str:
        return self.words.texts[self.codes[line, column]].as_py()

    def where(self, line: int, column: int | None = None) -> str:
        place = f"{self.unit} {self.line_numbers[line]}"
        return place if column is None else f"{place}, column {self.column_numbers[column]}"

    def present(self, columns: Any = slice(None)) -> np.ndarray:
        """A mask of the words that stand in these columns."""
        present = np.zeros(len(self.words.texts), bool)
        present[self.codes[:, columns]] = True
        return present

    def distinct(self, column: int) -> int:
        return int(np.count_nonzero(self.present(column)))

    def repeats(self, column: int) -> bool:
        return self.height > len(self.words.texts) or self.distinct(column) < self.height

    def has_unique(self, columns: list[int]) -> bool:
        """Whether no two lines are alike in these columns."""
        return not pd.DataFrame(self.codes[:, columns]).duplicated().any()

    def text_columns(self) -> np.ndarray:
        """A mask of the columns with more text than numbers, judged on a spread of lines."""
        codes = self.codes[:: 1 + self.height // max(200, 100_000 // self.width)]
        return self.words.is_text[codes].sum(axis=0) > self.words.is_number[codes].sum(axis=0)


def intern(parts: Iterable[pa.Array]) -> tuple[Words, list[np.ndarray]]:
    """The words of some arrays of text, trimmed and with accents in one form, and the codes of each array."""
    parts = [pa.array([""]), *parts]
    texts = pc.utf8_trim_whitespace(pa.concat_arrays(parts).fill_null(""))
    if not pc.all(pc.string_is_ascii(texts)).as_py():  # Arrow's `utf8_normalize` does not compose
        texts = pa.array([normalize("NFC", text.strip("\ufeff\u200b")) for text in texts.to_pylist()])
    encoded = texts.dictionary_encode()
    codes = np.split(encoded.indices.to_numpy(), np.cumsum([len(part) for part in parts]))
    return Words(encoded.dictionary), codes[1:-1]


def flags(booleans: Any) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def first_true(mask: np.ndarray) -> tuple[int, int]:
    return divmod(int(mask.argmax()), mask.shape[1])


def _as_slice(picked: Any) -> Any:
    if isinstance(picked, np.ndarray) and picked.dtype == bool and picked.all():
        return slice(None)
    if isinstance(picked, list) and picked and picked == list(range(picked[0], picked[-1] + 1)):
        return slice(picked[0], picked[-1] + 1)
    return picked


def _numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    numbers = np.full(len(texts), np.nan)
    whole = flags(pc.ascii_is_decimal(texts))  # these need no pattern, and R's millions of row names are such
    numbers[whole] = texts.filter(whole).cast(pa.float64()).to_numpy()
    point, group = re.escape(decimal), f"[{',' if decimal == '.' else '.'}{_SPACERS}]"
    grouped = rf"[1-9]\d?\d?({group}\d\d\d)+|[1-9]\d?({group}\d\d)+{group}\d\d\d"  # the last: 1,23,456
    plain = rf"(\d+({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
    valid = ~whole
    pattern = rf"^[+-]?({plain}|({grouped})({point}\d*)?|[iI]nf(inity)?)$"
    valid[~whole] = flags(pc.match_substring_regex(texts.filter(~whole), pattern))
    digits = texts.filter(valid)
    if pc.any(pc.match_substring_regex(digits, group)).as_py():
        digits = pc.replace_substring_regex(digits, group, "")
    numbers[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return numbers
