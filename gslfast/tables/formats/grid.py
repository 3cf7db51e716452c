"""Hold the cells of a text file, a worksheet or a data frame, before anything is known of their meaning."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.common.errors import InputError

EMPTY = 0  # the code of ""
UNSAVED_FORMULA = "(a formula without a saved value)"
_ERRORS = ["#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", UNSAVED_FORMULA]
_MISSING_LABELS = ["", "NA", "N/A", "n/a", "NaN", "<NA>", "#N/A"]
_MISSING_NUMBERS = [*_MISSING_LABELS, *_ERRORS, "n.a.", "null", "none", "-", "–", "—", ".", ".."]
_THOUSANDS_MARKS = " '’\u00a0\u2009\u202f"  # beside the point and the comma


class Words:
    """Hold the distinct cells of a file, each parsed once. A cell's code is its position in these arrays."""

    def __init__(self, texts: pa.StringArray) -> None:
        """Parse each distinct text as a number under both decimal marks, and mark those that are text."""
        self.texts = texts
        self.numbers = {mark: _parse_numbers(texts, mark) for mark in ".,"}  # by decimal mark; NaN for text
        self.is_number = ~(np.isnan(self.numbers["."]) & np.isnan(self.numbers[","]))
        missing_numbers = pa.array([word.lower() for word in _MISSING_NUMBERS])
        is_missing_number = as_mask(pc.is_in(pc.ascii_lower(texts), missing_numbers))
        self.is_text = ~(self.is_number | is_missing_number)

    @cached_property
    def is_error(self) -> np.ndarray:
        """Mark the errors of a spreadsheet, such as #DIV/0!, and formulas that have no value."""
        return as_mask(pc.is_in(self.texts, pa.array(_ERRORS)))

    @cached_property
    def is_missing_label(self) -> np.ndarray:
        """Mark the words that stand for no value even among text, such as NA. `None` and `-` do not."""
        return as_mask(pc.is_in(self.texts, pa.array(_MISSING_LABELS)))

    @cached_property
    def is_code(self) -> np.ndarray:
        """Mark the digits that a number would not keep: those with a leading zero, or more than fifteen."""
        return self.matches(r"^(0\d+|\d{16,})$")

    def matches(self, pattern: str) -> np.ndarray:
        """Mark the words in which a regular expression is found."""
        return as_mask(pc.match_substring_regex(self.texts, pattern))

    def spell(self, codes: np.ndarray) -> list[str]:
        """Return the text of each code."""
        return self.texts.take(codes).to_pylist()

    def spell_or_none(self, codes: np.ndarray) -> np.ndarray:
        """Return an array of the text of each code, with None for an empty or NA cell."""
        texts = self.texts.take(codes.ravel()).to_numpy(zero_copy_only=False).reshape(codes.shape)
        texts[self.is_missing_label[codes]] = None
        return texts

    def rough_numbers(self, codes: np.ndarray) -> np.ndarray:
        """Return each code's number under whichever decimal mark fits, which shows order and spacing."""
        return np.fmin(self.numbers["."][codes], self.numbers[","][codes])


@dataclass(frozen=True)
class Grid:
    """Hold a rectangle of cells as codes of `words`, with the place of each line and column in its file."""

    words: Words
    codes: np.ndarray  # (lines, columns)
    line_numbers: np.ndarray  # from 1
    column_numbers: np.ndarray
    source: Literal["text", "sheet", "frame"]
    settled_options: dict[str, Any] = field(default_factory=dict)  # those that follow from the format
    short_lines: dict[int, int] = field(default_factory=dict)  # the number of cells, by line number
    long_lines: dict[int, int] = field(default_factory=dict)
    stored_as_text: np.ndarray | None = None  # like `codes`: marks the numbers that are quoted or are text

    @property
    def height(self) -> int:
        """The number of lines in the grid."""
        return self.codes.shape[0]

    @property
    def width(self) -> int:
        """The number of columns in the grid."""
        return self.codes.shape[1]

    @property
    def line_noun(self) -> str:
        """Return what a message calls a line of this grid: "line" in a text file, and otherwise "row"."""
        return "line" if self.source == "text" else "row"

    def part(self, lines: Any = slice(None), columns: Any = slice(None)) -> "Grid":
        """Return the lines and columns that slices, masks or lists pick. A run of them is not copied."""
        lines = _as_slice(lines)
        columns = _as_slice(columns)
        return replace(
            self,
            codes=self.codes[lines][:, columns],
            line_numbers=self.line_numbers[lines],
            column_numbers=self.column_numbers[columns],
            stored_as_text=None if self.stored_as_text is None else self.stored_as_text[lines][:, columns],
        )

    def body(self) -> "Grid":
        """Return the grid without its first line."""
        return self.part(slice(1, None))

    def without(self, lines: Any) -> "Grid":
        """Return the grid without the lines at these positions."""
        if not len(lines):
            return self
        return self.part(np.delete(np.arange(self.height), lines))

    def filled(self, line: int) -> np.ndarray:
        """Return the codes of a line's cells that are not empty."""
        return self.codes[line][self.codes[line] != EMPTY]

    def extent(self, line: int) -> int:
        """Count the cells of a line up to the last that holds anything, even beyond the grid's width."""
        if length := self.long_lines.get(self.line_numbers[line]):
            return length
        return int(np.flatnonzero(self.codes[line])[-1]) + 1

    def line(self, line: int) -> list[str]:
        """Return the text of each cell of a line."""
        return self.words.spell(self.codes[line])

    def column(self, column: int) -> list[str]:
        """Return the text of each cell of a column."""
        return self.words.spell(self.codes[:, column])

    def text(self, line: int, column: int) -> str:
        """Return the text of one cell."""
        return self.words.texts[self.codes[line, column]].as_py()

    def place(self, line: int, column: int | None = None) -> str:
        """Name a line, or a cell, by its numbers in the file, as in "line 5, column 2"."""
        place = f"{self.line_noun} {self.line_numbers[line]}"
        return place if column is None else f"{place}, column {self.column_numbers[column]}"

    def present(self, columns: Any = slice(None)) -> np.ndarray:
        """Mark the words that stand in these columns."""
        present = np.zeros(len(self.words.texts), bool)
        present[self.codes[:, columns]] = True
        return present

    def distinct_codes(self) -> np.ndarray:
        """Return the codes that the grid holds, in order and each once."""
        if 20 * self.codes.size < len(self.words.texts):  # one column among thousands
            return np.unique(self.codes)
        return np.flatnonzero(self.present())

    def count_distinct(self, column: int) -> int:
        """Count the different cells of a column."""
        return int(np.count_nonzero(self.present(column)))

    def repeats(self, column: int) -> bool:
        """Say whether some cell occurs twice in a column."""
        return self.height > len(self.words.texts) or self.count_distinct(column) < self.height

    def has_unique(self, columns: list[int]) -> bool:
        """Say whether no two lines are alike in these columns."""
        return not pd.DataFrame(self.codes[:, columns]).duplicated().any()

    def text_columns(self) -> np.ndarray:
        """Mark the columns that hold more text than numbers, judged on evenly spaced lines."""
        lines_to_judge = max(200, 100_000 // self.width)
        codes = self.codes[:: 1 + self.height // lines_to_judge]
        return self.words.is_text[codes].sum(axis=0) > self.words.is_number[codes].sum(axis=0)

    def holds_numbers_as_text(self) -> bool:
        """Say whether the grid has numbers, and the file quotes them all or stores them all as text."""
        is_number = self.words.is_number[self.codes]
        if self.stored_as_text is None or not is_number.any():
            return False
        return bool(self.stored_as_text[is_number].all())

    def check_no_errors(self, advice: str = "") -> None:
        """Refuse a cell that holds a spreadsheet's error, or a formula that has no value."""
        if not self.words.is_error.any():
            return
        is_error = self.words.is_error[self.codes]
        if not is_error.any():
            return
        line, column = first_true(is_error)
        text = self.text(line, column)
        if text == UNSAVED_FORMULA:
            fault = "a formula without a saved value; open the workbook in a spreadsheet program and save it"
        else:
            fault = f"the spreadsheet error {text}; correct it"
        raise InputError(f"{self.place(line, column)} holds {fault}{advice}")


def intern(parts: Iterable[pa.Array]) -> tuple[Words, list[np.ndarray]]:
    """Return the distinct words of some arrays of text, and each array as codes of those words.

    The words are trimmed, and their accents are brought into one form.
    """
    parts = [pa.array([""]), *parts]
    texts = pc.utf8_trim_whitespace(pa.concat_arrays(parts).fill_null(""))
    if not pc.all(pc.string_is_ascii(texts)).as_py():  # Arrow's `utf8_normalize` does not compose
        texts = pa.array([_normalised(text) for text in texts.to_pylist()])
    encoded = texts.dictionary_encode()
    ends = np.cumsum([len(part) for part in parts])
    _, *codes = np.split(encoded.indices.to_numpy(), ends[:-1])
    return Words(encoded.dictionary), codes


def as_mask(booleans: Any) -> np.ndarray:
    """Convert Arrow's booleans to NumPy's."""
    return booleans.to_numpy(zero_copy_only=False)


def first_true(mask: np.ndarray) -> tuple[int, int]:
    """Return the line and column of the first true cell of a mask."""
    return divmod(int(mask.argmax()), mask.shape[1])


def _normalised(text: str) -> str:
    """Compose accents and strip invisible characters, unless they are all of the cell, as a token can be."""
    return normalize("NFC", text.strip("\ufeff\u200b") or text)


def _as_slice(picked: Any) -> Any:
    """Convert a mask of all lines, or a list of consecutive ones, to a slice, which NumPy does not copy."""
    if isinstance(picked, np.ndarray) and picked.dtype == bool and picked.all():
        return slice(None)
    if isinstance(picked, list) and picked and picked == list(range(picked[0], picked[-1] + 1)):
        return slice(picked[0], picked[-1] + 1)
    return picked


def _parse_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Parse texts as numbers with this decimal mark and any marks of thousands. Other text gives NaN."""
    numbers = np.full(len(texts), np.nan)
    # Digits alone need no pattern, and R's millions of row names are such.
    is_whole = as_mask(pc.ascii_is_decimal(texts))
    numbers[is_whole] = texts.filter(is_whole).cast(pa.float64()).to_numpy()

    point = re.escape(decimal)
    other_mark = "," if decimal == "." else "."
    group = f"[{other_mark}{_THOUSANDS_MARKS}]"
    plain = rf"(\d+({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
    western = rf"[1-9]\d?\d?({group}\d\d\d)+"
    indian = rf"[1-9]\d?({group}\d\d)+{group}\d\d\d"  # 1,23,456
    pattern = rf"^[+\-−]?({plain}|({western}|{indian})({point}\d*)?|[iI]nf(inity)?)$"
    fits = ~is_whole
    fits[~is_whole] = as_mask(pc.match_substring_regex(texts.filter(~is_whole), pattern))

    digits = texts.filter(fits)
    if pc.any(pc.match_substring_regex(digits, f"{group}|−")).as_py():
        digits = pc.replace_substring(pc.replace_substring_regex(digits, group, ""), "−", "-")
    numbers[fits] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return numbers
