"""GET /models/{model}/effects."""

import asyncio

from fastapi import APIRouter, Request, Response

from app.api.dependencies import ContextDep, ModelRef
from app.services.models import not_ready, read_model
from app.storage.models import StoredModel
from models_core.effects.ranking import effects_of
from models_core.effects.records import Effects

router = APIRouter(tags=["Understand and take away"])


@router.get(
    "/models/{model}/effects",
    summary="Read what each column does",
    response_model=Effects,
    responses={409: {"description": "The model is not ready."}},
)
async def effects(request: Request, context: ContextDep, model: ModelRef) -> Response:
    """Each column and pair, ranked, with its curve, table or strongest words.

    An effect is what the column adds to the score, measured from its training average.
    """
    stored = await asyncio.to_thread(read_model, context, model)
    request.scope["model_id"] = stored.id
    if stored.status != "ready":
        raise not_ready(stored)
    return Response(await context.pool.run(_as_json, stored), media_type="application/json")


def _as_json(stored: StoredModel) -> bytes:
    if stored.model is None:
        raise not_ready(stored)
    return effects_of(stored.model).model_dump_json().encode()
