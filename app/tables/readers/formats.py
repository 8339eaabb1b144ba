"""Tells a file's format from its first bytes, and opens it."""

import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import IO

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch
from app.tables.readers.delimited import delimited_batches
from app.tables.readers.header import refuse_header_options
from app.tables.readers.json_files import json_batches
from app.tables.readers.parquet_files import parquet_batches
from app.tables.readers.text import JSON_START, decode, pieces, unreadable

START_BYTES = 1 << 16
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or a workbook with a password",
    b"%PDF": "a PDF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"\xfd7zX": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
    b"BZh91AY": "packed with bzip2",
}


def file_batches(
    file: IO[bytes],
    filename: str,
    read: ReadOptions,
    settings: Settings,
    *,
    keep_blank_rows: bool = False,
    plain_numbers: Collection[str] = (),
) -> Iterator[Batch]:
    """Reads any format. Scoring keeps blank rows, so that its answers line up with the file.

    Between batches, the caller may change `plain_numbers`: the columns of which it needs no text.
    A text table then gives them as doubles where each cell is a blank or a plain number.
    """
    magic = file.read(8)
    file.seek(0)
    for start, other in _OTHER_FORMATS.items():
        if magic.startswith(start):
            raise unreadable(
                f"The file is {other}. Send CSV, TSV, JSON or JSON Lines (plain or with gzip), "
                "Parquet or xlsx."
            )
    if magic.startswith(b"PAR1\x15"):
        refuse_header_options(read, "Parquet")
        return parquet_batches(file, settings)
    if magic.startswith(b"PK\x03\x04"):
        # openpyxl takes a while to load, and most uploads do without it.
        from app.tables.readers.workbooks import workbook_batches

        return workbook_batches(file, read, settings, keep_blank_rows)
    later = pieces(file, read, settings)
    first = next(later, b"")
    data = chain([first], later)
    if _JSON_NAME.search(filename) or JSON_START.match(decode(first[:START_BYTES])):
        return json_batches(data, read, settings)
    return delimited_batches(data, read, settings, keep_blank_rows, plain_numbers)
