"""What every request passes: its ID, access, size limit, error reply, metrics and log line.

This is one plain ASGI layer, not five, because each costs a microsecond or two of a prediction.
"""

import itertools
import re
import secrets
from http import HTTPMethod
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.access import Access
from app.api.bodies import bounded
from app.api.metrics import RequestCounts
from app.api.problems import as_refusal, error_response
from app.errors import Refusal
from app.logs import log
from app.settings import Settings

_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_METHODS = frozenset(HTTPMethod.__members__)
_NO_SNIFFING = (b"x-content-type-options", b"nosniff")
# Their successes come by the thousand, and are logged only at the debug level.
_ROUTINE = ("/predict", "/probability", "/infer", "/invocations", "/live", "/ready", "/metrics")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, counts: RequestCounts) -> None:
        self._app = app
        self._settings = settings
        self._counts = counts
        self._access = Access(settings)
        self._logs_routine = settings.log_level == "debug"
        self._id_prefix = secrets.token_hex(8).encode()
        self._serials = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        started = perf_counter()
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        if method == "HEAD":
            # The server sees the original, and leaves out the body.
            scope = {**scope, "method": "GET"}
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = b"%b%08x" % (self._id_prefix, next(self._serials))
        status, refusal = 0, None

        async def reply(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ours = ((b"x-request-id", request_id), _NO_SNIFFING)
                message = {**message, "headers": [*message["headers"], *ours]}
            await send(message)

        try:
            self._access.check(method, path, headers)
            await self._app(scope, bounded(receive, path, headers, self._settings), reply)
        except Exception as error:
            refusal = as_refusal(error)
            if refusal.status == 500:
                log.error("request_failed", error, request_id=request_id.decode())
            if not status:
                await error_response(refusal, path)(scope, receive, reply)

        seconds = perf_counter() - started
        # Labels come from fixed sets, so that no client can make them grow.
        route = scope["route"].path if "route" in scope else "unmatched"
        self._counts.add((method if method in _METHODS else "OTHER", route, status), seconds)
        if refusal or self._logs_routine or not route.endswith(_ROUTINE):
            _log_request(scope, request_id, status, seconds, refusal)
        return None


def _log_request(
    scope: Scope, request_id: bytes, status: int, seconds: float, refusal: Refusal | None
) -> None:
    """With no header, query or detail, which may hold keys or users' data."""
    fields = {
        "request_id": request_id.decode(),
        "method": scope["method"],
        "path": scope["path"][:200],
        "status": status,
        "seconds": round(seconds, 6),
        "model_id": scope.get("model_id"),
        "code": refusal.code if refusal else None,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    log.write("warning" if status >= 500 else "info", "request", given)
