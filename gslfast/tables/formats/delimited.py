"""Split CSV and its relatives into cells. Arrow does it, and hands back the lines of another width."""

import codecs
import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gslfast.common.errors import InputError
from gslfast.tables.formats.grid import Grid, intern
from gslfast.tables.formats.text import line_at
from gslfast.tables.messages import parsing
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import check_size

MAX_ODD_LINES = 100_000
_LARGE_BYTES = 1 << 23
_QUOTED = r'"(?:[^"]|"")*"'
_ENCODED = pa.dictionary(pa.int32(), pa.string())
_DELIMITER_BONUS = {"\t": 0.25, ";": 0.15, ",": 0.05, "|": 0}  # larger for what labels seldom hold
_NUMERIC = re.compile(r"\s*[-+]?[\d.,][\d.,' ]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_EXCEL_DELIMITER_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*(?=\n)')


def read_delimited(data: bytes, options: ReadOptions, mark_text: bool = False) -> Grid:
    """Split UTF-8 text into a grid. With `mark_text`, the grid also says which numbers are quoted."""
    delimiter = options.separator
    if declared := _EXCEL_DELIMITER_LINE.match(data):
        data = data[declared.end() :]
        delimiter = delimiter or declared[1].decode()
    if not data.isascii():  # files that were joined keep their byte-order marks
        data = re.sub(b"\n" + codecs.BOM_UTF8 + rb'(?="|[,;\t|][^\d\n])', b"\n", data)
    if skipped := options.skip_lines:  # emptied, not dropped, so that messages keep the file's numbering
        data = b"\n" * skipped + data.split(b"\n", skipped)[-1]
    delimiter = delimiter or _guess_delimiter(data)
    quotes = options.quotes is not False and b'"' in data
    if delimiter == " ":
        data = _with_single_spaces(data, quotes)
    if not quotes:
        return _grid(data, delimiter, quotes=False)

    data = _with_standard_quotes(data, delimiter)
    grid = _grid(data, delimiter, quotes=True)
    if options.quotes is None:
        _check_no_data_is_quoted(data, grid, delimiter)
    if options.header is None and _only_first_line_is_quoted(_first_lines(data), delimiter):
        grid.settled_options["header"] = True
    if mark_text:
        grid = replace(grid, stored_as_text=_quoted_numbers(data, grid, delimiter))
    return grid


def _with_single_spaces(data: bytes, quotes: bool) -> bytes:
    """Rewrite columns that are aligned by runs of blanks with one space between cells."""
    if not data.startswith(b" ") and not any(blanks in data for blanks in (b"\t", b"  ", b" \n", b"\n ")):
        return data
    cell = re.compile(rf"(?<!\S){_QUOTED}(?!\S)|\S+".encode() if quotes else rb"\S+")
    return b"\n".join(b" ".join(cell.findall(line)) for line in data.split(b"\n"))


def _split(data: bytes, delimiter: str, quotes: bool) -> tuple[pa.Table, dict[int, list[str]]]:
    """Return the lines of the usual width as dictionary-encoded columns, and the others by their position."""
    sample = [line for line in _first_lines(data, mask_quoted=quotes) if not line.startswith("# ")] or [""]
    lengths = np.array([line.count(delimiter) + 1 for line in sample])
    # The usual width is that of most cells. A line of one cell, such as a title, hardly counts.
    width = int(np.bincount(lengths, weights=lengths - 0.9).argmax())
    _check_memory(data, width)
    names = [str(number) for number in range(width)]
    block_size = min(max(1 << 22, 1000 * max(map(len, sample))), 1 << 30)
    odd_lines: dict[int, list[str]] = {}

    def keep_odd_line(row: Any) -> str:
        """Save the cells of a line of unusual width, and tell Arrow to skip it, or to fail if too many."""
        cells = next(csv.reader([row.text], delimiter=delimiter)) if quotes else row.text.split(delimiter)
        odd_lines[row.number - 1] = cells
        return "skip" if len(odd_lines) < MAX_ODD_LINES else "error"

    def read(handler: Any) -> pa.Table:
        """Parse the text with Arrow as dictionary-encoded columns, giving odd lines to `handler`."""
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=handler is None, block_size=block_size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if quotes else False,
                newlines_in_values=quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _ENCODED), check_utf8=False),
        )

    with parsing("text"):
        if len(data) > _LARGE_BYTES:
            with suppress(pa.ArrowInvalid):  # threads do not know the numbers of odd lines
                return read(None), odd_lines
        return read(keep_odd_line), odd_lines


def _check_memory(data: bytes, width: int) -> None:
    """Raise MemoryError now if splitting will need too much, since Arrow would end the process."""
    step = 101 if len(data) > _LARGE_BYTES else 1
    lines = max(1, step * data[::step].count(b"\n"))
    check_size((1, width), lines * width)
    np.empty(len(data) + 16 * (lines + 128) * (width + 1), np.uint8)  # never touched, so it costs nothing


def _grid(data: bytes, delimiter: str, quotes: bool) -> Grid:
    """Split text into a grid of the usual width, to which any other line is padded or cut."""
    table, odd_lines = _split(data, delimiter, quotes)
    width = table.num_columns
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    odd_cells = [cell for cells in odd_lines.values() for cell in (cells + [""] * width)[:width]]
    odd_places = np.array(list(odd_lines), int) - np.arange(len(odd_lines))

    def for_each_cell(of_odd_cells: np.ndarray, *of_dictionaries: np.ndarray) -> np.ndarray:
        """Spread a number for each odd cell, and for each word of each chunk, over the whole grid."""
        cells = np.empty(width * table.num_rows, np.int32)
        start = 0
        for values, chunk in zip(of_dictionaries, chunks, strict=True):
            values.take(chunk.indices.to_numpy(), out=cells[start : start + len(chunk)], mode="clip")
            start += len(chunk)
        columns = cells.reshape(width, -1)
        if odd_lines:
            columns = np.insert(columns, odd_places, of_odd_cells.reshape(-1, width).T, axis=1)
        return columns.T

    texts = [pa.array(odd_cells, pa.string()), *(chunk.dictionary for chunk in chunks)]
    words, codes_of_texts = intern(texts)
    codes = for_each_cell(*codes_of_texts)
    line_numbers = np.arange(1, len(codes) + 1, dtype=np.int32)
    if quotes and len(codes) < data.count(b"\n"):  # some cells hold line breaks
        breaks = for_each_cell(*(pc.count_substring(each, "\n").to_numpy() for each in texts))
        line_numbers[1:] += breaks.sum(axis=1).cumsum()[:-1]
    grid = Grid(words, codes, line_numbers, np.arange(1, width + 1), "text", {"delimiter": delimiter})
    for line, cells in odd_lines.items():
        if len(cells) < width:
            grid.short_lines[int(line_numbers[line])] = len(cells)
        elif "".join(cells[width:]).strip():
            grid.long_lines[int(line_numbers[line])] = len(cells)
    return grid


def _quoted_numbers(data: bytes, grid: Grid, delimiter: str) -> np.ndarray | None:
    """Mark the numbers that are quoted without need. Arrow does not tell, so a copy with x for each is split.

    A number such as "4,6" needs its quotes where the delimiter is a comma.
    """
    edge = re.escape(delimiter) + r"\n"
    number = rf'(?<![^{edge}])"[-+]?[\d.][^"{edge}]*"(?=[{edge}])'
    masked, count = re.subn(number.encode(), b"x", data)
    if not count:
        return None
    copy = _grid(masked, delimiter, quotes=True)
    return grid.words.is_number[grid.codes] & ~copy.words.is_number[copy.codes]


def _with_standard_quotes(data: bytes, delimiter: str) -> bytes:
    """Mend or refuse the quotes that Arrow would misread in silence: those after spaces, or not closed."""
    edge = re.escape(delimiter) + r"\n"
    standard = rf'^(?:(?:{_QUOTED}|[^"{edge}]*)[{edge}])*$'
    if pc.match_substring_regex(data, standard).as_py():
        return data
    unescaped = data.replace(b'\\"', b'""')  # R's write.table puts a backslash before a quote
    if unescaped != data and pc.match_substring_regex(unescaped, standard).as_py():
        return unescaped

    def without_padding(cell: re.Match[bytes]) -> bytes:
        """Return a matched quoted cell without the spaces around it, refusing an unclosed quote."""
        if cell["quoted"] is None:
            raise InputError(
                f"line {line_at(data, cell.start())} opens a quote that does not close at the end of a cell; "
                'the file may be truncated. If " is part of a label, give quotes=False'
            )
        return cell["quoted"]

    padding = "" if delimiter == " " else " *+"
    closed = f'(?P<quoted>"(?:[^"]|"")*+"){padding}(?=[{edge}])'
    return re.sub(f'(?<![^{edge}]){padding}(?:{closed}|")'.encode(), without_padding, data)


def _check_no_data_is_quoted(data: bytes, grid: Grid, delimiter: str) -> None:
    """Refuse a quoted cell that spans lines of data, as when `"` is a label in a list of words."""
    spans = np.diff(grid.line_numbers, append=data.count(b"\n") + 1)
    if not (spans > 1).any():
        return
    lines = data.split(b"\n")
    for number in grid.line_numbers[spans > 1]:
        cells = lines[number - 1].decode().split(delimiter)
        ends_in_count = _NUMERIC.fullmatch(cells[-1][:50])
        is_pair_of_words = grid.width == 2 and '"' in cells
        if len(cells) == grid.width and (ends_in_count or is_pair_of_words):
            raise InputError(
                f"line {number} opens a quote that runs over lines of data; "
                'give quotes=False if " is part of a label, or quotes=True if it is not'
            )


def _first_lines(data: bytes, mask_quoted: bool = False) -> list[str]:
    """Return up to 200 first lines that hold anything. With `mask_quoted`, each quoted cell becomes an x."""
    end = 0
    for count, line in enumerate(islice(re.compile(rb"[^\n]+").finditer(data, 0, 1 << 26), 200), start=1):
        end = line.end()
        if count >= 3 and end > 1 << 22:
            break
    text = data[:end].decode(errors="ignore")
    if mask_quoted and '"' in text:
        text = re.sub(r'(?<![^\s,;|:])"(?:[^"]|"")*+"', "x", text)
    return [line for line in text.split("\n") if line.strip(" ")]


def _guess_delimiter(data: bytes) -> str:
    """Return the character that splits most lines alike and into most numbers, or else a space."""
    lines = _first_lines(data, mask_quoted=True)
    scores = {delimiter: _delimiter_score(lines, delimiter) for delimiter in _DELIMITER_BONUS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    return best if scores[best] else " "


def _delimiter_score(lines: list[str], delimiter: str) -> float:
    """Score a delimiter by the shares of lines that it splits alike and of cells that are numbers."""
    split_lines = [line.split(delimiter, 50) for line in lines if delimiter in line]
    if not split_lines or len(split_lines) < max(len(lines) / 3, min(2, len(lines))):
        return 0
    [(_, lines_alike)] = Counter(map(len, split_lines)).most_common(1)
    are_numbers = [bool(_NUMERIC.fullmatch(cell[:50])) for line in split_lines for cell in line]
    return _DELIMITER_BONUS[delimiter] + lines_alike / len(lines) + float(np.mean(are_numbers))


def _only_first_line_is_quoted(lines: list[str], delimiter: str) -> bool:
    """Say whether the first line is all quoted and no other ends in a quote, as R writes a header."""
    mark = re.escape(delimiter)
    cell = f'"[^"{mark}]*"'
    if len(lines) < 2 or not re.fullmatch(f"{cell}({mark}{cell})+", lines[0]):
        return False
    return not any(line.endswith('"') for line in lines[1:])
