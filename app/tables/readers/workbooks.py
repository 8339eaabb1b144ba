"""Excel workbooks, read one row at a time."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import openpyxl

from app.errors import Refusal
from app.settings import Settings
from app.tables.names import listed, name_key
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch, batch_rows, check_size, spell
from app.tables.readers.header import (
    SAMPLE_ROWS,
    Header,
    Record,
    find_header,
    is_skipped,
    lines_to_skip,
    no_rows,
    ragged,
)
from app.tables.readers.objects import checked_cells
from app.tables.readers.sheet_notices import sheet_notices
from app.tables.readers.text import unreadable
from models_core.errors import DataError, Notice, quote
from models_core.inputs.numerals import PADDING

EXCEL_ROWS = 1 << 20

# It warns of the styles and extensions that it does not keep.
warnings.filterwarnings("ignore", module="openpyxl")

Row = tuple[int, Sequence[Any]]
"""Its number in the sheet, and its values."""


def workbook_batches(file: IO[bytes], read: ReadOptions, settings: Settings) -> Iterator[Batch]:
    with _faults_translated():
        _check_archive(file, settings)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheet, notices = _choose_sheet(book.worksheets, read)
            for batch in _sheet_batches(sheet, read, settings):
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


def _check_archive(file: IO[bytes], settings: Settings) -> None:
    with zipfile.ZipFile(file) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    check_size(sum(sizes.values()), settings)
    # Only sheets are streamed. Shared text and styles are held in memory.
    held = sum(n for name, n in sizes.items() if name.endswith(".xml") and "sheets/" not in name)
    if held > settings.max_body_bytes:
        raise Refusal(
            413,
            "upload_too_large",
            f"Unpacked, the workbook's text and styles are over {settings.max_body_bytes:d} bytes "
            "(LINSERVE_MAX_BODY_BYTES). Save the sheet as CSV.",
        )


def _choose_sheet(sheets: list[Any], read: ReadOptions) -> tuple[Any, list[Notice]]:
    if read.sheet is None:
        visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
        filled = [sheet for sheet in visible if next(_rows(sheet), None)]
        if not filled:
            raise no_rows()
        tables = [sheet for sheet in filled if _has_table(sheet)] or filled
        message = (
            f"Of the sheets {listed(sheet.title for sheet in tables)}, the first was read. Choose "
            "another with `read.sheet`."
        )
        return tables[0], [Notice(code="other_sheets", message=message)] * (len(tables) > 1)
    by_position = {str(at): sheet for at, sheet in enumerate(sheets)}
    by_name = {name_key(sheet.title): sheet for sheet in sheets}
    choices = by_position if isinstance(read.sheet, int) else by_position | by_name
    if (key := name_key(str(read.sheet))) not in choices:
        raise DataError(
            "unknown_sheet",
            f"The workbook has no sheet {quote(read.sheet)}. Set `read.sheet` to one of "
            f"{listed(sheet.title for sheet in sheets)}.",
        )
    return choices[key], []


def _has_table(sheet: Any) -> bool:
    """As against a cover page or a note."""
    return sum(_record(row).filled > 1 for row in islice(_rows(sheet), SAMPLE_ROWS)) > 1


def _rows(sheet: Any) -> Iterator[Row]:
    """Those that are not blank."""
    # The size that a sheet declares can be wrong, and would cut rows off.
    sheet.reset_dimensions()
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if line > EXCEL_ROWS:
            raise unreadable(f"The sheet has more than the {EXCEL_ROWS} rows that xlsx allows.")
        if not _is_blank(values):
            yield line, values


def _is_blank(values: Sequence[Any]) -> bool:
    if values.count(None) == len(values):
        return True
    return not any(value is not None and str(value).strip(PADDING) for value in values)


def _record(row: Row) -> Record:
    return Record(row[0], [spell(value).strip(PADDING) for value in row[1]])


def _sheet_batches(sheet: Any, read: ReadOptions, settings: Settings) -> Iterator[Batch]:
    skip = lines_to_skip(read)
    rows = (row for row in _rows(sheet) if not is_skipped(row[0], skip))
    sample = list(islice(rows, SAMPLE_ROWS))
    header = find_header([_record(row) for row in sample], read, settings)
    data = _fitted(chain((row for row in sample if row[0] > header.line), rows), header)
    start = 0
    while group := list(islice(data, batch_rows(len(header.names)))):
        yield _batch(group, start, header)
        start += len(group)


def _fitted(rows: Iterator[Row], header: Header) -> Iterator[Row]:
    width = len(header.names)
    for count, (line, values) in enumerate(rows, 1):
        if not _is_blank(values[width:]):
            raise ragged(_record((line, values)), count, header)
        yield line, values[:width]


def _batch(rows: list[Row], start: int, header: Header) -> Batch:
    columns = {
        name: checked_cells([_value(values, at) for _, values in rows], name, start)
        for name, at in header.named.items()
    }
    lines = np.array([line for line, _ in rows])
    return Batch(columns, start, len(rows), lines, notices=header.notices)


def _value(values: Sequence[Any], at: int) -> Any:
    value = values[at] if at < len(values) else None
    # A workbook has one type of number, so a whole one is an integer however it was saved.
    return (
        int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value
    )
