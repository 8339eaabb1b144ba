"""From a file to a training: upload it, see its columns, and pick the target.

The form names a column by its position, because a browser alters the line ends in a field.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Request, Response

from app.context import Context
from app.documents import parse_json
from app.errors import Refusal
from app.http import examples
from app.http.bodies import scratch
from app.http.console import reading
from app.http.console.pages import PAGE_SIZE, page, read_form, redirect
from app.http.dependencies import ContextDep, Offset
from app.http.errors import as_refusal
from app.http.policy import Body, policy
from app.services import datasets, training
from app.services.datasets import parse_profile
from app.services.intake import Upload
from app.tables.options import ReadOptions
from models_core.errors import DataError
from models_core.table import ColumnProfile

USES = {
    "": "Automatic",
    "number": "Straight line",
    "curve": "Curve",
    "category": "Category",
    "date": "Date",
    "text": "Free text",
    "exclude": "Leave out",
}


MANY_COLUMNS = 100

DatasetId = Annotated[str, Path(alias="id")]


def algorithm_for(target: ColumnProfile) -> str:
    """Words, and two different numbers such as 0 and 1, are classes."""
    is_amount = target.type == "number" and target.distinct != 2
    return "linear" if is_amount else "logistic"


def training_request(
    form: dict[str, str], columns: Sequence[ColumnProfile], max_depth: int
) -> dict[str, Any]:
    by_position = {str(at): column for at, column in enumerate(columns)}
    target = by_position.get(form.get("target", ""))
    if target is None:
        raise Refusal(422, "invalid_request", "Choose the column to predict.")
    uses = {
        column.name: use
        for at, column in by_position.items()
        if (use := form.get(f"use-{at}")) and column is not target
    }
    request: dict[str, Any] = {
        "target": target.name,
        "algorithm": form.get("algorithm") or algorithm_for(target),
        "name": form.get("name", "").strip(),
        "transform": {"auto": "auto" in form},
        "exclude": [name for name, use in uses.items() if use == "exclude"],
        "columns": {name: {"kind": use} for name, use in uses.items() if use != "exclude"},
    }
    if time := by_position.get(form.get("time", "")):
        request["validation"] = {"time": time.name}
    more = parse_json(form.get("spec", "").strip().encode() or b"{}", max_depth, "“More fields”")
    if not isinstance(more, dict):
        detail = '“More fields” should be a JSON object, as {"seed": 1} is.'
        raise Refusal(422, "invalid_request", detail)
    return _merged({field: value for field, value in request.items() if value}, more)


router = APIRouter()


@router.get("/ui/datasets")
async def datasets_page(request: Request, context: ContextDep, offset: Offset = 0) -> Response:
    return await _list_page(request, context, offset, reading.Received())


@router.post("/ui/datasets", dependencies=policy(body=Body.UPLOAD))
async def upload_from_console(request: Request, context: ContextDep) -> Response:
    received = await reading.receive_dataset(request, context)
    if received.dataset is None:
        return await _list_page(request, context, 0, received)
    return redirect(request, f"/datasets/{received.dataset.id}")


@router.post("/ui/example")
async def upload_example(request: Request, context: ContextDep) -> Response:
    content = examples.TRAINING_CSV.encode()
    async with scratch(request, context) as folder:
        upload = Upload(folder / "upload", "churn.csv", hashlib.sha256(content).hexdigest())
        await asyncio.to_thread(upload.path.write_bytes, content)
        # The key makes every press give the same dataset.
        stored = await datasets.create_dataset(context, upload, ReadOptions(), upload.digest)
    return redirect(request, f"/datasets/{stored.id}", target="churn")


@router.get("/ui/datasets/{id}")
async def dataset_page(
    dataset_id: DatasetId, request: Request, context: ContextDep, target: str = ""
) -> Response:
    return await _columns_page(request, context, dataset_id, target=target)


@router.post("/ui/datasets/{id}")
async def train_from_console(
    dataset_id: DatasetId, request: Request, context: ContextDep
) -> Response:
    form = await read_form(request)
    profile = await asyncio.to_thread(datasets.read_profile, context, dataset_id)
    try:
        depth = context.settings.max_json_depth
        asked = await asyncio.to_thread(training_request, form, profile.columns, depth)
        async with scratch(request, context) as folder:
            body = folder / "body.json"
            content = orjson.dumps(asked | {"dataset_id": dataset_id})
            await asyncio.to_thread(body.write_bytes, content)
            stored = await training.train_on_json(context, body, None)
    except (Refusal, DataError) as error:
        return await _columns_page(request, context, dataset_id, as_refusal(error), form)
    request.scope["model_id"] = stored.id
    return redirect(request, f"/models/{stored.id}")


@router.post("/ui/datasets/{id}/read")
async def read_dataset_again(
    dataset_id: DatasetId, request: Request, context: ContextDep
) -> Response:
    profile = await asyncio.to_thread(datasets.read_profile, context, dataset_id)
    received = await reading.read_again(request, context, dataset_id, profile)
    if received.dataset:
        return redirect(request, f"/datasets/{received.dataset.id}")
    return await _columns_page(request, context, dataset_id, received.refusal, read=received.fields)


@router.post("/ui/datasets/{id}/delete")
def delete_dataset_from_console(
    dataset_id: DatasetId, request: Request, context: ContextDep
) -> Response:
    datasets.delete_dataset(context, dataset_id)
    return redirect(request, "/datasets")


async def _list_page(
    request: Request, context: Context, offset: int, received: reading.Received
) -> Response:
    found, total = await asyncio.to_thread(datasets.list_datasets, context, PAGE_SIZE, offset)
    return await page(
        request,
        "datasets.html",
        received.refusal,
        datasets=found,
        total=total,
        offset=offset,
        read=received.fields,
    )


async def _columns_page(
    request: Request,
    context: Context,
    dataset_id: str,
    refusal: Refusal | None = None,
    form: dict[str, str] | None = None,
    read: reading.Fields | None = None,
    target: str = "",
) -> Response:
    """A refusal comes with the fields that met it: the training's `form`, or else `read`."""
    stored = await asyncio.to_thread(datasets.read_dataset, context, dataset_id)
    profile = await asyncio.to_thread(parse_profile, stored.profile)
    position = next((str(n) for n, c in enumerate(profile.columns) if c.name == target), "")
    return await page(
        request,
        "dataset.html",
        refusal,
        is_large=len(profile.columns) > MANY_COLUMNS,
        dataset=stored,
        profile=profile,
        form={"auto": "on", "target": position} if form is None else form,
        read=reading.fields_of(profile.read) if read is None else read,
        is_misread=read is not None,
        uses=USES,
    )


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Objects and lists are joined. Of two other values, the second wins."""
    merged = first | second
    for field in first.keys() & second.keys():
        if isinstance(first[field], dict) and isinstance(second[field], dict):
            merged[field] = _merged(first[field], second[field])
        elif isinstance(first[field], list) and isinstance(second[field], list):
            merged[field] = first[field] + [x for x in second[field] if x not in first[field]]
    return merged
