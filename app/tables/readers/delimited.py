"""CSV and its kin. Arrow reads the stretches that are regular, and Python's csv module the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch, Cells, trim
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
from app.tables.readers.records import (
    DELIMITERS,
    detect_delimiter,
    has_row_names,
    open_quote,
    split_records,
)
from app.tables.readers.text import Lines, is_valid, whole_lines, wrong_encoding
from models_core.arrays import Ints
from models_core.errors import Notice, quote
from models_core.inputs.numerals import PADDING

MOST_STRETCHES_JOINED = 8

_EXCEL_HINT = re.compile(r'"?sep=([\t -!#-~])"?[,;]*\n', re.IGNORECASE)
_CONTENT = re.compile(f"[^{PADDING}{DELIMITERS}]")

Columns = tuple[list[pa.Array], Ints]
"""A text array for each field, and the line of each row."""


def delimited_batches(
    text: Iterator[str], read: ReadOptions, settings: Settings
) -> Iterator[Batch]:
    skip = lines_to_skip(read)
    stretches = (_blanked(lines, skip) for lines in whole_lines(text))
    first = next((lines for lines in stretches if _CONTENT.search(lines.text)), None)
    if first is None:
        raise no_rows()
    table, first = _open_table(first, read, settings)
    start, notices = 0, table.header.notices
    unfinished: Lines | None = None
    # Work on a column has a fixed cost for each batch, so a wide table takes longer stretches.
    joined = min(len(table.header.names) // 100 + 1, MOST_STRETCHES_JOINED)
    for lines in _joined(chain([first], stretches), joined):
        if unfinished:
            lines = Lines(unfinished.first, unfinished.text + lines.text)
        columns, unfinished = table.read_regular(lines), None
        if columns is None:
            records, unfinished = split_records(lines, table.delimiter)
            columns = table.read_records(records, start)
        (arrays, places), repeats = _without_headers(columns, table.header)
        notices = [*notices, *repeats]
        if len(places):
            if len(arrays) == 1 and not read.skip_rows:
                notices = [*notices, *_blank_line_notices(table.header, start, places)]
            cells = {name: Cells(arrays[at]) for name, at in table.header.named.items()}
            yield Batch(cells, start, len(places), places, table.delimiter, notices)
            start, notices = start + len(places), []
    if unfinished:
        raise open_quote(unfinished.first)


@dataclass(frozen=True)
class _Table:
    header: Header
    delimiter: str
    fields: int
    """In a row of data: more than the header's, where rows end in a separator."""
    read: ReadOptions

    def read_regular(self, lines: Lines) -> Columns | None:
        """None unless each line is one record, of the right width and strictly quoted."""
        width = len(self.header.names)
        if width == 1 or self.delimiter == " ":
            return None
        try:
            data = lines.text.encode()
            if b'"' in data and not self._is_strictly_quoted(data):
                return None
            arrays = self._parse(data)
        except (UnicodeEncodeError, pa.ArrowInvalid):
            return None
        spaces = " \t\0\v\f\x1a".replace(self.delimiter, "")
        if not lines.text.isascii() or any(space in lines.text for space in spaces):
            arrays = [trim(array) for array in arrays]
        if any(pc.binary_length(array).to_numpy().any() for array in arrays[width:]):
            return None
        return _without_blank_rows(arrays[:width], lines.first)

    def _is_strictly_quoted(self, data: bytes) -> bool:
        delimiter = rf"\x{ord(self.delimiter):02x}"
        pattern = rf'^(?:(?:(?:"[^"\n]*")+|[^"\n{delimiter}]*)[\n{delimiter}])*$'
        return bool(pc.match_substring_regex(pa.array([data], pa.binary()), pattern)[0].as_py())

    def _parse(self, data: bytes) -> list[pa.Array]:
        names = [str(at) for at in range(self.fields)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        return [column.chunk(0) for column in table.combine_chunks().columns]

    def read_records(self, records: list[Record], start: int) -> Columns:
        names = self.header.names
        width = len(names)
        if width > 1:
            records = [record for record in records if any(record.cells)]
        for at, record in enumerate(records):
            if len(record.cells) < width or any(record.cells[width:]):
                raise ragged(record, start + at + 1, self.header)
        arrays = []
        for column, name in enumerate(names):
            cells = [record.cells[column] for record in records]
            try:
                arrays.append(pa.array(cells, pa.string()))
            except UnicodeEncodeError:
                at = next(at for at, cell in enumerate(cells) if not is_valid(cell))
                place = f"Row {start + at + 1} (line {records[at].line}), column {quote(name)}"
                raise wrong_encoding(place, self.read) from None
        return arrays, np.array([record.line for record in records], dtype=np.intp)


def _open_table(first: Lines, read: ReadOptions, settings: Settings) -> tuple[_Table, Lines]:
    """The table's form, and the lines below its header."""
    first = _from_line(first, first.first + len(first.text) - len(first.text.lstrip("\n")))
    delimiter = read.delimiter
    if hint := _EXCEL_HINT.match(first.text):
        delimiter, first = delimiter or hint[1], _from_line(first, first.first + 1)
    sample = Lines(first.first, "\n".join(first.text.split("\n", SAMPLE_ROWS)[:-1]) + "\n")
    if "\0" in sample.text.partition("\n")[0].rstrip("\0"):
        raise wrong_encoding(f"Line {first.first}", read)
    delimiter = delimiter or detect_delimiter(sample)
    records, unfinished = split_records(sample, delimiter)
    if unfinished and not records:
        raise open_quote(unfinished.first)
    if has_row_names(sample, delimiter):
        records[0].cells.insert(0, "")
    header = find_header([record for record in records if any(record.cells)], read, settings)
    below = [record for record in records if record.line > header.line]
    fields = min(max(len(records[-1].cells), len(header.names)), 2 * settings.max_columns)
    # A name may itself hold line breaks, so the next record says where the header ends.
    after = unfinished.first if unfinished else sample.first + sample.text.count("\n")
    rest = _from_line(first, below[0].line if below else after)
    return _Table(header, delimiter, fields, read), rest


def _joined(stretches: Iterator[Lines], count: int) -> Iterator[Lines]:
    while some := list(islice(stretches, count)):
        yield Lines(some[0].first, "".join(lines.text for lines in some))


def _from_line(lines: Lines, line: int) -> Lines:
    return Lines(line, lines.text.split("\n", line - lines.first)[-1])


def _blanked(lines: Lines, skip: int | frozenset[int]) -> Lines:
    """Skipped lines are emptied, not removed, so that the others keep their numbers."""
    if lines.first > (skip if isinstance(skip, int) else max(skip, default=0)):
        return lines
    numbered = enumerate(lines.text.split("\n"), lines.first)
    return Lines(lines.first, "\n".join("" if is_skipped(n, skip) else t for n, t in numbered))


def _without_blank_rows(arrays: list[pa.Array], first_line: int) -> Columns:
    filled = np.zeros(len(arrays[0]), dtype=bool)
    for array in arrays:
        filled |= pc.binary_length(array).to_numpy() > 0
        if filled.all():
            return arrays, first_line + np.arange(len(filled))
    kept = np.flatnonzero(filled)
    return [array.take(kept) for array in arrays], first_line + kept


def _without_headers(columns: Columns, header: Header) -> tuple[Columns, list[Notice]]:
    """Files that were joined end to end each bring their header."""
    arrays, lines = columns
    repeats = np.full(len(lines), len(arrays) > 1)
    for array, name in zip(arrays, header.names, strict=True):
        repeats &= pc.equal(array, name).to_numpy(zero_copy_only=False)
        if not repeats.any():
            return columns, []
    message = f"Lines that repeat the header, such as line {lines[repeats][0]}, were left out."
    rest = [array.filter(~repeats) for array in arrays], lines[~repeats]
    return rest, [Notice(code="repeated_header", message=message)]


def _blank_line_notices(header: Header, start: int, lines: Ints) -> list[Notice]:
    """With one column, a blank line may have been meant as a missing value."""
    gaps = np.flatnonzero(lines != header.line + start + 1 + np.arange(len(lines)))
    if not len(gaps):
        return []
    message = (
        f"Blank lines, the first above line {lines[gaps[0]]}, were not counted as rows. In a file "
        'with one column, write a missing value as "".'
    )
    return [Notice(code="blank_lines", message=message, columns=header.names)]
