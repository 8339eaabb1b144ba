"""From a model and a stored dataset to the files of a scoring's result. This runs in the fitter."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from app.db.files import DatasetFiles
from app.db.schema import new_id
from app.db.scorings import Format, ResultFile, ScoringResult
from app.jobs.messages import Task
from app.services.datasets import parse_profile
from app.services.scorings import CHUNK_BYTES, ScoringJobRequest
from app.serving.pipeline import Scoring, ServedModel, answer_columns, strictly
from app.settings import MIB, Settings
from app.tables.scoring_input.rows import ScoringRows
from app.tables.scoring_input.stored_rows import Piece, StoredRows
from app.tables.store.results import write_result
from models_core.errors import DataError, Notice
from models_core.model import Model
from models_core.records import Progress
from models_core.scoring.input_checker import Finding
from models_core.table import Label, Table, level_name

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

    def answered() -> Iterator[pa.Table]:
        for table in answers.of(pieces):
            yield table
            report(Progress(stage="scoring", fraction=min(answers.rows / profile.rows, 1)))

    write_result(answered(), source.for_parquet, paths["parquet"], paths["csv"])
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
        found = [self._findings[code].notice(code) for code in sorted(self._findings)]
        return [*self._notices.values(), *found]

    def of(self, pieces: Iterator[Piece]) -> Iterator[pa.Table]:
        scoring = self._scoring
        row_bytes = scoring.model.reply_bytes_per_row(scoring.options, scoring.with_probabilities)
        step = max(ANSWER_BYTES // row_bytes, 1)
        for table, kept, notices in pieces:
            for notice in notices:
                self._notices.setdefault((notice.code, *notice.columns), notice)
            for start in range(0, len(table), step):
                rows = slice(start, start + step)
                yield self._answer(table.take(rows), {name: kept[name][rows] for name in kept})

    def _answer(self, table: Table, kept: dict[str, pa.Array]) -> pa.Table:
        scoring = self._scoring
        encoded, findings = scoring.model.checker.examine(table)
        for code, finding in findings.items():
            earlier = self._findings.get(code)
            self._findings[code] = earlier + finding if earlier else finding
        if scoring.options.strict and self.warnings:
            raise strictly(self.warnings)
        try:
            scored = scoring.answer(ScoringRows(table, kept), encoded)
        except DataError as error:
            if not table.start:
                raise
            place = f"In rows {table.start + 1} to {table.start + len(table)}, counted from 1 again"
            raise DataError(error.code, f"{place}: {error.detail}") from None
        columns = answer_columns(scoring.model.predictor, scored)
        for name, values in columns.items():
            if values is scored.predictions:
                columns[name] = self._labels(values)
            elif name not in kept and isinstance(values[0], list):
                columns[name] = self._sets(values)
        self.rows, self.columns = self.rows + len(table), list(columns)
        return pa.table(columns)

    def _labels(self, labels: list[Label]) -> pa.Array:
        if self._label_type is None:
            return pa.array(map(level_name, labels), pa.string())
        return pa.array(labels, self._label_type)

    def _sets(self, sets: list[list[Label]]) -> pa.Array:
        if self._label_type is None:
            return pa.array([list(map(level_name, each)) for each in sets], pa.list_(pa.string()))
        return pa.array(sets, pa.list_(self._label_type))


def _label_type(classes: list[Label] | None) -> pa.DataType | None:
    """The type of the predictions, or None if no one type holds the classes, but for text."""
    if classes is None:
        return pa.float64()
    if len(set(map(type, classes))) > 1:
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
