"""Define the options of reading, for the API, the command line and the pipeline. It imports no NumPy."""

import codecs
import csv
import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from gslfast.common.checking import CheckedOptions, option
from gslfast.common.errors import InputError

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


def split_names(value: Any) -> tuple[str, ...]:
    """Convert a list of names, one name, or a string of names with commas to a tuple of strings."""
    if isinstance(value, str):
        value = next(csv.reader(value.splitlines(), skipinitialspace=True), [])
    elif not isinstance(value, Iterable):
        value = [value]
    return tuple(str(name).strip() for name in value)


def _conditions(value: Any) -> dict[str, tuple[str, ...]]:
    """Convert `where` to a dictionary from each column's name to the texts that it may hold."""
    if not isinstance(value, Mapping):
        raise InputError(f"where must map columns to values, as in {{'unit': 'Number'}}, not {value!r}")
    # A string is one value, since the labels of statistical offices often hold commas.
    return {
        str(name).strip(): split_names([wanted] if isinstance(wanted, str) else wanted)
        for name, wanted in value.items()
    }


def _path_as_text(value: Any) -> Any:
    """Convert a path object to a string, and return any other value unchanged."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Conditions = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_conditions)]


def _option(description: str, **bounds: Any) -> Any:
    """Declare an option whose default is None."""
    return option(None, description, **bounds)


class FileOptions(CheckedOptions):
    """Say how to split a file into cells. An option that is None is worked out from the file."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    _noun: ClassVar[str] = "reading option"

    sheet: str | None = _option("a workbook's sheet, an array of an .npz, or a layer of AnnData or loom")
    cell_range: str | None = _option("the part of a sheet that holds the table and its labels, such as B3:G8")
    skip_lines: int | None = _option("lines to pass over at the top", ge=0, le=1_000_000)
    decimal: Literal[".", ","] | None = _option("the decimal mark")
    delimiter: str | None = _option("the character between cells, or 'tab' or 'space'")
    quotes: StrictBool | None = _option("whether double quotes enclose cells, rather than belong to labels")
    encoding: str | None = _option("the text encoding, unless it is UTF-8 or has a byte-order mark")

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        """Refuse a delimiter, a range of cells or an encoding that cannot be used."""
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise InputError(
                f"delimiter must be one ASCII character, 'tab' or 'space', not {self.delimiter!r}"
            )
        if self.cell_range is not None:
            cell_corners(self.cell_range)
        if self.encoding:
            try:
                codecs.encode("", self.encoding).decode(self.encoding)
            except (LookupError, TypeError, ValueError, AttributeError):
                raise InputError(f"encoding {self.encoding!r} is not a known text encoding") from None
        return self

    def changed(self, **changes: Any) -> Self:
        """Return a copy with these options changed. The new values are not checked."""
        return self.model_copy(update=changes)

    @property
    def separator(self) -> str | None:
        """Return `delimiter` as a character, also where it was given by a name such as 'tab'."""
        return _NAMED_DELIMITERS.get(self.delimiter or "", self.delimiter)


class ReadOptions(FileOptions):
    """Say how to find the table of counts in a file. An option that is None is worked out from the file."""

    layout: Literal["wide", "long", "pairs"] | None = _option("a line per row, per cell or per observation")
    variables: Names | None = _option("the file's columns that hold the row, the column and any count")
    where: Conditions | None = _option("keep only the lines that have these values in these columns")
    header: StrictBool | None = _option("whether the first line holds labels")
    row_labels: StrictBool | None = _option("whether the first column of a wide table holds labels")
    label_columns: Names | None = _option("the column, or columns, that name the rows of a wide table")
    skip_rows: Names | None = _option("labels of rows to leave out, or patterns such as '__*'")
    skip_columns: Names | None = _option("labels of columns to leave out, or patterns such as '*MOE'")
    feature_type: Names | None = _option("which features of a 10x matrix; 'Gene Expression' by default")
    transpose: StrictBool | None = _option("whether to exchange rows and columns, after reading")
    empty_cells: Literal["zero", "missing"] | None = _option("what an empty or NA cell stands for")
    totals: Literal["drop", "keep"] | None = _option("what to do with a row or column of totals")

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        """Refuse `variables` or `label_columns` that do not suit the layout."""
        names = self.variables
        if names is not None:
            if len(names) not in (2, 3) or len(set(names)) < len(names):
                raise InputError(
                    f"variables must name two columns (row, column) or three (and count): {names}"
                )
            implied_layout = "pairs" if len(names) == 2 else "long"
            if self.layout not in (None, implied_layout):
                raise InputError("variables takes three names with layout='long', and two with 'pairs'")
        if self.label_columns and (names or self.layout not in (None, "wide") or self.row_labels is False):
            raise InputError(
                "label_columns is for a wide table with row labels; a long one takes `variables`"
            )
        return self


class SheetOptions(FileOptions):
    """Say which file holds a sheet of covariates, and which of its columns to use. See `read_covariates`."""

    _noun: ClassVar[str] = "option of a sheet"
    _synonyms: ClassVar[dict[str, str]] = {"variables": "columns", "index_col": "label_column"}

    path: Annotated[str, BeforeValidator(_path_as_text)] = Field(description="the file")
    columns: Names | None = _option("the variables to use; by default all columns but that of the labels")
    factors: Names | None = _option("the variables that are factors, although they may hold numbers")
    label_column: str | None = _option("the column that holds the table's labels, by name or number from 1")

    @model_validator(mode="before")
    @classmethod
    def _check_path(cls, given: Any) -> Any:
        """Refuse a mapping of sheet options that has no `path`."""
        if isinstance(given, Mapping) and "path" not in given:
            raise InputError("a sheet needs `path`, the name of its file")
        return given


def cell_corners(cell_range: str) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of a range such as B3:G8, counted from 1."""
    corner = r"\$?([A-Z]{1,3})\$?([1-9]\d{0,6})"
    match = re.fullmatch(f"{corner}:{corner}", cell_range.upper().replace(" ", ""))
    if not match:
        raise InputError(f"cell_range must name two corners, as B3:G8 does, not {cell_range!r}")
    top, bottom = sorted(map(int, match.group(2, 4)))
    left, right = sorted(map(column_number, match.group(1, 3)))
    return top, bottom, left, right


def column_number(letters: str) -> int:
    """Convert a spreadsheet's column letters to a number, so that A is 1 and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number
