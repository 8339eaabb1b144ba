"""Finds a text table's delimiter, and splits it into records, however loosely it is written."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from app.tables.options import ReadOptions
from app.tables.readers.limits import LONGEST_ROW
from app.tables.readers.text import Lines, SkippedLines, encode
from models_core.columns.parsing import PADDING, is_number
from models_core.errors import DataError

# The module's own limit of 131,072 characters would refuse a long text.
csv.field_size_limit(LONGEST_ROW)

# On a tie the first wins, since commas also occur inside numbers and names.
DELIMITERS = "\t;|,"

_JUDGED_LINE_LENGTH = 1 << 17
_PADDING_TABS = re.compile(r"(?<=[,;|])\t+|(?<!\t)\t+$", re.MULTILINE)
_QUOTED_FIELD = re.compile(r'(?<![^\n\t;|,])"[^"]*+(?:""[^"]*+)*+(?:"(?=[\n\t;|,])|\Z)')
_QUOTED_OR_TAB = re.compile(r'("[^"\n]*")|\t')


class RawRow(NamedTuple):
    """One row of a text table or a sheet, with its cells trimmed."""

    line: int
    cells: list[str]
    height: int = 1
    """How many lines it takes: more than one if a quoted cell has line breaks."""

    @property
    def lines(self) -> range:
        return range(self.line, self.line + self.height)

    @property
    def span(self) -> int:
        """The number of fields up to the last that is filled."""
        span = len(self.cells)
        while span and not self.cells[span - 1]:
            span -= 1
        return span

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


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
