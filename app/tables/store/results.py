"""Writes the result of a scoring as Parquet and as CSV, some rows at a time."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from app.tables.csv_output import write_csv

GROUP_BYTES = 1 << 24
"""The writer holds a record of each column of each row group, so the groups must not be tiny."""


def write_result(
    pieces: Iterator[tuple[pa.Table, bytes]], parquet_path: Path, csv_path: Path
) -> None:
    """Takes each piece as a table and as lines of CSV. The first piece sets the columns."""
    first, first_lines = next(pieces)
    # Floats seldom repeat, so a dictionary of them is wasted work.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with (
        csv_path.open("wb") as csv,
        pq.ParquetWriter(parquet_path, first.schema, use_dictionary=repeating) as parquet,
    ):
        csv.write(write_csv(first.column_names, []))
        waiting, waiting_bytes = [], 0
        for table, lines in chain([(first, first_lines)], pieces):
            csv.write(lines)
            waiting.append(table)
            waiting_bytes += table.nbytes
            if waiting_bytes >= GROUP_BYTES:
                parquet.write_table(pa.concat_tables(waiting))
                waiting, waiting_bytes = [], 0
        if waiting:
            parquet.write_table(pa.concat_tables(waiting))
