"""Bytes to text, a bounded piece at a time."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple, cast

import numpy as np

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.limits import LONGEST_ROW, check_size, row_too_long
from models_core.errors import DataError

PIECE_LENGTH = 1 << 22
GZIP_MAGIC = b"\x1f\x8b"
_COUNTED_AT_ONCE = 1 << 18
"""So many flags stay in the cache."""
_KEEP_BYTES = "surrogateescape"


class Lines(NamedTuple):
    """Whole lines, each ending in a line feed. Most are never decoded."""

    first: int
    """The number of the first line, counted from 1."""
    data: bytes

    @property
    def text(self) -> str:
        return decode(self.data)


def decode(data: bytes) -> str:
    """A byte that is not text becomes a lone surrogate, so that a reader can name its row."""
    return data.decode(errors=_KEEP_BYTES)


def encode(text: str) -> bytes:
    return text.encode(errors=_KEEP_BYTES)


def decoded(data: Iterator[bytes]) -> Iterator[str]:
    return codecs.iterdecode(data, "utf-8", _KEEP_BYTES)


def pieces(file: IO[bytes], read: ReadOptions, settings: Settings) -> Iterator[bytes]:
    """Gives the file as UTF-8, with every line end as a line feed. What is invalid stays so."""
    is_packed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    file.seek(0)
    raw = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if is_packed else file
    is_utf8 = codecs.lookup(read.encoding).name == "utf-8"
    # This start is no part of the text: a byte-order mark, or the end of a CR LF that was cut.
    unwanted = codecs.BOM_UTF8
    try:
        for piece in iter(partial(raw.read, PIECE_LENGTH), b"") if is_utf8 else _recoded(raw, read):
            check_size(raw.tell(), settings)
            if text := _with_line_feeds(piece.removeprefix(unwanted)):
                yield text
            unwanted = b"\n" if piece.endswith(b"\r") else b""
    except UnicodeError:
        raise wrong_encoding("The file", read) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise unreadable("The gzip file is damaged or cut short. Pack it again.") from None


def _recoded(raw: IO[bytes], read: ReadOptions) -> Iterator[bytes]:
    with io.TextIOWrapper(raw, read.encoding, errors=_KEEP_BYTES) as text:
        while piece := text.read(PIECE_LENGTH):
            # Put back as they were, stray bytes could add up to valid UTF-8.
            yield piece.encode(errors="surrogatepass")


def _with_line_feeds(piece: bytes) -> bytes:
    if b"\r" not in piece:
        return piece
    text = np.frombuffer(piece, np.uint8)
    following = text.take(np.flatnonzero(text == ord("\r")) + 1, mode="clip")
    if (following == ord("\n")).all():
        # One byte is found several times as fast as two.
        return piece.replace(b"\r", b"")
    return piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def whole_lines(data: Iterator[bytes]) -> Iterator[Lines]:
    first, rest = 1, b""
    for piece in data:
        end = piece.rfind(b"\n") + 1
        if end:
            yield Lines(first, b"".join([rest, memoryview(piece)[:end]]))
            first, rest = first + _count_lines(piece), b""
        rest += piece[end:]
        if len(rest) > LONGEST_ROW and len(decode(rest)) > LONGEST_ROW:
            raise row_too_long(f"Line {first}")
    if rest:
        yield Lines(first, rest + b"\n")


def _count_lines(data: bytes) -> int:
    """NumPy is faster than `bytes.count`, and lets other threads run."""
    text = np.frombuffer(data, np.uint8)
    parts = (text[at : at + _COUNTED_AT_ONCE] for at in range(0, len(text), _COUNTED_AT_ONCE))
    return sum(int(np.count_nonzero(part == ord("\n"))) for part in parts)


def is_valid(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def wrong_encoding(place: str, read: ReadOptions) -> DataError:
    return DataError(
        "wrong_encoding",
        f"{place} is not valid {read.encoding} text. Save the file as UTF-8, or name its encoding "
        'in `read.encoding`: "cp1252" for Western European Windows, or "utf-16" for Excel\'s '
        "Unicode Text.",
    )


def unreadable(detail: str) -> Refusal:
    return Refusal(400, "unreadable_file", detail)
