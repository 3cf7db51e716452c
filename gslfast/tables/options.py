"""The options of reading a file, shared by the API, the command line and the pipeline. Light to import."""

import codecs
import csv
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    StrictBool,
    model_validator,
)

from gslfast.checking import CheckedOptions, option
from gslfast.errors import InputError


def split_names(value: Any) -> tuple[str, ...]:
    """Several names, or one string of them as a line of CSV."""
    if isinstance(value, str):
        value = next(csv.reader(value.splitlines(), skipinitialspace=True), [])
    return tuple(str(name).strip() for name in (value if isinstance(value, Iterable) else [value]))


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]


def _option(description: str, **bounds: Any) -> Any:
    return option(None, description, **bounds)


class ReadOptions(CheckedOptions):
    """None leaves a matter to the file itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    _noun: ClassVar[str] = "reading option"

    layout: Literal["wide", "long", "pairs"] | None = _option("a line per row, per cell or per observation")
    variables: Names | None = _option("the file's columns that hold the row, the column and any count")
    header: StrictBool | None = _option("whether the first line holds labels")
    row_labels: StrictBool | None = _option("whether the first column of a wide table holds labels")
    label_columns: Names | None = _option("the column, or columns, that name the rows of a wide table")
    skip_rows: Names | None = _option("labels of rows to leave out, or patterns such as '__*'")
    skip_columns: Names | None = _option("labels of columns to leave out, or patterns such as '*MOE'")
    skip_lines: int | None = _option("lines to pass over at the top", ge=0, le=1_000_000)
    feature_type: Names | None = _option("which features of a 10x matrix; 'Gene Expression' by default")
    transpose: StrictBool | None = _option("whether to exchange rows and columns, after reading")
    empty_cells: Literal["zero", "missing"] | None = _option("what an empty or NA cell stands for")
    totals: Literal["drop", "keep"] | None = _option("what to do with a row or column of totals")
    decimal: Literal[".", ","] | None = _option("the decimal mark")
    delimiter: str | None = _option("the character between cells, or 'tab' or 'space'")
    quotes: StrictBool | None = _option("whether double quotes enclose cells, rather than belong to labels")
    encoding: str | None = _option("the text encoding, if it is not Unicode")
    sheet: str | None = _option("a workbook's sheet, an array of an .npz, or a layer of AnnData or loom")
    cell_range: str | None = _option("the part of a sheet that holds the table and its labels, such as B3:G8")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (names := self.variables) is not None:
            if len(names) not in (2, 3) or len(set(names)) < len(names):
                raise InputError(
                    f"variables must name two columns (row, column) or three (and count): {names}"
                )
            if self.layout not in (None, "pairs" if len(names) == 2 else "long"):
                raise InputError("variables takes three names with layout='long', and two with 'pairs'")
        if self.label_columns and (names or self.layout not in (None, "wide") or self.row_labels is False):
            raise InputError(
                "label_columns is for a wide table with row labels; a long one takes `variables`"
            )
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise InputError(
                f"delimiter must be one ASCII character, 'tab' or 'space', not {self.delimiter!r}"
            )
        if self.cell_range is not None:
            cell_corners(self.cell_range)
        try:
            codecs.encode("", self.encoding or "ascii").decode(self.encoding or "ascii")
        except (LookupError, TypeError, ValueError, AttributeError):
            raise InputError(f"encoding {self.encoding!r} is not a known text encoding") from None
        return self

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def separator(self) -> str | None:
        """`delimiter` as a character."""
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)


def cell_corners(cell_range: str) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of a range such as B3:G8, from 1."""
    corner = r"\$?([A-Z]{1,3})\$?([1-9]\d{0,6})"
    match = re.fullmatch(f"{corner}:{corner}", cell_range.upper().replace(" ", ""))
    if not match:
        raise InputError(f"cell_range must name two corners, as B3:G8 does, not {cell_range!r}")
    top, bottom = sorted(map(int, match.group(2, 4)))
    left, right = sorted(map(column_number, match.group(1, 3)))
    return top, bottom, left, right


def column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
