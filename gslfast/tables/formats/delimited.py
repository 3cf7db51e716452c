"""CSV and its relatives. Arrow splits the text, and hands back the lines of another width, such as titles."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gslfast.errors import InputError
from gslfast.tables.checks import check_size
from gslfast.tables.formats.grid import Grid, intern
from gslfast.tables.formats.text import line_at
from gslfast.tables.messages import parsing
from gslfast.tables.options import ReadOptions

MAX_ODD_LINES = 100_000
_QUOTED = r'"(?:[^"]|"")*"'
_ENCODED = pa.dictionary(pa.int32(), pa.string())
_RARITY = {"\t": 0.25, ";": 0.15, ",": 0.05, "|": 0}  # a head start for what labels seldom hold
_NUMERIC = re.compile(r"\s*[-+]?[\d.,][\d.,' ]*(e[-+]?\d+)?\s*", re.IGNORECASE)


def read_delimited(data: bytes, options: ReadOptions) -> Grid:
    delimiter, quotes = options.separator, options.quotes is not False
    if declared := re.match(rb'"?sep=([ -~\t])"?[,;\t]*(?=\n)', data):  # Excel's convention
        data, delimiter = data[declared.end() :], delimiter or declared[1].decode()
    if skipped := options.skip_lines:  # emptied, not dropped, so that messages keep the file's numbering
        data = b"\n" * skipped + data.split(b"\n", skipped)[-1]
    delimiter = delimiter or _guess_delimiter(data)
    if delimiter == " " and (data[:1] == b" " or any(map(data.__contains__, (b"\t", b"  ", b" \n", b"\n ")))):
        cell = re.compile(rf"(?<!\S){_QUOTED}(?!\S)|\S+".encode() if quotes else rb"\S+")
        data = b"\n".join(b" ".join(cell.findall(line)) for line in data.split(b"\n"))
    if quotes := quotes and b'"' in data:
        data = _with_standard_quotes(data, delimiter)
    grid = _grid(data, delimiter, quotes)
    if quotes and options.quotes is None:
        _check_no_data_is_quoted(data, grid, delimiter)
    if quotes and options.header is None and _only_first_line_is_quoted(_sample(data), delimiter):
        grid.evident["header"] = True
    return grid


def _split(data: bytes, delimiter: str, quotes: bool) -> tuple[pa.Table, dict[int, list[str]]]:
    """The lines of the usual width, in dictionary-encoded columns, and the others by their position."""
    sample = [line for line in _sample(data, quotes) if not line.startswith("# ")] or [""]
    lengths = np.array([line.count(delimiter) + 1 for line in sample])
    width = int(np.bincount(lengths, lengths - 0.9).argmax())  # that of most cells; a lone one says little
    _check_room(data, width)
    names, odd = list(map(str, range(width))), {}

    def keep(row: Any) -> str:
        cells = next(csv.reader([row.text], delimiter=delimiter)) if quotes else row.text.split(delimiter)
        odd[row.number - 1] = cells
        return "skip" if len(odd) < MAX_ODD_LINES else "error"

    def read(handler: Any) -> pa.Table:
        block_size = min(max(1 << 22, 1000 * max(map(len, sample))), 1 << 30)
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=handler is None, block_size=block_size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quotes and '"',
                newlines_in_values=quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _ENCODED), check_utf8=False),
        )

    with parsing("text"):
        if len(data) > 1 << 23:
            with suppress(pa.ArrowInvalid):  # threads do not know the numbers of odd lines
                return read(None), odd
        return read(keep), odd


def _check_room(data: bytes, width: int) -> None:
    """Raise MemoryError now, since Arrow would end the process. NumPy's trial array is never touched."""
    step = 101 if len(data) > 1 << 23 else 1
    lines = max(1, step * data[::step].count(b"\n"))
    check_size((1, width), lines * width)
    np.empty(len(data) + 16 * (lines + 128) * (width + 1), np.uint8)


def _grid(data: bytes, delimiter: str, quotes: bool) -> Grid:
    table, odd = _split(data, delimiter, quotes)
    width, chunks = table.num_columns, [chunk for column in table.columns for chunk in column.chunks]
    fitted = pa.array(
        [cell for cells in odd.values() for cell in (cells + [""] * width)[:width]], pa.string()
    )
    places = np.array(list(odd), int) - np.arange(len(odd))

    def by_line(of_odd_cells: np.ndarray, *of_dictionaries: np.ndarray) -> np.ndarray:
        cells, start = np.empty(width * table.num_rows, np.int32), 0
        for values, chunk in zip(of_dictionaries, chunks, strict=True):
            values.take(chunk.indices.to_numpy(), out=cells[start : start + len(chunk)], mode="clip")
            start += len(chunk)
        cells = cells.reshape(width, -1)
        return (np.insert(cells, places, of_odd_cells.reshape(-1, width).T, axis=1) if odd else cells).T

    texts = [fitted, *(chunk.dictionary for chunk in chunks)]
    words, known = intern(texts)
    codes = by_line(*known)
    numbers = np.arange(1, len(codes) + 1, dtype=np.int32)
    if quotes and len(codes) < data.count(b"\n"):  # some cells hold line breaks
        breaks = by_line(*(pc.count_substring(each, "\n").to_numpy() for each in texts))
        numbers[1:] += breaks.sum(axis=1).cumsum()[:-1]
    padded = {int(numbers[line]): len(cells) for line, cells in odd.items() if len(cells) < width}
    cut = {int(numbers[line]): len(cells) for line, cells in odd.items() if "".join(cells[width:]).strip()}
    return Grid(words, codes, numbers, np.arange(1, width + 1), "text", {"delimiter": delimiter}, padded, cut)


def _with_standard_quotes(data: bytes, delimiter: str) -> bytes:
    """Mend or refuse quotes that Arrow would misread in silence: unclosed ones, or those after spaces."""
    edge = re.escape(delimiter) + r"\n"
    for spelling in dict.fromkeys([data, data.replace(b'\\"', b'""')]):  # the second is R's write.table
        if pc.match_substring_regex(spelling, rf'^(?:(?:{_QUOTED}|[^"{edge}]*)[{edge}])*$').as_py():
            return spelling

    def mended(cell: re.Match[bytes]) -> bytes:
        if cell[1] is None:
            raise InputError(
                f"line {line_at(data, cell.start())} opens a quote that does not close at the end of a cell; "
                'the file may be truncated. If " is part of a label, give quotes=False'
            )
        return cell[1]

    padding = "" if delimiter == " " else " *+"
    return re.sub(
        f'(?<![^{edge}]){padding}(?:("(?:[^"]|"")*+"){padding}(?=[{edge}])|")'.encode(), mended, data
    )


def _check_no_data_is_quoted(data: bytes, grid: Grid, delimiter: str) -> None:
    """In a word list `"` may be a label, and two of them would join the lines between into one cell."""
    joining = grid.line_numbers[np.diff(grid.line_numbers, append=data.count(b"\n") + 1) > 1]
    lines, width = data.split(b"\n") if len(joining) else [], grid.width
    for number in joining:
        cells = lines[number - 1].decode().split(delimiter)
        if len(cells) == width and (_NUMERIC.fullmatch(cells[-1][:50]) or (width == 2 and '"' in cells)):
            raise InputError(
                f"line {number} opens a quote that runs over lines of data; "
                'give quotes=False if " is part of a label, or quotes=True if it is not'
            )


def _sample(data: bytes, unquoted: bool = False) -> list[str]:
    """The first lines that hold anything; if `unquoted`, with an x for each quoted cell."""
    ends = [line.end() for line in islice(re.compile(rb"[^\n]+").finditer(data, 0, 1 << 26), 200)]
    text = data[: next((end for end in ends[2:] if end > 1 << 22), max(ends, default=0))].decode(
        errors="ignore"
    )
    text = re.sub(r'(?<![^\s,;|:])"(?:[^"]|"")*+"', "x", text) if unquoted and '"' in text else text
    return [line for line in text.split("\n") if line.strip(" ")]


def _guess_delimiter(data: bytes) -> str:
    """The character that splits most lines alike and into most numbers, or else blanks."""
    lines = _sample(data, unquoted=True)

    def merit(delimiter: str) -> float:
        split_lines = [line.split(delimiter, 50) for line in lines if delimiter in line]
        if 3 * len(split_lines) < len(lines) or len(split_lines) < max(1, min(2, len(lines))):
            return 0
        alike = Counter(map(len, split_lines)).most_common(1)[0][1] / len(lines)
        numeric = np.mean([bool(_NUMERIC.fullmatch(cell[:50])) for line in split_lines for cell in line])
        return _RARITY[delimiter] + alike + float(numeric)

    merits = {delimiter: merit(delimiter) for delimiter in _RARITY}
    return max(merits, key=merits.__getitem__) if any(merits.values()) else " "


def _only_first_line_is_quoted(sample: list[str], delimiter: str) -> bool:
    """R quotes labels and not counts, which shows a header of numbers for what it is."""
    mark = re.escape(delimiter)
    header = len(sample) > 1 and re.fullmatch(rf'"[^"{mark}]*"({mark}"[^"{mark}]*")+', sample[0])
    return bool(header) and all(line[-1] != '"' for line in sample[1:])
