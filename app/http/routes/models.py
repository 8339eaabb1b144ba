"""The routes that train, import, read, relabel, cancel and delete a model."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from app.db.models import StoredModel
from app.db.schema import Status
from app.documents import parse_json, validated
from app.errors import Refusal
from app.http import examples
from app.http.bodies import FileForm, read_json, receive_form, receive_json, scratch
from app.http.dependencies import (
    PAGE_SIZE,
    CacheDep,
    ContextDep,
    IdempotencyKey,
    Limit,
    ModelRef,
    Offset,
    Wait,
    WaitingDep,
)
from app.http.openapi import Json, request_body, schema_of
from app.http.policy import Body, policy
from app.http.replies import ListedModel, ModelReply, Page
from app.services import imports, jobs, models, training
from app.services.coefficients import EXAMPLE, Coefficients
from app.services.intake import EarlyReading
from app.services.requests import (
    MOST_TAGS,
    NAME_LENGTH,
    Labels,
    TrainingRequest,
    UploadRequest,
    labels_of_query,
)
from models_core.families import family_names
from models_core.model import Model
from models_core.scoring.words import MOST_TERMS_IN_A_PAGE, SummaryPage
from models_core.spec import Algorithm

training_router = APIRouter(tags=["Training"])
router = APIRouter(prefix="/models", tags=["Models"])

_FILTER = "Lists only the models that have exactly this value."
Exactly = Annotated[str | None, Query(description=_FILTER)]

_LOCATION = {"Location": {"description": "The model's path.", "schema": {"type": "string"}}}
_QUEUEING: dict[int | str, Json] = {
    202: {"description": "The job is stored. `status` tells how far it is.", "headers": _LOCATION},
    404: {"description": "There is no such dataset or `like`; or the model was deleted meanwhile."},
    409: {"description": "The model in `like` is not ready."},
    429: {"description": "The queue is full."},
    507: {"description": "The disk is full."},
}

_IMPORT_BODY = request_body(
    Model,
    examples={"An export": examples.EXPORT, "Coefficients": EXAMPLE},
    file_type="application/octet-stream",
)
_IMPORTED = _IMPORT_BODY["requestBody"]["content"]["application/json"]
_IMPORTED["schema"] = {"anyOf": [_IMPORTED["schema"], schema_of(Coefficients)]}


class TrainingForm(FileForm):
    # Swagger UI sends each example, and one that was not blank would override `like`.
    target: str = Field("", examples=[""])
    """The column to predict. It is required, unless `like` gives it."""
    algorithm: str = Field("", examples=[""], json_schema_extra={"enum": ["", *family_names()]})
    """The family of model to fit. Left blank, it is chosen from the target, as are the terms."""
    spec: str = Field("", examples=["{}"])
    """Any other fields of `POST /models`, and `read` (see `POST /datasets`), as a JSON object such
    as `{"name": "first try", "options": {"l2": 1}}`."""
    like: str = Field("", examples=[""])
    """A model or alias whose algorithm, target, reading rules and options are the defaults."""


@training_router.post(
    "/models",
    summary="Train a model",
    status_code=202,
    responses=_QUEUEING,
    openapi_extra=request_body(TrainingRequest, examples=examples.TRAININGS),
    dependencies=policy(body=Body.TABLE, cancellable=True),
)
async def train(
    request: Request,
    response: Response,
    context: ContextDep,
    waiting: WaitingDep,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> ModelReply:
    """Queues a training on rows, on `X` and `y`, or on datasets. Score with the reply's `id`."""
    await asyncio.to_thread(jobs.check_admission, context, idempotency_key)
    async with scratch(request, context) as folder:
        body = await receive_json(request, folder)
        stored = await training.train_on_json(context, body, idempotency_key)
    stored = await waiting.until_finished(stored, wait, models.read_model)
    return await _created(stored, request, response)


@training_router.post(
    "/models/upload",
    summary="Train a model on a file",
    status_code=202,
    responses=_QUEUEING,
    openapi_extra=request_body(TrainingForm, media_type="multipart/form-data"),
    dependencies=policy(body=Body.UPLOAD, cancellable=True),
)
async def train_on_file(
    request: Request,
    response: Response,
    context: ContextDep,
    waiting: WaitingDep,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> ModelReply:
    """To try it, choose [churn.csv](/docs/churn.csv) as the file, and give the target `churn`."""
    await asyncio.to_thread(jobs.check_admission, context, idempotency_key)
    async with scratch(request, context) as folder, EarlyReading(context) as early:
        upload, fields = await receive_form(request, folder, TrainingForm, early)
        asked = await asyncio.to_thread(_upload_request, fields, context.settings.max_json_depth)
        upload = await early.finish(upload, asked.read)
        stored = await training.train_on_upload(context, upload, asked, idempotency_key)
    stored = await waiting.until_finished(stored, wait, models.read_model)
    return await _created(stored, request, response)


@training_router.post(
    "/models/import",
    summary="Import a model",
    status_code=201,
    responses={
        201: {"headers": _LOCATION},
        404: {"description": "There is no such dataset."},
        409: {"description": "`owns_dataset` is set, and something else uses the dataset."},
        507: _QUEUEING[507],
    },
    openapi_extra=_IMPORT_BODY,
    dependencies=policy(body=Body.TABLE, cancellable=True),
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
    """Registers a ready model: a JSON export, or coefficients that were fitted elsewhere.

    To choose a saved export here, set the request body's type to `application/octet-stream`.
    """
    labels = labels_of_query(name, tag)
    async with scratch(request, context) as folder:
        body = await receive_json(request, folder)
        stored = await imports.import_model(context, body, labels)
    return await _created(stored, request, response)


@router.get("", summary="List models")
def list_models(
    context: ContextDep,
    status: Annotated[Status | None, Query(description=_FILTER)] = None,
    algorithm: Annotated[Algorithm | None, Query(description=_FILTER)] = None,
    name: Exactly = None,
    target: Exactly = None,
    dataset_id: Exactly = None,
    parent_id: Exactly = None,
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
        "parent_id": parent_id,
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
    stored = await waiting.until_finished(stored, wait, models.read_model)
    return await asyncio.to_thread(ModelReply.of, stored)


@router.patch(
    "/{model}",
    summary="Rename or tag a model",
    openapi_extra=request_body(Labels, {"name": "churn, May", "tags": {"team": "risk"}}),
)
async def relabel_model(model: ModelRef, request: Request, context: ContextDep) -> ModelReply:
    """A field that is left out stays as it is. Nothing else of a model can be changed."""
    labels = await read_json(request, Labels)
    stored = await asyncio.to_thread(models.relabel_model, context, model, labels.name, labels.tags)
    request.scope["model_id"] = stored.id
    return await asyncio.to_thread(ModelReply.of, stored)


@router.delete(
    "/{model}",
    summary="Delete a model",
    status_code=204,
    responses={409: {"description": "An alias, a scoring or a log still needs the model."}},
)
def delete_model(
    model: ModelRef,
    request: Request,
    context: ContextDep,
    cache: CacheDep,
    force: Annotated[bool, Query(description="Delete it even if a log holds its answers.")] = False,
) -> None:
    """Also stops its training, and deletes the data that came with its request."""
    model_id = request.scope["model_id"] = models.delete_model(context, model, force)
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
