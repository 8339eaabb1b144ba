"""From a model and a stored dataset to the files of a scoring's result. This runs in the fitter."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from app.db.files import DatasetFiles
from app.db.schema import new_id
from app.db.scorings import Format, ResultFile, ScoringResult
from app.jobs.messages import Task
from app.services.datasets import parse_profile
from app.services.scorings import CHUNK_BYTES, ScoringJobRequest
from app.serving.model import ServedModel
from app.serving.pipeline import Scoring, answer_columns, notices_of, strictly
from app.settings import MIB, Settings
from app.tables.csv_output import csv_lines
from app.tables.scoring_input.stored_rows import Piece, StoredRows
from app.tables.store.results import write_result
from models_core.errors import Notice
from models_core.model import Model
from models_core.records import Progress
from models_core.scoring.input_checker import Finding, merged_findings
from models_core.table import Coded, Label, Table, level_name

ANSWER_BYTES = 16 * MIB
"""Rows are answered in runs whose reply would be about this size, however wide an answer is."""


def score_dataset(
    task: Task, settings: Settings, report: Callable[[Progress], None]
) -> ScoringResult:
    assert task.folder is not None
    stored_request, document = task.request
    request = ScoringJobRequest.model_validate_json(stored_request)
    model = ServedModel(request.model_id, Model.from_json(document).predictor)
    data, files = task.datasets["scored"], DatasetFiles(settings)
    profile = parse_profile(data.profile)
    source = StoredRows(profile, model.predictor, request.keep)
    if profile.kept_upload is not None:
        upload = files.on_disk(request.dataset_id, "upload", task.folder)
        pieces = source.from_upload(upload, settings)
    else:
        pieces = source.from_blocks(data.url)

    answers = _Answers(Scoring(model, request, bool(request.probability), settings, on_loop=False))
    paths: dict[Format, Path] = {"parquet": task.folder / "parquet", "csv": task.folder / "csv"}

    def answered() -> Iterator[tuple[pa.Table, bytes]]:
        for table, lines in answers.of(pieces):
            yield source.for_parquet(table), lines
            report(Progress(stage="scoring", fraction=min(answers.rows / profile.rows, 1)))

    write_result(answered(), paths["parquet"], paths["csv"])
    result = ScoringResult(
        id=new_id(),
        rows=answers.rows,
        columns=answers.columns,
        warnings=answers.warnings,
        files={format: _measured(path) for format, path in paths.items()},
    )
    for format, path in paths.items():
        files.put(path, result.id, format)
    return result


class _Answers:
    """Scores piece after piece, and sums their warnings."""

    def __init__(self, scoring: Scoring) -> None:
        self.rows = 0
        self.columns: list[str] = []
        self._scoring = scoring
        self._notices: dict[tuple[str, ...], Notice] = {}
        self._findings: dict[str, Finding] = {}
        self._label_type = _label_type(scoring.model.predictor.classes)

    @property
    def warnings(self) -> list[Notice]:
        return [*self._notices.values(), *notices_of(self._findings)]

    def of(self, pieces: Iterator[Piece]) -> Iterator[tuple[pa.Table, bytes]]:
        """Gives runs of answers, each as a table and as lines of CSV."""
        step = max(ANSWER_BYTES // self._scoring.reply_bytes_per_row, 1)
        for table, kept, notices in pieces:
            for notice in notices:
                self._notices.setdefault((notice.code, *notice.columns), notice)
            for start in range(0, len(table), step):
                rows = slice(start, start + step)
                yield self._answer(table.take(rows), {name: kept[name][rows] for name in kept})

    def _answer(self, table: Table, kept: dict[str, pa.Array]) -> tuple[pa.Table, bytes]:
        scoring = self._scoring
        values, findings = scoring.examine(table)
        self._findings = merged_findings(self._findings, findings)
        if scoring.options.strict and self.warnings:
            raise strictly(self.warnings)
        columns = answer_columns(scoring.answer(values, kept, table.start))
        self.rows, self.columns = self.rows + len(table), list(columns)
        lines = csv_lines(_listed(own) if name in kept else own for name, own in columns.items())
        return pa.table({name: self._for_arrow(own) for name, own in columns.items()}), lines

    def _for_arrow(self, column: Any) -> Any:
        if isinstance(column, Coded):
            return self._labels(list(column.levels)).take(column.codes)
        return self._sets(column) if type(column) is list and type(column[0]) is list else column

    def _labels(self, labels: list[Label]) -> pa.Array:
        if self._label_type is None:
            return pa.array(map(level_name, labels), pa.string())
        return pa.array(labels, self._label_type)

    def _sets(self, sets: list[list[Label]]) -> pa.Array:
        if self._label_type is None:
            return pa.array([list(map(level_name, each)) for each in sets], pa.list_(pa.string()))
        return pa.array(sets, pa.list_(self._label_type))


def _listed(column: pa.Array) -> list[Any]:
    """By way of NumPy is several times as quick, but would make floats of integers with blanks."""
    cells: list[Any] = (
        column.to_pylist() if column.null_count else column.to_numpy(zero_copy_only=False).tolist()
    )
    return cells


def _label_type(classes: list[Label] | None) -> pa.DataType | None:
    """The type of the classes, or None if no one type but text holds them."""
    if len(set(map(type, classes or []))) != 1:
        return None
    try:
        return pa.array(classes).type
    except OverflowError:
        return None


def _measured(path: Path) -> ResultFile:
    crc32 = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            crc32 = zlib.crc32(chunk, crc32)
    return ResultFile(size=path.stat().st_size, crc32=crc32)
