"""The kept columns of a Parquet upload whose types no cell has, for a result in Parquet."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from app.tables.readers.cells import batch_rows
from models_core.columns.parsing import PADDING


class KeptTypes:
    """Reads dates, times, booleans and decimals a second time, in step with the answers.

    As cells they are text or floats, which have no time zone and only so many digits.
    """

    def __init__(self, upload: Path, kept: Mapping[str, str]) -> None:
        """`kept` has the dataset's name for each name in the result."""
        file = pq.ParquetFile(upload, buffer_size=1 << 16, pre_buffer=False)
        typed = {f.name.strip(PADDING): f.name for f in file.schema_arrow if _is_lost(f.type)}
        self._names = {name: typed[own] for name, own in kept.items() if own in typed}
        columns = sorted(set(self._names.values()))
        self._batches = file.iter_batches(
            batch_rows(len(columns)), columns=columns, use_threads=False
        )
        self._waiting: list[pa.RecordBatch] = []

    def restored(self, answers: pa.Table) -> pa.Table:
        """Takes the answers for the upload's next rows."""
        if not self._names:
            return answers
        while sum(map(len, self._waiting)) < len(answers):
            self._waiting.append(next(self._batches))
        rows = pa.Table.from_batches(self._waiting)
        self._waiting = rows[len(answers) :].to_batches()
        for name, own in self._names.items():
            at = answers.column_names.index(name)
            answers = answers.set_column(at, name, rows[own][: len(answers)])
        return answers


def _is_lost(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or kind == pa.bool_())
