"""The routes that show a model or take it away: its effects, its report and its exports."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from app.context import Context
from app.db.models import StoredModel
from app.documents import Name
from app.errors import Refusal
from app.export.formats import MEDIA_TYPES, Format, export
from app.http.console.pages import is_browser
from app.http.dependencies import ContextDep, ModelRef
from app.http.downloads import attachment
from app.http.openapi import schema_of
from app.http.policy import policy
from app.report.page import CONTENT_SECURITY_POLICY, render
from app.services.models import not_ready, read_model
from models_core.effects import Effects, effects_of
from models_core.model import Model

router = APIRouter(tags=["Understand and take away"])

HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    # The same address shows progress, then the report, and an alias can move.
    "Cache-Control": "no-store",
}
DEFAULT_TABLE = "data"
MAX_NAME_LENGTH = 1_000
_FROM_THE_ROW = ("name", "tags", "linserve_version", "data_sha256")


@router.get(
    "/models/{model}/effects",
    summary="Read what each column does",
    response_model=Effects,
    responses={409: {"description": "The model is not ready."}},
    dependencies=policy(cancellable=True),
)
async def effects(request: Request, context: ContextDep, model: ModelRef) -> Response:
    """Each column and pair, ranked, with its curve, table or strongest words.

    An effect is what the column adds to the score, measured from its training average.
    """
    stored = await _read_ready(request, context, model)
    return Response(await context.pool.run(_as_json, stored), media_type="application/json")


@router.get(
    "/models/{model}/report",
    summary="Read a model's report",
    response_class=HTMLResponse,
    dependencies=policy(takes_session=True, cancellable=True),
)
async def report(request: Request, context: ContextDep, model: ModelRef) -> HTMLResponse:
    """One self-contained page on the model's quality, warnings, coefficients and boundary.

    Open it in a browser. While the model trains, the page shows its progress.
    """
    stored = await asyncio.to_thread(read_model, context, model)
    request.scope["model_id"] = stored.id
    # A program fetches the page to keep it, and a link would lead nowhere from its copy.
    console = f"{request.app.prefix}/ui" if is_browser(request.scope["header_values"]) else None
    return HTMLResponse(await context.pool.run(render, stored, console), headers=HEADERS)


@router.get(
    "/models/{model}/export",
    summary="Export a model",
    response_class=Response,
    responses={
        200: {
            "description": "The model as a file.",
            "content": {
                # A generated client reads every reply as the first type, and bytes suit all three.
                MEDIA_TYPES["onnx"]: {"schema": {"type": "string", "format": "binary"}},
                MEDIA_TYPES["json"]: {"schema": schema_of(Model)},
                MEDIA_TYPES["sql"]: {"schema": {"type": "string"}},
            },
        },
        409: {"description": "The model is not ready."},
    },
    dependencies=policy(takes_session=True, cancellable=True),
)
async def export_model(
    request: Request,
    context: ContextDep,
    model: ModelRef,
    format: Annotated[Format, Query(description="The kind of file.")] = "json",
    table: Annotated[
        str,
        Query(
            min_length=1,
            max_length=MAX_NAME_LENGTH,
            description="For SQL: the table or view to score, as `name` or `schema.name`.",
        ),
    ] = DEFAULT_TABLE,
    keep: Annotated[
        list[Name], Query(description="For SQL: columns to return too, such as an ID.")
    ] = [],  # noqa: B006
) -> Response:
    """The model with all its preprocessing, to use without this server.

    `json` loads in `models_core` and in `POST /models/import`. `sql` is one `SELECT` for SQLite,
    PostgreSQL and DuckDB. `onnx` runs in onnxruntime.
    """
    if format != "sql" and (keep or table != DEFAULT_TABLE):
        raise Refusal(422, "option_not_applicable", "`table` and `keep` need format=sql.")
    stored = await _read_ready(request, context, model)
    content = await context.pool.run(_export, stored, format, table, keep)
    name = attachment(stored.name or stored.target, f"{stored.id[:8]}.{format}")
    headers = {"Content-Disposition": name}
    return Response(content, media_type=MEDIA_TYPES[format], headers=headers)


async def _read_ready(request: Request, context: Context, model: str) -> StoredModel:
    stored = await asyncio.to_thread(read_model, context, model)
    request.scope["model_id"] = stored.id
    if stored.status != "ready":
        raise not_ready(stored)
    return stored


def _as_json(stored: StoredModel) -> bytes:
    if stored.model is None:
        raise not_ready(stored)
    return effects_of(stored.model).model_dump_json().encode()


def _export(stored: StoredModel, format: Format, table: str, keep: list[str]) -> bytes:
    # Reading `model` refuses a damaged document as such, and not as a foreign one.
    if stored.model is None or stored.document is None:
        raise not_ready(stored)
    labels = {field: getattr(stored, field) for field in _FROM_THE_ROW}
    return export(stored.document, format, table, keep, labels)
