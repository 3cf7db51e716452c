"""From a file's bytes to UTF-8 text with plain line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from pathlib import Path
from typing import Any

from gslfast.errors import InputError
from gslfast.tables.checks import MAX_TEXT_BYTES
from gslfast.tables.messages import parsing

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(path: Path, encoding: str | None) -> bytes:
    """The file as UTF-8, unpacked if it is compressed, with every line ended by a line feed."""
    data = _read_bytes(path)
    if encoding or not data.isascii() or b"\0" in data:
        data = _decode(data, encoding).removeprefix("\ufeff").encode(errors="replace")
    if b"\r" in data:  # two returns are what Python's csv module leaves on Windows
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")  # DOS's end of file
    if (position := data.find(b"\0")) >= 0:
        raise InputError(
            f"line {line_at(data, position)} holds a NUL byte: this is not text, or it is damaged"
        )
    _check_length(len(data))
    if not data or data.isspace():
        raise InputError("the file is empty")
    return data if data.endswith(b"\n") else data + b"\n"


def line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, position) + 1


def _check_length(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"the file is too large: the limit is {MAX_TEXT_BYTES:,} bytes of text")


def _read_bytes(path: Path) -> bytes:
    _check_length(path.stat().st_size)
    data = path.read_bytes()
    opener = next((opener for magic, opener in _OPENERS.items() if data.startswith(magic)), None)
    if opener is None:
        return data
    unpacked = io.BytesIO()
    with parsing("compressed"), opener(io.BytesIO(data)) as stream:
        while block := stream.read(1 << 24):
            unpacked.write(block)
            _check_length(unpacked.tell())
    return unpacked.getvalue()


def _decode(data: bytes, encoding: str | None) -> str:
    known = encoding or _evident_encoding(data)
    try:
        try:
            return data.decode(known or "utf-8")
        except UnicodeDecodeError as error:
            if known or _is_damaged_utf8(data, error.start):
                raise
            return data.decode("cp1252")
    except UnicodeError as error:
        line = line_at(data, getattr(error, "start", 0))
        raise InputError(
            f"line {line} is not {known or 'UTF-8 or Windows-1252'} text: "
            "the file is truncated, is no text file, or needs `encoding`, as in encoding='cp1251'"
        ) from None


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if 3 * high_bytes.count(0) > len(high_bytes) and 10 * high_bytes.count(0) > 9 * head.count(0):
            return encoding
    return None


def _is_damaged_utf8(data: bytes, fault: int) -> bool:
    """Whether Windows-1252 would garble the labels: UTF-8 comes first, or whole words are not Latin."""
    return not data[:fault].isascii() or re.search(rb"[\x80-\xff]{4}", data[: fault + 100_000]) is not None
