"""POST /models/{model}/drift, which a helper process answers, and GET /models/{model}/monitor."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, model_validator

from app.context import Context
from app.db.models import StoredModel
from app.documents import Name
from app.errors import Refusal
from app.http import examples
from app.http.bodies import read_body
from app.http.dependencies import CacheDep, ContextDep, ModelRef
from app.http.openapi import request_body
from app.http.policy import Body, policy
from app.http.protocols.calls import NOT_READY
from app.http.protocols.media import CSV, JSON
from app.http.protocols.schemas import ReadQuery, Rows
from app.http.replies import Reply, Time
from app.http.routes.evaluate import SentBody
from app.services.comparison import model_of, read_ready
from app.services.datasets import run_on_dataset
from app.services.drift import (
    DEFAULT_HOURS,
    NO_REFERENCE,
    EvaluationResult,
    evaluation_history,
    live_drift,
)
from app.serving.model import ServedModel
from app.serving.monitor import HOUR_SECONDS, Monitor
from app.tables.profile import DatasetProfile
from models_core.blocks import Blocks, LocalBlocks
from models_core.drift.changes import ColumnDrift, Drift, PredictionDrift
from models_core.drift.comparing import compare_rows
from models_core.drift.counting import RowCounter
from models_core.errors import Notice
from models_core.options import Strict
from models_core.table import Table

_MONITOR_OFF = Notice(
    code="monitor_off",
    message="This server does not count the rows that it scores. Set LINSERVE_MONITOR=true, or "
    "send rows to /drift.",
)

Hours = Annotated[
    int, Query(ge=1, description="How many whole hours to cover, besides the present one.")
]

_BATCHES = {
    "Rows": {"rows": examples.SCORING_ROWS},
    "A dataset": {"dataset_id": examples.DATASET_ID},
}


class DriftReply(Drift):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    model_id: str
    """The model that was compared with, even if the request gave an alias."""


class HourOfTraffic(Reply):
    start: Time
    """When the hour began, in UTC."""
    rows: int
    """How many rows the model scored in it."""


class RecordedEvaluation(EvaluationResult):
    recorded_at: Time
    """When it was recorded, in UTC."""


class MonitorReply(DriftReply):
    hours: int
    """How many whole hours are covered, besides the present one. No more are than are kept."""
    since: Time
    """When the first of them began, in UTC."""
    drifted_since: Time | None
    """The earliest `since` of a column or the predictions. Null if nothing drifted."""
    hourly: list[HourOfTraffic]
    """The hours that had traffic, oldest first."""
    history: list[RecordedEvaluation]
    """The latest results of /evaluate with `record`, of any age, oldest first."""


def monitor_reply(context: Context, model: ServedModel, hours: int) -> MonitorReply:
    hours = min(hours, 24 * context.settings.monitor_days)
    live = live_drift(context, model, hours)
    warnings = [] if context.settings.monitor else [_MONITOR_OFF]
    if model.reference is None:
        warnings.append(Notice(code="no_reference", message=NO_REFERENCE))
    hourly = [{"start": _start_of(hour), "rows": rows} for hour, rows in live.rows_by_hour.items()]
    history = [
        {**dict(own), "recorded_at": at} for at, own in evaluation_history(context, model.id)
    ]
    reports: list[ColumnDrift | PredictionDrift | None] = [
        *live.drift.columns,
        live.drift.predictions,
    ]
    onsets = [report.since.timestamp() for report in reports if report and report.since]
    fields = dict(live.drift) | {
        "drifted_since": min(onsets, default=None),
        "model_id": model.id,
        "warnings": warnings,
        "hours": hours,
        "since": _start_of(live.first_hour),
        "hourly": hourly,
        "history": history,
    }
    if not live.drift.rows and not context.settings.monitor:
        fields |= {"drifted": None, "summary": _MONITOR_OFF.message}
    return MonitorReply.model_validate(fields)


class DriftRequest(Strict):
    """Exactly one of `rows` and `dataset_id`."""

    rows: Rows | None = None
    """Objects, matched by column name, or arrays in the order of the model's `features`."""
    dataset_id: Name | None = None
    """From `POST /datasets`."""

    @model_validator(mode="after")
    def _check_that_there_is_one_source(self) -> Self:
        if (self.rows is None) == (self.dataset_id is None):
            raise ValueError("Send exactly one of `rows` and `dataset_id`")
        return self


async def drift_of_body(
    context: Context, name: str, body: bytes, headers: dict[bytes, bytes], query: ReadQuery
) -> tuple[str, bytes]:
    """The model's ID, and a `DriftReply` as JSON."""
    (stored,) = await read_ready(context, [name])
    sent = SentBody(body, headers, query, context.settings)
    outcome = await context.pool.run(_of_body, stored, sent)
    if isinstance(outcome, str):
        outcome = await run_on_dataset(context, outcome, partial(_of_dataset, stored))
    return stored.id, outcome


router = APIRouter(tags=["After deployment"])


@router.post(
    "/models/{model}/drift",
    summary="Compare rows with the training data",
    response_model=DriftReply,
    dependencies=policy(body=Body.TABLE, cancellable=True),
    responses={409: {"description": "The model is not ready, or has nothing to compare with."}},
    openapi_extra=request_body(DriftRequest, examples=_BATCHES, file_type=CSV),
)
async def drift(
    model: ModelRef, request: Request, query: Annotated[ReadQuery, Query()], context: ContextDep
) -> Response:
    """What has moved in these rows or this dataset, and how far that moves the model's answers.

    It needs no labels. To choose a file here, set the request body's type to `text/csv`.
    """
    body, headers = await read_body(request.receive), request.scope["header_values"]
    request.scope["model_id"], reply = await drift_of_body(context, model, body, headers, query)
    return Response(reply, media_type=JSON)


@router.get(
    "/models/{model}/monitor",
    summary="Compare live traffic with the training data",
    response_model=MonitorReply,
    dependencies=policy(cancellable=True),
    responses=NOT_READY,
)
async def monitor(
    model: ModelRef,
    request: Request,
    context: ContextDep,
    cache: CacheDep,
    hours: Hours = DEFAULT_HOURS,
) -> Response:
    """As `/drift`, for the rows that the model has lately scored; and its recorded evaluations."""
    served = await cache.get(model)
    request.scope["model_id"] = served.id
    own_counts: Monitor = request.app.state.monitor
    await own_counts.catch_up()
    reply = await asyncio.to_thread(lambda: monitor_reply(context, served, hours).model_dump_json())
    return Response(reply, media_type=JSON)


def _start_of(hour: int) -> float:
    return float(hour * HOUR_SECONDS)


def _of_body(stored: StoredModel, sent: SentBody) -> bytes | str:
    """Gives the reply; or the ID of a dataset, which only the API's process can look up."""
    counter, request = _counter_of(stored), sent.request(DriftRequest)
    if request and request.dataset_id is not None:
        return request.dataset_id
    rows = sent.typed(request.rows if request else None, counter.predictor)
    return _reply(stored, counter, rows.table, rows.notices)


def _of_dataset(stored: StoredModel, url: str, profile: DatasetProfile) -> bytes:
    # It loads pyarrow, which the API's process must not.
    from app.tables.scoring_input.datasets import input_loaders

    counter = _counter_of(stored)
    return _reply(stored, counter, LocalBlocks(input_loaders(url, profile, counter.predictor)), ())


def _reply(
    stored: StoredModel, counter: RowCounter, data: Table | Blocks[Table], notices: Sequence[Notice]
) -> bytes:
    drift = compare_rows(counter, data)
    fields = dict(drift) | {"model_id": stored.id, "warnings": [*notices, *drift.warnings]}
    return DriftReply.model_validate(fields).model_dump_json().encode()


def _counter_of(stored: StoredModel) -> RowCounter:
    model = model_of(stored)
    reference = model.drift_reference()
    if reference is None:
        raise Refusal(409, "no_reference", NO_REFERENCE)
    return RowCounter(model.scorer(), reference)
