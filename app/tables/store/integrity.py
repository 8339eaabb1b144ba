"""Finds damage to a stored dataset. Parquet checksums each page, and a `Seal` covers the rest."""

import os
import zlib
from pathlib import Path
from typing import IO

from app.tables.profile import Seal
from models_core.errors import DataError

_MAGIC = b"PAR1"
_LENGTH_AND_MAGIC_BYTES = 8
"""A Parquet file ends with its metadata, that metadata's length, and the magic bytes."""

LEAST_SEALED_BYTES = 1 << 20
"""A small file is sealed whole, since much of it is page headers, which have no checksums."""


def seal_of(path: Path) -> Seal:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        file.seek(file_bytes - _LENGTH_AND_MAGIC_BYTES)
        footer_bytes = int.from_bytes(file.read(4), "little") + _LENGTH_AND_MAGIC_BYTES
        tail_bytes = min(max(footer_bytes, LEAST_SEALED_BYTES), file_bytes)
        file.seek(file_bytes - tail_bytes)
        crc32 = zlib.crc32(file.read())
    return Seal(file_bytes=file_bytes, tail_bytes=tail_bytes, tail_crc32=crc32)


def checked_tail(file: IO[bytes], seal: Seal) -> bytes:
    """Gives the file's end, once its size and both its ends are as they were written."""
    if file.seek(0, os.SEEK_END) != seal.file_bytes:
        raise damaged("it no longer has the size that it was written with")
    file.seek(0)
    start = file.read(len(_MAGIC))
    file.seek(seal.file_bytes - seal.tail_bytes)
    tail = file.read(seal.tail_bytes)
    if start != _MAGIC or zlib.crc32(tail) != seal.tail_crc32:
        raise damaged("it fails its checksum")
    return tail


def damaged(sign: str) -> DataError:
    return DataError(
        "dataset_damaged",
        f"The dataset's stored file is damaged: {sign}. Upload the data again, or restore the "
        "file from a backup.",
    )
