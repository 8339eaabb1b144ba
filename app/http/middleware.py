"""What every request passes: its ID, access, body limits, error reply, metrics and log line.

This is one plain ASGI layer, not five, because each costs a microsecond or two of a prediction.
It adds to the scope "found_route" (a `Route`), "header_values" (a dict) and "metered_body".
"""

import asyncio
import itertools
import re
import secrets
from collections.abc import Awaitable
from dataclasses import dataclass
from http import HTTPMethod
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.db.database import Database
from app.http.access import Access
from app.http.bodies import BodyLimits
from app.http.console.pages import error_reply
from app.http.errors import as_refusal
from app.http.metrics import RequestCounts
from app.http.policy import Key, Policies
from app.logs import Level, log
from app.settings import Settings
from app.tracing import tracing

_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_METHODS = frozenset(HTTPMethod.__members__)
_NO_SNIFFING = (b"x-content-type-options", b"nosniff")
_VARIES_BY_COOKIE = (b"vary", b"Cookie")
"""A shared cache keeps no reply to a key, but it would keep one to a cookie."""
CALLER_GONE = 499
"""The status logged for a request whose caller hung up, as nginx has it. It is never sent."""


@dataclass(slots=True)
class Caller:
    """A connection's peer. Each request finds it in `scope["caller"]`."""

    task: asyncio.Task[None] | None = None
    """What answers its requests."""
    is_cancellable: bool = False
    """Whether the request under way is cancelled if the peer hangs up."""
    has_gone: bool = False

    def hang_up(self) -> None:
        if self.task and self.is_cancellable and not self.has_gone:
            self.task.cancel()
        self.has_gone = True


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        policies: Policies,
        settings: Settings,
        counts: RequestCounts,
        database: Database,
    ) -> None:
        self.policies = policies
        self._app = app
        self._settings = settings
        self._body_limits = BodyLimits(settings)
        self._counts = counts
        self._access = Access(settings, database)
        self._logs_debug = settings.log_level == "debug"
        self._id_prefix = secrets.token_hex(8).encode()
        self._serials = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        started = perf_counter()
        method = scope["method"]
        if method == "HEAD":
            # The server sees the original, and leaves out the body.
            scope = {**scope, "method": "GET"}
        headers = scope["header_values"] = dict(scope["headers"])
        route = scope["found_route"] = self.policies.find(scope["method"], scope["path"])
        scope["path"], policy = route.path, route.policy
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = b"%b%08x" % (self._id_prefix, next(self._serials))
        status, error_code = 0, None

        def reply(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                stamp = (b"x-request-id", request_id)
                message["headers"] = [*message["headers"], stamp, _NO_SNIFFING]
                if policy.takes_session:
                    message["headers"].append(_VARIES_BY_COOKIE)
            return send(message)

        body = None
        caller: Caller = scope["caller"]
        caller.is_cancellable = policy.cancellable
        try:
            if not (
                policy.takes_session and await self._access.has_session(method, policy, headers)
            ):
                self._access.check(method, policy, headers)
            body = scope["metered_body"] = self._body_limits.meter(receive, policy.body, headers)
            await self._app(scope, body or receive, reply)
        except asyncio.CancelledError:
            if not caller.has_gone:
                raise
            if not status:
                status, error_code = CALLER_GONE, "caller_gone"
        except Exception as error:
            refusal = as_refusal(error)
            error_code = refusal.code
            if refusal.status == 500:
                log.error("request_failed", error, request_id=request_id.decode())
            # Through the traceback's frames, the error would keep the body until a collection.
            error.__traceback__ = None
            if not status:
                response = await error_reply(refusal, scope, self._settings)
                await response(scope, receive, reply)
        finally:
            if body:
                body.release()
                # The body refers back to the scope, and a cycle would wait for a collection.
                del scope["metered_body"]

        seconds = perf_counter() - started
        # Labels come from fixed sets, so that no client can make them grow.
        self._counts.add((method if method in _METHODS else "OTHER", policy.path, status), seconds)
        level = "info" if error_code else policy.log_level
        if level != "debug" or self._logs_debug:
            _log_request(level, scope, request_id, status, seconds, error_code)
        return None


class TracedGate(Gate):
    """Takes the place of `Gate` when tracing is on, so that it costs nothing when off."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await super().__call__(scope, receive, send)
        policy = self.policies.find(scope["method"], scope["path"]).policy
        if policy.key in (Key.NONE, Key.METRICS):
            return await super().__call__(scope, receive, send)
        method = scope["method"] if scope["method"] in _METHODS else "_OTHER"
        headers = {
            name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"]
        }
        with tracing.span(f"{method} {policy.path}", "SERVER", headers) as span:

            def reply(message: Message) -> Awaitable[None]:
                if status := message.get("status"):
                    span["http.response.status_code"] = status
                    span["error.type"] = str(status) if status >= 500 else None
                    span["linserve.request_id"] = dict(message["headers"])[b"x-request-id"].decode()
                return send(message)

            # As in the log, there is no query or header, and the route stands for the path.
            span |= {"http.request.method": method, "http.route": policy.path}
            await super().__call__(scope, receive, reply)
            span["linserve.model_id"] = scope.get("model_id")
            span["linserve.rows"] = scope.get("scored_rows")
        return None


def _log_request(
    level: Level, scope: Scope, request_id: bytes, status: int, seconds: float, code: str | None
) -> None:
    """The line has no header, query or detail, since those may hold keys or users' data."""
    policy = scope["found_route"].policy
    fields = {
        "request_id": request_id.decode(),
        "method": scope["method"],
        "path": policy.path if policy.hides_path else scope["path"][:200],
        "status": status,
        "seconds": round(seconds, 6),
        "model_id": scope.get("model_id"),
        "rows": scope.get("scored_rows"),
        "code": code,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    log.write("warning" if status >= 500 else level, "request", given)
