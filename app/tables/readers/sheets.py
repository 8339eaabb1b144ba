"""The cells of an xlsx sheet, read from its XML a piece at a time (ECMA-376, part 1, 18.3).

openpyxl reads the workbook's names, styles and shared text. Its reader of sheets builds objects for
each cell, and hides which are formulas or merged. Here each different cell's XML is parsed once.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import TreeBuilder
from xml.parsers import expat

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

from app.errors import Refusal
from app.settings import Settings
from app.tables.readers.cells import spell
from app.tables.readers.header import RawRow
from app.tables.readers.limits import LONGEST_ROW, check_expansion, check_size, row_too_long
from app.tables.readers.text import unreadable
from models_core.columns.parsing import PADDING
from models_core.table import LARGEST_EXACT_INTEGER

EXCEL_ROWS = 1 << 20
MOST_MERGES = 1 << 21
PIECE_BYTES = 1 << 20
MOST_REMEMBERED = 1 << 16
SHORT_BYTES = 200
"""A cell this short is worth remembering, and a shared text this short cannot swell a table."""

_LETTERS = [get_column_letter(number).encode() for number in range(1, 1025)]
_DATA_START = re.compile(rb"<(\w+:|)sheetData\s*(/?)>")
_ROW_NUMBER = re.compile(rb"""[^>]*?\sr\s*=\s*["'](\d+)""")
_CELL_START = re.compile(rb'<c(?: r="([A-Z]{1,3})\d+")?(?=[\s/>])')
_COLUMN = re.compile(rb"""[^>]*?\sr\s*=\s*["']([A-Z]{1,3})""")
_USUAL_CELL = re.compile(
    r'(?: s="(\d+)")?(?: t="(\w+)")?>'
    r"(?:(?:<f[^<>]*(?:/>|>([^<&]*)</f>)()|)<v>([^<&\r]*)</v>|<is><t>([^<&\r]*)</t></is>)</c>"
)
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})["']""")
_CALCULATED = re.compile(rb"f><(?:\w+:)?v>(?!0?<)")
_CODE_FORMAT = re.compile("0{4,}")


class UnsavedFormula(str):
    """The text of a formula that was saved with no value."""


class Sheet(NamedTuple):
    title: str
    member: str
    """Its name in the archive."""
    is_visible: bool


class SheetRow(NamedTuple):
    line: int
    values: Sequence[Any]
    """None for a blank. Cells merged down have their value in each row."""
    size: int = 0
    """About how many bytes it holds."""
    merges: Sequence[range] = ()
    """The columns that are merged across. Only the first of each has the value."""

    def record(self) -> RawRow:
        return RawRow(self.line, list(map(spell, self.values)))


class _Merge(NamedTuple):
    """Counted from 1, with both ends included."""

    top: int
    bottom: int
    left: int
    right: int


class Workbook:
    """Reads the sheets of one workbook, within limits that they share."""

    def __init__(self, file: IO[bytes], file_bytes: int, settings: Settings) -> None:
        self._file_bytes, self._settings = file_bytes, settings
        self._cells = 0
        # `load_workbook` would also parse each sheet, to find its size.
        reader: Any = ExcelReader(file, read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        apply_stylesheet(reader.archive, reader.wb)
        self._reader = reader
        self._has_long_text = max(map(len, reader.shared_strings), default=0) > SHORT_BYTES
        self.sheets = [
            Sheet(sheet.name, part.target, sheet.state == "visible")
            for sheet, part in reader.parser.find_sheets()
            if part.target in reader.archive.NameToInfo and "chartsheet" not in part.Type
        ]

    def rows(self, sheet: Sheet) -> Iterator[SheetRow]:
        """Gives the rows that are not blank."""
        merges, is_calculated = self._survey(sheet)
        return _with_merges(self.first_rows(sheet, is_calculated), merges)

    def first_rows(self, sheet: Sheet, is_calculated: bool = True) -> Iterator[SheetRow]:
        """`rows` with no merges, which spares a pass over the sheet."""
        value_of = _CellValues(self._reader, is_calculated).__getitem__
        line = text_length = 0
        for xml in _row_elements(self._pieces(sheet)):
            numbered = _ROW_NUMBER.match(xml)
            line = int(numbered[1]) if numbered else line + 1
            if line > EXCEL_ROWS:
                raise unreadable(f"The sheet has more than the {EXCEL_ROWS} rows that xlsx allows.")
            parts = _CELL_START.split(xml.rpartition(b"</row")[0])
            letters, cells = parts[1::2], parts[2::2]
            values = filled = list(map(value_of, cells))
            if letters != _LETTERS[: len(letters)]:
                values = _placed(letters, cells, filled)
            self._count_cells(len(values))
            if filled.count(None) == len(filled):
                continue
            size = len(xml)
            if self._has_long_text:
                # A text is stored once, however many cells hold it.
                size = sum(len(value) for value in filled if type(value) is str)
                text_length += size
                check_size(text_length, self._settings)
                check_expansion(text_length, self._file_bytes)
            yield SheetRow(line, values, size)

    def _survey(self, sheet: Sheet) -> tuple[list[_Merge], bool]:
        """Gives the merges, which come after the rows, and whether formulas were calculated.

        A library that writes formulas asks for them to be calculated on load, and may save 0.
        """
        calculation = self._reader.wb.calculation
        is_calculated = not (calculation and calculation.fullCalcOnLoad)
        merges, text = set(), b""
        for piece in self._pieces(sheet):
            text = text[-SHORT_BYTES:] + piece
            is_calculated = is_calculated or (b"f><" in text and bool(_CALCULATED.search(text)))
            for cells in _MERGE.findall(text) if b"mergeCell" in text else ():
                left, top, right, bottom = (n or 0 for n in range_boundaries(cells.decode()))
                merges.add(_Merge(top, bottom, left, right))
                self._count_cells(abs((bottom - top + 1) * right))
            if len(merges) > MOST_MERGES:
                raise unreadable(f"The sheet has over {MOST_MERGES} merges. Save it as CSV.")
        return sorted(merges), is_calculated

    def _pieces(self, sheet: Sheet) -> Iterator[bytes]:
        with self._reader.archive.open(sheet.member) as source:
            while piece := source.read(PIECE_BYTES):
                yield piece

    def _count_cells(self, cells: int) -> None:
        """Each row is filled with blanks up to its last cell, however far right that is."""
        self._cells += cells
        if self._cells > self._settings.max_sheet_cells:
            raise Refusal(
                413,
                "upload_too_large",
                f"The workbook has over {self._settings.max_sheet_cells} cells, counting the blank "
                "ones to the left of each row's last (LINSERVE_MAX_SHEET_CELLS). Delete the rows "
                "and columns that are not used, or save the sheet as CSV.",
            )


def _row_elements(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Gives what follows each `<row`, with no prefix on its tags."""
    text = b""
    while not (start := _DATA_START.search(text)):
        if not (piece := next(pieces, b"")):
            raise ValueError("The sheet has no data")
        text = text[-SHORT_BYTES:] + piece
    prefix, text = start[1], text[start.end() :]
    has_ended = bool(start[2])
    while not has_ended:
        text, end, _ = text.partition(b"</%ssheetData" % prefix)
        has_ended = bool(end)
        cut = len(text) if has_ended else max(text.rfind(b"<%srow" % prefix), 0)
        rows, text = text[:cut], text[cut:]
        if prefix:
            rows = rows.replace(b"<" + prefix, b"<").replace(b"</" + prefix, b"</")
        yield from rows.split(b"<row")[1:]
        if len(text) > 2 * LONGEST_ROW:
            raise row_too_long("A row of the sheet")
        text += (piece := next(pieces, b""))
        if not (piece or has_ended):
            raise ValueError("The sheet is cut short")


def _placed(letters: list[bytes | None], cells: list[bytes], values: list[Any]) -> list[Any]:
    """Puts each value in its column. A cell with no address follows the one before it."""
    row: list[Any] = []
    at = -1
    for letter, cell, value in zip(letters, cells, values, strict=True):
        if letter is None and (address := _COLUMN.match(cell)):
            letter = address[1]
        at = column_index_from_string(letter.decode()) - 1 if letter else at + 1
        row += [None] * (at + 1 - len(row))
        row[at] = value
    return row


def _with_merges(rows: Iterator[SheetRow], merges: list[_Merge]) -> Iterator[SheetRow]:
    waiting = deque(merges)
    open_merges: list[tuple[_Merge, Any]] = []
    for row in rows:
        while waiting and waiting[0].top <= row.line:
            merge = waiting.popleft()
            if merge.top == row.line and merge.left <= len(row.values):
                open_merges.append((merge, row.values[merge.left - 1]))
        if open_merges:
            open_merges = [each for each in open_merges if each[0].bottom >= row.line]
            values, across = list(row.values), []
            for merge, value in open_merges:
                values += [None] * (merge.left - len(values))
                values[merge.left - 1] = value
                if merge.right > merge.left and value is not None:
                    across.append(range(merge.left - 1, merge.right))
            size = row.size + sum(len(value) for _, value in open_merges if type(value) is str)
            row = SheetRow(row.line, values, size, across)
        yield row


class _CellValues(dict[bytes, Any]):
    """Each cell's value, as the other formats would give it, by its XML after the address."""

    def __init__(self, reader: Any, is_calculated: bool) -> None:
        self._book, self._shared = reader.wb, reader.shared_strings
        self._is_calculated = is_calculated
        formats = dict(zip(count(BUILTIN_FORMATS_MAX_SIZE), self._book._number_formats))
        self._code_lengths = {
            at: len(formats[style.numFmtId])
            for at, style in enumerate(self._book._cell_styles)
            if _CODE_FORMAT.fullmatch(formats.get(style.numFmtId, ""))
        }
        """For the styles that show a number with leading zeros, as for postcodes."""

    def __missing__(self, xml: bytes) -> Any:
        if usual := _USUAL_CELL.fullmatch(xml.decode()):
            style, kind, formula, has_formula, text, inline = usual.groups()
            formula = None if has_formula is None else formula or ""
            value = self._value(style, kind, formula, inline or text)
        else:
            value = self._value(*_parse_cell(xml))
        if len(xml) <= SHORT_BYTES:
            if len(self) >= MOST_REMEMBERED:
                self.clear()
            self[xml] = value
        return value

    def _value(
        self, style: str | None, kind: str | None, formula: str | None, text: str | None
    ) -> Any:
        if formula is not None and (
            (not text and kind != "str") or (not self._is_calculated and text in ("0", "", None))
        ):
            return UnsavedFormula(f"={formula}")
        if not text:
            return None
        if kind in (None, "n"):
            return self._number(text, int(style or 0))
        if kind == "b":
            return bool(int(text))
        if kind == "d":
            return from_ISO8601(text)
        text = self._shared[int(text)] if kind == "s" else text
        return (_unescaped(text) if "_x" in text else text).strip(PADDING) or None

    def _number(self, text: str, style: int) -> Any:
        number: float = int(text) if text.lstrip("-").isdigit() else float(text)
        if style in self._book._date_formats:
            with suppress(OverflowError, ValueError):
                is_duration = style in self._book._timedelta_formats
                return from_excel(number, self._book.epoch, timedelta=is_duration)
            return "#VALUE!"
        number = _whole(number)
        if style in self._code_lengths and type(number) is int and number >= 0:
            return str(number).zfill(self._code_lengths[style])
        return number


def _whole(number: float) -> float:
    """A workbook has one type of number, so a whole one is an integer however it was saved."""
    is_whole = type(number) is float and number.is_integer()
    return int(number) if is_whole and abs(number) < LARGEST_EXACT_INTEGER else number


def _parse_cell(xml: bytes) -> tuple[str | None, str | None, str | None, str | None]:
    """Gives a cell's style, type, formula and text. Its prefixes were declared elsewhere."""
    tree, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    parser.CharacterDataHandler = tree.data
    parser.Parse(b"<row><c%s</row>" % xml, True)
    cell = tree.close()[0]
    runs = [run.text or "" for path in ("is/t", "is/r/t") for run in cell.iterfind(path)]
    return cell.get("s"), cell.get("t"), cell.findtext("f"), "".join(runs) or cell.findtext("v")


def _unescaped(text: str) -> str:
    """Decodes escapes such as _x000D_, which count in UTF-16. Line ends become line feeds."""
    units = unescape(text).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "surrogatepass").replace("\r\n", "\n").replace("\r", "\n")
