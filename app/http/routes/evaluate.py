"""A request to /evaluate, and what /compare and /drift share with it. A helper does the work."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from app.context import Context
from app.db.models import StoredModel
from app.documents import Name, Schema, validated
from app.errors import Refusal
from app.http.protocols.media import csv_rows, is_csv, json_document
from app.http.protocols.schemas import ReadQuery, Rows, ScoringReply
from app.services import drift
from app.services.comparison import model_of, read_ready
from app.services.datasets import run_on_dataset
from app.serving.pipeline import check_size
from app.settings import Settings
from app.tables.names import find_columns
from app.tables.profile import DatasetProfile
from app.tables.scoring_input.datasets import evaluation_loaders
from app.tables.scoring_input.rows import ScoringRows, from_rows
from app.tables.store.dataset import columns_of, field_of, loaders_of
from models_core.blocks import Blocks, LocalBlocks
from models_core.errors import Notice, quote
from models_core.metrics.segments import Segment, Segments
from models_core.options import Strict
from models_core.predictor import Predictor
from models_core.records import MetricSet, Uncertainty
from models_core.spec import Spec
from models_core.table import Table, match_key


class LabelledData(Strict):
    """Exactly one of: `rows`; `X` and `y`; `dataset_id`."""

    rows: Rows | None = None
    """Objects that hold the model's target too, or arrays with the target last."""
    X: list[list[Any]] | None = Field(None, min_length=1, fail_fast=True)
    """An array for each row, in the order of the model's `features`."""
    y: list[Any] | None = None
    """The target of each row of `X`."""
    dataset_id: Name | None = None
    """From `POST /datasets`."""

    @model_validator(mode="after")
    def _check_that_there_is_one_source(self) -> Self:
        sources = ("rows", "X", "y", "dataset_id")
        given = [name for name in sources if getattr(self, name) is not None]
        if given not in (["rows"], ["X", "y"], ["dataset_id"]):
            raise ValueError("Send exactly one of: `rows`; `X` and `y`; `dataset_id`")
        if len(self.X or []) != len(self.y or []):
            raise ValueError("`y` must have one value for each row of `X`")
        return self

    def labelled_rows(self) -> list[Any]:
        return self.rows or [[*x, y] for x, y in zip(self.X or [], self.y or [], strict=True)]


Threshold = Annotated[
    float | None,
    Field(ge=0, le=1, description="For two classes: predict the later from this probability up."),
]

Keeping = Annotated[bool, Field(description="Keep the result in the monitor's `history`.")]

By = Annotated[
    Name | None, Field(description="A column. Adds `segments`: the figures for each of its values.")
]

_TRAINING_DATA = Notice(
    code="training_data",
    message="The model was trained on (or imported with) some or all of these rows, so the figures "
    "flatter it. Read its `metrics.test`, or evaluate it on rows that it never saw.",
)


class EvaluationQuery(ReadQuery):
    threshold: Threshold = None
    record: Keeping = False
    by: By = None


class EvaluationRequest(LabelledData):
    """Exactly one of: `rows`; `X` and `y`; `dataset_id`."""

    target: Name | None = None
    """Not needed. If given, it must be the model's own target."""
    threshold: Threshold = None
    record: Keeping = False
    by: By = None


class Evaluation(ScoringReply):
    model_id: str
    """The model that was evaluated, even if the request gave an alias."""
    metrics: MetricSet
    """How well it predicts these rows."""
    uncertainty: Uncertainty
    """A 95% confidence interval, [low, high], for each figure of `metrics`."""
    segments: list[Segment]
    """With `by`: the figures for each value of that column, the commonest first."""
    warnings: list[Notice]
    """What deserves a look, each with its remedy."""


class _EvaluationOptions(NamedTuple):
    """What the body and the query ask for together."""

    threshold: float | None
    record: bool
    by: str | None
    dataset_id: str | None = None


@dataclass(frozen=True)
class SentBody:
    """The body of a request to evaluate, compare or find drift. A helper reads it."""

    content: bytes
    headers: dict[bytes, bytes]
    query: ReadQuery
    settings: Settings

    def request(self, schema: type[Schema]) -> Schema | None:
        """None if the body is a file."""
        if is_csv(self.headers):
            return None
        return validated(schema, json_document(self.content, self.settings))

    def typed(
        self,
        rows: list[Any] | None,
        predictor: Predictor,
        spec: Spec | None = None,
        keep: Sequence[str] = (),
    ) -> ScoringRows:
        """The rows of its `request`, or else its file, as a model reads them."""
        check = partial(check_size, predictor=predictor, settings=self.settings)
        if rows is None:
            sent = self.content, self.headers, self.query
            return csv_rows(*sent, predictor, self.settings, check_rows=check, keep=keep, spec=spec)
        check(len(rows))
        return from_rows(rows, predictor, keep=keep, spec=spec, read=self.query.json_read_options())


async def evaluate_body(
    context: Context, name: str, body: bytes, headers: dict[bytes, bytes], query: EvaluationQuery
) -> Evaluation:
    (stored,) = await read_ready(context, [name])
    sent = SentBody(body, headers, query, context.settings)
    options = _EvaluationOptions(query.threshold, query.record, query.by)
    options, found = await context.pool.run(_of_body, stored, sent, options)
    if found is None:
        measure = partial(_of_dataset, stored, options)
        found = await run_on_dataset(context, options.dataset_id or "", measure)
    if options.record:
        result = drift.EvaluationResult(
            rows=found.metrics.rows,
            dataset_id=options.dataset_id,
            threshold=options.threshold,
            on_training_rows=_TRAINING_DATA in found.warnings,
            metrics=found.metrics,
            uncertainty=found.uncertainty,
        )
        await asyncio.to_thread(drift.record_evaluation, context, stored.id, result)
    return found


def _of_body(
    stored: StoredModel, sent: SentBody, options: _EvaluationOptions
) -> tuple[_EvaluationOptions, Evaluation | None]:
    """There is no evaluation if the body names a dataset, which only the API can look up."""
    model = model_of(stored)
    predictor, spec = model.predictor, model.spec
    if request := sent.request(EvaluationRequest):
        if request.target is not None and match_key(request.target) != match_key(spec.target):
            detail = (
                f"`target` is {quote(request.target)}, but the model predicts "
                f"{quote(spec.target)}. Give the column that name, and leave `target` out."
            )
            raise Refusal(422, "invalid_request", detail)
        # An option in the body wins over the same one in the query.
        stated = request.model_dump(
            include=set(_EvaluationOptions._fields), exclude_unset=True, exclude_none=True
        )
        options = options._replace(**stated)
        if options.dataset_id is not None:
            return options, None
    keep = [options.by] if options.by else []
    rows = sent.typed(request.labelled_rows() if request else None, predictor, spec, keep)
    by = Segments(options.by, predictor) if options.by else None
    if by:
        by.add(rows.kept[by.column])
    evaluation = _measure(stored, rows.table, options.threshold, by)
    evaluation.warnings[:0] = rows.notices
    return options, evaluation


def _of_dataset(
    stored: StoredModel, options: _EvaluationOptions, url: str, profile: DatasetProfile
) -> Evaluation:
    notices: list[Notice] = []
    blocks = LocalBlocks(evaluation_loaders(url, profile, model_of(stored), notices))
    by = Segments(options.by, model_of(stored).predictor) if options.by else None
    if by:
        columns = columns_of(profile)
        own = find_columns([by.column], columns, "unknown_column")[by.column]
        field = field_of(own, columns[own], is_category=True, is_target=False)
        for load in loaders_of(url, profile, [field]):
            by.add_coded(load().coded[own])
    evaluation = _measure(stored, blocks, options.threshold, by)
    evaluation.warnings[:0] = notices
    is_own = stored.was_trained_on(options.dataset_id, profile.sha256)
    if is_own and model_of(stored).metrics.train and _TRAINING_DATA not in evaluation.warnings:
        evaluation.warnings.insert(0, _TRAINING_DATA)
    return evaluation


def _measure(
    stored: StoredModel, data: Table | Blocks[Table], threshold: float | None, by: Segments | None
) -> Evaluation:
    # It is imported here, so that the API's process never loads the fitters.
    from models_core.training.evaluate import evaluate_model

    found = evaluate_model(model_of(stored), data, threshold, by)
    return Evaluation(
        model_id=stored.id,
        metrics=found.scores,
        uncertainty=found.uncertainty,
        segments=found.segments,
        warnings=[_TRAINING_DATA, *found.notices] if found.saw_the_rows else found.notices,
    )
