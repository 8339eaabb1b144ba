"""Takes scoring requests past FastAPI's routing and injection, which cost more than the scoring.

A few clean rows for a model in the cache are answered here. Any other request becomes the same
`Call` that its documented route would make. One with a query string is left to that route.
"""

from typing import Any, NamedTuple

from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.bodies import read_body
from app.api.protocols.infer import InferCall
from app.api.protocols.mlflow import InvocationCall
from app.api.scoring.calls import MODEL_HEADER, Call, respond
from app.api.scoring.media import JSON, is_csv, prefers_csv
from app.api.scoring.native import PredictCall, ProbabilityCall
from app.api.scoring.replies import dump_json
from app.errors import Refusal
from app.services.cache import ModelCache
from app.services.context import Context
from app.services.documents import parse_json
from app.services.scoring import ServedModel

FEW_ROWS = 10
FEW_BYTES = 8_192
_JSON_TYPE = (b"content-type", JSON.encode())


class Shortcut(NamedTuple):
    path: str
    """The route's template, which labels its metrics."""
    call: type[Call]


_SHORTCUTS = {
    shortcut.path: shortcut
    for shortcut in (
        Shortcut("/predict", PredictCall),
        Shortcut("/probability", ProbabilityCall),
        Shortcut("/models/{model}/predict", PredictCall),
        Shortcut("/models/{model}/probability", ProbabilityCall),
        Shortcut("/models/{model}/invocations", InvocationCall),
        Shortcut("/v2/models/{model}/infer", InferCall),
    )
}


class FastPath:
    def __init__(self, app: ASGIApp, context: Context, cache: ModelCache) -> None:
        self._app = app
        self._context = context
        self._cache = cache
        self._max_depth = context.settings.max_json_depth
        self._max_reply_bytes = context.settings.max_reply_bytes
        self._most_rows = min(FEW_ROWS, context.settings.max_request_rows)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["query_string"]:
            return await self._app(scope, receive, send)
        shortcut, name = _find(scope["path"])
        if shortcut is None:
            return await self._app(scope, receive, send)
        scope["route"] = shortcut
        body = await read_body(receive)
        if len(body) <= FEW_BYTES and (few := self._answer_few(shortcut.call, name, scope, body)):
            scope["model_id"], reply = few
            length, model = b"%d" % len(reply), few[0].encode()
            headers = [(b"content-length", length), _JSON_TYPE, (MODEL_HEADER, model)]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            return await send({"type": "http.response.body", "body": reply})
        response = await respond(shortcut.call(name), scope, body, self._context, self._cache)
        return await response(scope, receive, send)

    def _answer_few(
        self, call: type[Call], path_name: str, scope: Scope, body: bytes
    ) -> tuple[str, bytes] | None:
        """The model's ID and the reply. It refuses nothing: on any doubt it gives None."""
        if call is not PredictCall and call is not ProbabilityCall:
            return None
        headers = dict(scope["headers"])
        if is_csv(headers) or prefers_csv(headers.get(b"accept")):
            return None
        try:
            request = parse_json(body, self._max_depth)
        except Refusal:
            return None
        if type(request) is not dict or len(request) != (1 if path_name else 2):
            return None
        name, rows = path_name or request.get("model_id"), request.get("rows")
        if type(name) is not str or type(rows) is not list or not 0 < len(rows) <= self._most_rows:
            return None
        model = self._cache.held(name)
        reply = model and _reply_to_clean(model, rows, call is ProbabilityCall)
        if model and reply and len(rows) * model.answer_bytes <= self._max_reply_bytes:
            return model.id, reply
        return None


def _find(path: str) -> tuple[Shortcut | None, str]:
    """The shortcut, and the model's name if the path has one."""
    steps = path.rsplit("/", 2)
    if len(steps) == 3 and steps[1]:
        return _SHORTCUTS.get(steps[0] + "/{model}/" + steps[2]), steps[1]
    return _SHORTCUTS.get(path), ""


def _reply_to_clean(model: ServedModel, rows: list[Any], with_probabilities: bool) -> bytes | None:
    answers = model.single_row and model.single_row.answer(rows, with_probabilities)
    if not answers:
        return None
    predictions, probabilities = answers
    reply: dict[str, Any] = {"model_id": model.id, "predictions": predictions}
    if with_probabilities:
        if probabilities is None:
            return None
        reply["classes"], reply["probabilities"] = model.predictor.classes, probabilities
    reply["warnings"] = ()
    return dump_json(reply)
