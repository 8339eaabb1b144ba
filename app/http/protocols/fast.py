"""Takes scoring requests past FastAPI's routing and injection, which cost more than the scoring.

A request becomes the same `Call` that its documented route would make. One with a query string is
left to that route.
"""

from starlette.types import ASGIApp, Receive, Scope, Send

from app.http.policy import CallKind, Route
from app.http.protocols.calls import Call
from app.http.protocols.dispatch import Dispatcher
from app.http.protocols.infer import InferCall
from app.http.protocols.mlflow import InvocationCall
from app.http.protocols.native import PredictCall, ProbabilityCall

_CALLS: dict[CallKind, type[Call]] = {
    "predict": PredictCall,
    "probability": ProbabilityCall,
    "mlflow": InvocationCall,
    "open_inference": InferCall,
}


class FastPath:
    def __init__(self, app: ASGIApp, dispatcher: Dispatcher) -> None:
        self._app = app
        self._dispatcher = dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["query_string"]:
            return await self._app(scope, receive, send)
        route: Route = scope["found_route"]
        if route.policy.fast_path is None:
            return await self._app(scope, receive, send)
        call = _CALLS[route.policy.fast_path](**route.parameters)
        headers, content = await self._dispatcher.respond(call, scope, receive)
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})
