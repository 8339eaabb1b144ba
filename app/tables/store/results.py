"""Writes the result of a scoring as Parquet and as CSV, some rows at a time."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.tables.csv_output import csv_field, write_csv

GROUP_BYTES = 1 << 24
"""The writer holds a record of each column of each row group, so the groups must not be tiny."""

_PLAIN_TEXT = r'^([\pL\pN][^",\r\n]*)?$'
"""Such a cell needs no quotes, and cannot be a formula."""

_PLAIN_FLOATS = (1e-4, 1e9)
"""Between these sizes, Arrow writes a fraction just as Python does."""


def write_result(
    pieces: Iterator[pa.Table],
    for_parquet: Callable[[pa.Table], pa.Table],
    parquet_path: Path,
    csv_path: Path,
) -> None:
    """There must be a first piece, which sets the columns."""
    pairs = ((piece, for_parquet(piece)) for piece in pieces)
    first_piece, first = next(pairs)
    # Floats seldom repeat, so a dictionary of them is wasted work.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with (
        csv_path.open("wb") as csv,
        pq.ParquetWriter(parquet_path, first.schema, use_dictionary=repeating) as parquet,
    ):
        csv.write(write_csv(first.column_names, []))
        waiting, waiting_bytes = [], 0
        for piece, typed in chain([(first_piece, first)], pairs):
            csv.write(csv_lines(piece))
            waiting.append(typed)
            waiting_bytes += typed.nbytes
            if waiting_bytes >= GROUP_BYTES:
                parquet.write_table(pa.concat_tables(waiting))
                waiting, waiting_bytes = [], 0
        if waiting:
            parquet.write_table(pa.concat_tables(waiting))


def csv_lines(rows: pa.Table) -> pa.Buffer:
    """The bytes that `write_csv` gives below its header. Only the odd cell meets Python."""
    fields = [_fields(column.combine_chunks()) for column in rows.columns]
    lines = pc.binary_join_element_wise(*fields, ",")
    ended = pc.binary_join_element_wise(lines, "", "\r\n")
    as_one_list = pa.ListArray.from_arrays([0, len(ended)], ended)
    return pc.binary_join(as_one_list, "")[0].as_buffer()


def _fields(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        return pa.array(map(csv_field, column.to_pylist()), pa.string())
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
        sizes = np.abs(column.to_numpy(zero_copy_only=False))
        low, high = _PLAIN_FLOATS
        is_odd = pa.array((sizes < low) | (sizes >= high) | (sizes == np.floor(sizes)))
    elif pa.types.is_string(column.type):
        is_odd = pc.invert(pc.match_substring_regex(column, _PLAIN_TEXT)).fill_null(False)
    else:
        return column.cast(pa.string()).fill_null("")
    odd = pa.array(map(csv_field, column.filter(is_odd).to_pylist()), pa.string())
    return pc.replace_with_mask(column.cast(pa.string()).fill_null(""), is_odd, odd)
