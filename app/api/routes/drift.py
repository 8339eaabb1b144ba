"""POST /models/{model}/drift and GET /models/{model}/monitor."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api import examples
from app.api.bodies import read_body
from app.api.dependencies import CacheDep, ContextDep, ModelRef
from app.api.openapi import request_body
from app.api.scoring.calls import NOT_READY
from app.api.scoring.drift import DriftRequest, drift_of_body
from app.api.scoring.drift_replies import DriftReply, MonitorReply, monitor_reply
from app.api.scoring.media import CSV, JSON
from app.api.scoring.schemas import ReadQuery
from app.services.drift import DEFAULT_HOURS
from app.services.monitor import Monitor

router = APIRouter(tags=["After deployment"])

Hours = Annotated[
    int, Query(ge=1, description="How many whole hours to cover, besides the present one.")
]

_BATCHES = {
    "Rows": {"rows": examples.SCORING_ROWS},
    "A dataset": {"dataset_id": examples.DATASET_ID},
}


@router.post(
    "/models/{model}/drift",
    summary="Compare rows with the training data",
    response_model=DriftReply,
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
