"""Excel workbooks: the limits on their archives, the choice of a sheet, and its table."""

import datetime
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice, pairwise, zip_longest
from typing import IO, Any, cast

import numpy as np

from app.errors import Refusal
from app.settings import MIB, Settings
from app.tables.names import listed, name_key
from app.tables.options import ReadOptions
from app.tables.readers.cells import (
    BATCH_BYTES,
    Batch,
    Cells,
    Fault,
    batch_rows,
    cells_of,
    in_seconds,
)
from app.tables.readers.header import SAMPLE_ROWS, Header, RawRow, find_header, no_rows, ragged
from app.tables.readers.json_rows import checked_cells
from app.tables.readers.limits import check_expansion, check_filled, check_size
from app.tables.readers.sheets import Sheet, SheetRow, UnsavedFormula, Workbook
from app.tables.readers.text import SkippedLines, unreadable
from models_core.columns.parsing import is_number
from models_core.errors import DataError, Notice, quote

MOST_XML_EXPANSION = 100
"""A real sheet packs far less well than this, since each cell has its own address."""
ANY_XML_BYTES = 8 * MIB
MOST_PARTS = 5000
MOST_READINGS = 8
"""A sheet is opened up to three times: for its first rows, its merges, and then all its rows."""

UNSAVED = Fault(
    "unsaved_formulas",
    "which is a formula that was saved with no value. Open the workbook in a spreadsheet, and "
    "save it.",
)

_WORKBOOK = "xl/workbook.xml"
_SHEET_ENTRY = re.compile(rb"[<:]sheet\s")


# It warns of the styles and extensions that it does not keep.
warnings.filterwarnings("ignore", module="openpyxl")


def workbook_batches(
    file: IO[bytes], read: ReadOptions, settings: Settings, keep_blank_rows: bool
) -> Iterator[Batch]:
    with _faults_translated():
        file_bytes = file.seek(0, os.SEEK_END)
        _check_archive(file, file_bytes, settings)
        book = Workbook(cast(IO[bytes], _MeteredFile(file, file_bytes)), file_bytes, settings)
        sheet, notices = _choose_sheet(book, read)
        text_bytes = 0
        for batch in _sheet_batches(book.rows(sheet), read, settings, keep_blank_rows):
            # A merge, like a shared text, fills many cells from one.
            text_bytes += sum(each.values.nbytes for each in batch.columns.values() if each.is_text)
            check_expansion(text_bytes, file_bytes)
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


def _choose_sheet(book: Workbook, read: ReadOptions) -> tuple[Sheet, list[Notice]]:
    if read.sheet is not None:
        return _named_sheet(book.sheets, read.sheet), []
    visible = [sheet for sheet in book.sheets if sheet.is_visible]
    if len(visible) == 1:
        return visible[0], []
    tables = [sheet for sheet in visible if _has_table(book.first_rows(sheet))]
    tables = tables or [sheet for sheet in visible if next(book.first_rows(sheet), None)]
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


def _has_table(rows: Iterator[SheetRow]) -> bool:
    """Whether two rows have several cells, which a cover page or a note has not."""
    wide = (row for row in islice(rows, SAMPLE_ROWS) if row.record().filled > 1)
    return len(list(islice(wide, 2))) == 2


def _sheet_batches(
    rows: Iterator[SheetRow], read: ReadOptions, settings: Settings, keep_blank_rows: bool
) -> Iterator[Batch]:
    skipped = SkippedLines(read)
    rows = (row for row in rows if row.line not in skipped)
    sample = list(islice(rows, SAMPLE_ROWS))
    records = _padded([row.record() for row in sample])
    if read.has_header:
        records = _with_merged_header(records, [row.merges for row in sample])
    header = find_header(records, read, settings)
    width = len(header.names)
    data: Iterator[SheetRow] = chain((row for row in sample if row.line >= header.data_line), rows)
    if keep_blank_rows:
        data = _with_blank_rows(data, header, skipped)
    group: list[SheetRow] = []
    start = size = given = 0
    most_rows = batch_rows(width)
    for row in data:
        if len(row.values) > width:
            if _is_wider(row, width):
                faulty = chain([row], (later for later in data if _is_wider(later, width)))
                raise ragged(map(SheetRow.record, faulty), start + len(group) + 1, header, read)
            given += len(row.values) - width
            row = row._replace(values=row.values[:width])
        group.append(_filled_across(row, width) if row.merges else row)
        size += row.size
        given += len(row.values)
        check_filled((start + len(group)) * width, given)
        if len(group) >= most_rows or size >= BATCH_BYTES:
            yield _batch(group, start, header)
            group, start, size = [], start + len(group), 0
    if group:
        yield _batch(group, start, header)


def _is_wider(row: SheetRow, width: int) -> bool:
    return row.values[width:].count(None) < len(row.values) - width


def _filled_across(row: SheetRow, width: int) -> SheetRow:
    """A merged value stands for each of its columns, unless it is alone, as a note is."""
    if len(row.values) - row.values.count(None) == 1:
        return row
    values = [*row.values, *[None] * (width - len(row.values))]
    for columns in row.merges:
        for at in range(columns.start + 1, min(columns.stop, width)):
            values[at] = values[columns.start]
    return row._replace(values=values)


def _with_merged_header(sample: list[RawRow], merges: list[Sequence[range]]) -> list[RawRow]:
    """Names each column under a merged heading: by the row below, or as `size`, `size_2`, ..."""
    for at, (row, below) in enumerate(pairwise(sample)):
        width = len(row.cells)
        headings = {n: row.cells[m.start] for m in merges[at] for n in m if n < width}
        if not headings:
            if row.filled * 2 > width:
                break
            continue
        if _has_subheadings(row, below, headings, sample[at + 2 :]):
            names = [lower or upper for upper, lower in zip(row.cells, below.cells, strict=True)]
            counts = Counter(names)
            unclear = {headings[n] for n in headings if counts[names[n]] > 1 or is_number(names[n])}
            for n, heading in headings.items():
                names[n] = f"{heading}.{names[n]}" if heading in unclear else names[n]
            return [*sample[:at], RawRow(below.line, names), *sample[at + 2 :]]
        is_title = row.filled == 1 or (
            below.filled == width and _heads_numbers(below, sample[at + 2 :])
        )
        if not is_title:
            names = list(row.cells)
            for columns in merges[at]:
                for count, n in enumerate(range(columns.start + 1, min(columns.stop, width)), 2):
                    names[n] = f"{headings[n]}_{count}"
            return [*sample[:at], RawRow(row.line, names), *sample[at + 1 :]]
    return sample


def _has_subheadings(
    row: RawRow, below: RawRow, headings: dict[int, str], data: list[RawRow]
) -> bool:
    """Whether the row below names the merged columns, and gives no other column a second name."""
    others = [(row.cells[n], cell) for n, cell in enumerate(below.cells) if n not in headings]
    names = [below.cells[n] for n in headings]
    if not (data and all(names)) or any(
        upper and lower not in ("", upper) for upper, lower in others
    ):
        return False
    if any(map(is_number, names)):
        return any(lower and not is_number(lower) for _, lower in others)
    return not any(other.cells[n] == below.cells[n] for other in data for n in headings)


def _heads_numbers(row: RawRow, data: list[RawRow]) -> bool:
    return not any(map(is_number, row.cells)) and any(map(is_number, data[0].cells if data else ()))


def _padded(records: list[RawRow]) -> list[RawRow]:
    """A sheet leaves out the blanks at the end of a row, where a text table writes them."""
    width = max((record.span for record in records), default=0)
    return [RawRow(record.line, (record.cells + [""] * width)[:width]) for record in records]


def _with_blank_rows(
    rows: Iterator[SheetRow], header: Header, skipped: SkippedLines
) -> Iterator[SheetRow]:
    line = header.data_line
    for row in rows:
        yield from (SheetRow(blank, ()) for blank in range(line, row.line) if blank not in skipped)
        yield row
        line = row.line + 1


def _batch(rows: list[SheetRow], start: int, header: Header) -> Batch:
    fields = list(zip_longest(*(row.values for row in rows)))
    blank = cells_of([None] * len(rows))
    columns = {
        name: _cells(fields[at], name, start)
        if at < len(fields) and fields[at].count(None) < len(rows)
        else blank
        for name, at in header.named.items()
    }
    lines = np.array([row.line for row in rows])
    return Batch(columns, start, len(rows), lines, notices=header.notices)


def _cells(values: Sequence[Any], name: str, start: int) -> Cells:
    if datetime.timedelta in map(type, values):
        return replace(_cells(list(map(in_seconds, values)), name, start), is_duration=True)
    cells = checked_cells(values, name, start)
    if cells.typed_numbers is None:
        return cells
    unsaved = [at for at, value in enumerate(values) if type(value) is UnsavedFormula]
    return replace(cells, nested=unsaved, fault=UNSAVED)


def _check_archive(file: IO[bytes], file_bytes: int, settings: Settings) -> None:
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


class _MeteredFile:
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
