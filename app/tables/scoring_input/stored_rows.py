"""A stored dataset as the rows that a scoring job answers, a few at a time.

The dataset's own file has lost how its numbers were spelled. So the job reads the file that was
uploaded, just as a request's file is read, and gives that request's answers and kept cells.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from app.settings import Settings
from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile, number_field, text_field
from app.tables.readers.cells import batch_rows
from app.tables.scoring_input.datasets import input_loaders
from app.tables.scoring_input.files import READER_NOTICES, find_inputs, from_upload
from app.tables.scoring_input.rows import RequiredColumns
from app.tables.store.dataset import DatasetColumn, Field, columns_of, loaders_of
from models_core.columns.parsing import PADDING
from models_core.errors import Notice, listing
from models_core.predictor import Predictor
from models_core.table import Table, level_name


class Piece(NamedTuple):
    table: Table
    kept: dict[str, pa.Array]
    """Each column has one type in all the pieces."""
    notices: list[Notice]
    """Later pieces may repeat these."""


class StoredRows:
    """Making one checks that the dataset has the columns, and opens no file."""

    def __init__(self, profile: DatasetProfile, predictor: Predictor, keep: Sequence[str]) -> None:
        self._profile = profile
        self._predictor = predictor
        self._columns = columns_of(profile)
        self._wanted = RequiredColumns.by(predictor, None)
        find_inputs(self._wanted, list(self._columns), ReadOptions.model_validate(profile.read))
        self._kept = find_columns(keep, self._columns, "unknown_column")
        self._kept_types: KeptTypes | None = None

    def from_upload(self, path: Path, settings: Settings) -> Iterator[Piece]:
        with path.open("rb") as file:
            # In any other format, a column's type can change from one batch to the next.
            is_typed = file.read(5) == b"PAR1\x15"
            file.seek(0)
            keep = list(self._kept.values())
            for batch, table, notices in from_upload(
                file, self._profile, self._wanted, settings, keep=keep, keep_blank_rows=True
            ):
                if is_typed and not self._kept_types:
                    self._kept_types = KeptTypes(path, self._kept)
                cells = {name: batch.column(own) for name, own in self._kept.items()}
                kept = {name: own.values if is_typed else own.text for name, own in cells.items()}
                yield Piece(table, kept, notices)

    def for_parquet(self, answers: pa.Table) -> pa.Table:
        """Gives the kept columns the types that were uploaded. Pass every answer, in order."""
        return self._kept_types.restored(answers) if self._kept_types else answers

    def from_blocks(self, url: str) -> Iterator[Piece]:
        """For a dataset of version 1, which has no upload."""
        profile = self._profile
        fields = [_kept_field(name, self._columns[own]) for name, own in self._kept.items()]
        # That release left merged cells and unsaved formulas blank.
        codes = READER_NOTICES | {"merged_cells", "unsaved_formulas"}
        notices = [notice for notice in profile.warnings if notice.code in codes]
        if respelled := [field.name for field in fields if not field.is_text]:
            message = (
                f"This dataset was stored by release 1.0.0, which kept only the numbers of "
                f"{listing(respelled)}, so 007 comes back as 7. Upload the file again to keep them."
            )
            notices.append(Notice(code="respelled_numbers", message=message, columns=respelled))
        inputs = input_loaders(url, profile, self._predictor)
        for load_inputs, load_kept in zip(inputs, loaders_of(url, profile, fields), strict=True):
            kept = {}
            for name, column in (load_kept().coded if fields else {}).items():
                texts = pa.array([*map(level_name, column.levels), ""], pa.string())
                # The blank is last, where its code, −1, leads.
                kept[name] = texts.take(column.codes % len(texts))
            yield Piece(load_inputs(), kept, notices)


def _kept_field(name: str, column: DatasetColumn) -> Field:
    if column.profile.type == "number" and not column.stored.spelled:
        return Field(name, number_field(column.at), "float")
    return Field(name, text_field(column.at), "text")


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
