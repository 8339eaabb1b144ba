"""The routes of the Open Inference Protocol, version 2."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Request
from starlette.responses import Response

from app.http import examples
from app.http.dependencies import CacheDep, ContextDep, ModelRef
from app.http.errors import OPEN_INFERENCE
from app.http.openapi import request_body
from app.http.policy import Key, policy
from app.http.protocols.calls import NOT_READY, SCORING
from app.http.protocols.dispatch import respond_to
from app.http.protocols.infer import (
    PREDICT,
    PREDICT_PROBA,
    InferCall,
    InferReply,
    InferRequest,
    check_version,
)
from app.http.protocols.schemas import ScoringReply
from app.http.protocols.tensors import TEXT_TYPE, datatype_of
from app.services.health import check_ready
from app.serving.model import ServedModel

router = APIRouter(
    prefix="/v2",
    tags=["Open Inference Protocol"],
    dependencies=policy(key=Key.PREDICT, errors=OPEN_INFERENCE),
)

ANY_COUNT = -1

Version = Annotated[str, Path(description="The model's ID, from its metadata's `versions`.")]


class Liveness(ScoringReply):
    live: bool = True
    """Always true: a fault is an error reply."""


class Readiness(Liveness):
    """The specification names one field, and KServe's client reads the other."""

    ready: bool = True
    """Always true: a fault is an error reply."""


class ServerMetadata(ScoringReply):
    name: str
    """Always `linserve`."""
    version: str
    """The version of linserve."""
    extensions: list[str]
    """The protocol's extensions that are supported."""


class TensorMetadata(ScoringReply):
    name: str
    """The column's or the output's name."""
    datatype: str
    """The type of its elements, such as FP64 or BYTES."""
    shape: list[int]
    """-1 stands for any number of rows."""


class ModelMetadata(ScoringReply):
    name: str
    """The ID or alias in the path."""
    versions: list[str]
    """The ID of the model that the name means now."""
    platform: str
    """Always `linserve`."""
    inputs: list[TensorMetadata]
    """A tensor for each column, in the order of a matrix's columns."""
    outputs: list[TensorMetadata]
    """The outputs that a request may ask for."""


class ModelReadiness(ScoringReply):
    name: str
    """The ID or alias in the path."""
    ready: bool
    """Always true: a model that is not ready is an error reply."""


@router.get(
    "/health/live", dependencies=policy(key=Key.NONE, log_level="debug"), summary="Server live"
)
async def server_live() -> Liveness:
    """Whether the process answers."""
    return Liveness()


@router.get(
    "/health/ready",
    dependencies=policy(key=Key.NONE, log_level="debug"),
    summary="Server ready",
    responses={503: {"description": "It is not ready. Models in the cache still score."}},
)
async def server_ready(context: ContextDep) -> Readiness:
    """Whether the database answers, and the data folder can be written."""
    await check_ready(context)
    return Readiness()


@router.get("", summary="Server metadata")
async def server_metadata(request: Request) -> ServerMetadata:
    """The server's name, version and protocol extensions."""
    extensions = ["binary_tensor_data"]
    return ServerMetadata(name="linserve", version=request.app.version, extensions=extensions)


@router.get("/models/{model}", summary="Model metadata", responses=NOT_READY)
async def model_metadata(model: ModelRef, cache: CacheDep) -> ModelMetadata:
    """The model's columns as input tensors, and its outputs."""
    return _metadata(model, await cache.get(model))


@router.get("/models/{model}/versions/{version}", summary="Version metadata", responses=NOT_READY)
async def version_metadata(model: ModelRef, version: Version, cache: CacheDep) -> ModelMetadata:
    """The model's metadata, if this is its version."""
    served = await cache.get(model)
    check_version(model, served, version)
    return _metadata(model, served)


def _metadata(name: str, served: ServedModel) -> ModelMetadata:
    predictor = served.predictor
    text = {column.name for column in predictor.inputs if not column.holds_numbers}
    inputs = [
        _tensor(column, TEXT_TYPE if column in text else "FP64")
        for column in predictor.array_columns
    ]
    outputs = [_tensor(PREDICT, datatype_of(predictor.classes))]
    if predictor.has_probabilities:
        outputs.append(_tensor(PREDICT_PROBA, "FP64", len(predictor.classes or [])))
    return ModelMetadata(
        name=name, versions=[served.id], platform="linserve", inputs=inputs, outputs=outputs
    )


def _tensor(name: str, datatype: str, *widths: int) -> TensorMetadata:
    return TensorMetadata(name=name, datatype=datatype, shape=[ANY_COUNT, *widths])


@router.get(
    "/models/{model}/ready",
    summary="Model ready",
    responses=NOT_READY,
    dependencies=policy(log_level="debug"),
)
async def model_ready(model: ModelRef, cache: CacheDep) -> ModelReadiness:
    """200 once the model can score, and an error until then."""
    await cache.get(model)
    return ModelReadiness(name=model, ready=True)


@router.get(
    "/models/{model}/versions/{version}/ready",
    summary="Version ready",
    responses=NOT_READY,
    dependencies=policy(log_level="debug"),
)
async def version_ready(model: ModelRef, version: Version, cache: CacheDep) -> ModelReadiness:
    """200 if the model can score and this is its version."""
    check_version(model, await cache.get(model), version)
    return ModelReadiness(name=model, ready=True)


def _example_input(name: str) -> dict[str, Any]:
    data = [row[name] for row in examples.SCORING_ROWS]
    datatype = TEXT_TYPE if isinstance(data[0], str) else "FP64"
    return {"name": name, "shape": [len(data)], "datatype": datatype, "data": data}


_BINARY_REPLY = {
    "description": "The outputs. Binary ones follow the JSON.",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
_INFERENCE = request_body(
    InferRequest, {"inputs": [_example_input(name) for name in examples.SCORING_ROWS[0]]}
)


@router.post(
    "/models/{model}/infer",
    summary="Infer",
    response_model=InferReply,
    responses={**NOT_READY, 200: _BINARY_REPLY},
    openapi_extra=_INFERENCE,
    dependencies=policy(**SCORING, fast_path=InferCall),
)
async def infer(model: ModelRef, request: Request) -> Response:
    """Scores tensors.

    Binary tensors may follow the JSON, whose length is then in the header
    `Inference-Header-Content-Length`.
    """
    return await respond_to(request, InferCall(model))


@router.post(
    "/models/{model}/versions/{version}/infer",
    summary="Infer with a version",
    response_model=InferReply,
    responses={**NOT_READY, 200: _BINARY_REPLY},
    openapi_extra=_INFERENCE,
    dependencies=policy(**SCORING, fast_path=InferCall),
)
async def infer_with_version(model: ModelRef, version: Version, request: Request) -> Response:
    """Scores tensors, if this is the model's version."""
    return await respond_to(request, InferCall(model, version=version))
