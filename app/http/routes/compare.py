"""POST /compare. Even its body is read in a helper, as it may be large."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request
from pydantic import Field

from app.db.models import StoredModel
from app.documents import Name, validated
from app.errors import Refusal
from app.http import examples
from app.http.bodies import read_body
from app.http.dependencies import ContextDep
from app.http.openapi import request_body
from app.http.policy import Body, policy
from app.http.protocols.calls import NOT_READY
from app.http.protocols.media import CSV, csv_rows, is_csv, json_document
from app.http.protocols.schemas import ReadQuery
from app.http.routes.evaluate import LabelledData
from app.services.comparison import Comparison, compare, compare_on_dataset, model_of, read_ready
from app.serving.pipeline import check_size
from app.settings import Settings
from app.tables.scoring_input.rows import ScoringRows, from_rows, has_objects
from models_core.errors import DataError, Notice, listing
from models_core.metrics.comparison import Metric
from models_core.model import Model
from models_core.table import Table, match_key

router = APIRouter(tags=["After deployment"])

ChosenMetric = Annotated[
    Metric | None, Field(description="The loss to compare, in place of the one that suits both.")
]


class ComparisonQuery(ReadQuery):
    models: list[Name] = []
    """For a file as the body: give it twice, each time with an ID or an alias."""
    metric: ChosenMetric = None


class ComparisonRequest(LabelledData):
    """The data is exactly one of: `rows`; `X` and `y`; `dataset_id`."""

    models: list[Name] = Field(min_length=2, max_length=2)
    """Two IDs or aliases. The model in use usually goes first, and its challenger second."""
    metric: ChosenMetric = None


class _Asked(NamedTuple):
    """A request without its rows. Only the API process can look its names up."""

    models: list[str]
    metric: Metric | None
    dataset_id: str | None = None


_PAIR = {"models": [examples.MODEL_ID, examples.MODEL_ID]}
_EXAMPLES = {
    "Rows": _PAIR | {"rows": examples.TRAINING_ROWS[::3]},
    "A dataset": _PAIR | {"dataset_id": examples.DATASET_ID},
}


@router.post(
    "/compare",
    summary="Compare two models",
    dependencies=policy(body=Body.TABLE, cancellable=True),
    responses=NOT_READY | {404: {"description": "There is no such model or dataset."}},
    openapi_extra=request_body(ComparisonRequest, examples=_EXAMPLES, file_type=CSV),
)
async def compare_two_models(
    request: Request, query: Annotated[ComparisonQuery, Query()], context: ContextDep
) -> Comparison:
    """Scores both on the same labelled rows, and gives a 95% interval for the difference.

    To choose a file here, set the request body's type to `text/csv`.
    """
    body, headers = await read_body(request.receive), request.scope["header_values"]
    pool, settings = context.pool, context.settings
    asked = _of_query(query) if is_csv(headers) else await pool.run(_of_json, body, query, settings)
    if asked.dataset_id is not None:
        return await compare_on_dataset(context, asked.models, asked.dataset_id, asked.metric)
    stored = await read_ready(context, asked.models)
    return await pool.run(_compare_on_body, stored, asked.metric, body, headers, query, settings)


def _of_query(query: ComparisonQuery) -> _Asked:
    if len(query.models) != 2:
        detail = "With a file as the body, name two models in the query: `?models=A&models=B`."
        raise Refusal(422, "invalid_request", detail)
    return _Asked(query.models, query.metric)


def _of_json(body: bytes, query: ComparisonQuery, settings: Settings) -> _Asked:
    request = validated(ComparisonRequest, json_document(body, settings))
    if query.models and query.models != request.models:
        detail = "The query and the body disagree about `models`. Give them once."
        raise Refusal(422, "invalid_request", detail)
    if request.dataset_id is not None and query.json_read_options():
        detail = "A dataset was read when it was uploaded. Give `read` to POST /datasets."
        raise DataError("option_not_applicable", detail)
    return _Asked(request.models, request.metric or query.metric, request.dataset_id)


def _compare_on_body(
    stored: Sequence[StoredModel],
    metric: Metric | None,
    body: bytes,
    headers: dict[bytes, bytes],
    query: ComparisonQuery,
    settings: Settings,
) -> Comparison:
    rows = None
    if not is_csv(headers):
        rows = validated(ComparisonRequest, json_document(body, settings)).labelled_rows()
    if not (has_objects(rows) if rows else query.header is not False or query.names):
        _check_same_order(stored)

    def read(model: Model) -> tuple[list[Callable[[], Table]], list[Notice]]:
        predictor, spec = model.predictor, model.spec
        check = partial(check_size, predictor=predictor, settings=settings)
        typed: ScoringRows
        if rows is None:
            typed = csv_rows(body, headers, query, predictor, settings, check_rows=check, spec=spec)
        else:
            check(len(rows))
            typed = from_rows(rows, predictor, spec=spec, read=query.json_read_options())
        return [lambda: typed.table], typed.notices

    return compare(stored, read, metric, sha256(body).hexdigest())


def _check_same_order(stored: Sequence[StoredModel]) -> None:
    first, second = (model_of(each).predictor.array_columns for each in stored)
    if list(map(match_key, first)) != list(map(match_key, second)):
        raise DataError(
            "invalid_rows",
            f"These rows do not name their columns, but the first model takes {listing(first)}, "
            f"and the second {listing(second)}. Send objects, or a file with a header.",
        )
