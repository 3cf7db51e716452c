"""Excel and OpenDocument workbooks, read by Calamine."""

import datetime
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.tables.formats.grid import EMPTY, Grid, intern
from gslfast.tables.formats.text import MAX_TEXT_BYTES
from gslfast.tables.messages import listed, parsing, shown
from gslfast.tables.options import ReadOptions, cell_corners, column_number

MAX_SHEET_CELLS = 50_000_000


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    with parsing("Excel"):
        _check_declared_size(path)
        sheet = _sheet(path, options.sheet)
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            if left == right and top < len(rows) and left < len(rows[0]):  # a label merged downwards
                is_label = isinstance(rows[top][left], str) or left == sheet.start[1]
                for row in rows[top + 1 : bottom + 1] if is_label else ():
                    row[left] = rows[top][left]
    if not (cells := [cell for row in rows for cell in row]):
        raise InputError("the sheet is empty")
    typed_in = any(isinstance(cell, str) and re.fullmatch(r"[\d .,]*\d[.,]\d+ *", cell) for cell in cells)
    words, [known] = intern([pa.array([_text(cell, options.decimal or ".") for cell in cells], pa.string())])
    # Other cells are emptied, not dropped, so that messages keep the sheet's numbering.
    top, bottom, left, right = cell_corners(options.cell_range or "A1:ZZZ9999999")
    within = np.s_[max(top - 1, options.skip_lines or 0) : bottom, left - 1 : right]
    codes = np.full((len(rows), len(rows[0])), EMPTY, np.int32)
    codes[within] = known.reshape(codes.shape)[within]
    if options.cell_range and not codes.any():
        raise InputError(f"cell_range {options.cell_range} is empty")
    lines, columns = (np.arange(1, size + 1) for size in codes.shape)
    return Grid(
        words, codes, lines, columns, "sheet", {} if typed_in or options.decimal else {"decimal": "."}
    )


def _check_declared_size(path: Path) -> None:
    """Calamine fills in the whole range of a sheet, and ends the process if memory runs out."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise InputError(f"the workbook is too large: the limit is {MAX_TEXT_BYTES:,} bytes, unpacked")
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            # Only cells with content count: formatting often reaches to the edge of a sheet.
            places = re.findall(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>', archive.read(name))
            last = max(map(bytes.decode, {letters for letters, _ in places}), key=column_number, default="")
            height = max(map(int, {row for _, row in places}), default=0)
            if column_number(last) * height > MAX_SHEET_CELLS:
                raise InputError(
                    f"a sheet is too large: it reaches to {last}{height}, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells; clear any stray cell far from the table"
                )


def _sheet(path: Path, name: str | None) -> Any:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    if name is not None:
        if name not in book.sheet_names:
            raise InputError(f"there is no sheet {shown(name)}, only {listed(book.sheet_names)}")
        return book.get_sheet_by_name(name)
    sheets = [
        book.get_sheet_by_name(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        names = listed([sheet.name for sheet in tables])
        raise InputError(f"several sheets hold data ({names}); choose one with `sheet`")
    return (tables or sheets)[0]


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime.datetime) else str(cell)
