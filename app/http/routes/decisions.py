"""The routes for an alias's log: its decisions, their outcomes, and what those show."""

import asyncio
import pathlib
from codecs import BOM_UTF8
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import Field
from starlette.convertors import PathConvertor, register_url_convertor

from app.documents import parse_json, validated
from app.errors import Refusal
from app.http.bodies import FileForm, read_body, receive_file, receive_form, scratch
from app.http.dependencies import PAGE_SIZE, ContextDep, IdempotencyKey, Limit, Offset
from app.http.openapi import request_body
from app.http.policy import Body, policy
from app.http.protocols.media import CSV, charset_of, is_csv
from app.http.protocols.schemas import ReadQuery
from app.http.replies import DatasetReply, Page
from app.http.routes.aliases import AliasName
from app.services import decisions, outcomes, performance
from app.services.decisions import Decision
from app.services.intake import Upload
from app.services.logged_rows import DEFAULT_DAYS, MOST_DAYS
from app.services.outcomes import OutcomeCounts, OutcomesRequest
from app.services.performance import Performance, Period
from app.tables.options import ReadOptions

router = APIRouter(prefix="/aliases/{name}", tags=["An alias's log"])

Window = Query(gt=0, le=MOST_DAYS, description="Take only the answers of so many days.")

_NO_LOG: dict[int | str, dict[str, str]] = {409: {"description": "The alias has never had a log."}}


async def _row_id(
    request: Request,
    given: Annotated[str, Path(alias="id", description="A row's value in the log's `id_column`.")],
) -> str:
    # A path's final slash has been dropped, but an escaped one is part of the ID.
    return f"{given}/" if request.scope["raw_path"].lower().endswith(b"%2f") else given


class _AnyPath(PathConvertor):
    """It also matches line breaks."""

    regex = "(?s:.*)"


register_url_convertor("any_path", _AnyPath())

RowId = Annotated[str, Depends(_row_id)]
_WITH_SLASHES = "/predictions/{id:any_path}"
"""An ID may have a slash, which is no longer escaped by the time that a path is routed."""
_PRIVATE = policy(hides_path=True)
"""No erasure would reach an ID in the server's own log."""


class OutcomesForm(FileForm):
    read: str = Field("", examples=["{}"])
    """How to read the file, as in `POST /datasets`."""


_OUTCOMES = request_body(
    OutcomesRequest, {"rows": [{"customer_id": 7, "churn": "yes"}]}, file_type=CSV
)
_FORM = request_body(OutcomesForm, media_type="multipart/form-data")
_OUTCOMES["requestBody"]["content"] |= _FORM["requestBody"]["content"]


@router.get(_WITH_SLASHES, include_in_schema=False, dependencies=_PRIVATE)
@router.get("/predictions/{id}", summary="Find an ID's decisions", dependencies=_PRIVATE)
async def read_decisions(
    name: AliasName,
    row_id: RowId,
    context: ContextDep,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
) -> Page[Decision]:
    """Each row with this ID that was scored through the alias, the newest first."""
    items, total = await decisions.read_decisions(context, name, row_id, limit, offset)
    return Page[Decision](items=items, total=total, limit=limit, offset=offset)


@router.delete(_WITH_SLASHES, include_in_schema=False, dependencies=_PRIVATE, status_code=204)
@router.delete("/predictions/{id}", summary="Erase an ID", status_code=204, dependencies=_PRIVATE)
async def erase_decisions(name: AliasName, row_id: RowId, context: ContextDep) -> None:
    """Erases its rows and its outcome, if it has any. Datasets that were made earlier keep them."""
    await decisions.erase(context, name, row_id)


@router.post(
    "/outcomes",
    summary="Send outcomes",
    responses=_NO_LOG,
    openapi_extra=_OUTCOMES,
    dependencies=policy(body=Body.UPLOAD, cancellable=True),
)
async def add_outcomes(
    name: AliasName, request: Request, query: Annotated[ReadQuery, Query()], context: ContextDep
) -> OutcomeCounts:
    """Rows or a file, with the ID column and the target. It is safe to repeat.

    An outcome may come before its answer, and a later one replaces an earlier.
    """
    headers, settings = request.scope["header_values"], context.settings
    media_type = headers.get(b"content-type", b"")
    read = query.read_options(charset_of(media_type) if is_csv(headers) else None)
    async with scratch(request, context) as folder:
        if media_type.lower().startswith(b"multipart/"):
            upload, fields = await receive_form(request, folder, OutcomesForm)
            if "read" in fields:
                given = parse_json(fields["read"].encode(), settings.max_json_depth, "`read`")
                read = validated(ReadOptions, given)
            return await outcomes.add_from_file(context, name, upload, read)
        body = await receive_file(request, folder)
        if is_csv(headers) or not _may_be_an_object(body):
            return await outcomes.add_from_file(context, name, Upload(body, "", ""), read)
        if body.stat().st_size > settings.max_body_bytes:
            detail = (
                f"The JSON is over the limit of {settings.max_body_bytes:,} bytes "
                "(LINSERVE_MAX_BODY_BYTES). Send the outcomes as a file."
            )
            raise Refusal(413, "body_too_large", detail)
        return await outcomes.add_from_json(context, name, body, read)


def _may_be_an_object(body: pathlib.Path) -> bool:
    """`curl -d` calls any body a form, so only the body itself can say."""
    with body.open("rb") as file:
        return file.read(1_000).removeprefix(BOM_UTF8).lstrip()[:1] in b"{"


@router.get(
    "/performance",
    summary="Read an alias's live quality",
    responses=_NO_LOG,
    dependencies=policy(cancellable=True),
)
async def read_performance(
    name: AliasName,
    context: ContextDep,
    days: Annotated[float, Window] = DEFAULT_DAYS,
    by: Annotated[str | None, Query(description="A column of the rows. Adds `segments`.")] = None,
    period: Annotated[Period | None, Query(description="By default it suits `days`.")] = None,
) -> Performance:
    """How good the answers that have outcomes were, and whether a challenger does better."""
    return await performance.performance(context, name, days, by, period)


@router.post(
    "/dataset",
    summary="Make a dataset of the log",
    status_code=201,
    responses=_NO_LOG,
    dependencies=policy(cancellable=True),
)
async def create_dataset_from_log(
    name: AliasName,
    request: Request,
    response: Response,
    context: ContextDep,
    days: Annotated[float | None, Window] = None,
    idempotency_key: IdempotencyKey = None,
) -> DatasetReply:
    """The logged rows that have outcomes, with the target. Train on it with `dataset_id`."""
    if (await read_body(request.receive)).strip() not in (b"", b"{}"):
        raise Refusal(422, "invalid_request", "This route takes no body. Give `days` in the query.")
    stored = await decisions.make_dataset(context, name, days, idempotency_key)
    response.headers["Location"] = f"{request.app.prefix}/datasets/{stored.id}"
    return await asyncio.to_thread(DatasetReply.of, stored)
