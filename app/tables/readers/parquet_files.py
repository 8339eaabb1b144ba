"""Parquet files that users upload.

A few bytes of Parquet can stand for gigabytes, so what a row can unpack to is worked out for each
row group before it is read.
"""

import os
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.settings import Settings
from app.tables.readers.cells import BATCH_BYTES, Batch, Cells, batch_rows
from app.tables.readers.header import check_unique
from app.tables.readers.limits import (
    LONGEST_ROW,
    check_expansion,
    check_names,
    check_size,
    check_width,
    row_too_long,
)
from app.tables.readers.parquet_types import parquet_cells, unreadable_cells
from app.tables.readers.text import unreadable
from models_core.inputs.numerals import PADDING

_PANDAS_INDEX = "__index_level_"
_NUMBER_BYTES = 8
_MOST_PIECES_JOINED = 1024
_FEWEST_PREFIXED_ROWS = 64


class _Column(NamedTuple):
    name: str
    field: pa.Field
    leaves: range
    """The places of its Parquet columns: one, unless it is nested."""

    @property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(_storage(self.field.type)))


def parquet_batches(source: IO[bytes], settings: Settings) -> Iterator[Batch]:
    try:
        yield from _Reader(source, settings).batches()
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError):
        raise unreadable("The Parquet file is damaged or cut short. Write it again.") from None


class _Reader:
    def __init__(self, source: IO[bytes], settings: Settings) -> None:
        self._source, self._settings = source, settings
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
            yield Batch(cells, start, len(rows))
            start += len(rows)

    def _cells(self, column: _Column, rows: pa.RecordBatch) -> Cells:
        values = rows.column(column.name)
        if column.is_nested:
            return unreadable_cells(values, column.field.type)
        return parquet_cells(
            values, column.field, self._metadata.schema.column(column.leaves.start)
        )

    def _pieces(self) -> Iterator[pa.RecordBatch]:
        """Reads so few rows at a time that they fit in a batch, however long their cells are."""
        flat = [column for column in self._columns if not column.is_nested]
        nested = [column for column in self._columns if column.is_nested]
        names = [column.name for column in flat + nested]
        text_bytes = 0
        for group in range(self._metadata.num_row_groups if names else 0):
            rows = self._metadata.row_group(group).num_rows
            if not rows:
                continue
            row_bytes = sum(self._longest_cell(column, group) for column in flat)
            are_filled = [self._is_filled(column, group) for column in nested]
            step = min(max(BATCH_BYTES // max(row_bytes, 1), 1), batch_rows(len(names)))
            for piece in self._file.iter_batches(
                step, [group], [column.field.name for column in flat], use_threads=False
            ):
                arrays = [_decoded(piece.column(column.field.name)) for column in flat]
                text_bytes += sum(map(_text_bytes, arrays))
                check_size(text_bytes, self._settings)
                check_expansion(text_bytes, self._file_bytes)
                arrays += [is_filled[: len(piece)] for is_filled in are_filled]
                are_filled = [is_filled[len(piece) :] for is_filled in are_filled]
                yield pa.RecordBatch.from_arrays(arrays, names)

    def _longest_cell(self, column: _Column, group: int) -> int:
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

    def _longest_at_start(self, column: _Column, group: int, file: pq.ParquetFile) -> int:
        """The first cell's length, or the longest of the whole dictionary that comes with it."""
        first = next(file.iter_batches(1, [group], [column.field.name], use_threads=False), None)
        if first is None:
            return 0
        values = first.column(column.field.name)
        values = values.dictionary if pa.types.is_dictionary(values.type) else _decoded(values)
        return int(pc.max(_lengths(values)).as_py() or 0)

    def _is_filled(self, column: _Column, group: int) -> pa.Array:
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
        return table.column(column.field.name).is_valid().combine_chunks()

    def _most_bytes(self, leaf: int, chunk: pq.ColumnChunkMetaData) -> int:
        """The most that a column chunk can unpack to."""
        is_null = chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values
        if chunk.physical_type == "BYTE_ARRAY" and not is_null:
            return int(chunk.num_values * chunk.total_uncompressed_size)
        return int(chunk.num_values * max(self._metadata.schema.column(leaf).length, _NUMBER_BYTES))


def _columns(schema: pa.Schema, settings: Settings) -> list[_Column]:
    columns, leaf = [], 0
    for field in schema:
        leaves = range(leaf, leaf + _count_leaves(field.type))
        columns.append(_Column(field.name.strip(PADDING).replace("\0", " "), field, leaves))
        leaf = leaves.stop
    names = [column.name for column in columns]
    check_names(names, settings)
    check_unique(names, "The file")
    return [column for column in columns if column.name and _PANDAS_INDEX not in column.name]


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
    return 0 if pa.types.is_primitive(values.type) else int(values.nbytes)


def _joined(pieces: Iterator[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Joins short pieces, since work on a column has a fixed cost for each batch."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for piece in pieces:
        waiting.append(piece)
        rows, size = rows + len(piece), size + piece.nbytes
        if rows >= most_rows or size >= BATCH_BYTES or len(waiting) >= _MOST_PIECES_JOINED:
            yield pa.concat_batches(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.concat_batches(waiting)
