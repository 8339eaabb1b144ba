"""GET /models/{model}/export."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.dependencies import ContextDep, ModelRef
from app.api.openapi import schema_of
from app.errors import Refusal
from app.export.formats import MEDIA_TYPES, Format, export
from app.services.documents import Name
from app.services.models import not_ready, read_model
from app.storage.models import StoredModel
from models_core.model import Model

DEFAULT_TABLE = "data"
MAX_NAME_LENGTH = 1_000
_FROM_THE_ROW = ("name", "tags", "linserve_version", "data_sha256")

router = APIRouter(tags=["Understand and take away"])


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
    stored = await asyncio.to_thread(read_model, context, model)
    request.scope["model_id"] = stored.id
    if stored.status != "ready":
        raise not_ready(stored)
    content = await context.pool.run(_export, stored, format, table, keep)
    headers = {"Content-Disposition": f'attachment; filename="{stored.id}.{format}"'}
    return Response(content, media_type=MEDIA_TYPES[format], headers=headers)


def _export(stored: StoredModel, format: Format, table: str, keep: list[str]) -> bytes:
    # Reading `model` refuses a damaged document as such, and not as a foreign one.
    if stored.model is None or stored.document is None:
        raise not_ready(stored)
    labels = {field: getattr(stored, field) for field in _FROM_THE_ROW}
    return export(stored.document, format, table, keep, labels)
