"""MLflow's scoring protocol, as an adapter over the one scoring path."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request
from pydantic import Field, model_validator
from pydantic_core import from_json
from starlette.responses import PlainTextResponse, Response

from app.documents import MOST_NAMES, check_depth, validated
from app.errors import Refusal
from app.http import examples
from app.http.dependencies import CacheDep, ModelRef
from app.http.openapi import request_body
from app.http.protocols.calls import NOT_READY, Answer, Call
from app.http.protocols.dispatch import respond_to
from app.http.protocols.media import CSV, csv_rows, is_csv
from app.http.protocols.options import ProtocolOptions, Tolerant
from app.http.protocols.replies import dump_json
from app.http.protocols.schemas import ReadQuery, Reply
from app.serving.pipeline import Scoring, ServedModel
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import ScoringRows, from_columns, from_rows
from models_core.errors import DataError, Notice, quote
from models_core.table import Label

router = APIRouter(tags=["MLflow"], responses=NOT_READY)

FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_COLUMNS = Field(max_length=MOST_NAMES, fail_fast=True)


class SplitFrame(Tolerant):
    columns: Annotated[list[str], _COLUMNS] | Annotated[list[int], _COLUMNS] | None = None
    """Absent, or 0, 1, 2…, for rows in the order of the model's `features`."""
    data: list[Any]
    """An array for each row."""


class Invocation(Tolerant):
    """Exactly one of the four forms of data. A bare NaN is a missing value."""

    dataframe_split: SplitFrame | None = None
    """A pandas frame in the `split` orientation."""
    dataframe_records: list[Any] | None = None
    """An object for each row."""
    instances: list[Any] | dict[str, Any] | None = None
    """Rows, as objects or arrays."""
    inputs: list[Any] | dict[str, Any] | None = None
    """Rows, or an object of columns."""
    params: ProtocolOptions | None = None
    """Scoring options."""

    @model_validator(mode="after")
    def _check_that_there_is_one_form(self) -> Self:
        if len([form for form in FORMS if getattr(self, form) is not None]) != 1:
            raise ValueError(f"Send exactly one of {', '.join(f'`{form}`' for form in FORMS)}")
        return self


class InvocationReply(Reply):
    predictions: list[Label]
    """A label or a number for each row."""
    warnings: list[Notice] = Field([], description="Present only if there are any.")


_DEFAULT_OPTIONS = ProtocolOptions()


class InvocationCall(Call):
    def __init__(self, model: str, query: ReadQuery | None = None) -> None:
        super().__init__(model)
        self._query = query

    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        request = None if is_csv(self.headers) else self._read()
        options = (request and request.params) or _DEFAULT_OPTIONS
        scoring = Scoring(model, options.native, False, self.settings, on_loop)
        if request:
            read = self._query.json_read_options() if self._query else None
            rows = _typed(request, scoring, read)
        else:
            query = self._query or ReadQuery()
            rows = csv_rows(
                self.body,
                self.headers,
                query,
                model.predictor,
                self.settings,
                check_rows=scoring.admit,
            )
        scored = scoring.score(rows)
        reply: dict[str, Any] = {"predictions": scored.predictions}
        if scored.warnings:
            reply["warnings"] = [warning.model_dump() for warning in scored.warnings]
        return Answer(dump_json(reply), scored.usage)

    def _read(self) -> Invocation:
        check_depth(self.body, self.settings.max_json_depth)
        try:
            document = from_json(self.body, allow_inf_nan=True)
        except ValueError as error:
            raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
        return validated(Invocation, document)


def _typed(request: Invocation, scoring: Scoring, read: ReadOptions | None) -> ScoringRows:
    predictor = scoring.model.predictor
    (data,) = (getattr(request, form) for form in FORMS if getattr(request, form) is not None)
    if isinstance(data, dict):
        columns = {name: _as_column(values) for name, values in data.items()}
        scoring.admit(max(map(len, columns.values()), default=0), read)
        return from_columns(columns, predictor, read=read)
    rows = data.data if isinstance(data, SplitFrame) else data
    scoring.admit(len(rows), read)
    names = data.columns if isinstance(data, SplitFrame) else None
    if not any(isinstance(row, list | dict) for row in rows):
        # A flat list is one column if the model has only one, and otherwise one row.
        is_column = len(names or predictor.array_columns) == 1
        rows = [[value] for value in rows] if is_column else [rows]
    if names and names != list(range(len(names))):
        return from_columns(_by_name(list(map(str, names)), rows), predictor, read=read)
    return from_rows(rows, predictor, nan_is_missing=True, read=read)


def _as_column(values: Any) -> list[Any]:
    """A scalar is one row, and a tensor may have the shape rows × 1."""
    if not isinstance(values, list):
        return [values]
    return [cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in values]


def _by_name(names: list[str], rows: list[Any]) -> dict[str, list[Any]]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            detail = f"Row {number} of `data` is not a list of {len(names)}, as `columns` is."
            raise DataError("ragged_rows", detail)
    columns = {}
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        if name in columns:
            raise DataError("duplicate_column", f"`columns` has {quote(name)} more than once.")
        columns[name] = list(values)
    return columns


_INVOCATION = request_body(Invocation, {"dataframe_records": examples.SCORING_ROWS}, file_type=CSV)


@router.post(
    "/models/{model}/invocations",
    summary="Predict, as MLflow's scoring server does",
    response_model=InvocationReply,
    openapi_extra=_INVOCATION,
)
async def invoke(
    model: ModelRef, request: Request, query: Annotated[ReadQuery, Query()]
) -> Response:
    """Predictions for a client of MLflow's scoring server. `X-Model-ID` names the model."""
    return await respond_to(request, InvocationCall(model, query))


@router.post(
    "/endpoints/{model}/invocations",
    summary="Predict, as an MLflow deployment does",
    response_model=InvocationReply,
    openapi_extra=_INVOCATION,
)
async def invoke_endpoint(
    model: ModelRef, request: Request, query: Annotated[ReadQuery, Query()]
) -> Response:
    """The same, at the path to which MLflow's deployments client posts."""
    return await respond_to(request, InvocationCall(model, query))


@router.get("/models/{model}/ping", summary="Is the model ready?", response_class=PlainTextResponse)
async def ping(model: ModelRef, cache: CacheDep) -> str:
    """200 once the model can score, and an error until then."""
    await cache.get(model)
    return "\n"


@router.get(
    "/models/{model}/version", summary="Read the server's version", response_class=PlainTextResponse
)
async def read_version(model: ModelRef, request: Request, cache: CacheDep) -> str:
    """linserve's version, where MLflow's scoring server gives MLflow's."""
    await cache.get(model)
    return str(request.app.version)
