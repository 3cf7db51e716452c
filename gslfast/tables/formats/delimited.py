"""Splitting CSV and its relatives into cells.

pandas and Arrow pad or skip a ragged line and want the header first, so the splitting is done here, on whole
arrays of bytes.
"""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.errors import InputError
from gslfast.tables.formats.outline import Lines, find_table
from gslfast.tables.formats.text import line_at, read_text
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.layouts.words import flags, intern
from gslfast.tables.messages import warn
from gslfast.tables.options import ReadOptions

_QUOTE, _NEWLINE = b'"\n'
_QUOTED = r'"(?:[^"]|"")*"'
_QUOTES_HINT = 'give quotes=False if " is part of a label, or quotes=True if it is not'
_COMMENT = re.compile(rb"(?m)^# .*")
_RARITY = {"\t": 0.25, ";": 0.15, ",": 0.05, "|": 0}  # a head start for what labels seldom hold
_NUMERIC = re.compile(r"\s*[-+]?[\d.,][\d.,' ]*(e[-+]?\d+)?\s*", re.IGNORECASE)


def read_delimited(path: Path, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    """The file's cells, and the options with what its spelling reveals filled in."""
    data, delimiter = read_text(path, options.encoding), options.separator
    if declared := re.match(rb'"?sep=([ -~\t])"?[,;\t]*(?=\n)', data):  # Excel's convention
        data, delimiter = data[declared.end() :], delimiter or declared[1].decode()
    sample = _sample(data)
    delimiter = delimiter or _guess_delimiter(sample)
    if delimiter == " ":
        data = _without_comments(data, options.quotes is False) if b"# " in data else data
        data = re.sub(rb"(?<![ \t])[ \t]+\n", b"\n", data) if b" \n" in data or b"\t\n" in data else data
    if (
        options.header is None
        and options.quotes is not False
        and _only_first_line_is_quoted(sample, delimiter)
    ):
        options = replace(options, header=True)
    options = replace(options, delimiter=delimiter)
    if options.quotes is False:
        lines = _cut(data, _separators(np.frombuffer(data, np.uint8), delimiter), unquote=False)[0]
    else:
        lines = split(data, delimiter)
    if options.quotes is None and len(lines.numbers) < data.count(b"\n"):
        _check_no_data_is_quoted(data, lines, delimiter)
    return find_table(lines, options), options


def _without_comments(data: bytes, is_text: bool) -> bytes:
    """Lines as `numpy.savetxt` writes them. In a long file, `# said 12` may be the count of a word."""
    others = (line[0].split() for line in islice(re.finditer(rb"(?m)^(?!# )[^\n]+", data), 100))
    labelled = [_form(cells) for cells in others if len(cells) <= 3 and not all(map(_is_numeric, cells))]
    usual = Counter(labelled).most_common(1)[0][0] if len(labelled) > 1 else None
    alike = (line for line in _COMMENT.finditer(data) if _form(line[0].split()) == usual)
    for line in islice(alike, 20):
        context = re.escape(line[0].split()[1])
        if re.search(rb"(?m)^(?!# )[ \t]*\S+[ \t]+" + context + rb"\s", data):
            if not is_text:
                place = line_at(data, line.start())
                warn(f"# in line {place} is read as a label; delete any comment, or give quotes=False")
            return _COMMENT.sub(lambda each: each[0] * (_form(each[0].split()) == usual), data)
    return _COMMENT.sub(b"", data)


def _form(cells: list[bytes]) -> tuple[int, bool]:
    return len(cells), _is_numeric(cells[-1])


def _is_numeric(cell: bytes) -> bool:
    return bool(_NUMERIC.fullmatch(cell[:50].decode(errors="ignore")))


def _check_no_data_is_quoted(data: bytes, lines: Lines, delimiter: str) -> None:
    """Where `"` is a word, two of them would join all that lies between into one label."""
    unjoined, width = data.split(b"\n"), np.bincount(lines.lengths).argmax()
    for number in lines.numbers[np.diff(lines.numbers, append=len(unjoined)) > 1]:
        cells = unjoined[number - 1].split(None if delimiter == " " else delimiter.encode())
        if len(cells) == width and (_is_numeric(cells[-1]) or (width == 2 and b'"' in cells)):
            raise InputError(f"line {number} opens a quote that runs over lines of data; {_QUOTES_HINT}")


def split(data: bytes, delimiter: str) -> Lines:
    """The cells of `data`, which ends in a line feed. A space as `delimiter` means any run of blanks."""
    ends = _separators(np.frombuffer(data, np.uint8), delimiter)
    if _QUOTE not in data:
        return _cut(data, ends)[0]
    # Counting quotes is right unless one is escaped, as by R's write.table, or stray, as in 5" nail.
    for spelling in dict.fromkeys([data, data.replace(b'\\"', b'""')]):
        quotes = np.frombuffer(spelling, np.uint8) == _QUOTE
        inside = np.bitwise_xor.accumulate(quotes.view(np.uint8)).view(bool)  # faster than on booleans
        if not inside[-1]:
            lines, has_stray_quote = _cut(spelling, ends & ~inside)
            if not has_stray_quote:
                return lines
    return _cut(data, _outside_quoted_cells(data, ends, delimiter))[0]


def _separators(raw: np.ndarray, delimiter: str) -> np.ndarray:
    newlines = raw == _NEWLINE
    if delimiter != " ":
        return newlines | (raw == ord(delimiter))
    blanks = (raw == ord(" ")) | (raw == ord("\t"))
    return newlines | (blanks & ~np.roll(blanks | newlines, 1))


def _outside_quoted_cells(data: bytes, ends: np.ndarray, delimiter: str) -> np.ndarray:
    edge, padding = (" \t\n", "") if delimiter == " " else (re.escape(delimiter) + "\n", " *+")
    quoted_cell = f'(?<![^{edge}]){padding}"((?:[^"]|"")*+"{padding}(?=[{edge}]))?'
    for cell in re.finditer(quoted_cell.encode(), data):
        if cell[1] is None:
            raise InputError(
                f"line {line_at(data, cell.start())} opens a quote that does not close at the end of a cell; "
                'the file may be truncated. If " is part of a label, give quotes=False'
            )
        ends[cell.start() : cell.end()] = False
    return ends


def _cut(data: bytes, ends: np.ndarray, unquote: bool = True) -> tuple[Lines, bool]:
    """The cells that end at `ends`, and whether any has a quote without being quoted."""
    offsets = np.zeros(np.count_nonzero(ends) + 1, np.int32)
    offsets[1:] = np.flatnonzero(ends)
    raw = np.frombuffer(data, np.uint8)
    last_cells = np.flatnonzero(raw[offsets[1:]] == _NEWLINE)
    offsets[1:] += 1
    cells = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
    encoded = cells.dictionary_encode()
    texts = pc.utf8_slice_codeunits(encoded.dictionary, 0, -1)
    has_stray_quote = False
    if unquote and _QUOTE in data:
        texts = pc.ascii_trim_whitespace(texts)
        quoted = pc.match_substring_regex(texts, f"^{_QUOTED}$")
        has_stray_quote = (flags(pc.match_substring(texts, '"')) & ~flags(quoted)).any()
        unquoted = pc.replace_substring(pc.utf8_slice_codeunits(texts, 1, -1), '""', '"')
        texts = pc.if_else(quoted, unquoted, texts)
    words, codes = intern(texts)
    lengths = np.diff(last_cells, prepend=-1)
    numbers = np.arange(1, len(lengths) + 1, dtype=np.int32)
    if len(lengths) != data.count(b"\n"):  # some cell holds a line break
        numbers[1:] = np.searchsorted(np.flatnonzero(raw == _NEWLINE), offsets[last_cells[:-1] + 1]) + 1
    return Lines(words, codes[encoded.indices.to_numpy()], lengths, numbers, "line"), has_stray_quote


def _sample(data: bytes) -> list[str]:
    """The first lines that hold anything, a long one cut short."""
    lines = (line[0][:20_000].decode(errors="ignore") for line in re.finditer(rb"(?m)^ *+[^\n]+", data))
    return [line for _, line in zip(range(100), lines, strict=False)]


def _guess_delimiter(sample: list[str]) -> str:
    """The character that splits most lines alike and into most numbers, or else blanks."""
    lines = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*+"', "x", "\n".join(sample)).split("\n")

    def merit(delimiter: str) -> float:
        split_lines = [line.split(delimiter, 50) for line in lines if delimiter in line]
        if 3 * len(split_lines) < len(lines) or len(split_lines) < min(2, len(lines)):
            return 0
        alike = Counter(map(len, split_lines)).most_common(1)[0][1] / len(lines)
        cells = [cell for line in split_lines for cell in line]
        return (
            _RARITY[delimiter]
            + alike
            + sum(bool(_NUMERIC.fullmatch(cell[:50])) for cell in cells) / len(cells)
        )

    merits = {delimiter: merit(delimiter) for delimiter in _RARITY}
    return max(merits, key=merits.__getitem__) if any(merits.values()) else " "


def _only_first_line_is_quoted(sample: list[str], delimiter: str) -> bool:
    """R quotes labels and not counts, which shows a header of numbers for what it is."""
    mark = re.escape(delimiter)
    header = rf'"[^"{mark}]*"({mark}"[^"{mark}]*")+'
    return (
        len(sample) > 1
        and bool(re.fullmatch(header, sample[0]))
        and all(line[-1] != '"' for line in sample[1:])
    )
