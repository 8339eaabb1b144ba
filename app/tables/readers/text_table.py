"""The form of a CSV file or its kin, as its first lines show it, and its rows fitted to that form.

This does not load Arrow, so the API process can read a small body with it.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.header import SAMPLE_ROWS, Header, find_header, no_rows
from app.tables.readers.limits import LONGEST_ROW, check_filled
from app.tables.readers.records import (
    DELIMITERS,
    RawRow,
    detect_delimiter,
    end_of_quoted_text,
    has_row_names,
    open_quote,
    split_records,
)
from app.tables.readers.text import (
    JSON_START,
    Lines,
    SkippedLines,
    decode,
    encode,
    with_line_feeds,
    wrong_encoding,
)
from models_core.columns.parsing import PADDING, is_number
from models_core.errors import DataError

_EXCEL_HINT = re.compile(r'"?sep=([\t -!#-~])"?[,;]*\n', re.IGNORECASE)
_CONTENT = re.compile(f"[^{PADDING}{DELIMITERS}]")
_NOT_TEXT = re.compile(rb"PAR1\x15|PK\x03\x04|%PDF|BZh91AY")
"""The other formats that can start with valid UTF-8."""
_NAMES_A_NOTE = re.compile(r"(?i)(.*[\W_])?(note|comment|remark|memo)s?")


@dataclass(frozen=True)
class TextTable:
    """The form of a file. Scoring keeps blank rows, so that its answers line up with the file."""

    header: Header
    delimiter: str
    fields: int
    """The fields in a row of data: more than the header's, where rows end in a separator."""
    sample: Sequence[RawRow]
    """The first rows of data."""
    keep_blank_rows: bool

    def fitted(self, records: list[RawRow]) -> tuple[list[RawRow], list[int]]:
        """Gives the rows, each with a cell for every column, and the places of the ragged ones."""
        width = len(self.header.names)
        if self.keep_blank_rows:
            check_filled(len(records) * width, sum(len(record.cells) for record in records))
            blanks = [""] * width
            records = [r if any(r.cells) else r._replace(cells=blanks) for r in records]
        else:
            # In a file of one column, "" is how a missing value is written.
            records = [r for r in records if any(r.cells) or len(r.cells) == width == 1]
        uneven = [at for at, record in enumerate(records) if len(record.cells) != width]
        ragged = [at for at in uneven if not self._fits(records, at)]
        if uneven and not ragged:
            check_filled(len(records) * width, sum(len(record.cells) for record in records))
            for at in uneven:
                line, cells, height = records[at]
                records[at] = RawRow(line, cells[:width] + [""] * (width - len(cells)), height)
        return records, ragged

    def _fits(self, records: Sequence[RawRow], at: int) -> bool:
        """Whether the row only has spare separators, or stops before columns that it leaves empty.

        A row that has lost a field from its middle is short too. It keeps its last separator.
        """
        cells, width = records[at].cells, len(self.header.names)
        if len(cells) > width:
            return not any(cells[width:])
        if len(cells) < self._fewest_fields:
            return False
        neighbours = [*records[max(at - 1, 0) : at], *records[at + 1 : at + 2]]
        return bool(cells[-1]) or any(len(other.cells) == len(cells) for other in neighbours)

    @cached_property
    def _fewest_fields(self) -> int:
        """Excel, and people who type, leave out the separators before empty last columns."""
        fields = len(self.header.names)
        # Between spaces an empty field cannot be written, so any of them may be the missing one.
        while self.delimiter != " " and fields > 1 and self._may_be_left_out(fields - 1):
            fields -= 1
        return fields

    def _may_be_left_out(self, column: int) -> bool:
        reaching = [row.cells for row in self.sample if len(row.cells) > column]
        if not reaching:
            # Only its name can show that this is the column which all the rows lack.
            return _NAMES_A_NOTE.fullmatch(self.header.names[column]) is not None
        filled = [cells for cells in reaching if cells[column]]
        if len(filled) * 2 < len(self.sample):
            return True
        # A word that slid left into a column of numbers would be refused there.
        return len(self.sample) - len(reaching) > 1 and all(
            is_number(cells[column - 1]) and not is_number(cells[column]) for cells in filled
        )


class SmallTable(NamedTuple):
    names: list[str]
    """A column whose name is empty is to be left out."""
    rows: list[list[str]]
    delimiter: str


def small_table(body: bytes, read: ReadOptions, settings: Settings) -> SmallTable | None:
    """Reads a short text table for scoring, to the same cells as `file_batches`.

    Gives None where that has more to say: for another format, a warning or a fault.
    """
    if read.encoding != "utf-8" or _NOT_TEXT.match(body):
        return None
    data = with_line_feeds(body.removeprefix(codecs.BOM_UTF8))
    lines = Lines(1, data if data.endswith(b"\n") else data + b"\n")
    try:
        if JSON_START.match(data.decode()):
            return None
        table, stretches = open_table(iter([lines]), read, settings, keep_blank_rows=True)
        below = next(without_blank_end(stretches, table.delimiter), None)
        if below is None:
            return None
        records, unfinished = split_records(below, table.delimiter, read)
    except (DataError, UnicodeError):
        return None
    records, ragged = table.fitted(records)
    header, rows = table.header, [record.cells for record in records]
    if unfinished or ragged or not rows or header.notices or header.names in rows:
        return None
    if len(header.names) == 1 and records[-1].line != header.data_line + len(rows) - 1:
        return None
    return SmallTable(header.names, rows, table.delimiter)


def open_table(
    stretches: Iterator[Lines], read: ReadOptions, settings: Settings, keep_blank_rows: bool
) -> tuple[TextTable, Iterator[Lines]]:
    """Gives the table's form, and the lines below its header."""
    skipped = SkippedLines(read)
    later = (_blanked(lines, skipped) for lines in stretches)
    first = next((lines for lines in later if _CONTENT.search(lines.text)), None)
    if first is None:
        raise no_rows()
    empty_lines = len(first.data) - len(first.data.lstrip(b"\n"))
    first = _from_line(first, first.first + empty_lines)
    delimiter = read.delimiter
    top = first.data[: first.data.index(b"\n") + 1]
    if hint := _EXCEL_HINT.match(decode(top)):
        delimiter, first = delimiter or hint[1], _from_line(first, first.first + 1)
        top = first.data.partition(b"\n")[0]
    if b"\0" in top.rstrip(b"\0\n"):
        raise wrong_encoding(f"Line {first.first}", read)
    first, sample = _sample(first, later)
    delimiter = delimiter or detect_delimiter(sample, read)
    records, unfinished = split_records(Lines(first.first, encode(sample)), delimiter, read)
    if unfinished and not records:
        raise open_quote(unfinished.first, read)
    records = [record for record in records if any(record.cells)]
    if read.has_header and records and has_row_names(sample, delimiter):
        records[0].cells.insert(0, "")
    header = find_header(records, read, settings)
    fields = min(max(len(records[-1].cells), len(header.names)), 2 * settings.max_columns)
    data = [record for record in records if record.line >= header.data_line]
    table = TextTable(header, delimiter, fields, data, keep_blank_rows)
    return table, chain([_from_line(first, max(header.data_line, first.first))], later)


def without_blank_end(stretches: Iterator[Lines], delimiter: str) -> Iterator[Lines]:
    """Leaves out the bare separators that a spreadsheet writes after the last row."""
    held: list[Lines] = []
    for lines in stretches:
        data, end = lines.data, _end_of_content(lines.data, PADDING + delimiter)
        if end:
            yield from held
            held.clear()
            yield Lines(lines.first, data[:end])
        if end < len(data):
            held.append(Lines(lines.first + data.count(b"\n", 0, end), data[end:]))


def _end_of_content(data: bytes, blanks: str) -> int:
    """Where the last line ends that has more than blanks. It is nearly always the last of all."""
    if decode(data[data.rfind(b"\n", 0, -1) + 1 :]).strip(blanks):
        return len(data)
    content = len(encode(decode(data).rstrip(blanks)))
    return data.index(b"\n", content) + 1 if content else 0


def _sample(first: Lines, later: Iterator[Lines]) -> tuple[Lines, str]:
    """Gives all the lines read so far, and the first rows among them.

    The sample takes in the rest of a quoted text that it would otherwise cut.
    """
    text = first.text
    end = len(text) - len(text.split("\n", SAMPLE_ROWS)[-1])
    while (whole := end_of_quoted_text(text, end)) is None:
        if len(text) > LONGEST_ROW or not (more := next(later, None)):
            return first, text[:end] or "\n"
        first, text = Lines(first.first, first.data + more.data), text + more.text
    return first, text[:whole] or "\n"


def _from_line(lines: Lines, line: int) -> Lines:
    return Lines(line, lines.data.split(b"\n", line - lines.first)[-1])


def _blanked(lines: Lines, skipped: SkippedLines) -> Lines:
    """Skipped lines are emptied, not removed, so that the others keep their numbers."""
    if lines.first > skipped.last:
        return lines
    numbered = enumerate(lines.data.split(b"\n"), lines.first)
    return Lines(lines.first, b"\n".join(b"" if n in skipped else data for n, data in numbered))
