"""Parquet files that users upload. A column of any type becomes numbers, or the text of a CSV.

A few bytes of Parquet can stand for gigabytes, so what a row can unpack to is worked out for each
row group before it is read.
"""

import base64
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.errors import Refusal
from app.settings import Settings
from app.tables.names import listed
from app.tables.readers.cells import (
    BATCH_BYTES,
    Batch,
    Cells,
    batch_rows,
    cells_of_array,
    leaf_columns,
)
from app.tables.readers.header import check_unique
from app.tables.readers.limits import (
    LONGEST_ROW,
    check_expansion,
    check_names,
    check_size,
    check_width,
    row_too_long,
)
from app.tables.readers.text import unreadable
from models_core.columns.parsing import PADDING

_PANDAS_INDEX = "__index_level_"
_NUMBER_BYTES = 8
_MOST_PIECES_JOINED = 1024
_FEWEST_PREFIXED_ROWS = 64
_MOST_CODED_BYTES = 1 << 21
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400
_DAYS_PER_MONTH = 30
"""As in the databases that write intervals."""

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
# The names of pandas 2.2 and later, and then the older ones.
_PERIOD_UNITS = {"M": "M", "D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us"}
_PERIOD_UNITS |= {"ns": "ns", "H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


class _ParquetColumn(NamedTuple):
    name: str
    field: pa.Field
    """Has the name as written, after those of any structs that hold it."""
    leaves: range
    """The places of its Parquet columns: one, unless it is a list or a map."""

    @property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(_storage(self.field.type)))


def parquet_batches(source: IO[bytes], settings: Settings) -> Iterator[Batch]:
    try:
        yield from _ParquetReader(source, settings).batches()
    except MemoryError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise _unsupported(source, error) from None
    except (pa.ArrowException, OSError, ValueError, LookupError):
        raise unreadable("The Parquet file is damaged or cut short. Write it again.") from None


class _ParquetReader:
    def __init__(self, source: IO[bytes], settings: Settings) -> None:
        self._source, self._settings = source, settings
        self._text_bytes = 0
        self._file_bytes = source.seek(0, os.SEEK_END)
        self._metadata = metadata = pq.read_metadata(source)
        check_width(metadata.num_columns, settings)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        # Runs of one value pack into nothing, but a CSV file would need a byte for each cell.
        cells = sum(group.num_rows for group in groups) * metadata.num_columns
        pages = sum(group.total_byte_size for group in groups)
        check_size(max(cells, pages), settings)
        check_expansion(max(cells * _NUMBER_BYTES, pages), self._file_bytes)
        self._file = self._open()
        self._columns = _columns(self._file.schema_arrow, settings)
        self._categories = _categories(metadata)

    def _open(self, dictionaries: Iterable[int] = ()) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._source,
            metadata=self._metadata,
            read_dictionary=list(dictionaries),
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def batches(self) -> Iterator[Batch]:
        start = 0
        for rows in _joined(self._pieces(), batch_rows(len(self._columns))):
            rows.validate(full=True)
            cells = {column.name: self._cells(column, rows) for column in self._columns}
            self._count_text(sum(c.text_bytes for c in cells.values() if c.is_encoded))
            yield Batch(cells, start, len(rows))
            start += len(rows)

    def _count_text(self, more_bytes: int) -> None:
        self._text_bytes += more_bytes
        check_size(self._text_bytes, self._settings)
        check_expansion(self._text_bytes, self._file_bytes)

    def _cells(self, column: _ParquetColumn, rows: pa.RecordBatch) -> Cells:
        values = rows.column(column.name)
        if column.is_nested:
            return _unreadable_cells(values, column.field.type)
        cells = _flat_cells(values, column.field, self._metadata.schema.column(column.leaves.start))
        if column.field.name in self._categories and cells.kinds <= {"integer", "text"}:
            return Cells(cells.array, cells.kinds, is_category=True)
        return cells

    def _pieces(self) -> Iterator[pa.RecordBatch]:
        """Reads so few rows at a time that they fit in a batch, however long their cells are."""
        flat = [column for column in self._columns if not column.is_nested]
        nested = [column for column in self._columns if column.is_nested]
        names = [column.name for column in flat + nested]
        for group in range(self._metadata.num_row_groups if names else 0):
            rows = self._metadata.row_group(group).num_rows
            if not rows:
                continue
            row_bytes = sum(self._longest_cell(column, group) for column in flat)
            are_filled = [self._is_filled(column, group) for column in nested]
            step = min(max(BATCH_BYTES // max(row_bytes, 1), 1), batch_rows(len(names)))
            # Each piece brings its own copy of a dictionary, so short pieces do without.
            is_full = step == batch_rows(len(names))
            coded = {c.leaves.start for c in flat if is_full and self._has_few_texts(c, group)}
            for piece in (self._open(coded) if coded else self._file).iter_batches(
                step, [group], [column.field.name for column in flat], use_threads=False
            ):
                leaves, arrays = leaf_columns(pa.Table.from_batches([piece])), []
                for column in flat:
                    values = leaves[column.field.name].chunk(0)
                    arrays.append(values if column.leaves.start in coded else _decoded(values))
                self._count_text(sum(map(_text_bytes, arrays)))
                arrays += [is_filled[: len(piece)] for is_filled in are_filled]
                are_filled = [is_filled[len(piece) :] for is_filled in are_filled]
                yield pa.RecordBatch.from_arrays(arrays, names)

    def _has_few_texts(self, column: _ParquetColumn, group: int) -> bool:
        """Whether a row group holds the column as codes into a small dictionary of texts."""
        chunk = self._metadata.row_group(group).column(column.leaves.start)
        kind = column.field.type
        is_text = (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES
        # A text that is written out takes four bytes for its length alone.
        is_small = chunk.total_uncompressed_size <= min(2 * chunk.num_values, _MOST_CODED_BYTES)
        return bool(is_text and is_small and chunk.has_dictionary_page)

    def _longest_cell(self, column: _ParquetColumn, group: int) -> int:
        """The bytes to allow for one cell of a row group."""
        leaf = column.leaves.start
        chunk = self._metadata.row_group(group).column(leaf)
        if chunk.physical_type != "BYTE_ARRAY":
            longest = max(self._metadata.schema.column(leaf).length, _NUMBER_BYTES)
        else:
            stored = chunk.total_uncompressed_size
            longest = stored // max(chunk.num_values, 1)
            if "DELTA_BYTE_ARRAY" in chunk.encodings:
                # Each value may repeat the one before it, at no cost.
                likely = min(stored, BATCH_BYTES // _FEWEST_PREFIXED_ROWS)
                longest += max(likely, self._longest_at_start(column, group, self._file))
            elif chunk.has_dictionary_page and stored * chunk.num_values > BATCH_BYTES >> 4:
                longest += self._longest_at_start(column, group, self._open([leaf]))
        if longest > 2 * LONGEST_ROW:
            raise row_too_long(f"A row of the column {column.name!r}")
        return int(longest)

    def _longest_at_start(self, column: _ParquetColumn, group: int, file: pq.ParquetFile) -> int:
        """The first cell's length, or the longest of the whole dictionary that comes with it."""
        first = next(file.iter_batches(1, [group], [column.field.name], use_threads=False), None)
        if first is None:
            return 0
        values = leaf_columns(pa.Table.from_batches([first]))[column.field.name].chunk(0)
        values = values.dictionary if pa.types.is_dictionary(values.type) else _decoded(values)
        return int(pc.max(_lengths(values)).as_py() or 0)

    def _is_filled(self, column: _ParquetColumn, group: int) -> pa.Array:
        """Which cells of a nested column are not null.

        No model can use the column, so where it is large it is not read, and all count as filled.
        """
        row_group = self._metadata.row_group(group)
        chunks = {leaf: row_group.column(leaf) for leaf in column.leaves}
        items = sum(chunk.num_values for chunk in chunks.values())
        if items * _NUMBER_BYTES > LONGEST_ROW * row_group.num_rows:
            raise row_too_long(f"At {_NUMBER_BYTES} for each item, a list in {column.name!r}")
        most_bytes = sum(self._most_bytes(leaf, chunk) for leaf, chunk in chunks.items())
        if most_bytes > BATCH_BYTES:
            return pa.array(np.ones(row_group.num_rows, dtype=bool))
        table = self._file.read_row_group(group, [column.field.name], use_threads=False)
        return leaf_columns(table)[column.field.name].is_valid().combine_chunks()

    def _most_bytes(self, leaf: int, chunk: pq.ColumnChunkMetaData) -> int:
        """The most that a column chunk can unpack to."""
        is_null = chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values
        if chunk.physical_type == "BYTE_ARRAY" and not is_null:
            return int(chunk.num_values * chunk.total_uncompressed_size)
        return int(chunk.num_values * max(self._metadata.schema.column(leaf).length, _NUMBER_BYTES))


def _columns(schema: pa.Schema, settings: Settings) -> list[_ParquetColumn]:
    columns, leaf = [], 0
    for field in _members(schema):
        leaves = range(leaf, leaf + _count_leaves(field.type))
        name = field.name.strip(PADDING).replace("\0", " ")
        columns.append(_ParquetColumn(name, field, leaves))
        leaf = leaves.stop
    names = [column.name for column in columns]
    check_names(names, settings)
    check_unique(names, "The file")
    return [column for column in columns if column.name and _PANDAS_INDEX not in column.name]


def _members(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    """As in JSON, the members of a struct are columns such as `properties.x`."""
    for field in fields:
        yield from _members(field.flatten()) if pa.types.is_struct(field.type) else [field]


def _categories(metadata: pq.FileMetaData) -> set[str]:
    """The columns that were saved as categories. Arrow forgets that of integers."""
    saved = (metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved))) if saved else ()
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _unsupported(source: IO[bytes], error: Exception) -> Refusal:
    """Arrow gives no schema for such a file, so the column is looked for in its footer."""
    source.seek(-8, os.SEEK_END)
    length = int.from_bytes(source.read(4), "little")
    source.seek(-8 - length, os.SEEK_END)
    columns = "a column"
    with suppress(pa.ArrowException, OSError, ValueError):
        # Under another key, the schema that Arrow cannot follow is passed over.
        footer = source.read().replace(b"ARROW:schema", b"other:schema")
        schema = pq.read_metadata(pa.BufferReader(b"PAR1" + footer)).schema
        wide = [
            leaf.path for leaf in schema if leaf.length == 16 and leaf.logical_type.type == "NONE"
        ]
        columns = f"the 128-bit {listed(wide)}" if wide else columns
    return unreadable(
        f"The Parquet file has {columns}, whose type cannot be read: {error}. Cast it to Int64, "
        "Float64 or text, and write the file again."
    )


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _count_leaves(kind: pa.DataType) -> int:
    kind = _storage(kind)
    return sum(_count_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _decoded(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _lengths(values: pa.Array) -> pa.Array:
    try:
        return pc.binary_length(values.cast(pa.large_binary()))
    except pa.ArrowNotImplementedError:  # A decimal can be stored as bytes too.
        return pa.array([], pa.int64())


def _text_bytes(values: pa.Array) -> int:
    """The texts that codes stand for are counted once they are cells."""
    values_or_codes = values.indices if pa.types.is_dictionary(values.type) else values
    return 0 if pa.types.is_primitive(values.type) else int(values_or_codes.nbytes)


def _joined(pieces: Iterator[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Joins short pieces, since work on a column has a fixed cost for each batch."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for piece in pieces:
        # One row group may hold as codes what the next writes out.
        if waiting and piece.schema != waiting[0].schema:
            yield pa.concat_batches(waiting)
            waiting, rows, size = [], 0, 0
        waiting.append(piece)
        rows, size = rows + len(piece), size + piece.nbytes
        if rows >= most_rows or size >= BATCH_BYTES or len(waiting) >= _MOST_PIECES_JOINED:
            yield pa.concat_batches(waiting) if len(waiting) > 1 else piece
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.concat_batches(waiting)


def _flat_cells(column: pa.Array, field: pa.Field, leaf: pq.ColumnSchema) -> Cells:
    """Reads a column that is not nested. Arrow gives a UUID or an interval as bare bytes."""
    if frequency := _period_frequency(field):
        return _plain_cells(_period_starts(column, frequency))
    if leaf.logical_type.type == "UUID":
        ids = [str(uuid.UUID(bytes=raw)) if raw else "" for raw in column.to_pylist()]
        return Cells(pa.array(ids, pa.string()), frozenset({"text"}))
    if leaf.converted_type == "INTERVAL":
        return Cells(_interval_seconds(column), frozenset({"float"}), is_duration=True)
    return _plain_cells(column)


def _unreadable_cells(is_filled: pa.Array, kind: pa.DataType) -> Cells:
    """Stands in for lists, objects and bytes, of which only the presence is kept."""
    name = str(kind).partition("<")[0]
    nested = pc.indices_nonzero(is_filled).to_pylist()
    return Cells(pc.if_else(is_filled, f"<{name}>", ""), nested=nested)


def _plain_cells(column: pa.Array) -> Cells:
    kind = column.type
    if pa.types.is_decimal(kind) and kind.scale == 0:
        return Cells(column.cast(pa.string()).fill_null(""))
    if kind in (pa.float16(), pa.float32()) or pa.types.is_decimal(kind):
        # By way of its text, a single-precision 39.1 stays 39.1, as in a CSV export.
        return cells_of_array(column.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_duration(kind):
        # In seconds, because the unit stored depends on the version of pandas.
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        seconds = pc.divide(ticks, _TICKS_PER_SECOND[kind.unit])
        return Cells(seconds, frozenset({"float"}), is_duration=True)
    if pa.types.is_timestamp(kind) and kind.tz == "UTC":
        # A time in any other zone keeps that zone's clock, and its offset.
        column = column.cast(pa.timestamp(kind.unit))
    try:
        return cells_of_array(column)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return _unreadable_cells(column.is_valid(), kind)


def _interval_seconds(column: pa.Array) -> pa.Array:
    """An interval is three little-endian unsigned integers."""
    packed = b"".join(raw or bytes(12) for raw in column.to_pylist())
    months, days, milliseconds = np.frombuffer(packed, "<u4").reshape(-1, 3).T.astype(np.float64)
    seconds = (months * _DAYS_PER_MONTH + days) * _SECONDS_PER_DAY + milliseconds / 1000
    return pa.array(seconds, mask=column.is_null().to_numpy(zero_copy_only=False))


def _period_frequency(field: pa.Field) -> str | None:
    """A period of pandas is an extension type where pandas is loaded, and metadata elsewhere."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period":
        return None
    return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])


def _period_starts(column: pa.Array, frequency: str) -> pa.Array:
    """Gives the date or time at which each period starts. Periods are counted from 1970."""
    counts = column.cast(pa.int64()).fill_null(0).to_numpy()
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in ("Y", "A", "Q"):
        # A fiscal year is named after the calendar year in which it ends.
        months_early = 11 - _MONTHS.index(end or "DEC")
        starts = (counts * (3 if unit == "Q" else 12) - months_early).astype("datetime64[M]")
    elif unit == "W":
        # Week 0 starts on Monday 22 December 1969, or on one of the six days after it.
        first_day = (_WEEKDAYS.index(end or "SUN") + 1) % 7
        starts = np.datetime64("1969-12-22") + first_day + 7 * counts
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts)
    else:
        starts = counts.astype(f"datetime64[{_PERIOD_UNITS[unit]}]")
    starts = starts.astype(np.promote_types(starts.dtype, "datetime64[D]"))
    if np.datetime_data(starts.dtype)[0] in ("h", "m"):
        starts = starts.astype("datetime64[s]")
    return pa.array(starts, mask=column.is_null().to_numpy(zero_copy_only=False))
