"""Turns an exception into a reply: an RFC 9457 problem, or a protocol's own error shape."""

from dataclasses import dataclass
from http import HTTPStatus

import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from app.documents import invalid_request
from app.errors import Refusal
from models_core.errors import DataError


class _Error(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(_Error):
    """An error, in the form of RFC 9457."""

    status: int
    """The HTTP status."""
    title: str
    """The status in words."""
    detail: str
    """The cause, and what to change."""
    code: str
    """Stable, for programs."""


class OpenInferenceError(_Error):
    error: str
    """The cause, and what to change."""


class MlflowError(_Error):
    error_code: str
    """One of MLflow's codes."""
    message: str
    """The cause, and what to change."""


@dataclass(frozen=True)
class ErrorShape:
    schema: type[BaseModel]
    media_type: str


PROBLEM = ErrorShape(Problem, "application/problem+json")
OPEN_INFERENCE = ErrorShape(OpenInferenceError, "application/json")
MLFLOW = ErrorShape(MlflowError, "application/json")

_MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    409: "INVALID_STATE",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
}


def as_refusal(error: Exception) -> Refusal:
    """What to tell the user. Status 500 marks a bug, of which they learn nothing more."""
    match error:
        case Refusal():
            return error
        case DataError():
            return Refusal(422, error.code, error.detail)
        case RequestValidationError():
            # The first step of each location is "query", "path", "header" or "body".
            return invalid_request([{**f, "loc": f["loc"][1:]} for f in error.errors()])
        case ClientDisconnect():
            return Refusal(400, "incomplete_body", "The connection closed before the body ended.")
    detail = "The server failed. Its log has the cause, under this reply's X-Request-ID."
    return Refusal(500, "internal_error", detail)


def error_response(refusal: Refusal, shape: ErrorShape) -> Response:
    """The reply, which is also a plain ASGI application."""
    status = refusal.status
    detail = refusal.detail.encode(errors="backslashreplace").decode()
    body: BaseModel
    if shape is OPEN_INFERENCE:
        body = OpenInferenceError(error=detail)
    elif shape is MLFLOW:
        body = MlflowError(error_code=_MLFLOW_CODES.get(status, "BAD_REQUEST"), message=detail)
    else:
        title = HTTPStatus(status).phrase
        body = Problem(status=status, title=title, detail=detail, code=refusal.code)
    content = orjson.dumps(body.model_dump())
    return Response(content, status, error_headers(refusal), shape.media_type)


def error_headers(refusal: Refusal) -> dict[str, str]:
    headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    if refusal.retry_after is not None:
        headers["Retry-After"] = str(refusal.retry_after)
    return headers
