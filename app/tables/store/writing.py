"""Writes the stored dataset: one Parquet file, with a row group for each block."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.flushing import flush
from app.tables.column_types.conversion import Converted
from app.tables.column_types.inference import Plan
from app.tables.profile import VERSION, VERSION_KEY, number_field, text_field

BLOCK_CELLS = 1 << 20
MOST_BLOCK_ROWS = 1 << 16
FEWEST_BLOCK_ROWS = 1 << 10
BLOCK_TEXT_BYTES = 1 << 25
"""A block of long texts ends early, with the row that takes it to this size."""


class BlockWriter:
    """Blocks depend on the table alone, so that every format gives the same sums."""

    def __init__(self, destination: Path, plans: Mapping[str, Plan]) -> None:
        self.block_rows = min(max(BLOCK_CELLS // len(plans), FEWEST_BLOCK_ROWS), MOST_BLOCK_ROWS)
        self.block_starts: list[int] = []
        self._written_rows = 0
        fields = []
        for at, plan in enumerate(plans.values()):
            if plan.is_number:
                fields.append(pa.field(number_field(at), pa.float64(), nullable=False))
            if plan.spelled:
                fields.append(pa.field(text_field(at), pa.string(), nullable=False))
        self._schema = pa.schema(fields)
        self._text_fields = [field.name for field in fields if field.type == pa.string()]
        # Numbers go plain and unpacked, with NaN for a blank: loading them is one copy.
        self._writer = pq.ParquetWriter(
            destination,
            self._schema,
            compression="none",
            use_dictionary=self._text_fields,
            write_statistics=False,
            write_page_checksum=True,
            store_schema=False,
        )
        self._writer.add_key_value_metadata({VERSION_KEY: str(VERSION)})
        self._waiting = pa.Table.from_batches([], self._schema)
        # One block is encoded and written while the next is being read.
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        # The disk works meanwhile too, so that storing the file has little left to wait for.
        self._destination = destination
        self._flusher = ThreadPoolExecutor(1)
        self._flushing: Future[None] | None = None

    def add(self, columns: Iterable[Converted]) -> None:
        arrays = [part for column in columns for part in column if part is not None]
        rows = pa.Table.from_arrays(arrays, schema=self._schema)
        self._waiting = pa.concat_tables([self._waiting, rows])
        while full := self._rows_of_full_block():
            self._write(full)

    def _rows_of_full_block(self) -> int:
        """How many of the waiting rows make a block, or 0 if it is not yet full."""
        texts = self._waiting.slice(0, self.block_rows).select(self._text_fields)
        if texts.nbytes >= BLOCK_TEXT_BYTES:
            sizes = np.cumsum(sum(pc.binary_length(text).to_numpy() for text in texts.columns))
            if sizes[-1] >= BLOCK_TEXT_BYTES:
                return int(np.searchsorted(sizes, BLOCK_TEXT_BYTES)) + 1
        return self.block_rows if len(self._waiting) >= self.block_rows else 0

    def _write(self, rows: int) -> None:
        self._finish_block()
        self._begin_flushing()
        block = self._waiting.slice(0, rows)
        self._writing = self._thread.submit(self._writer.write_table, block, rows)
        self._waiting = self._waiting.slice(rows)
        self.block_starts.append(self._written_rows)
        self._written_rows += rows

    def _finish_block(self) -> None:
        if self._writing:
            self._writing.result()

    def _begin_flushing(self) -> None:
        if self._writing is None or (self._flushing and not self._flushing.done()):
            return
        self._finish_flushing()
        self._flushing = self._flusher.submit(flush, self._destination)

    def _finish_flushing(self) -> None:
        """The system reports a failed write only once, so no flush's error may be dropped."""
        if self._flushing:
            self._flushing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._writer, self._thread, self._flusher:
            if error is None:
                self._finish_block()
                if len(self._waiting):
                    self._writer.write_table(self._waiting, len(self._waiting))
                    self.block_starts.append(self._written_rows)
                self._finish_flushing()
