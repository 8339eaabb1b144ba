"""The routes that read, relabel, cancel and delete a model."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from app.api.bodies import read_body
from app.api.dependencies import (
    PAGE_SIZE,
    CacheDep,
    ContextDep,
    Limit,
    ModelRef,
    Offset,
    Wait,
    WaitingDep,
)
from app.api.openapi import request_body
from app.api.replies import ListedModel, ModelReply, Page
from app.services import models
from app.services.documents import parse_json, validated
from app.services.labels import MOST_TAGS, Labels
from app.storage.schema import Status
from models_core.schema.spec import Algorithm
from models_core.scoring.words import MOST_TERMS_IN_A_PAGE, SummaryPage

router = APIRouter(prefix="/models", tags=["Models"])

_FILTER = "Lists only the models that have exactly this value."
Exactly = Annotated[str | None, Query(description=_FILTER)]


@router.get("", summary="List models")
def list_models(
    context: ContextDep,
    status: Annotated[Status | None, Query(description=_FILTER)] = None,
    algorithm: Annotated[Algorithm | None, Query(description=_FILTER)] = None,
    name: Exactly = None,
    target: Exactly = None,
    dataset_id: Exactly = None,
    tag: Annotated[
        list[str],
        Query(
            max_length=MOST_TAGS,
            description="Lists only the models with each tag: `team:risk`, or `team` for any team.",
        ),
    ] = [],  # noqa: B006
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
) -> Page[ListedModel]:
    """The newest first, without their parameters and metrics."""
    given = {
        "status": status,
        "algorithm": algorithm,
        "name": name,
        "target": target,
        "dataset_id": dataset_id,
    }
    filters = {column: value for column, value in given.items() if value is not None}
    found, total = models.list_models(context, filters, limit, offset, tag)
    items = [ListedModel.of(stored) for stored in found]
    return Page[ListedModel](items=items, total=total, limit=limit, offset=offset)


@router.get("/{model}", summary="Read a model")
async def read_model(
    model: ModelRef, request: Request, context: ContextDep, waiting: WaitingDep, wait: Wait = 0
) -> ModelReply:
    """Its status and progress and, once it is ready, its parameters, metrics and warnings."""
    stored = await asyncio.to_thread(models.read_model, context, model)
    request.scope["model_id"] = stored.id
    return await asyncio.to_thread(ModelReply.of, await waiting.until_finished(stored, wait))


@router.patch(
    "/{model}",
    summary="Rename or tag a model",
    openapi_extra=request_body(Labels, {"name": "churn, May", "tags": {"team": "risk"}}),
)
async def relabel_model(model: ModelRef, request: Request, context: ContextDep) -> ModelReply:
    """A field that is left out stays as it is. Nothing else of a model can be changed."""
    body = await read_body(request.receive)
    labels = validated(Labels, parse_json(body, context.settings.max_json_depth))
    stored = await asyncio.to_thread(models.relabel_model, context, model, labels.name, labels.tags)
    request.scope["model_id"] = stored.id
    return await asyncio.to_thread(ModelReply.of, stored)


@router.delete(
    "/{model}",
    summary="Delete a model",
    status_code=204,
    responses={409: {"description": "An alias names the model, or a scoring still needs it."}},
)
def delete_model(model: ModelRef, request: Request, context: ContextDep, cache: CacheDep) -> None:
    """Also stops its training, and deletes the data that came with its request."""
    model_id = request.scope["model_id"] = models.delete_model(context, model)
    cache.forget(model_id)


@router.post("/{model}/cancel", summary="Cancel a training")
def cancel_model(model: ModelRef, request: Request, context: ContextDep) -> ModelReply:
    """Stops a queued or running job. One that has already ended stays as it is: `status` tells."""
    stored = models.cancel_model(context, model)
    request.scope["model_id"] = stored.id
    return ModelReply.of(stored)


@router.get(
    "/{model}/summary",
    summary="Read the coefficient table",
    responses={409: {"description": "The model is not ready."}},
)
def read_summary(
    model: ModelRef,
    request: Request,
    context: ContextDep,
    limit: Annotated[
        int | None, Query(ge=1, le=MOST_TERMS_IN_A_PAGE, description="The most terms to give.")
    ] = None,
    offset: Offset = 0,
) -> SummaryPage:
    """Estimates with standard errors, p-values and 95% intervals, or the reason there are none.

    With no `limit`, a model with text gives 1,000 terms, and any other gives all of them.
    """
    request.scope["model_id"], ready = models.ready_model(context, model)
    return SummaryPage.of(ready.summary, ready.predictor, offset, limit)
