"""A rectangle of cells from a text file, a sheet or a data frame, before anything is known of its meaning."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.tables.layouts.words import Words


@dataclass(frozen=True)
class Grid:
    words: Words
    codes: np.ndarray  # (lines, columns), into `words`
    line_numbers: np.ndarray  # where each line and column stands in the file, from 1
    column_numbers: np.ndarray
    unit: str  # what the file's users call a line

    @property
    def height(self) -> int:
        return self.codes.shape[0]

    @property
    def width(self) -> int:
        return self.codes.shape[1]

    def part(self, lines: Any = slice(None), columns: Any = slice(None)) -> "Grid":
        return replace(
            self,
            codes=self.codes[lines][:, columns],
            line_numbers=self.line_numbers[lines],
            column_numbers=self.column_numbers[columns],
        )

    def line(self, line: int) -> list[str]:
        return self.words.spell(self.codes[line])

    def column(self, column: int) -> list[str]:
        return self.words.spell(self.codes[:, column])

    def text(self, line: int, column: int) -> str:
        return self.words.texts[self.codes[line, column]].as_py()

    def where(self, line: int, column: int | None = None) -> str:
        place = f"{self.unit} {self.line_numbers[line]}"
        return place if column is None else f"{place}, column {self.column_numbers[column]}"

    def distinct(self, column: int) -> int:
        return int(np.count_nonzero(np.bincount(self.codes[:, column])))

    def repeats(self, column: int) -> bool:
        return self.distinct(column) < self.height

    def text_columns(self) -> np.ndarray:
        """A mask of the columns with more text than numbers, judged on a spread of lines."""
        codes = self.codes[:: 1 + self.height // max(200, 100_000 // self.width)]
        return self.words.is_text[codes].sum(axis=0) > self.words.is_number[codes].sum(axis=0)


def first_true(mask: np.ndarray) -> tuple[int, int]:
    return divmod(int(mask.argmax()), mask.shape[1])
