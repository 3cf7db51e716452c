"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.tables.checks import MAX_TEXT_BYTES
from gslfast.tables.formats.outline import Lines, find_table
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.layouts.words import intern
from gslfast.tables.messages import listed, parsing, shown
from gslfast.tables.options import ReadOptions, cell_corners, column_number

MAX_SHEET_CELLS = 50_000_000


def read_workbook(path: Path, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    with parsing("Excel"):
        _check_declared_size(path)
        rows = _sheet(path, options.sheet)
    if options.cell_range is not None:
        rows = _within(rows, options.cell_range)
    cells = [cell for row in rows for cell in row]
    if not cells:
        raise InputError("the sheet is empty")
    typed_in = (cell for cell in cells if isinstance(cell, str))
    if options.decimal is None and not any(re.fullmatch(r"[\d .,]*\d[.,]\d+ *", cell) for cell in typed_in):
        options = replace(options, decimal=".")
    words, codes = intern(pa.array([_text(cell, options.decimal or ".") for cell in cells], pa.string()))
    lines = Lines(words, codes, np.full(len(rows), len(rows[0])), np.arange(1, len(rows) + 1), "row")
    return find_table(lines, options), options


def _within(rows: list[list[Any]], cell_range: str) -> list[list[Any]]:
    """Other cells are emptied, not dropped, so that messages keep the sheet's numbering."""
    top, bottom, left, right = cell_corners(cell_range)
    kept = [
        [cell if row >= top and column >= left else "" for column, cell in enumerate(cells[:right], start=1)]
        for row, cells in enumerate(rows[:bottom], start=1)
    ]
    if not any(cell != "" for cells in kept for cell in cells):
        raise InputError(f"cell_range {cell_range} is empty")
    return kept


def _check_declared_size(path: Path) -> None:
    """Calamine fills in the whole range of a sheet, and ends the process if memory runs out."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise InputError(f"the workbook is too large: the limit is {MAX_TEXT_BYTES:,} bytes, unpacked")
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                _check_extent(archive.read(name))


def _check_extent(sheet: bytes) -> None:
    # Only cells with content count: formatting often reaches to the edge of a sheet.
    places = re.findall(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>', sheet)
    letters = max({letters for letters, _ in places}, key=lambda name: (len(name), name), default=b"")
    width = column_number(letters.decode())
    height = max(map(int, {row for _, row in places}), default=0)
    if width * height > MAX_SHEET_CELLS:
        raise InputError(
            f"a sheet is too large: it reaches to {letters.decode()}{height}, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells; clear any stray cell far from the table"
        )


def _sheet(path: Path, name: str | None) -> list[list[Any]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    if name is None:
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        sheets = {name: book.get_sheet_by_name(name) for name in names}
        tables = [name for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1]
        if len(tables) > 1:
            raise InputError(f"several sheets hold data ({listed(tables)}); choose one with `sheet`")
        sheet = sheets[(tables or names)[0]]
    elif name in book.sheet_names:
        sheet = book.get_sheet_by_name(name)
    else:
        raise InputError(f"there is no sheet {shown(name)}, only {listed(book.sheet_names)}")
    return _unmerged(sheet)


def _unmerged(sheet: Any) -> list[list[Any]]:
    """The rows of a sheet, with a label that is merged down several rows standing in each."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and top < len(rows) and left < len(rows[0]):
            cell = rows[top][left]
            for row in rows[top + 1 : bottom + 1] if isinstance(cell, str) or left == sheet.start[1] else ():
                row[left] = cell
    return rows


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)
