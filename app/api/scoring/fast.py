"""Takes scoring requests past FastAPI's routing and injection, which cost more than the scoring.

It builds the same `Call` as the documented route would, so nothing else differs. A request with a
query string is left to that route, whose schema checks the query.
"""

from collections.abc import Callable
from typing import NamedTuple

from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.protocols.infer import InferCall
from app.api.protocols.mlflow import InvocationCall
from app.api.scoring.calls import Call, respond
from app.api.scoring.native import ScoringCall
from app.services.cache import ModelCache
from app.services.context import Context


class Shortcut(NamedTuple):
    path: str
    """The route's template, which labels its metrics."""
    call: Callable[[str], Call]


_SHORTCUTS = {
    shortcut.path: shortcut
    for shortcut in (
        Shortcut("/predict", lambda name: ScoringCall(name, False)),
        Shortcut("/probability", lambda name: ScoringCall(name, True)),
        Shortcut("/models/{model}/predict", lambda name: ScoringCall(name, False)),
        Shortcut("/models/{model}/probability", lambda name: ScoringCall(name, True)),
        Shortcut("/models/{model}/invocations", InvocationCall),
        Shortcut("/v2/models/{model}/infer", InferCall),
    )
}


class FastPath:
    def __init__(self, app: ASGIApp, context: Context, cache: ModelCache) -> None:
        self._app = app
        self._context = context
        self._cache = cache

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and not scope["query_string"]:
            template, name = _split(scope["path"])
            if shortcut := _SHORTCUTS.get(template):
                scope["route"] = shortcut
                call = shortcut.call(name)
                reply = await respond(call, scope, receive, self._context, self._cache)
                return await reply(scope, receive, send)
        return await self._app(scope, receive, send)


def _split(path: str) -> tuple[str, str]:
    """The path with its last step but one as {model}, and that step."""
    match path.rsplit("/", 2):
        case [start, name, end] if name:
            return f"{start}/{{model}}/{end}", name
    return path, ""
