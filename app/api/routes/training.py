"""The routes that make a model."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from app.api import examples
from app.api.dependencies import ContextDep, IdempotencyKey, Wait, WaitingDep
from app.api.openapi import Json, request_body
from app.api.replies import ModelReply
from app.api.uploads import FileForm, receive_form, receive_json, scratch
from app.errors import Refusal
from app.services import models, training
from app.services.documents import parse_json, validated
from app.services.early_reading import EarlyReading
from app.services.labels import MOST_TAGS, NAME_LENGTH, labels_of_query
from app.services.requests import TrainingRequest, UploadRequest
from app.storage.models import StoredModel
from models_core.model import Model
from models_core.schema.spec import Algorithm

router = APIRouter(tags=["Training"])

_LOCATION = {"Location": {"description": "The model's path.", "schema": {"type": "string"}}}
_QUEUEING: dict[int | str, Json] = {
    202: {"description": "The job is stored. `status` tells how far it is.", "headers": _LOCATION},
    404: {"description": "There is no such dataset or `like`; or the model was deleted meanwhile."},
    409: {"description": "The model in `like` is not ready."},
    429: {"description": "The queue is full."},
    507: {"description": "The disk is full."},
}


class TrainingForm(FileForm):
    algorithm: Algorithm | SkipJsonSchema[None] = Field(None, examples=["logistic"])
    """The family of model to fit. It is required, unless `like` gives it."""
    target: str = Field("", examples=["churn"])
    """The column to predict. It is required, unless `like` gives it."""
    spec: str = Field("", examples=["{}"])
    """Any other fields of `POST /models`, and `read` (see `POST /datasets`), as a JSON object such
    as `{"name": "first try", "options": {"l2": 1}}`."""
    like: str = Field("", examples=[""])
    """A model or alias whose algorithm, target, reading rules and options are the defaults."""


@router.post(
    "/models",
    summary="Train a model",
    status_code=202,
    responses=_QUEUEING,
    openapi_extra=request_body(TrainingRequest, examples=examples.TRAININGS),
)
async def train(
    request: Request,
    response: Response,
    context: ContextDep,
    waiting: WaitingDep,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> ModelReply:
    """Queues a training on rows, on `X` and `y`, or on a dataset. Score with the reply's `id`."""
    await asyncio.to_thread(training.check_admission, context, idempotency_key)
    async with scratch(request, context) as folder:
        body = await receive_json(request, folder)
        stored = await training.train_on_json(context, body, idempotency_key)
    return await _created(await waiting.until_finished(stored, wait), request, response)


@router.post(
    "/models/upload",
    summary="Train a model on a file",
    status_code=202,
    responses=_QUEUEING,
    openapi_extra=request_body(TrainingForm, media_type="multipart/form-data"),
)
async def train_on_file(
    request: Request,
    response: Response,
    context: ContextDep,
    waiting: WaitingDep,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> ModelReply:
    """To try it, save [churn.csv](/docs/churn.csv) and choose it as the file."""
    await asyncio.to_thread(training.check_admission, context, idempotency_key)
    async with scratch(request, context) as folder, EarlyReading(context) as early:
        upload, fields = await receive_form(request, folder, TrainingForm, early)
        asked = await asyncio.to_thread(_upload_request, fields, context.settings.max_json_depth)
        upload = await early.finish(upload, asked.read)
        stored = await training.train_on_upload(context, upload, asked, idempotency_key)
    return await _created(await waiting.until_finished(stored, wait), request, response)


@router.post(
    "/models/import",
    summary="Import a model",
    status_code=201,
    responses={201: {"headers": _LOCATION}, 507: _QUEUEING[507]},
    openapi_extra=request_body(Model, examples.EXPORT, file_type="application/octet-stream"),
)
async def import_model(
    request: Request,
    response: Response,
    context: ContextDep,
    name: Annotated[
        str | None, Query(max_length=NAME_LENGTH, description="Replaces the export's own name.")
    ] = None,
    tag: Annotated[
        list[str],
        Query(max_length=MOST_TAGS, description="Such as `team:risk`, beside the export's tags."),
    ] = [],  # noqa: B006
) -> ModelReply:
    """Registers what `GET /models/{model}/export?format=json` gave as a new, ready model.

    To choose a saved export here, set the request body's type to `application/octet-stream`.
    """
    labels = labels_of_query(name, tag)
    async with scratch(request, context) as folder:
        body = await receive_json(request, folder)
        export = await context.pool.read(body, models.check_export, body, context.settings)
    stored = await asyncio.to_thread(models.add_export, context, export, labels)
    return await _created(stored, request, response)


def _upload_request(fields: dict[str, str], max_depth: int) -> UploadRequest:
    spec = parse_json(fields.pop("spec", "{}").encode(), max_depth, "`spec`")
    if not isinstance(spec, dict):
        raise Refusal(422, "invalid_request", '`spec` should be a JSON object, as {"seed": 1} is.')
    for field, value in fields.items():
        if spec.get(field, value) != value:
            detail = f"The form and its `spec` disagree about `{field}`. Give it once."
            raise Refusal(422, "invalid_request", detail)
    return validated(UploadRequest, spec | fields)


async def _created(stored: StoredModel, request: Request, response: Response) -> ModelReply:
    request.scope["model_id"] = stored.id
    response.headers["Location"] = f"{request.app.prefix}/models/{stored.id}"
    return await asyncio.to_thread(ModelReply.of, stored)
