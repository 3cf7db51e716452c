"""The options of reading a file, shared by the API, the command line and the pipeline. Light to import."""

import codecs
import re
from dataclasses import dataclass, field, fields
from typing import Any

from gslfast.errors import InputError
from gslfast.text import suggestion


def _option(meaning: str, kind: type = str, choices: tuple[str, ...] | None = None) -> Any:
    return field(default=None, metadata={"help": meaning, "type": kind, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a matter to the file itself. Each field's metadata has its help, type and choices."""

    layout: str | None = _option(
        "wide: a line per row; long: a line per cell; pairs: a line per observation",
        choices=("wide", "long", "pairs"),
    )
    variables: tuple[str, ...] | None = _option(
        "the names of the file's columns that hold the row, the column and, if it is long, the count", tuple
    )
    header: bool | None = _option("whether the first line holds labels", bool)
    row_labels: bool | None = _option("whether the first column of a wide table holds labels", bool)
    empty_cells: str | None = _option("what an empty or NA cell stands for", choices=("zero", "missing"))
    totals: str | None = _option("what to do with a row or column of totals", choices=("drop", "keep"))
    decimal: str | None = _option("the decimal mark", choices=(".", ","))
    delimiter: str | None = _option("the character between cells, or 'tab' or 'space'")
    quotes: bool | None = _option("whether double quotes enclose cells, rather than belong to labels", bool)
    encoding: str | None = _option("the text encoding, if not UTF-8, UTF-16 or Windows-1252")
    sheet: str | None = _option("the sheet of a workbook, the array of an .npz or the layer of an .h5ad")
    cell_range: str | None = _option(
        "the part of a sheet that holds the table with its labels, such as B3:G8"
    )

    def __post_init__(self) -> None:
        if self.variables is not None:
            object.__setattr__(self, "variables", _variables(self.variables, self.layout))
        if type(self.sheet) is int:  # YAML reads a sheet named 2024 as a number
            object.__setattr__(self, "sheet", str(self.sheet))
        for option in fields(self):
            value, kind, choices = getattr(self, option.name), *map(option.metadata.get, ("type", "choices"))
            if value is None:
                continue
            if choices and not (isinstance(value, str) and value in choices):
                raise InputError(f"{option.name} must be {' or '.join(map(repr, choices))}, not {value!r}")
            if not isinstance(value, option.metadata["type"]):
                wanted = "true or false" if kind is bool else "text"
                raise InputError(f"{option.name} must be {wanted}, not {value!r}")
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise InputError(
                f"delimiter must be one ASCII character, 'tab' or 'space', not {self.delimiter!r}"
            )
        if self.cell_range is not None:
            cell_corners(self.cell_range)
        if self.encoding is not None:
            try:
                codecs.encode("", self.encoding).decode(self.encoding)
            except (LookupError, TypeError, ValueError, AttributeError):
                raise InputError(f"encoding {self.encoding!r} is not a known text encoding") from None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "ReadOptions":
        """Like `ReadOptions(**keywords)`, but an unknown name is refused with the nearest known one."""
        known = [option.name for option in fields(cls)]
        for name in sorted(keywords.keys() - set(known)):
            raise InputError(f"unknown reading option {name!r}; {suggestion(name, known)}")
        return cls(**keywords)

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


def _variables(value: Any, layout: str | None) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) not in (2, 3):
        raise InputError(f"variables must name two columns (row, column) or three (and count), not {value!r}")
    names = tuple(str(name).strip() for name in names)
    if len(set(names)) < len(names):
        raise InputError(f"variables names a column twice: {value!r}")
    if layout not in (None, "pairs" if len(names) == 2 else "long"):
        raise InputError(
            f"variables takes three names with layout='long' and two with 'pairs', not {layout!r}"
        )
    return names
