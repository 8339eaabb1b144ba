"""The form of a CSV file or its kin, as its first lines show it, and its records in that form.

This does not load Arrow, so the API process can read a small body with it.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.header import SAMPLE_ROWS, Header, RawRow, find_header, no_rows
from app.tables.readers.limits import LONGEST_ROW, check_filled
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

# The module's own limit of 131,072 characters would refuse a long text.
csv.field_size_limit(LONGEST_ROW)

# On a tie the first wins, since commas also occur inside numbers and names.
DELIMITERS = "\t;|,"

_EXCEL_HINT = re.compile(r'"?sep=([\t -!#-~])"?[,;]*\n', re.IGNORECASE)
_CONTENT = re.compile(f"[^{PADDING}{DELIMITERS}]")
_NOT_TEXT = re.compile(rb"PAR1\x15|PK\x03\x04|%PDF|BZh91AY")
"""The other formats that can start with valid UTF-8."""
_NAMES_A_NOTE = re.compile(r"(?i)(.*[\W_])?(note|comment|remark|memo)s?")

_JUDGED_LINE_LENGTH = 1 << 17
_PADDING_TABS = re.compile(r"(?<=[,;|])\t+|(?<!\t)\t+$", re.MULTILINE)
_QUOTED_FIELD = re.compile(r'(?<![^\n\t;|,])"[^"]*+(?:""[^"]*+)*+(?:"(?=[\n\t;|,])|\Z)')
_QUOTED_OR_TAB = re.compile(r'("[^"\n]*")|\t')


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


class Split(NamedTuple):
    records: list[RawRow]
    """Every record but the empty lines."""
    unfinished: Lines | None
    """The lines of a last record whose quote is still open."""


def split_records(lines: Lines, delimiter: str, read: ReadOptions) -> Split:
    text = tabs_as_spaces(lines.text) if delimiter == " " else lines.text
    padding = PADDING if delimiter == " " else PADDING.replace(delimiter, "")
    # Only an open quote takes in the empty line that the split leaves at the end.
    raw = [line + "\n" for line in text.split("\n")]
    reader = csv.reader(raw, delimiter=delimiter, skipinitialspace=True)
    records: list[RawRow] = []
    at = 0
    try:
        for cells in reader:
            if cells and reader.line_num == len(raw):
                unfinished = "".join(raw[at:-1])
                if len(unfinished) > LONGEST_ROW:
                    raise open_quote(lines.first + at, read)
                return Split(records, Lines(lines.first + at, encode(unfinished)))
            height = reader.line_num - at
            if height > 1:
                _check_quotes(raw[at : reader.line_num], delimiter)
            if raw[at].strip(padding):
                trimmed = [cell.strip(PADDING) for cell in cells]
                records.append(RawRow(lines.first + at, trimmed, height))
            at = reader.line_num
    except csv.Error:
        raise open_quote(lines.first + at, read) from None
    return Split(records, None)


def tabs_as_spaces(text: str) -> str:
    """Where spaces separate the fields, so does a tab outside quotes."""
    return _QUOTED_OR_TAB.sub(lambda match: match[1] or " ", text) if "\t" in text else text


def _check_quotes(raw: Sequence[str], delimiter: str) -> None:
    """Raises `csv.Error` for a stray quote, which would swallow every row up to the next one."""
    tight = raw if delimiter == " " else [re.sub('" +', '"', line) for line in raw]
    list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))


def open_quote(line: int, read: ReadOptions) -> DataError:
    return DataError(
        "unclosed_quote",
        f"Line {line} opens a quote that is not closed where its field ends, or within "
        f"{LONGEST_ROW} characters. Close the quote, and write a quote inside a value twice. To "
        f"leave the line out, {SkippedLines(read).advice([line])}.",
    )


def detect_delimiter(sample: str, read: ReadOptions) -> str:
    """Chooses the delimiter that cuts the most lines into the same number of fields."""
    if '"' in sample:
        # Prose that runs over several lines is full of commas that separate nothing.
        sample = _QUOTED_FIELD.sub(lambda field: '"text"' if "\n" in field[0] else field[0], sample)
    unpadded = _PADDING_TABS.sub("", sample) if "\t" in sample else sample
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in unpadded]
    if candidates == [","] and _is_one_column_of_numbers(sample, read):
        return ";"
    agreement = {delimiter: _agreement(sample, delimiter) for delimiter in candidates}
    best = max(candidates, key=agreement.__getitem__, default=None)
    if best is None or not agreement[best]:
        return " " if _is_spaced(sample, read) else ","
    if best == "\t" and _has_run_of_numbers(sample) and _is_spaced(sample, read):
        return " "
    return best


def end_of_quoted_text(text: str, end: int) -> int | None:
    """Moves a line's end past a quoted field that it cuts. Gives None if that is never closed."""
    if '"' not in text:
        return end
    for cut in _QUOTED_FIELD.finditer(text, 0, end):
        if cut.end() == end and (whole := _QUOTED_FIELD.match(text, cut.start())):
            return None if whole.end() == len(text) else text.index("\n", whole.end()) + 1
    return end


def has_row_names(sample: str, delimiter: str) -> bool:
    """Whether each row starts with a quoted name that the header lacks, as R's tables do."""
    lines = sample.strip().split("\n")
    if len(lines) < 2 or not all(line.startswith('"') for line in lines):
        return False
    header, *rows = _fields(sample, delimiter)
    has_unquoted_field = lines[1].count('"') < 2 * len(rows[0])
    return (
        all(len(row) == len(header) + 1 and row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and has_unquoted_field
    )


def _fields(sample: str, delimiter: str) -> list[list[str]]:
    """Splits each line by itself, so that a wrong guess cannot run lines together."""
    lines = [line[:_JUDGED_LINE_LENGTH] for line in sample.split("\n")]
    return [
        next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        for line in lines
        if line.strip(PADDING)
    ]


def _agreement(sample: str, delimiter: str) -> int:
    """How many lines share the commonest number of fields, or 0 if most are not cut at all."""
    widths = Counter(map(len, _fields(sample, delimiter)))
    uncut = widths.pop(1, 0)
    return 0 if uncut > 2 * widths.total() else max(widths.values(), default=0)


def _is_one_column_of_numbers(sample: str, read: ReadOptions) -> bool:
    """Whether there is one name, so that the commas below it belong to the numbers."""
    cells = [line.strip(PADDING) for line in sample.strip().split("\n")]
    has_one_name = "," not in cells.pop(0) if read.has_header else len(read.names or ()) == 1
    return has_one_name and all(is_number(cell) for cell in cells if "," in cell)


def _has_run_of_numbers(sample: str) -> bool:
    """Whether some field between tabs is several numbers with spaces between them."""
    return any(
        sum(map(is_number, field.split())) > 1 and not is_number(field)
        for field in _fields(sample, "\t")[-1]
    )


def _is_spaced(sample: str, read: ReadOptions) -> bool:
    """Whether spaces cut the first line, and nine in ten of the rest, into as many fields."""
    sample = tabs_as_spaces(sample)
    rows = _fields(sample, " ")
    if not rows or (read.has_header and len(rows) < 3):
        return False
    data = rows[1:] if read.has_header else rows
    ((width, count),) = Counter(map(len, data)).most_common(1)
    return (
        width > 1
        and count >= 0.9 * len(data)
        and (len(rows[0]) == width or has_row_names(sample, " "))
        and any(map(is_number, rows[-1]))
        and not all(is_number(" ".join(row)) for row in data)
    )
