"""Bytes to lines of text, a bounded piece at a time, even while the file is still arriving."""

import codecs
import gzip
import io
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.limits import LONGEST_ROW, check_size, row_too_long
from models_core.errors import DataError

PIECE_LENGTH = 1 << 22
GZIP_MAGIC = b"\x1f\x8b"
JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{\[])')
POLL_SECONDS = 0.005
MOST_LINES_SHOWN = 200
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
            if text := with_line_feeds(piece.removeprefix(unwanted)):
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


def with_line_feeds(piece: bytes) -> bytes:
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
            first, rest = first + count_lines(piece), b""
        rest += piece[end:]
        if len(rest) > LONGEST_ROW and len(decode(rest)) > LONGEST_ROW:
            raise row_too_long(f"Line {first}")
    if rest:
        yield Lines(first, rest + b"\n")


def count_lines(data: bytes) -> int:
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


class ArrivingFile(io.RawIOBase):
    """Waits at the end of what has been written, until the file `ended` exists."""

    def __init__(self, path: Path, ended: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._ended = ended

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while True:
            # Asked first, or bytes that came between the two steps would be lost.
            has_ended = self._ended.exists()
            if (count := self._file.readinto(buffer)) or has_ended:
                return count or 0
            time.sleep(POLL_SECONDS)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """The end is where the writer has got to."""
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


class SkippedLines:
    """Holds line numbers, counted from 1, whichever form the option has."""

    def __init__(self, read: ReadOptions) -> None:
        given = read.skip_rows or 0
        self._lines = frozenset(given) if isinstance(given, list) else range(1, given + 1)
        self.last = max(given) if isinstance(given, list) else given

    def __contains__(self, line: int) -> bool:
        return line in self._lines

    def covers(self, lines: range) -> bool:
        return all(line in self._lines for line in lines)

    def advice(self, more: Iterable[int]) -> str:
        """Gives the option's whole new value, so that following it undoes no earlier advice."""
        if len(self._lines) > MOST_LINES_SHOWN:
            return f"list {sorted(more)} in `read.skip_rows`, with each line that it skips now"
        return f"set `read.skip_rows` to {sorted({*self._lines, *more})}"
