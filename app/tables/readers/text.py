"""Bytes to text, a bounded piece at a time."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.limits import LONGEST_ROW, check_size, row_too_long
from models_core.errors import DataError

PIECE_LENGTH = 1 << 22
GZIP_MAGIC = b"\x1f\x8b"


class Lines(NamedTuple):
    """Whole lines, each ending in a line feed."""

    first: int
    """The number of the first line, counted from 1."""
    text: str


def pieces(file: IO[bytes], read: ReadOptions, settings: Settings) -> Iterator[str]:
    """Decodes the file, with every line end as a line feed.

    A byte that is not text becomes a lone surrogate, so that a reader can name its row.
    """
    is_packed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    file.seek(0)
    raw = gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file
    with io.TextIOWrapper(raw, read.encoding, errors="surrogateescape") as text:
        try:
            piece = text.read(PIECE_LENGTH).removeprefix("\ufeff")
            while piece:
                check_size(raw.tell(), settings)
                yield piece
                piece = text.read(PIECE_LENGTH)
        except UnicodeError:
            raise wrong_encoding("The file", read) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise unreadable("The gzip file is damaged or cut short. Pack it again.") from None


def whole_lines(text: Iterator[str]) -> Iterator[Lines]:
    first, rest = 1, ""
    for piece in text:
        end = piece.rfind("\n") + 1
        if end:
            yield Lines(first, rest + piece[:end])
            first, rest = first + piece.count("\n"), ""
        rest += piece[end:]
        if len(rest) > LONGEST_ROW:
            raise row_too_long(f"Line {first}")
    if rest:
        yield Lines(first, rest + "\n")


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
