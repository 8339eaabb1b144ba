"""What a sheet's values do not show, and openpyxl does not tell when it streams them."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO

from models_core.errors import Notice

_PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 200

_FORMULA = re.compile(rb'<c r="([A-Z]{1,3}(\d{1,7}))"[^<>]{0,80}><f[ >]')
_MERGED_DOWN = re.compile(rb'<mergeCell ref="([A-Z]{1,3}(\d{1,7}):[A-Z]{1,3}(?!\2")\d{1,7})"')
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
"""Libraries that write formulas ask for this, and save a blank or 0 as each one's value."""

_MESSAGES = {
    "merged_cells": "Cells such as {} are merged, so only the first of their rows has the value "
    "and the others were read as blank. Unmerge them, and fill each row.",
    "unsaved_formulas": "Formulas such as that in {} were written by a program that does not "
    "calculate them, so they may have been read as blank or 0. Open the workbook in a "
    "spreadsheet and save it.",
}


def sheet_notices(file: IO[bytes], member: str, first_row: int) -> list[Notice]:
    """About the rows from `first_row` down, since a title may well be merged."""
    patterns = {"merged_cells": _MERGED_DOWN}
    found: dict[str, str] = {}
    with zipfile.ZipFile(file) as archive:
        book = "xl/workbook.xml"
        if book in archive.namelist() and _NEVER_CALCULATED.search(archive.read(book)):
            patterns["unsaved_formulas"] = _FORMULA
        for piece in _pieces(archive, member):
            for code in patterns.keys() - found.keys():
                matches = patterns[code].finditer(piece)
                if match := next((m for m in matches if int(m[2]) >= first_row), None):
                    found[code] = match[1].decode()
    return [
        Notice(code=code, message=_MESSAGES[code].format(found[code])) for code in sorted(found)
    ]


def _pieces(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    with archive.open(member) as source:
        piece = b""
        while more := source.read(_PIECE_BYTES):
            piece = piece[-_OVERLAP_BYTES:] + more
            yield piece
