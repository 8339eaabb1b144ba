"""The routes for datasets."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from app.documents import parse_json, validated
from app.errors import Refusal
from app.http.bodies import FileForm, receive_form, scratch
from app.http.dependencies import PAGE_SIZE, ContextDep, IdempotencyKey, Limit, Offset
from app.http.openapi import request_body
from app.http.policy import Body, policy
from app.http.replies import DatasetReply, ListedDataset, Page
from app.services import datasets, health
from app.services.intake import EarlyReading
from app.tables.options import ReadOptions
from models_core.options import Strict

router = APIRouter(prefix="/datasets", tags=["Datasets"])

DatasetId = Annotated[str, Path(alias="id", description="From `POST /datasets`.")]


class DatasetForm(FileForm):
    read: str = Field("", examples=["{}"])
    """How to read the file, where it leaves doubt, as a JSON object such as `{"decimal": ","}`. It
    may have `delimiter`, `decimal`, `encoding`, `skip_rows`, `sheet`, `missing_values`, `header`,
    `names`, `keep_totals` and `date_format`."""
    spec: SkipJsonSchema[str] = ""
    """Or `{"read": ...}`, as `POST /models/upload` takes it. Swagger UI would send both."""


class DatasetSpec(Strict):
    read: ReadOptions = ReadOptions()


@router.post(
    "",
    summary="Upload a dataset",
    status_code=201,
    responses={507: {"description": "The disk is full."}},
    openapi_extra=request_body(DatasetForm, media_type="multipart/form-data"),
    dependencies=policy(body=Body.UPLOAD, cancellable=True),
)
async def create_dataset(
    request: Request,
    response: Response,
    context: ContextDep,
    idempotency_key: IdempotencyKey = None,
) -> DatasetReply:
    """Upload once, then train many times with `dataset_id`. The reply profiles each column.

    To try it, save [churn.csv](/docs/churn.csv) and choose it as the file.
    """
    await health.check_ready(context)
    async with scratch(request, context) as folder, EarlyReading(context) as early:
        upload, fields = await receive_form(request, folder, DatasetForm, early)
        read = await asyncio.to_thread(_read_options, fields, context.settings.max_json_depth)
        upload = await early.finish(upload, read, is_kept=True)
        stored = await datasets.create_dataset(context, upload, read, idempotency_key)
    response.headers["Location"] = f"{request.app.prefix}/datasets/{stored.id}"
    return await asyncio.to_thread(DatasetReply.of, stored)


def _read_options(fields: dict[str, str], max_depth: int) -> ReadOptions:
    given = {
        name: parse_json(text.encode(), max_depth, f"`{name}`") for name, text in fields.items()
    }
    if len(given) > 1:
        raise Refusal(422, "invalid_request", "Give `read` or `spec`, not both.")
    return validated(DatasetSpec, given.get("spec", given)).read


@router.get("", summary="List datasets")
def list_datasets(
    context: ContextDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[ListedDataset]:
    """The newest first, without their profiles."""
    found, total = datasets.list_datasets(context, limit, offset)
    items = [ListedDataset.model_validate(dataset) for dataset in found]
    return Page[ListedDataset](items=items, total=total, limit=limit, offset=offset)


@router.get("/{id}", summary="Read a dataset's profile")
def read_dataset(dataset_id: DatasetId, context: ContextDep) -> DatasetReply:
    return DatasetReply.of(datasets.read_dataset(context, dataset_id))


@router.delete(
    "/{id}",
    summary="Delete a dataset",
    status_code=204,
    responses={409: {"description": "A queued or running job needs the dataset."}},
)
def delete_dataset(dataset_id: DatasetId, context: ContextDep) -> None:
    """Models that were trained on it give the same answers, and lose their sample of its rows."""
    datasets.delete_dataset(context, dataset_id)
