"""Excel workbooks, read one row at a time and within limits."""

import datetime
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import IO, Any, NamedTuple, cast

import numpy as np
import openpyxl
from openpyxl.utils.escape import unescape

from app.errors import Refusal
from app.settings import MIB, Settings
from app.tables.names import listed, name_key
from app.tables.options import ReadOptions
from app.tables.readers.cells import BATCH_BYTES, Batch, batch_rows, cells_of, spell
from app.tables.readers.header import SAMPLE_ROWS, Header, find_header, no_rows, ragged
from app.tables.readers.json_rows import checked_cells
from app.tables.readers.limits import check_expansion, check_filled, check_size
from app.tables.readers.records import Record
from app.tables.readers.text import SkippedLines, unreadable
from models_core.columns.parsing import PADDING
from models_core.errors import DataError, Notice, quote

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


EXCEL_ROWS = 1 << 20

# It warns of the styles and extensions that it does not keep.
warnings.filterwarnings("ignore", module="openpyxl")

Sheet = Any
"""A read-only worksheet of openpyxl, which has no public type."""


class _Row(NamedTuple):
    line: int
    values: Sequence[Any]
    text_length: int = 0

    def record(self) -> Record:
        return Record(self.line, [spell(_value(value)).strip(PADDING) for value in self.values])


def workbook_batches(
    file: IO[bytes], read: ReadOptions, settings: Settings, keep_blank_rows: bool
) -> Iterator[Batch]:
    with _faults_translated():
        file_bytes = file.seek(0, os.SEEK_END)
        check_archive(file, file_bytes, settings)
        metered = cast(IO[bytes], MeteredFile(file, file_bytes))
        book = openpyxl.load_workbook(metered, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            reader = _SheetReader(file_bytes, settings)
            sheet, notices = _choose_sheet(book.worksheets, reader, read)
            for batch in _sheet_batches(reader.rows(sheet), read, settings, keep_blank_rows):
                if not batch.start and batch.lines is not None:
                    # openpyxl has no public name for the member that holds a sheet.
                    notices += sheet_notices(file, sheet._worksheet_path, int(batch.lines[0]))
                yield replace(batch, notices=notices + batch.notices)


@contextmanager
def _faults_translated() -> Iterator[None]:
    try:
        yield
    except (DataError, Refusal, MemoryError):
        raise
    except Exception:
        # A damaged workbook can raise nearly anything from openpyxl's parsers.
        raise unreadable(
            "The file is a ZIP archive, but not a readable xlsx workbook. Save it again as xlsx or "
            "CSV, or unpack the archive."
        ) from None


class _SheetReader:
    """Reads the sheets of one workbook, within limits that they share."""

    def __init__(self, file_bytes: int, settings: Settings) -> None:
        self._file_bytes, self._settings = file_bytes, settings
        self._cells = 0

    def rows(self, sheet: Sheet) -> Iterator[_Row]:
        """Gives the rows that are not blank."""
        # The size that a sheet declares can be wrong, and would cut rows off.
        sheet.reset_dimensions()
        text_length = 0
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if line > EXCEL_ROWS:
                raise unreadable(f"The sheet has more than the {EXCEL_ROWS} rows that xlsx allows.")
            self._count_cells(len(values))
            if not _is_blank(values):
                row = _Row(line, values, sum(len(value) for value in values if type(value) is str))
                # A text is stored once, however many cells hold it.
                text_length += row.text_length
                check_size(text_length, self._settings)
                check_expansion(text_length, self._file_bytes)
                yield row

    def _count_cells(self, cells: int) -> None:
        """openpyxl fills each row with blanks up to its last cell, however far right that is."""
        self._cells += cells
        if self._cells > self._settings.max_sheet_cells:
            raise Refusal(
                413,
                "upload_too_large",
                f"The workbook has over {self._settings.max_sheet_cells} cells, counting the blank "
                "ones to the left of each row's last (LINSERVE_MAX_SHEET_CELLS). Delete the rows "
                "and columns that are not used, or save the sheet as CSV.",
            )


def _choose_sheet(
    sheets: list[Sheet], reader: _SheetReader, read: ReadOptions
) -> tuple[Sheet, list[Notice]]:
    if read.sheet is not None:
        return _named_sheet(sheets, read.sheet), []
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if len(visible) == 1:
        return visible[0], []
    tables = [sheet for sheet in visible if _has_table(reader.rows(sheet))]
    tables = tables or [sheet for sheet in visible if next(reader.rows(sheet), None)]
    if not tables:
        raise no_rows()
    if len(tables) == 1:
        return tables[0], []
    message = (
        f"Of the sheets {listed(sheet.title for sheet in tables)}, the first was read. Choose "
        "another with `read.sheet`."
    )
    return tables[0], [Notice(code="other_sheets", message=message)]


def _named_sheet(sheets: list[Sheet], wanted: str | int) -> Sheet:
    by_position = {str(at): sheet for at, sheet in enumerate(sheets)}
    by_name = {name_key(sheet.title): sheet for sheet in sheets}
    choices = by_position if isinstance(wanted, int) else by_position | by_name
    if (key := name_key(str(wanted))) not in choices:
        raise DataError(
            "unknown_sheet",
            f"The workbook has no sheet {quote(wanted)}. Set `read.sheet` to one of "
            f"{listed(sheet.title for sheet in sheets)}.",
        )
    return choices[key]


def _has_table(rows: Iterator[_Row]) -> bool:
    """Whether two rows have several cells, which a cover page or a note has not."""
    wide = (row for row in islice(rows, SAMPLE_ROWS) if row.record().filled > 1)
    return len(list(islice(wide, 2))) == 2


def _is_blank(values: Sequence[Any]) -> bool:
    if values.count(None) == len(values):
        return True
    return not any(value is not None and str(value).strip(PADDING) for value in values)


def _sheet_batches(
    rows: Iterator[_Row], read: ReadOptions, settings: Settings, keep_blank_rows: bool
) -> Iterator[Batch]:
    skipped = SkippedLines(read)
    rows = (row for row in rows if row.line not in skipped)
    sample = list(islice(rows, SAMPLE_ROWS))
    header = find_header(_padded([row.record() for row in sample]), read, settings)
    width = len(header.names)
    data: Iterator[_Row] = chain((row for row in sample if row.line >= header.data_line), rows)
    if keep_blank_rows:
        data = _with_blank_rows(data, header, skipped)
    group: list[_Row] = []
    start = text_length = given = 0
    for row in data:
        if not _is_blank(row.values[width:]):
            raise ragged([row.record()], start + len(group) + 1, header, read)
        group.append(_Row(row.line, row.values[:width]))
        text_length += row.text_length
        given += len(row.values)
        check_filled((start + len(group)) * width, given)
        if len(group) >= batch_rows(width) or text_length >= BATCH_BYTES:
            yield _batch(group, start, header)
            group, start, text_length = [], start + len(group), 0
    if group:
        yield _batch(group, start, header)


def _padded(records: list[Record]) -> list[Record]:
    """A sheet leaves out the blanks at the end of a row, where a text table writes them."""
    width = max((record.span for record in records), default=0)
    return [Record(record.line, (record.cells + [""] * width)[:width]) for record in records]


def _with_blank_rows(rows: Iterator[_Row], header: Header, skipped: SkippedLines) -> Iterator[_Row]:
    line = header.data_line
    for row in rows:
        yield from (_Row(blank, ()) for blank in range(line, row.line) if blank not in skipped)
        yield row
        line = row.line + 1


def _batch(rows: list[_Row], start: int, header: Header) -> Batch:
    fields = list(zip_longest(*(row.values for row in rows)))
    blank = cells_of([None] * len(rows))
    columns = {
        name: checked_cells(list(map(_value, fields[at])), name, start)
        if at < len(fields) and fields[at].count(None) < len(rows)
        else blank
        for name, at in header.named.items()
    }
    lines = np.array([row.line for row in rows])
    return Batch(columns, start, len(rows), lines, notices=header.notices)


def _value(value: Any) -> Any:
    """Gives a cell's value as the other formats would."""
    if type(value) is str:
        return _decoded(value) if "_x" in value else value
    if type(value) is datetime.timedelta:
        value = value.total_seconds()
    # A workbook has one type of number, so a whole one is an integer however it was saved.
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def _decoded(text: str) -> str:
    """Decodes escapes such as _x000D_, which count in UTF-16. Line ends become line feeds."""
    units = unescape(text).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "surrogatepass").replace("\r\n", "\n").replace("\r", "\n")
