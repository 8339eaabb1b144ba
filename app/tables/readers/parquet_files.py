"""Parquet files that users upload."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.settings import Settings
from app.tables.readers.cells import Batch, Cells, batch_rows, check_size, check_width, trim
from app.tables.readers.header import check_unique
from app.tables.readers.text import unreadable
from models_core.inputs.numerals import PADDING

_PANDAS_INDEX = "__index_level_"
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def parquet_batches(source: IO[bytes], settings: Settings) -> Iterator[Batch]:
    try:
        metadata = pq.read_metadata(source)
        check_width(metadata.num_columns, settings)
        # Runs of one value pack into nothing, but a CSV file would need a byte for each cell.
        check_size(metadata.num_rows * metadata.num_columns, settings)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), settings)
        # Text stays a dictionary until its unpacked size is known.
        leaves = list(range(metadata.num_columns))
        with pq.ParquetFile(
            source, metadata=metadata, read_dictionary=leaves, buffer_size=1 << 16, pre_buffer=False
        ) as file:
            yield from _batches(file, settings)
    except (pa.ArrowException, OSError, UnicodeError):
        raise unreadable("The Parquet file is damaged or cut short. Write it again.") from None


def _batches(file: pq.ParquetFile, settings: Settings) -> Iterator[Batch]:
    names = [name.strip(PADDING).replace("\0", " ") for name in file.schema_arrow.names]
    check_unique(names, "The file")
    used = {name: at for at, name in enumerate(names) if name and _PANDAS_INDEX not in name}
    start = size = 0
    for batch in file.iter_batches(batch_rows(len(names)), use_threads=False):
        batch.validate(full=True)
        size += sum(map(_text_bytes, batch.columns))
        check_size(size, settings)
        yield Batch(
            {name: _cells(batch.column(at)) for name, at in used.items()}, start, len(batch)
        )
        start += len(batch)


def _text_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return 0
    return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)


def _cells(column: pa.Array) -> Cells:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _cells(column.dictionary_decode())
    if pa.types.is_integer(kind):
        return Cells(column, frozenset({"integer"}))
    if pa.types.is_decimal(kind) and kind.scale == 0:
        return Cells(column.cast(pa.string()).fill_null(""))
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # By way of its text, a single-precision 39.1 stays 39.1, as in a CSV export.
        exact = column if kind == pa.float64() else column.cast(pa.string()).cast(pa.float64())
        return Cells(exact, frozenset({"float"}))
    if pa.types.is_duration(kind):
        # In seconds, because the unit stored depends on the version of pandas.
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return Cells(pc.divide(ticks, _PER_SECOND[kind.unit]), frozenset({"float"}))
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))
    try:
        text = trim(column.cast(pa.string()).fill_null(""))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        nested = pc.indices_nonzero(column.is_valid()).to_pylist()
        return Cells(pc.if_else(column.is_valid(), f"<{kind}>", ""), nested=nested)
    return Cells(text, frozenset({"boolean" if pa.types.is_boolean(kind) else "text"}))
