"""Writes the result of a scoring as Parquet and as CSV, some rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.tables.csv_output import csv_field, write_csv

_PLAIN_TEXT = r'^([\pL\pN][^",\r\n]*)?$'
"""Such a cell needs no quotes, and cannot be a formula."""

_PLAIN_FLOATS = (1e-4, 1e9)
"""Between these sizes, Arrow writes a fraction just as Python does."""


@contextmanager
def result_writer(parquet_path: Path, csv_path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Gives a function that adds rows. The first rows set the columns."""
    with ExitStack() as files:
        csv = files.enter_context(csv_path.open("wb"))
        parquet: pq.ParquetWriter | None = None

        def add(rows: pa.Table) -> None:
            nonlocal parquet
            if parquet is None:
                # Floats seldom repeat, so a dictionary of them is wasted work.
                repeating = [f.name for f in rows.schema if not pa.types.is_floating(f.type)]
                parquet = pq.ParquetWriter(parquet_path, rows.schema, use_dictionary=repeating)
                files.enter_context(parquet)
                csv.write(write_csv(rows.column_names, []))
            parquet.write_table(rows)
            csv.write(csv_lines(rows))

        yield add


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
