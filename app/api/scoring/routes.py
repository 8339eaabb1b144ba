"""The routes that use a ready model. They read their own bodies, which may be large or CSV."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from app.api import examples
from app.api.bodies import read_body
from app.api.dependencies import CacheDep, ContextDep, ModelRef
from app.api.openapi import request_body
from app.api.scoring.calls import NOT_READY
from app.api.scoring.dispatch import respond_to
from app.api.scoring.evaluation import Evaluation, EvaluationQuery, EvaluationRequest, evaluate_body
from app.api.scoring.input_schema import input_schema
from app.api.scoring.media import CSV
from app.api.scoring.native import PredictCall, ProbabilityCall
from app.api.scoring.schemas import (
    PathScoringRequest,
    Predictions,
    Probabilities,
    ScoringQuery,
    ScoringRequest,
)

router = APIRouter(tags=["Scoring"], responses=NOT_READY)

Options = Annotated[ScoringQuery, Query()]

_ALSO_CSV: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "An answer for each row. `Accept: text/csv` gives CSV.",
        "content": {CSV: {"schema": {"type": "string"}}},
    },
    404: {"description": "No model has that ID or alias."},
}
_MODEL_IN_BODY = request_body(
    ScoringRequest, {"model_id": examples.MODEL_ID, "rows": examples.SCORING_ROWS}
)
_MODEL_IN_PATH = request_body(PathScoringRequest, {"rows": examples.SCORING_ROWS}, file_type=CSV)


@router.post(
    "/predict",
    summary="Predict",
    response_model=Predictions,
    responses=_ALSO_CSV,
    openapi_extra=_MODEL_IN_BODY,
)
async def predict(request: Request, query: Options) -> Response:
    """A label or a number for each row."""
    return await respond_to(request, PredictCall("", query))


@router.post(
    "/probability",
    summary="Predict with probabilities",
    response_model=Probabilities,
    responses=_ALSO_CSV,
    openapi_extra=_MODEL_IN_BODY,
)
async def probability(request: Request, query: Options) -> Response:
    """A label, and the probability of every class, for each row."""
    return await respond_to(request, ProbabilityCall("", query))


@router.post(
    "/models/{model}/predict",
    summary="Predict from JSON or CSV",
    response_model=Predictions,
    responses=_ALSO_CSV,
    openapi_extra=_MODEL_IN_PATH,
)
async def predict_with_model(model: ModelRef, request: Request, query: Options) -> Response:
    """As `/predict`. The body may also be a file, with the options in the query.

    To choose a file here, such as [churn.csv](/docs/churn.csv), set the request body's type to
    `text/csv`. That type also serves for Parquet and xlsx.
    """
    return await respond_to(request, PredictCall(model, query))


@router.post(
    "/models/{model}/probability",
    summary="Predict with probabilities from JSON or CSV",
    response_model=Probabilities,
    responses=_ALSO_CSV,
    openapi_extra=_MODEL_IN_PATH,
)
async def probability_with_model(model: ModelRef, request: Request, query: Options) -> Response:
    """As `/probability`. The body may also be a file, with the options in the query.

    To choose a file here, such as [churn.csv](/docs/churn.csv), set the request body's type to
    `text/csv`. That type also serves for Parquet and xlsx.
    """
    return await respond_to(request, ProbabilityCall(model, query))


@router.post(
    "/models/{model}/evaluate",
    summary="Evaluate on new data",
    openapi_extra=request_body(EvaluationRequest, examples=examples.EVALUATIONS, file_type=CSV),
)
async def evaluate(
    model: ModelRef,
    request: Request,
    query: Annotated[EvaluationQuery, Query()],
    context: ContextDep,
) -> Evaluation:
    """The model's metrics on new labelled rows, or on a dataset.

    With `record`, the result joins the `history` of `GET /models/{model}/monitor`.

    To choose a file here, set the request body's type to `text/csv`.
    """
    body = await read_body(request.receive)
    evaluation = await evaluate_body(context, model, body, request.scope["header_values"], query)
    request.scope["model_id"] = evaluation.model_id
    return evaluation


@router.get("/models/{model}/schema", summary="Read a model's input schema")
async def read_input_schema(model: ModelRef, cache: CacheDep) -> dict[str, Any]:
    """The JSON Schema of a scoring request for this model, with an example that works."""
    served = await cache.get(model)
    return input_schema(served.id, served.predictor)
