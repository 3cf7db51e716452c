"""Read Excel and OpenDocument workbooks with Calamine."""

import datetime
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import EMPTY, UNSAVED_FORMULA, Grid, intern
from gslfast.tables.formats.text import MAX_TEXT_BYTES
from gslfast.tables.messages import parsing, shown, warn
from gslfast.tables.options import ReadOptions, cell_corners, column_number

MAX_SHEET_CELLS = 50_000_000
_SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml|content\.xml")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FAR_CELL = re.compile(rb' r="(?:[A-Z]{3}|[A-Z]+\d{5})')  # beyond ZZ9999, up to which any sheet is small
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
# An .xlsx cell with a formula and no value. One of type "str" has a value, which is the empty text.
_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<((?:\w+:)?)c( r="\w+")?(?![^>]*t="str")[^>]*>\s*<\1f\b[^>]*(?:/>|>[^<]*</\1f>)\s*'
    rb"(?:<\1v\s*/>|<\1v></\1v>)?\s*</\1c>"
)
# Without these attributes an .ods cell that holds an error is read as the text that it shows.
_ODS_ERROR = re.compile(rb' office:string-value=""(?=[^>]*value-type="error")| calcext:value-type="error"')


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    """Read one worksheet as a grid. Cells outside `cell_range` are emptied, to keep the sheet's numbering."""
    with parsing("Excel"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(_checked_workbook(path, options)))
        rows = _cells_with_merged_labels(_chosen_sheet(book, options.sheet))
    cells = [cell for row in rows for cell in row]
    if not cells:
        raise InputError("the sheet is empty")
    shape = len(rows), len(rows[0])
    decimal = options.decimal or "."
    words, [every_code] = intern([pa.array([_as_text(cell, decimal) for cell in cells], pa.string())])
    every_code = every_code.reshape(shape)

    top, bottom, left, right = cell_corners(options.cell_range or "A1:ZZZ9999999")
    within = np.s_[max(top - 1, options.skip_lines or 0) : bottom, left - 1 : right]
    codes = np.full(shape, EMPTY, np.int32)
    codes[within] = every_code[within]
    if options.cell_range and not codes.any():
        raise InputError(f"cell_range {options.cell_range} is empty")

    is_string = np.array([isinstance(cell, str) for cell in cells]).reshape(shape)
    stored_as_text = is_string & words.is_number[codes]
    # The decimal mark is ours, unless the user typed some number with a mark as text.
    has_typed_marks = words.matches(r"\d[.,]\d+$")[codes[stored_as_text]].any()
    settled_options = {} if has_typed_marks or options.decimal else {"decimal": "."}
    line_numbers, column_numbers = (np.arange(1, size + 1) for size in shape)
    return Grid(
        words, codes, line_numbers, column_numbers, "sheet", settled_options, stored_as_text=stored_as_text
    )


def _checked_workbook(path: Path, options: ReadOptions) -> bytes:
    """Return a workbook's bytes, once its size is checked, and with its errors turned into text.

    Calamine gives an empty cell for an error and for a formula without a value.
    """
    sheets = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise InputError(
                    f"the workbook is too large: the limit is {MAX_TEXT_BYTES:,} bytes, unpacked"
                )
            sheets = {
                name: _revised_sheet(archive.read(name)) for name in archive.namelist() if _is_sheet(name)
            }
            if any(sheets.values()):
                copy = io.BytesIO()
                with zipfile.ZipFile(copy, "w") as revised:
                    for name in archive.namelist():
                        revised.writestr(name, sheets.get(name) or archive.read(name))
                return copy.getvalue()
    if not sheets and options.empty_cells == "zero":
        warn(
            "in an .xls or .xlsb file an error such as #REF! is read as empty, and so as 0; save it as .xlsx"
        )
    return path.read_bytes()


def _is_sheet(name: str) -> bool:
    """Say whether a member of a workbook's zip archive holds cells."""
    return bool(_SHEET_PART.fullmatch(name))


def _revised_sheet(xml: bytes) -> bytes | None:
    """Check the size of a sheet's XML, and return it with its errors as text, or None if it has none."""
    _check_reach(xml)
    revised = xml.replace(b' t="e"', b' t="str"')
    if b'value-type="error"' in xml:
        revised = _ODS_ERROR.sub(b"", revised)
    if _FORMULA.search(xml):
        as_text = rb'<\1c\2 t="str"><\1v>%b</\1v></\1c>' % UNSAVED_FORMULA.encode()
        revised = _FORMULA_WITHOUT_VALUE.sub(as_text, revised)
    return None if revised == xml else revised


def _check_reach(xml: bytes) -> None:
    """Refuse a sheet whose cells reach too far, since Calamine ends the process if memory runs out."""
    if not _FAR_CELL.search(xml):
        return
    places = _FILLED_CELL.findall(xml)  # not empty ones: formatting often reaches to the edge of a sheet
    if not places:
        return
    last_column = max((letters.decode() for letters in {letters for letters, _ in places}), key=column_number)
    last_row = max(map(int, {row for _, row in places}))
    if column_number(last_column) * last_row > MAX_SHEET_CELLS:
        raise InputError(
            f"a sheet is too large: it reaches to {last_column}{last_row}, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells; clear any stray cell far from the table"
        )


def _chosen_sheet(book: CalamineWorkbook, name: str | None) -> Any:
    """Return the named worksheet, or else the only visible one that holds a table."""
    if name is not None:
        if name not in book.sheet_names:
            raise InputError(f"there is no sheet {shown(name)}, only {some_of(book.sheet_names, 30)}")
        return book.get_sheet_by_name(name)
    sheets = [
        book.get_sheet_by_name(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        names = some_of([sheet.name for sheet in tables], 30)
        raise InputError(f"several sheets hold data ({names}); choose one with `sheet`")
    return tables[0] if tables else sheets[0]


def _cells_with_merged_labels(sheet: Any) -> list[list[Any]]:
    """Return a worksheet's rows, with a label that is merged downwards repeated in each row that it spans."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left != right or top >= len(rows) or left >= len(rows[0]):
            continue
        label = rows[top][left]
        if isinstance(label, str) or left == sheet.start[1]:
            for row in rows[top + 1 : bottom + 1]:
                row[left] = label
    return rows


def _as_text(cell: Any, decimal: str) -> str:
    """Write a cell as text: a number with this decimal mark, and a date without a time of midnight."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)
