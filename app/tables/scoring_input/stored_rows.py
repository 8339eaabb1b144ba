"""A stored dataset as the rows that a scoring job answers, a few at a time.

The dataset's own file has lost how its numbers were spelled. So the job reads the file that was
uploaded, just as a request's file is read, and gives that request's answers and kept cells.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from app.settings import Settings
from app.tables.column_types.conversion import ParsedBatch
from app.tables.column_types.parsing import parse
from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile, number_field, text_field
from app.tables.readers.formats import file_batches
from app.tables.scoring_input.columns import RequiredColumns
from app.tables.scoring_input.datasets import input_loaders
from app.tables.scoring_input.file_cells import READER_NOTICES, FileCells, find_inputs
from app.tables.scoring_input.kept_types import KeptTypes
from app.tables.store.dataset import DatasetColumn, Field, columns_of, damaged, loaders_of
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
        self._read = ReadOptions.model_validate(profile.read)
        self._wanted = RequiredColumns.by(predictor, None)
        self._found = find_inputs(self._wanted, list(self._columns), self._read)
        self._kept = find_columns(keep, self._columns, "unknown_column")
        self._kept_types: KeptTypes | None = None

    def from_upload(self, path: Path, settings: Settings) -> Iterator[Piece]:
        assert self._profile.kept_upload is not None
        cells = self._file_cells()
        numeric = [self._found[name] for name in self._wanted.numbers]
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self._profile.sha256:
                raise damaged("it fails its checksum")
            file.seek(0)
            # In any other format, a column's type can change from one batch to the next.
            is_typed = file.read(5) == b"PAR1\x15"
            file.seek(0)
            self._kept_types = KeptTypes(path, self._kept) if is_typed else None
            for batch in file_batches(
                file,
                self._profile.kept_upload,
                self._read,
                settings,
                keep_blank_rows=True,
                plain_numbers=self._plain_numbers(),
            ):
                parsed = {own: parse(batch.column(own)) for own in numeric}
                cells.batches = [ParsedBatch(batch, parsed)]
                cells.notices = [n for n in batch.notices if n.code in READER_NOTICES]
                kept = {name: batch.column(own) for name, own in self._kept.items()}
                yield Piece(
                    cells.table(self._wanted, self._found),
                    {name: each.values if is_typed else each.text for name, each in kept.items()},
                    cells.notices,
                )

    def for_parquet(self, answers: pa.Table) -> pa.Table:
        """Gives the kept columns the types that were uploaded. Pass every answer, in order."""
        return self._kept_types.restored(answers) if self._kept_types else answers

    def _file_cells(self) -> FileCells:
        cells = FileCells(self._read)
        readings = {n: c.stored.reading for n, c in self._columns.items() if c.stored.reading}
        cells.marks = {name: reading.decimal for name, reading in readings.items()}
        cells.proved_marks = {each.decimal for each in readings.values() if each.decimal_is_known}
        return cells

    def _plain_numbers(self) -> set[str]:
        """The inputs that both the dataset and the model read as bare numbers with a point."""
        plain = set()
        for name in self._wanted.numbers:
            stored = self._columns[self._found[name]].stored
            is_bare = stored.reading and stored.reading.decimal == "." and not stored.spelled
            if is_bare and self._wanted.inputs[name].rules.decimal != ",":
                plain.add(self._found[name])
        return plain - set(self._kept.values())

    def from_blocks(self, url: str) -> Iterator[Piece]:
        """For a dataset of version 1, which has no upload."""
        profile = self._profile
        fields = [_kept_field(name, self._columns[own]) for name, own in self._kept.items()]
        notices = [notice for notice in profile.warnings if notice.code in READER_NOTICES]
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
