"""Turn a file's bytes into UTF-8 text with plain line ends."""

import codecs
from pathlib import Path

from charset_normalizer import from_bytes

from gslfast.common.errors import InputError
from gslfast.tables.messages import parsing, warn
from gslfast.tables.paths import open_unpacked

MAX_TEXT_BYTES = 2_000_000_000  # Arrow's strings have 32-bit offsets
_LEAST_CHUNK_BYTES = 1 << 26
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_EXAMPLES = "as in encoding='cp1250' for Central European or 'cp1251' for Cyrillic letters"
_UTF_16_ADVICE = "UTF-16 without a byte-order mark needs encoding='utf-16-le' or 'utf-16-be'"


def read_text(path: Path, encoding: str | None) -> bytes:
    """Read a file as UTF-8, unpacked if it is compressed, and with every line ended by a line feed."""
    data = _as_utf8(_read_bytes(path), encoding).removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:  # two returns are what Python's csv module leaves on Windows
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")  # DOS's end of file
    if (position := data.find(b"\0")) >= 0:
        raise InputError(
            f"line {line_at(data, position)} holds a NUL byte: the file is truncated, damaged or no text, "
            f"or `encoding` is wrong. {_UTF_16_ADVICE}"
        )
    if not data or data.isspace():
        raise InputError("the file is empty")
    return data if data.endswith(b"\n") else data + b"\n"


def line_at(data: bytes, position: int) -> int:
    """Return the number, from 1, of the line that holds the byte at `position`."""
    return data.count(b"\n", 0, position) + 1


def _read_bytes(path: Path) -> bytes:
    """Read and unpack a file, and refuse it as soon as it is known to pass the limit."""
    too_large = InputError(f"the file is too large: the limit is {MAX_TEXT_BYTES:,} bytes of text")
    file_bytes = path.stat().st_size
    if file_bytes > MAX_TEXT_BYTES:
        raise too_large
    chunks = []
    with parsing("compressed"), open_unpacked(path) as (content, _):
        while chunk := content.read(max(file_bytes, _LEAST_CHUNK_BYTES)):
            chunks.append(chunk)
            if sum(map(len, chunks)) > MAX_TEXT_BYTES:
                raise too_large
    return b"".join(chunks)


def _as_utf8(data: bytes, encoding: str | None) -> bytes:
    """Recode bytes as UTF-8, from `encoding` or else from the first of the usual ones that fits."""
    if encoding:
        try:
            return data.decode(encoding).encode(errors="replace")
        except UnicodeError as error:
            raise InputError(f"the file is truncated, or `encoding` is wrong ({error})") from None
    # No sample is scored as prose, which would take labels such as CD8α for garbled text.
    best = from_bytes(
        data, steps=1, chunk_size=0, threshold=3, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if best is None:
        raise InputError(
            f"the file is truncated, is no text file, or needs `encoding`, {_EXAMPLES}. {_UTF_16_ADVICE}"
        )
    if best.encoding == "cp1252":
        warn(f"the text is read as encoding='cp1252'; if labels look wrong, give another, {_EXAMPLES}")
    return data if best.encoding == "utf_8" else str(best).encode()
