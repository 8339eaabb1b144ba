"""Writes the stored dataset: one Parquet file, with a row group for each block."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from app.tables.column_types.conversion import Converted
from app.tables.column_types.inference import Plan
from app.tables.profile import VERSION, VERSION_KEY, number_field, text_field

BLOCK_CELLS = 1 << 20
MOST_BLOCK_ROWS = 1 << 16
FEWEST_BLOCK_ROWS = 1 << 10


class BlockWriter:
    """Blocks depend on the table's shape alone, so that every format gives the same sums."""

    def __init__(self, destination: Path, plans: Mapping[str, Plan]) -> None:
        self.block_rows = min(max(BLOCK_CELLS // len(plans), FEWEST_BLOCK_ROWS), MOST_BLOCK_ROWS)
        fields = []
        for at, plan in enumerate(plans.values()):
            if plan.is_number:
                fields.append(pa.field(number_field(at), pa.float64(), nullable=False))
            if plan.spelled:
                fields.append(pa.field(text_field(at), pa.string(), nullable=False))
        self._schema = pa.schema(fields)
        # Numbers go plain and unpacked, with NaN for a blank: loading them is one copy.
        self._writer = pq.ParquetWriter(
            destination,
            self._schema,
            compression="none",
            use_dictionary=[field.name for field in fields if field.type == pa.string()],
            write_statistics=False,
            store_schema=False,
        )
        self._writer.add_key_value_metadata({VERSION_KEY: str(VERSION)})
        self._waiting = pa.Table.from_batches([], self._schema)

    def add(self, columns: Iterable[Converted]) -> None:
        arrays = [part for column in columns for part in column if part is not None]
        rows = pa.concat_tables([self._waiting, pa.Table.from_arrays(arrays, schema=self._schema)])
        whole = len(rows) - len(rows) % self.block_rows
        if whole:
            self._writer.write_table(rows.slice(0, whole), self.block_rows)
        self._waiting = rows.slice(whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._writer:
            if error is None and len(self._waiting):
                self._writer.write_table(self._waiting, self.block_rows)
