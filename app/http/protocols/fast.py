"""Takes scoring requests past FastAPI's routing and injection, which cost more than the scoring.

A request becomes the same `Call` that its documented route would make. A query string is left to
that route until FastAPI has read it once.
"""

from starlette.types import ASGIApp, Receive, Scope, Send

from app.http.policy import Route
from app.http.protocols.dispatch import Dispatcher


class FastPath:
    def __init__(self, app: ASGIApp, dispatcher: Dispatcher) -> None:
        self._app = app
        self._dispatcher = dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route: Route | None = scope.get("found_route")
        kind = route and route.policy.fast_path
        if not (route and kind):
            return await self._app(scope, receive, send)
        call = kind(**route.parameters)
        if text := scope["query_string"]:
            call.query = self._dispatcher.queries.get((kind, text))
            if call.query is None:
                return await self._app(scope, receive, send)
        headers, content = await self._dispatcher.respond(call, scope, receive)
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})
