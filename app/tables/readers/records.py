"""Splits delimited text into records with Python's csv module, however loosely it is written."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from app.tables.options import ReadOptions
from app.tables.readers.limits import LONGEST_ROW
from app.tables.readers.skipping import SkippedLines
from app.tables.readers.text import Lines, encode
from models_core.errors import DataError
from models_core.inputs.numerals import PADDING

# The module's own limit of 131,072 characters would refuse a long text.
csv.field_size_limit(LONGEST_ROW)

_QUOTED_OR_TAB = re.compile(r'("[^"\n]*")|\t')


class Record(NamedTuple):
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
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Split(NamedTuple):
    records: list[Record]
    """Every record but the empty lines."""
    unfinished: Lines | None
    """The lines of a last record whose quote is still open."""


def split_records(lines: Lines, delimiter: str, read: ReadOptions) -> Split:
    text = tabs_as_spaces(lines.text) if delimiter == " " else lines.text
    padding = PADDING if delimiter == " " else PADDING.replace(delimiter, "")
    # Only an open quote takes in the empty line that the split leaves at the end.
    raw = [line + "\n" for line in text.split("\n")]
    reader = csv.reader(raw, delimiter=delimiter, skipinitialspace=True)
    records: list[Record] = []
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
                records.append(Record(lines.first + at, trimmed, height))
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
