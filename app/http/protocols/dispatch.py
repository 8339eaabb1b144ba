"""The one place that all scoring passes: every route and protocol, and the fast path too."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from app.context import Context
from app.http.bodies import read_body
from app.http.protocols.calls import Answer, Call
from app.http.protocols.in_helpers import answer_in_helper
from app.serving.cache import ModelCache
from app.serving.monitor import Monitor
from app.serving.pipeline import ServedModel, TooHeavyForTheLoop, Usage

Headers = list[tuple[bytes, bytes]]


class Dispatcher:
    """Finds a call's model, decides where the work is done, and records what was scored."""

    def __init__(self, context: Context, cache: ModelCache, monitor: Monitor) -> None:
        self._settings = context.settings
        self._pool = context.pool
        self._cache = cache
        self._monitor = monitor

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> tuple[Headers, bytes]:
        """The headers and the body of a 200 reply."""
        call.body = await read_body(receive)
        call.headers = scope["header_values"]
        call.settings = self._settings
        model, answer = call.answer_at_once(self._cache) or await self._answer(call, scope)
        self._record(model, answer.usage, scope)
        headers = [
            (b"content-length", b"%d" % len(answer.content)),
            (b"content-type", answer.media_type.encode()),
            (b"x-model-id", model.id.encode()),
        ]
        if answer.headers:
            headers += [(k.lower().encode(), v.encode()) for k, v in answer.headers.items()]
        return headers, answer.content

    def _record(self, model: ServedModel, usage: Usage, scope: Scope) -> None:
        """Runs on the event loop once for each answer, even one from a helper. It must not wait."""
        scope["model_id"] = model.id
        scope["scored_rows"] = usage.rows
        self._monitor.record(model, usage)

    async def _answer(self, call: Call, scope: Scope) -> tuple[ServedModel, Answer]:
        is_small = call.is_quick_to_read()
        if call.path_name or is_small:
            name = call.model_name()
        else:
            name = await self._pool.run(call.model_name)
        # From here on only this object is used, so a switch of the alias cannot mix two models.
        model = await self._cache.get(name)
        # The log names the model even if the request is refused.
        scope["model_id"] = model.id
        if is_small:
            with suppress(TooHeavyForTheLoop):
                return model, call.answer(model, on_loop=True)
        earlier_rows = self._monitor.earlier_rows(model)
        return model, await answer_in_helper(self._pool, call, model, earlier_rows)


async def respond_to(request: Request, call: Call) -> Response:
    """The dispatcher's reply, for a FastAPI route."""
    dispatcher: Dispatcher = request.app.state.dispatcher
    headers, content = await dispatcher.respond(call, request.scope, request.receive)
    response = Response(content)
    response.raw_headers = headers
    return response
