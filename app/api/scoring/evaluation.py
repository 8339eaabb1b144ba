"""A request to /evaluate. All of the work is done in another process."""

import asyncio
from functools import partial
from typing import Any, Self

from pydantic import Field, model_validator

from app.api.scoring.media import csv_rows, is_csv, json_document
from app.api.scoring.schemas import ReadQuery, Reply, Rows
from app.errors import Refusal
from app.services.context import Context
from app.services.datasets import read_profile
from app.services.documents import Name, validated
from app.services.models import ready_model
from app.services.scoring import check_size
from app.settings import Settings
from app.tables.profile import DatasetProfile
from app.tables.scoring_input.rows import from_rows
from models_core.data.blocks import Blocks, LocalBlocks
from models_core.data.table import Table, match_key
from models_core.errors import Notice, quote
from models_core.model import Model
from models_core.records.options import Strict
from models_core.records.results import Scores

Measured = tuple[Scores, list[Notice]]


class EvaluationRequest(Strict):
    """Exactly one of: `rows`; `X` and `y`; `dataset_id`."""

    rows: Rows | None = None
    """Objects that hold the model's target too, or arrays with the target last."""
    X: list[list[Any]] | None = Field(None, min_length=1, fail_fast=True)
    y: list[Any] | None = None
    dataset_id: Name | None = None
    target: Name | None = None
    """Not needed. If given, it must be the model's own target."""

    @model_validator(mode="after")
    def _check_that_there_is_one_source(self) -> Self:
        given = [name for name, value in self if value is not None and name != "target"]
        if given not in (["rows"], ["X", "y"], ["dataset_id"]):
            raise ValueError("Send exactly one of: `rows`; `X` and `y`; `dataset_id`")
        if len(self.X or []) != len(self.y or []):
            raise ValueError("`y` must have one value for each row of `X`")
        return self

    def labelled_rows(self) -> list[Any]:
        return self.rows or [[*x, y] for x, y in zip(self.X or [], self.y or [], strict=True)]


class Evaluation(Reply):
    model_id: str
    metrics: Scores
    warnings: list[Notice]


async def evaluate_body(
    context: Context, name: str, body: bytes, headers: dict[bytes, bytes], query: ReadQuery
) -> Evaluation:
    model_id, model = await asyncio.to_thread(ready_model, context, name)
    outcome = await context.pool.run(_of_body, model, body, headers, query, context.settings)
    if isinstance(outcome, str):
        profile = await asyncio.to_thread(read_profile, context, outcome)
        outcome = await context.pool.run(_of_dataset, model, context.files.url(outcome), profile)
    return Evaluation(model_id=model_id, metrics=outcome[0], warnings=outcome[1])


def _of_body(
    model: Model, body: bytes, headers: dict[bytes, bytes], query: ReadQuery, settings: Settings
) -> Measured | str:
    """The metrics; or the ID of the dataset that the body names."""
    predictor, spec = model.predictor, model.spec
    check = partial(check_size, predictor=predictor, settings=settings)
    if is_csv(headers):
        rows = csv_rows(body, headers, query, predictor, settings, check_rows=check, spec=spec)
    else:
        request = validated(EvaluationRequest, json_document(body, settings))
        if request.target is not None and match_key(request.target) != match_key(spec.target):
            detail = (
                f"`target` is {quote(request.target)}, but the model predicts "
                f"{quote(spec.target)}. Give the column that name, and leave `target` out."
            )
            raise Refusal(422, "invalid_request", detail)
        if request.dataset_id is not None:
            return request.dataset_id
        labelled = request.labelled_rows()
        check(len(labelled))
        rows = from_rows(labelled, predictor, spec=spec)
    scores, notices = _measure(model, rows.table)
    return scores, [*rows.notices, *notices]


def _of_dataset(model: Model, url: str, profile: DatasetProfile) -> Measured:
    from app.tables.scoring_input.datasets import evaluation_loaders

    return _measure(model, LocalBlocks(evaluation_loaders(url, profile, model)))


def _measure(model: Model, data: Table | Blocks[Table]) -> Measured:
    # Imported here, as in `_of_dataset`, so that the API's own process never pays for it.
    from models_core.pipeline.evaluate import evaluate

    return evaluate(model, data)
