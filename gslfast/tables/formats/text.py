"""From a file's bytes to UTF-8 text with plain line ends."""

import codecs
from pathlib import Path

from charset_normalizer import from_bytes

from gslfast.errors import InputError
from gslfast.tables.messages import parsing, warn
from gslfast.tables.paths import unpacked

MAX_TEXT_BYTES = 2_000_000_000  # Arrow's strings have 32-bit offsets
_SMALL_BYTES = 1 << 26
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def read_text(path: Path, encoding: str | None) -> bytes:
    """The file as UTF-8, unpacked if it is compressed, with every line ended by a line feed."""
    data = _read_bytes(path)
    data = (_recoded(data, encoding) if encoding else _as_utf8(data)).removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:  # two returns are what Python's csv module leaves on Windows
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")  # DOS's end of file
    if (position := data.find(b"\0")) >= 0:
        line = line_at(data, position)
        raise InputError(f"line {line} holds a NUL byte: the file is truncated, damaged or no text")
    if not data or data.isspace():
        raise InputError("the file is empty")
    return data if data.endswith(b"\n") else data + b"\n"


def line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, position) + 1


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file, parsing("compressed"), unpacked(file) as stream:
        is_plain = stream is file and file.seekable()
        data = b"" if is_plain else stream.read(_SMALL_BYTES if file.seekable() else MAX_TEXT_BYTES)
        if is_plain or (file.seekable() and len(data) == _SMALL_BYTES):
            stream.seek(MAX_TEXT_BYTES)  # which unpacks without holding anything
            data = b""
        if stream.read(1):
            raise InputError(f"the file is too large: the limit is {MAX_TEXT_BYTES:,} bytes of text")
        if not data and file.seekable():
            stream.seek(0)
        return data or stream.read()


def _recoded(data: bytes, encoding: str) -> bytes:
    try:
        return data.decode(encoding).encode(errors="replace")
    except UnicodeError as error:
        raise InputError(f"the file is truncated, or `encoding` is wrong ({error})") from None


def _as_utf8(data: bytes) -> bytes:
    # Scored as prose, labels such as CD8α are garbled. Only UTF-16 without a byte-order mark needs a score.
    names, sample = (
        (_WIDE_ENCODINGS, 512) if 5 * data.count(0, 0, 512) > min(len(data), 512) else (_ENCODINGS, 0)
    )
    best = from_bytes(data, 1, sample, threshold=3, cp_isolation=names, preemptive_behaviour=False).best()
    example = "as in encoding='cp1250' for Central European or 'cp1251' for Cyrillic letters"
    if best is None:
        raise InputError(f"the file is truncated, is no text file, or needs `encoding`, {example}")
    if best.encoding == "cp1252":
        warn(f"the text is read as encoding='cp1252'; if labels look wrong, give another, {example}")
    return data if best.encoding == "utf_8" else str(best).encode()
