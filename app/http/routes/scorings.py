"""The routes of scoring jobs."""

import asyncio
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from app.db import datasets
from app.db.schema import Status
from app.db.scorings import Format
from app.http import examples
from app.http.bodies import read_json
from app.http.dependencies import (
    PAGE_SIZE,
    ContextDep,
    IdempotencyKey,
    Limit,
    Offset,
    Wait,
    WaitingDep,
)
from app.http.downloads import attachment
from app.http.openapi import request_body
from app.http.policy import policy
from app.http.replies import Page, ScoringReply
from app.services import jobs, scorings
from app.services.scorings import ScoringJobRequest

router = APIRouter(prefix="/scorings", tags=["After deployment"])

ScoringId = Annotated[str, Path(alias="id", description="From `POST /scorings`.")]

MEDIA_TYPES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
_FILTER = "Lists only the scorings that have exactly this value."
_MODEL_FILTER = "Lists only the scorings by this model, or by the one that this alias names now."
_EXAMPLE = {"model_id": examples.MODEL_ID, "dataset_id": examples.DATASET_ID, "keep": ["plan"]}


@router.post(
    "",
    summary="Score a dataset",
    status_code=202,
    responses={
        202: {
            "description": "The job is stored. `status` tells how far it is.",
            "headers": {"Location": {"description": "Its path.", "schema": {"type": "string"}}},
        },
        404: {"description": "There is no such model or dataset."},
        409: {"description": "The model is not ready."},
        429: {"description": "The queue is full."},
    },
    openapi_extra=request_body(ScoringJobRequest, _EXAMPLE),
    dependencies=policy(cancellable=True),
)
async def create_scoring(
    request: Request,
    response: Response,
    context: ContextDep,
    waiting: WaitingDep,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> ScoringReply:
    """Queues a job that scores every row of a stored dataset, however many there are."""
    await asyncio.to_thread(jobs.check_admission, context, idempotency_key)
    asked = await read_json(request, ScoringJobRequest)
    stored = await scorings.create_scoring(context, asked, idempotency_key)
    request.scope["model_id"] = stored.model_id
    response.headers["Location"] = f"{request.app.prefix}/scorings/{stored.id}"
    return ScoringReply.of(await waiting.until_finished(stored, wait, scorings.read_scoring))


@router.get("", summary="List scorings")
def list_scorings(
    context: ContextDep,
    status: Annotated[Status | None, Query(description=_FILTER)] = None,
    model_id: Annotated[str | None, Query(description=_MODEL_FILTER)] = None,
    dataset_id: Annotated[str | None, Query(description=_FILTER)] = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
) -> Page[ScoringReply]:
    """The newest first."""
    given = {"status": status, "model_id": model_id, "dataset_id": dataset_id}
    filters = {column: value for column, value in given.items() if value is not None}
    found, total = scorings.list_scorings(context, filters, limit, offset)
    items = [ScoringReply.of(stored) for stored in found]
    return Page[ScoringReply](items=items, total=total, limit=limit, offset=offset)


@router.get("/{id}", summary="Read a scoring")
async def read_scoring(
    scoring_id: ScoringId, context: ContextDep, waiting: WaitingDep, wait: Wait = 0
) -> ScoringReply:
    """Its status and progress and, once it is ready, its warnings."""
    stored = await asyncio.to_thread(scorings.read_scoring, context, scoring_id)
    return ScoringReply.of(await waiting.until_finished(stored, wait, scorings.read_scoring))


@router.get(
    "/{id}/result",
    summary="Download a scoring's result",
    response_class=StreamingResponse,
    responses={
        200: {
            "description": "The scored rows, in the dataset's order.",
            "content": {
                # A generated client reads every reply as the first type, and bytes suit both.
                MEDIA_TYPES["parquet"]: {"schema": {"type": "string", "format": "binary"}},
                MEDIA_TYPES["csv"]: {"schema": {"type": "string"}},
            },
        },
        409: {"description": "The scoring is not ready, or its file is damaged."},
    },
    dependencies=policy(takes_session=True, cancellable=True),
)
def read_scoring_result(
    scoring_id: ScoringId,
    context: ContextDep,
    format: Annotated[Format, Query(description="The kind of file.")] = "csv",
) -> StreamingResponse:
    """The kept columns and then the answers, with the columns of a CSV reply."""
    size, chunks = scorings.open_result(context, scoring_id, format)
    # Reading one chunk before the status is sent lets a small damaged file be refused in words.
    content = chain([next(chunks)], chunks)
    dataset_id = scorings.read_scoring(context, scoring_id).dataset_id
    with context.database.connect() as connection:
        dataset = datasets.find(connection, dataset_id)
    name = attachment((dataset and dataset.name) or scoring_id[:8], f"scored.{format}")
    headers = {"Content-Length": str(size), "Content-Disposition": name}
    return StreamingResponse(content, media_type=MEDIA_TYPES[format], headers=headers)


@router.post("/{id}/cancel", summary="Cancel a scoring")
def cancel_scoring(scoring_id: ScoringId, context: ContextDep) -> ScoringReply:
    """Stops a queued or running job. One that has already ended stays as it is: `status` tells."""
    return ScoringReply.of(scorings.cancel_scoring(context, scoring_id))


@router.delete("/{id}", summary="Delete a scoring", status_code=204)
def delete_scoring(scoring_id: ScoringId, context: ContextDep) -> None:
    """Also stops its job, and deletes its result. Its model and its dataset stay."""
    scorings.delete_scoring(context, scoring_id)
