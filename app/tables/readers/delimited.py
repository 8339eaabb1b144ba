"""CSV and its kin. Arrow reads the stretches that are regular, and Python's csv module the rest."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch, Cells, as_mask, read_ahead, trim
from app.tables.readers.header import Header, RawRow, ragged
from app.tables.readers.text import (
    Lines,
    is_valid,
    whole_lines,
    wrong_encoding,
)
from app.tables.readers.text_table import (
    TextTable,
    open_quote,
    open_table,
    split_records,
    without_blank_end,
)
from models_core.arrays import Ints, Mask
from models_core.columns.parsing import MISSING_WORDS, PADDING, is_missing, is_number
from models_core.errors import DataError, Notice, quote
from models_core.table import level_name

CACHED_BYTES = 1 << 19
"""Arrow goes through a block once for each field, which is quicker if it stays in the cache."""
FIELD_BYTES = 1 << 12
"""Each field costs Arrow some time in each block, so a wide table has larger blocks."""
MOST_STRETCHES_JOINED = 8


_MISSING_SPELLINGS = sorted(
    {spelling for word in MISSING_WORDS for spelling in (word, word.upper(), word.title(), "NaN")}
)


@dataclass(frozen=True)
class ArrowReader:
    delimiter: str
    fields: int
    codes: Sequence[str]
    """More spellings of a blank, for the fields that are read as numbers."""

    def read(self, data: bytes, numeric: Collection[int] = ()) -> list[pa.Array] | None:
        """Gives each field as trimmed text, or as doubles if its place is in `numeric`.

        Gives None unless each line is one strictly quoted record with the right number of fields,
        and each numeric cell is a blank or a plain, finite number.
        """
        try:
            if b'"' in data and not self._is_strictly_quoted(data):
                return None
            arrays = self._parse(data, numeric)
        except pa.ArrowInvalid:
            return None
        if not all(_is_finite(arrays[at]) for at in numeric):
            return None
        return [array if at in numeric else trim(array) for at, array in enumerate(arrays)]

    def _is_strictly_quoted(self, data: bytes) -> bool:
        escaped = rf"\x{ord(self.delimiter):02x}"
        pattern = rf'^(?:(?:(?:"[^"\n]*")+|[^"\n{escaped}]*)[\n{escaped}])*$'
        return bool(pc.match_substring_regex(pa.array([data], pa.binary()), pattern)[0].as_py())

    def _parse(self, data: bytes, numeric: Collection[int]) -> list[pa.Array]:
        types = {
            str(at): pa.float64() if at in numeric else pa.string() for at in range(self.fields)
        }
        # Arrow refuses a line that is longer than a block, so text alone is read in one.
        block_size = max(CACHED_BYTES, FIELD_BYTES * self.fields) if numeric else len(data) + 1
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=list(types), use_threads=False, block_size=block_size
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                check_utf8=not data.isascii(),
                null_values=[*_MISSING_SPELLINGS, *self.codes],
            ),
        )
        return [column.chunk(0) for column in table.combine_chunks().columns]


def _is_finite(numbers: pa.Array) -> bool:
    finite = np.count_nonzero(np.isfinite(numbers.to_numpy(zero_copy_only=False)))
    return bool(finite + numbers.null_count == len(numbers))


def joined(stretches: Iterator[Lines], count: int) -> Iterator[Lines]:
    while some := list(islice(stretches, count)):
        yield Lines(some[0].first, b"".join([lines.data for lines in some]))


class _FieldArrays(NamedTuple):
    fields: list[pa.Array]
    lines: Ints
    """The line on which each row starts."""

    def without(self, unwanted: Mask) -> "_FieldArrays":
        return _FieldArrays(
            [array.filter(~unwanted) for array in self.fields], self.lines[~unwanted]
        )


def delimited_batches(
    pieces: Iterator[bytes],
    read: ReadOptions,
    settings: Settings,
    keep_blank_rows: bool,
    plain_numbers: Collection[str],
) -> Iterator[Batch]:
    table, data = open_table(whole_lines(pieces), read, settings, keep_blank_rows)
    header, reader = table.header, _RowReader(table, read)
    # Work on a column has a fixed cost for each batch, so a wide table takes longer stretches.
    count = min(len(header.names) // 100 + 1, MOST_STRETCHES_JOINED)
    start, notices = 0, header.notices

    def choose_reader(is_last: bool) -> Callable[[Lines], _FieldArrays | None]:
        # The last rows are searched for totals, for which their text is needed.
        return partial(reader.read_regular, numeric=() if is_last else reader.places(plain_numbers))

    below_header = without_blank_end(joined(data, count), table.delimiter)
    stretches = _split_irregular(read_ahead(below_header, choose_reader), table, read)
    for rows in stretches:
        if not isinstance(rows, _FieldArrays):
            records, places = table.fitted(rows)
            if places:
                faulty = chain((records[at] for at in places), _ragged_in(stretches, table))
                raise ragged(faulty, start + places[0] + 1, header, read)
            rows = reader.read_records(records, start)
        if (repeats := _repeats_header(rows, header)).any():
            notices = [*notices, _repeated_header_notice(rows.lines[repeats][0])]
            rows = rows.without(repeats)
        if len(rows.lines):
            if len(rows.fields) == 1 and not read.skip_rows:
                notices = [*notices, *_blank_line_notices(header, start, rows.lines)]
            cells = {name: Cells(rows.fields[at]) for name, at in header.named.items()}
            yield Batch(cells, start, len(rows.lines), rows.lines, table.delimiter, notices)
            start, notices = start + len(rows.lines), []


def _split_irregular(
    stretches: Iterator[tuple[Lines, _FieldArrays | None]], table: TextTable, read: ReadOptions
) -> Iterator[_FieldArrays | list[RawRow]]:
    """Gives the records of each stretch that Arrow could not read."""
    unfinished: Lines | None = None
    for lines, rows in stretches:
        if unfinished:
            # What was read ahead began inside a quote.
            lines, rows = Lines(unfinished.first, unfinished.data + lines.data), None
        if rows is None:
            records, unfinished = split_records(lines, table.delimiter, read)
            yield records
        else:
            yield rows
    if unfinished:
        raise open_quote(unfinished.first, read)


def _ragged_in(
    stretches: Iterator[_FieldArrays | list[RawRow]], table: TextTable
) -> Iterator[RawRow]:
    """Reads on, so that one refusal can list every ragged row. Another fault ends the list."""
    with suppress(DataError, Refusal):
        for rows in stretches:
            if not isinstance(rows, _FieldArrays):
                records, places = table.fitted(rows)
                yield from (records[at] for at in places)


@dataclass(frozen=True)
class _RowReader:
    """Turns a table's lines, or its records, into Arrow's columns."""

    table: TextTable
    read: ReadOptions

    def places(self, names: Collection[str]) -> frozenset[int]:
        return frozenset(at for name, at in self._word_places.items() if name in names)

    @cached_property
    def _word_places(self) -> dict[str, int]:
        """Passes over a name that reads as a number, which could hide a repeat of the header."""
        return {
            name: at
            for name, at in self.table.header.named.items()
            if not (is_number(name) or is_missing(name) or name in self.read.missing_values)
        }

    def read_regular(self, lines: Lines, numeric: Collection[int] = ()) -> _FieldArrays | None:
        """Reads the fields in `numeric` as doubles if it can. Gives None for irregular lines."""
        width = len(self.table.header.names)
        if width == 1 or self.table.delimiter == " ":
            return None
        codes = [level_name(code).strip(PADDING) for code in self.read.missing_values]
        fields = ArrowReader(self.table.delimiter, self.table.fields, codes).read(
            lines.data, numeric
        )
        if fields is None:
            return self.read_regular(lines) if numeric else None
        if any(_is_filled(array).any() for array in fields[width:]):
            return None
        rows = _FieldArrays(fields[:width], lines.first + np.arange(len(fields[0])))
        is_blank = _are_blank(rows)
        if not is_blank.any():
            return rows
        if numeric:
            # Among numbers, NA is null too, and a row of those is not a blank row.
            return self.read_regular(lines)
        # Arrow does not tell an empty line from a row of blanks.
        return None if self.table.keep_blank_rows else rows.without(is_blank)

    def read_records(self, records: list[RawRow], start: int) -> _FieldArrays:
        fields = []
        for column, name in enumerate(self.table.header.names):
            cells = [record.cells[column] for record in records]
            try:
                fields.append(pa.array(cells, pa.string()))
            except UnicodeEncodeError:
                at = next(at for at, cell in enumerate(cells) if not is_valid(cell))
                place = f"Row {start + at + 1} (line {records[at].line}), column {quote(name)}"
                raise wrong_encoding(place, self.read) from None
        return _FieldArrays(fields, np.array([record.line for record in records], dtype=np.intp))


def _is_filled(array: pa.Array) -> Mask:
    return Cells(array).lengths > 0 if array.type == pa.string() else as_mask(array.is_valid())


def _are_blank(rows: _FieldArrays) -> Mask:
    is_blank = np.ones(len(rows.lines), dtype=bool)
    for array in rows.fields:
        is_blank &= ~_is_filled(array)
        if not is_blank.any():
            break
    return is_blank


def _repeats_header(rows: _FieldArrays, header: Header) -> Mask:
    """Files that were joined end to end each bring their header."""
    if len(rows.fields) == 1 or any(array.type != pa.string() for array in rows.fields):
        return np.zeros(len(rows.lines), dtype=bool)
    repeats = np.ones(len(rows.lines), dtype=bool)
    for array, name in zip(rows.fields, header.names, strict=True):
        repeats &= as_mask(pc.equal(array, name))
        if not repeats.any():
            break
    return repeats


def _repeated_header_notice(line: int) -> Notice:
    message = f"Lines that repeat the header, such as line {line}, were left out."
    return Notice(code="repeated_header", message=message)


def _blank_line_notices(header: Header, start: int, lines: Ints) -> list[Notice]:
    """With one column, a blank line may have been meant as a missing value."""
    gaps = np.flatnonzero(lines != header.data_line + start + np.arange(len(lines)))
    if not len(gaps):
        return []
    message = (
        f"Blank lines, the first above line {lines[gaps[0]]}, were not counted as rows. In a file "
        'with one column, write a missing value as "".'
    )
    return [Notice(code="blank_lines", message=message, columns=header.names)]
