"""MLflow's scoring protocol, as an adapter over the one scoring path."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request
from pydantic import Field, model_validator
from starlette.responses import PlainTextResponse, Response

from app.documents import MOST_NAMES, parse_json
from app.http import examples
from app.http.dependencies import CacheDep, ModelRef
from app.http.errors import MLFLOW
from app.http.openapi import request_body
from app.http.policy import Key, policy
from app.http.protocols.calls import (
    NOT_READY,
    SCORING,
    Answer,
    Call,
    ProtocolOptions,
    Tolerant,
    dump_json,
)
from app.http.protocols.dispatch import respond_to
from app.http.protocols.media import CSV, score_file
from app.http.protocols.schemas import ReadQuery, ScoringReply
from app.http.protocols.sent_files import file_as_sent
from app.serving.log import SentRows, as_objects
from app.serving.model import ServedModel
from app.serving.pipeline import Scored, Scoring
from app.tables.options import ReadOptions
from models_core.errors import DataError, Notice, quote
from models_core.table import Label

router = APIRouter(
    tags=["MLflow"], responses=NOT_READY, dependencies=policy(key=Key.PREDICT, errors=MLFLOW)
)

SPLIT = "dataframe_split"
FORMS = (SPLIT, "dataframe_records", "instances", "inputs")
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


class InvocationReply(ScoringReply):
    predictions: list[Label]
    """A label or a number for each row."""
    warnings: list[Notice] = Field([], description="Present only if there are any.")


_DEFAULT_OPTIONS = ProtocolOptions()
_NO_QUERY = ReadQuery()


class InvocationCall(Call):
    query: ReadQuery | None

    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        if self.is_file:
            scoring = Scoring(model, _DEFAULT_OPTIONS.native, False, self.settings, on_loop)
            scored = score_file(scoring, self.body, self.headers, self.query or _NO_QUERY)
        else:
            request, data = self._decode()
            options = request.params or _DEFAULT_OPTIONS
            scoring = Scoring(model, options.native, False, self.settings, on_loop)
            names = request.dataframe_split.columns if request.dataframe_split else None
            read = self.query.json_read_options() if self.query else None
            scored = _score(scoring, data, names, read)
        reply: dict[str, Any] = {"predictions": scored.predictions}
        if scored.warnings:
            reply["warnings"] = list(map(vars, scored.warnings))
        return Answer(dump_json(reply), scored.usage, scored=scored)

    def rows_as_sent(self, array_columns: Sequence[str], on_loop: bool) -> SentRows:
        if self.is_file:
            return file_as_sent(self, self.query or _NO_QUERY, array_columns, on_loop)
        request, data = self._decode()
        given = request.dataframe_split.columns if request.dataframe_split else None
        is_named = given and given != list(range(len(given)))
        names = list(map(str, given)) if given and is_named else array_columns
        if type(data) is dict:
            names, data = list(data), zip(*map(_as_column, data.values()), strict=False)
        else:
            data = _as_rows(data, len(names))
        read = self.query.json_read_options() if self.query else None
        return SentRows(as_objects(data, names), read)

    def _decode(self) -> tuple[Invocation, Any]:
        """The request, and apart from it its data."""
        document = parse_json(self.body, self.settings.max_json_depth, allow_nan=True)
        data = None
        for form in FORMS if type(document) is dict else ():
            holder, key = (document.get(form), "data") if form == SPLIT else (document, form)
            if type(holder) is dict and type(holder.get(key)) in (list, dict):
                data, holder[key] = holder[key], type(holder[key])()
        if type(document) is dict and type(document.get(SPLIT)) is dict:
            # pandas adds each row's label, which is of no use here.
            document[SPLIT].pop("index", None)
        return self.validated(Invocation, document), data


def _score(
    scoring: Scoring, data: Any, names: list[str] | list[int] | None, read: ReadOptions | None
) -> Scored:
    if type(data) is dict:
        columns = {name: _as_column(values) for name, values in data.items()}
        scoring.admit(max(map(len, columns.values()), default=0), read)
        return scoring.of_columns(columns, read)
    scoring.admit(len(data), read)
    data = _as_rows(data, len(names or scoring.model.predictor.array_columns))
    if names and names != list(range(len(names))):
        return scoring.of_frame(_checked_header(list(map(str, names)), data), data, read)
    return scoring.of_rows(data, read)


def _as_rows(data: list[Any], width: int) -> list[Any]:
    """A flat list is one column if the model has only one, and otherwise one row."""
    if any(isinstance(row, list | dict) for row in data):
        return data
    return [[value] for value in data] if width == 1 else [data]


def _as_column(values: Any) -> list[Any]:
    """A scalar is one row, and a tensor may have the shape rows × 1."""
    if not isinstance(values, list):
        return [values]
    return [cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in values]


def _checked_header(names: list[str], rows: list[Any]) -> list[str]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            detail = f"Row {number} of `data` is not a list of {len(names)}, as `columns` is."
            raise DataError("ragged_rows", detail)
    if len(set(names)) < len(names):
        ((name, _),) = Counter(names).most_common(1)
        raise DataError("duplicate_column", f"`columns` has {quote(name)} more than once.")
    return names


_INVOCATION = request_body(Invocation, {"dataframe_records": examples.SCORING_ROWS}, file_type=CSV)


@router.post(
    "/models/{model}/invocations",
    summary="Predict, as MLflow's scoring server does",
    response_model=InvocationReply,
    openapi_extra=_INVOCATION,
    dependencies=policy(**SCORING, fast_path=InvocationCall),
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
    dependencies=policy(**SCORING, fast_path=InvocationCall),
)
async def invoke_endpoint(
    model: ModelRef, request: Request, query: Annotated[ReadQuery, Query()]
) -> Response:
    """The same, at the path to which MLflow's deployments client posts."""
    return await respond_to(request, InvocationCall(model, query))


@router.get(
    "/models/{model}/ping",
    summary="Is the model ready?",
    response_class=PlainTextResponse,
    dependencies=policy(log_level="debug"),
)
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
