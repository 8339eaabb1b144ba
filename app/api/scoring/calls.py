"""Decides where a scoring request is worked on, whatever its protocol."""

from abc import ABC, abstractmethod
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from app.api.bodies import read_body
from app.api.scoring.media import is_csv
from app.services.cache import ModelCache
from app.services.context import Context
from app.services.scoring import ServedModel, TooHeavyForTheLoop
from app.settings import Settings

LOOP_BODY_BYTES = 1 << 20
MODEL_HEADER = b"x-model-id"
NOT_READY: dict[int | str, dict[str, Any]] = {
    409: {"description": "The model is still training, or did not become ready."}
}


class Call(ABC):
    """One request. It must pickle, because a heavy one is answered in another process."""

    body: bytes
    headers: dict[bytes, bytes]
    settings: Settings

    def __init__(self, path_name: str) -> None:
        self.path_name = path_name
        """The ID or alias in the path, or "" where the body names the model."""

    def model_name(self) -> str:
        return self.path_name

    @abstractmethod
    def answer(self, model: ServedModel, on_loop: bool) -> Response: ...


async def respond(
    call: Call, scope: Scope, body: bytes, context: Context, cache: ModelCache
) -> Response:
    call.body = body
    call.headers = dict(scope["headers"])
    call.settings = context.settings
    # A file's size says little of its cost, as it may be packed. Reading one also loads pyarrow.
    is_small = len(body) <= LOOP_BODY_BYTES and not is_csv(call.headers)
    name = call.path_name or (
        call.model_name() if is_small else await context.pool.run(call.model_name)
    )
    # From here on only this object is used, so an alias that is switched cannot mix two models.
    model = await cache.get(name)
    scope["model_id"] = model.id
    try:
        if not is_small:
            raise TooHeavyForTheLoop
        reply = call.answer(model, True)
    except TooHeavyForTheLoop:
        reply = await context.pool.run(call.answer, model, False)
    reply.raw_headers.append((MODEL_HEADER, model.id.encode()))
    return reply


async def respond_to(request: Request, call: Call) -> Response:
    state = request.app.state
    body = await read_body(request.receive)
    return await respond(call, request.scope, body, state.context, state.cache)
