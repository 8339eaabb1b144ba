"""Bounds the XML that openpyxl will parse, since it is slow and takes a workbook at its word."""

import os
import re
import zipfile
from typing import IO

from app.errors import Refusal
from app.settings import MIB, Settings
from app.tables.readers.limits import check_size

MOST_XML_EXPANSION = 100
"""A real sheet packs far less well than this, since each cell has its own address."""
ANY_XML_BYTES = 8 * MIB
MOST_PARTS = 5000
MOST_READINGS = 8
"""A sheet is opened up to four times: for its size, its first rows, and then all of it."""

_WORKBOOK = "xl/workbook.xml"
_SHEET_ENTRY = re.compile(rb"[<:]sheet\s")


def check_archive(file: IO[bytes], file_bytes: int, settings: Settings) -> None:
    with zipfile.ZipFile(file) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    if len(sizes) > MOST_PARTS:
        raise _too_large(f"The workbook has over {MOST_PARTS} sheets and other parts.")
    check_size(sum(sizes.values()), settings)
    if sum(sizes.values()) > max(MOST_XML_EXPANSION * file_bytes, ANY_XML_BYTES):
        raise _too_large(
            f"The workbook unpacks to over {ANY_XML_BYTES} bytes, and to over the limit of "
            f"{MOST_XML_EXPANSION} times its size."
        )
    # Only sheets are streamed. Shared text and styles are held in memory.
    held = sum(n for name, n in sizes.items() if name.endswith(".xml") and "sheets/" not in name)
    if held > settings.max_body_bytes:
        raise _too_large(
            f"Unpacked, the workbook's text and styles are over {settings.max_body_bytes:d} bytes "
            "(LINSERVE_MAX_BODY_BYTES)."
        )
    if _WORKBOOK in sizes:
        with zipfile.ZipFile(file) as archive:
            sheets = len(_SHEET_ENTRY.findall(archive.read(_WORKBOOK)))
        if sheets > len(sizes):
            raise _repeats_parts()


class MeteredFile:
    """Refuses to be read over and over, as it would be if many sheets named the same part."""

    def __init__(self, file: IO[bytes], file_bytes: int) -> None:
        self._file = file
        self._allowance = MOST_READINGS * file_bytes

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._allowance -= len(data)
        if self._allowance < 0:
            raise _repeats_parts()
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True


def _repeats_parts() -> Refusal:
    return _too_large("The workbook lists the same contents as many sheets.")


def _too_large(cause: str) -> Refusal:
    return Refusal(413, "upload_too_large", f"{cause} Save the sheet as CSV.")
