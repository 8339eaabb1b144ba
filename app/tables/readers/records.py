"""Splits delimited text into records, however loosely it is written."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from app.tables.readers.header import Record
from app.tables.readers.text import Lines
from models_core.errors import DataError
from models_core.inputs.numerals import PADDING, is_missing, is_number

# On a tie the first wins, since commas also occur inside numbers and names.
DELIMITERS = "\t;|,"

_PADDING_TABS = re.compile(r"(?<=[,;|])\t+|(?<!\t)\t+$", re.MULTILINE)


def split_records(lines: Lines, delimiter: str) -> tuple[list[Record], Lines | None]:
    """The records that are not blank, and any last one whose quote is still open."""
    # Only an open quote takes in the empty line that the split leaves at the end.
    raw = [line + "\n" for line in lines.text.split("\n")]
    reader = csv.reader(raw, delimiter=delimiter, skipinitialspace=True)
    records: list[Record] = []
    at = 0
    try:
        for cells in reader:
            if cells and reader.line_num == len(raw):
                return records, Lines(lines.first + at, "".join(raw[at:-1]))
            if reader.line_num > at + 1:
                _check_quotes(raw[at : reader.line_num], delimiter)
            trimmed = [cell.strip(PADDING) for cell in cells]
            if any(trimmed) or raw[at] == '""\n':
                records.append(Record(lines.first + at, trimmed))
            at = reader.line_num
    except csv.Error:
        raise open_quote(lines.first + at) from None
    return records, None


def _check_quotes(raw: Sequence[str], delimiter: str) -> None:
    """A stray quote would swallow every row up to the next one."""
    tight = raw if delimiter == " " else [re.sub('" +', '"', line) for line in raw]
    list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))


def open_quote(line: int) -> DataError:
    return DataError(
        "unclosed_quote",
        f"Line {line} opens a quote that is not closed where its field ends, or has a field of "
        f"over {csv.field_size_limit()} characters. Close the quote, write a quote inside a value "
        f"twice, or add {line} to the list `read.skip_rows`.",
    )


def detect_delimiter(sample: Lines) -> str:
    """The one that cuts the most records into the same number of fields."""
    unpadded = _PADDING_TABS.sub("", sample.text)
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in unpadded]
    if not candidates and _is_spaced(sample):
        return " "
    if candidates in ([], [","]):
        return ";" if candidates and _is_one_column_of_numbers(sample) else ","
    agreement = {delimiter: _agreement(sample, delimiter) for delimiter in candidates}
    best = max(candidates, key=agreement.__getitem__)
    return best if agreement[best] else ","


def has_row_names(sample: Lines, delimiter: str) -> bool:
    """As R's write.table saves them: quoted, before bare numbers, and not in the header."""
    lines = sample.text.strip().split("\n")
    if len(lines) < 2 or not all(line.startswith('"') for line in lines):
        return False
    header, *rows = _fields(sample, delimiter)
    return (
        all(len(row) == len(header) + 1 and row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and lines[1].count('"') < 2 * len(rows[0])
    )


def _fields(sample: Lines, delimiter: str) -> list[list[str]]:
    """Line by line, so that a wrong guess cannot run lines together."""
    lines = [line[: csv.field_size_limit() - 1] for line in sample.text.split("\n")]
    return [
        next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        for line in lines
        if line.strip(PADDING)
    ]


def _agreement(sample: Lines, delimiter: str) -> int:
    widths = Counter(map(len, _fields(sample, delimiter)))
    # Titles and the rest of a multi-line value have one field, but so has a table of one column.
    if widths.pop(1, 0) > 2 * widths.total():
        return 0
    return max(widths.values(), default=0)


def _is_one_column_of_numbers(sample: Lines) -> bool:
    """Then any commas below the header belong to the numbers."""
    header, *cells = (line.strip(PADDING) for line in sample.text.strip().split("\n"))
    return "," not in header and all(is_number(cell) or is_missing(cell) for cell in cells)


def _is_spaced(sample: Lines) -> bool:
    rows = _fields(sample, " ")
    return (
        len(rows) > 2
        and all(len(row) == len(rows[1]) > 1 for row in rows[1:])
        and (len(rows[0]) == len(rows[1]) or has_row_names(sample, " "))
        and any(map(is_number, rows[-1]))
        and not all(is_number(" ".join(row)) for row in rows[1:])
    )
