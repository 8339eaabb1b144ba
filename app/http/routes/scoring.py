"""The routes that use a ready model. They read their own bodies, which may be large or CSV."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from app.http import examples
from app.http.bodies import read_body
from app.http.dependencies import CacheDep, ContextDep, ModelRef
from app.http.openapi import request_body
from app.http.policy import Body, Key, policy
from app.http.protocols.calls import NOT_READY, SCORING
from app.http.protocols.dispatch import respond_to
from app.http.protocols.media import CSV
from app.http.protocols.native import PredictCall, ProbabilityCall
from app.http.protocols.schemas import (
    PathScoringRequest,
    Predictions,
    Probabilities,
    ScoringQuery,
    ScoringRequest,
)
from app.http.routes.evaluate import Evaluation, EvaluationQuery, EvaluationRequest, evaluate_body
from app.serving.pipeline import ScoringOptions
from models_core.predictor import Predictor

Json = dict[str, Any]


def input_schema(model_id: str, predictor: Predictor) -> Json:
    columns = {column.name: column.json_schema() for column in predictor.inputs}
    row_as_object = {"type": "object", "properties": columns}
    row_as_array = {
        "type": "array",
        "prefixItems": [
            {"title": name, **columns.get(name, {"description": "The model does not use it."})}
            for name in predictor.array_columns
        ],
        "minItems": len(predictor.array_columns),
        "maxItems": len(predictor.array_columns),
    }
    rows = {
        "type": "array",
        "minItems": 1,
        "items": {"anyOf": [row_as_object, row_as_array]},
        "description": "All objects or all arrays. Each column must be in at least one row.",
    }
    example = {column.name: column.example() for column in predictor.inputs}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A scoring request for the model {model_id}",
        "type": "object",
        "properties": {
            "model_id": {"type": "string"},
            "rows": rows,
            **ScoringOptions.model_json_schema()["properties"],
        },
        "required": ["rows"],
        "additionalProperties": False,
        "examples": [{"model_id": model_id, "rows": [example]}],
    }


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
    dependencies=policy(**SCORING, fast_path=PredictCall),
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
    dependencies=policy(**SCORING, fast_path=ProbabilityCall),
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
    dependencies=policy(**SCORING, fast_path=PredictCall),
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
    dependencies=policy(**SCORING, fast_path=ProbabilityCall),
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
    dependencies=policy(body=Body.TABLE, cancellable=True),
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


@router.get(
    "/models/{model}/schema",
    summary="Read a model's input schema",
    dependencies=policy(key=Key.PREDICT),
)
async def read_input_schema(model: ModelRef, cache: CacheDep) -> dict[str, Any]:
    """The JSON Schema of a scoring request for this model, with an example that works."""
    served = await cache.get(model)
    return input_schema(served.id, served.predictor)
