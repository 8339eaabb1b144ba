"""POST /compare. Even its body is read in a helper, as it may be large."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request
from pydantic import Field

from app.db.models import StoredModel
from app.documents import Name
from app.errors import Refusal
from app.http import examples
from app.http.bodies import read_body
from app.http.dependencies import ContextDep
from app.http.openapi import request_body
from app.http.policy import Body, policy
from app.http.protocols.calls import NOT_READY
from app.http.protocols.media import CSV, is_csv
from app.http.protocols.schemas import ReadQuery
from app.http.routes.evaluate import LabelledData, SentBody
from app.services.comparison import Comparison, compare, compare_on_dataset, model_of, read_ready
from app.tables.scoring_input.rows import has_objects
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
    sent = SentBody(body, headers, query, context.settings)
    asked = _asked(sent, query) if is_csv(headers) else await context.pool.run(_asked, sent, query)
    if asked.dataset_id is not None:
        return await compare_on_dataset(context, asked.models, asked.dataset_id, asked.metric)
    stored = await read_ready(context, asked.models)
    return await context.pool.run(_compare_on_body, stored, asked.metric, sent)


def _asked(sent: SentBody, query: ComparisonQuery) -> _Asked:
    request = sent.request(ComparisonRequest)
    if request is None:
        if len(query.models) != 2:
            detail = "With a file as the body, name two models in the query: `?models=A&models=B`."
            raise Refusal(422, "invalid_request", detail)
        return _Asked(query.models, query.metric)
    if query.models and query.models != request.models:
        detail = "The query and the body disagree about `models`. Give them once."
        raise Refusal(422, "invalid_request", detail)
    if request.dataset_id is not None and query.json_read_options():
        detail = "A dataset was read when it was uploaded. Give `read` to POST /datasets."
        raise DataError("option_not_applicable", detail)
    return _Asked(request.models, request.metric or query.metric, request.dataset_id)


def _compare_on_body(
    stored: Sequence[StoredModel], metric: Metric | None, sent: SentBody
) -> Comparison:
    request, query = sent.request(ComparisonRequest), sent.query
    rows = request.labelled_rows() if request else None
    if not (has_objects(rows) if rows else query.header is not False or query.names):
        _check_same_order(stored)

    def read(model: Model) -> tuple[list[Callable[[], Table]], list[Notice]]:
        typed = sent.typed(rows, model.predictor, model.spec)
        return [lambda: typed.table], typed.notices

    return compare(stored, read, metric, sha256(sent.content).hexdigest())


def _check_same_order(stored: Sequence[StoredModel]) -> None:
    first, second = (model_of(each).predictor.array_columns for each in stored)
    if list(map(match_key, first)) != list(map(match_key, second)):
        raise DataError(
            "invalid_rows",
            f"These rows do not name their columns, but the first model takes {listing(first)}, "
            f"and the second {listing(second)}. Send objects, or a file with a header.",
        )
