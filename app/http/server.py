"""The HTTP server: uvicorn on the supervisor's socket, with limits on size and time.

uvicorn buffers a request's head without bound, and waits for ever on a slow peer. The application
sees a request only once its head is whole, so it cannot set these limits itself. uvicorn also
drops the body of a request that offers another protocol, as Java's client does by default.
"""

import asyncio
import secrets
import socket
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import unquote

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from app.errors import Refusal
from app.http.application import create_app
from app.http.errors import ErrorShape, error_response
from app.http.middleware import Caller
from app.http.policy import Policies
from app.logs import log
from app.processes import lifecycle
from app.settings import Settings

KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep a connection, so that they close it first."""
URL_BYTES = 32 << 10
HEADER_BYTES = 32 << 10
HEAD_BYTES = 64 << 10
"""The limit on the URL and all the headers together."""
MOST_HEADERS = 200
HEAD_PIECE_BYTES = 8 << 10
MOST_PIPELINED = 128
SLOWEST_BYTES_PER_SECOND = 1 << 10
CHECKS_PER_TIMEOUT = 10
UNREAD_BODY_BYTES = 64 << 10
SHORT_REPLY_BYTES = 64 << 10
"""A body of this size is copied behind its head, to be sent in one write."""
_CONTROL_BYTES = bytes([*range(0x20), 0x7F])

# To close a socket with unread data resets it, and the peer may then never see the refusal. So a
# refused connection is read for a moment more.
LINGER_SECONDS = 1
LINGER_BYTES = 1 << 20


def serve_api(listener: socket.socket) -> None:
    """Returns after a stop signal, once the requests under way are answered."""
    with lifecycle.loading():
        settings = Settings()
        application = create_app()
    config = uvicorn.Config(
        application,
        loop="uvloop",
        http=BoundedProtocol.configured(settings.client_timeout_seconds, application.policies),
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=lifecycle.DRAIN_SECONDS,
    )
    _Server(config).run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: object) -> None:
        # To uvicorn, the supervisor's SIGTERM and the terminal's SIGINT mean "skip the drain".
        lifecycle.begin_stopping()
        self.should_exit = True


class BoundedProtocol(HttpToolsProtocol):
    """Use `configured`, because uvicorn passes a protocol no options of ours."""

    timeout_seconds: ClassVar[float]
    policies: ClassVar[Policies]

    @classmethod
    def configured(cls, timeout_seconds: float, policies: Policies) -> type["BoundedProtocol"]:
        return type(
            cls.__name__, (cls,), {"timeout_seconds": timeout_seconds, "policies": policies}
        )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.url, self.headers = b"", []
        self._caller = Caller()
        self._scope = {
            "type": "http",
            "asgi": {"version": self.config.asgi_version, "spec_version": "2.3"},
            "server": self.server,
            "client": self.client,
            "scheme": self.scheme,
            "root_path": self.root_path,
            "caller": self._caller,
        }
        self._is_in_body = self._is_refused = False
        self._held_reply = b""
        self._requests: deque[_OneWriteCycle] = deque()
        """The one that is being answered, and then any that were sent ahead of its reply."""
        self._arrival = self.loop.create_future()
        # The parser keeps an unfinished header to itself. So its size is taken to be all that was
        # read since the parser last gave us a whole head, a piece of a body or a request's end.
        self._held_bytes = 0
        self._has_parsed = False
        # One timer serves all of a connection's requests, as a timer each would slow scoring.
        self._checks_waited = self._checks_idle = self._moved_bytes = self._unsent_bytes = 0
        self._schedule_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._abandon_requests()
        self._arrival.cancel()
        super().connection_lost(exc)

    def eof_received(self) -> None:
        self._write_held_reply()

    def shutdown(self) -> None:
        self._write_held_reply()
        super().shutdown()

    def _write_soon(self, reply: bytes) -> None:
        """The waiting requests are then answered in a row, with no system call to cool the caches.

        Whatever else may write or close before the loop's next turn first writes this reply.
        """
        self._held_reply = reply
        self.loop.call_soon(self._write_held_reply)

    def _write_held_reply(self) -> None:
        reply, self._held_reply = self._held_reply, b""
        if reply and not self.transport.is_closing():
            self.transport.write(reply)

    def data_received(self, data: bytes) -> None:
        if self._held_reply:
            self._write_held_reply()
        # One read can hold 50,000 tiny headers, so a head is parsed and checked in small pieces.
        start = 0
        while len(data) - start > HEAD_PIECE_BYTES and not (self._is_in_body or self._is_refused):
            self._parse(data[start : start + HEAD_PIECE_BYTES])
            start += HEAD_PIECE_BYTES
            if self.transport.is_closing():
                return
        self._parse(data[start:])

    def _parse(self, data: bytes) -> None:
        self._held_bytes += len(data)
        if self._is_refused:
            if self._held_bytes > LINGER_BYTES:
                self.transport.abort()
            return
        self._has_parsed = False
        try:
            self._feed(data)
        except httptools.HttpParserError:
            self._refuse(Refusal(400, "invalid_http", "The request is not valid HTTP/1.1."))
            return
        if self._has_parsed:
            self._held_bytes = 0
        if self._held_bytes > HEAD_BYTES or len(self.headers) > MOST_HEADERS:
            self._refuse(self._head_fault() or _head_too_large())

    def _feed(self, data: bytes) -> None:
        """Declines any `Upgrade`, as RFC 9110 §7.8 allows, by parsing the request again without it.

        The parser stops after such a head, since it takes the rest for the other protocol.
        """
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise httptools.HttpParserError("CONNECT is an upgrade whatever its headers.")
        headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([b"%b %b HTTP/%b" % (method, self.url, version), *headers, b"", b""])

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue = b"", [], False

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        may_be_large = self._held_bytes > URL_BYTES or len(self.headers) > MOST_HEADERS
        if may_be_large and (fault := self._head_fault()):
            self._refuse(fault)
        elif len(self._requests) > MOST_PIPELINED:
            detail = f"Over {MOST_PIPELINED} requests were sent ahead of their replies. Send fewer."
            self._refuse(Refusal(429, "too_many_requests", detail, retry_after=1))
        if not self._is_refused:
            self._begin_request()
            self._has_parsed = self._is_in_body = True
            self._checks_waited = self._checks_idle = 0

    def _begin_request(self) -> None:
        """Takes the place of uvicorn's own step, which allows no other class of cycle."""
        parser = self.parser
        scope: Any = self._scope.copy()
        version = scope["http_version"] = parser.get_http_version()
        scope["method"], scope["headers"] = parser.get_method().decode("ascii"), self.headers
        scope["path"], scope["raw_path"], scope["query_string"] = _url_parts(self.url)
        if self._requests and not self.cycle.response_complete:
            self.flow.pause_reading()
        # By position, since so many keywords are slow.
        cycle = self.cycle = _OneWriteCycle(
            scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            self.access_log,
            self.server_state.default_headers,
            asyncio.Event(),
            self.expect_100_continue,
            version != "1.0" and parser.should_keep_alive(),
            self.on_response_complete,
        )
        cycle.write_soon = self._write_soon
        self._requests.append(cycle)
        if self._caller.task is None:
            task = self._caller.task = self.loop.create_task(self._answer_requests())
            task.add_done_callback(self.tasks.discard)
            self.tasks.add(task)
        elif not self._arrival.done():
            self._arrival.set_result(None)

    async def _answer_requests(self) -> None:
        """One task answers all of a connection's requests, as a task each would slow scoring."""
        while True:
            await self._requests[0].run_asgi(self.app)
            self._requests.popleft()
            if self._is_refused or self.transport.is_closing():
                return
            if self._requests:
                # The held reply is written meanwhile, and other connections get a turn.
                await asyncio.sleep(0)
            else:
                self._arrival = self.loop.create_future()
                await self._arrival

    def on_body(self, body: bytes) -> None:
        if self._is_refused:
            return
        self._has_parsed, cycle = True, self.cycle
        self._moved_bytes += len(body)
        if not cycle.response_complete:
            cycle.body += body
            cycle.message_event.set()
            if len(cycle.body) > UNREAD_BODY_BYTES:
                self.flow.pause_reading()

    def on_message_complete(self) -> None:
        if self._is_refused or not self._is_in_body:
            return
        self._has_parsed, self._is_in_body = True, False
        self._checks_waited = self._moved_bytes = 0
        self.cycle.more_body = False
        self.cycle.message_event.set()
        if self.flow.read_paused and len(self._requests) < 2:
            # A large body pauses reading, and a socket that is not read never shows a hang-up.
            self.flow.resume_reading()

    def on_response_complete(self) -> None:
        # uvicorn would also start a keep-alive timer, but `_check` does that job.
        if self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()

    def _head_fault(self) -> Refusal | None:
        sizes = [len(name) + len(value) for name, value in self.headers]
        if len(self.url) > URL_BYTES:
            detail = f"The URL is over the limit of {URL_BYTES:,} bytes. Put long lists in a body."
            return Refusal(414, "url_too_long", detail)
        if (
            len(sizes) > MOST_HEADERS
            or max(sizes, default=0) > HEADER_BYTES
            or len(self.url) + sum(sizes) > HEAD_BYTES
        ):
            return _head_too_large()
        return None

    def _schedule_check(self) -> None:
        self._timer = self.loop.call_later(self.timeout_seconds / CHECKS_PER_TIMEOUT, self._check)

    def _check(self) -> None:
        """Ends the connection if we have waited a whole timeout for the peer to move a few bytes.

        Checks are counted, not seconds, so that a pause of our own is never blamed on the peer.
        """
        self._schedule_check()
        self._write_held_reply()
        unsent = self.transport.get_write_buffer_size()
        self._moved_bytes += abs(self._unsent_bytes - unsent)
        self._unsent_bytes = unsent
        if self._moved_bytes >= SLOWEST_BYTES_PER_SECOND * self.timeout_seconds:
            self._checks_waited = self._moved_bytes = 0
        elif unsent or self._is_waiting_to_read():
            self._checks_waited += 1
        elif self.cycle.response_complete:
            self._checks_idle += 1
        if self._checks_idle > CHECKS_PER_TIMEOUT * self.timeout_keep_alive / self.timeout_seconds:
            self.transport.close()
        if self._checks_waited <= CHECKS_PER_TIMEOUT:
            return
        if unsent or not (self._is_in_body or self._held_bytes):
            # The peer reads no reply, or has begun no request.
            self.transport.abort()
        else:
            self._refuse(_too_slow(self.timeout_seconds))

    def _is_waiting_to_read(self) -> bool:
        if self._is_in_body:
            return not (self.flow.read_paused or self.cycle.waiting_for_100_continue)
        # A first request is due at once. A later one is due only once it has begun.
        return self.cycle is None or (self.cycle.response_complete and self._held_bytes > 0)

    def _refuse(self, refusal: Refusal) -> None:
        """Sends the refusal, unless it could be taken for another request's reply, and closes."""
        if self._is_refused or self.transport.is_closing():
            return
        self._is_refused, self._held_bytes = True, 0
        if self._is_in_body:
            is_first = all(cycle.response_complete for cycle in list(self._requests)[:-1])
            can_reply = is_first and not self.cycle.response_started
        else:
            can_reply = self.cycle is None or self.cycle.response_complete
        request_id = secrets.token_hex(12)
        log.info("request", request_id=request_id, status=refusal.status, code=refusal.code)
        if can_reply:
            path = self.url[:URL_BYTES].partition(b"?")[0].decode("latin-1")
            shape = self.policies.find("", path).policy.errors
            self.transport.write(_as_http(refusal, shape, request_id))
        self.transport.write_eof()
        self._abandon_requests()
        self.flow.resume_reading()
        self._timer.cancel()
        self._timer = self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def _abandon_requests(self) -> None:
        """Of several pipelined requests, uvicorn would tell only the last that its peer is gone."""
        for cycle in self._requests:
            if not cycle.response_complete:
                cycle.disconnected = True
                cycle.message_event.set()
        self._caller.hang_up()


@lru_cache(maxsize=32)
def _url_parts(url: bytes) -> tuple[str, bytes, bytes]:
    """The path, the path as it was sent, and the query."""
    parts = httptools.parse_url(url)
    return unquote(parts.path.decode("ascii")), parts.path, parts.query or b""


class _OneWriteCycle(RequestResponseCycle):
    """Sends a short, whole reply in one write, where uvicorn would send two packets.

    The head is held until the body's first piece comes. Any other reply is left to uvicorn.
    """

    write_soon: Callable[[bytes], None]
    _start: Any = None

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            return
        start, self._start = self._start, None
        if start is not None:
            if not message.get("more_body") and self._write_whole(start, message.get("body", b"")):
                return
            await super().send(start)
        await super().send(message)

    def _write_whole(self, start: Any, body: bytes) -> bool:
        headers = self.default_headers + start["headers"]
        if (
            len(body) > SHORT_REPLY_BYTES
            or self.flow.write_paused
            or self.disconnected
            or not self.keep_alive
            or self.scope["method"] == "HEAD"
            or (b"content-length", b"%d" % len(body)) not in headers
        ):
            return False
        lines = b"\r\n".join(map(b": ".join, headers))
        # The line ends must be the only control bytes, or a value could add a header of its own.
        if len(lines) - len(lines.translate(None, _CONTROL_BYTES)) != 2 * (len(headers) - 1):
            return False
        self.response_started = self.response_complete = True
        self.waiting_for_100_continue = False
        self.write_soon(b"%b%b\r\n\r\n%b" % (STATUS_LINE[start["status"]], lines, body))
        self.message_event.set()
        self.on_response()
        return True


def _head_too_large() -> Refusal:
    detail = (
        f"The headers are past a limit: {HEADER_BYTES:,} bytes for one, {HEAD_BYTES:,} bytes for "
        f"all with the URL, and {MOST_HEADERS} in number. Send fewer or shorter ones."
    )
    return Refusal(431, "headers_too_large", detail)


def _too_slow(seconds: float) -> Refusal:
    detail = (
        f"The request came too slowly. Its headers must arrive within {seconds:g} seconds "
        f"(LINSERVE_CLIENT_TIMEOUT_SECONDS), and its body at {SLOWEST_BYTES_PER_SECOND:,} bytes a "
        "second over any such period. Send it again."
    )
    return Refusal(408, "request_timeout", detail)


def _as_http(refusal: Refusal, shape: ErrorShape, request_id: str) -> bytes:
    response = error_response(refusal, shape)
    response.headers.update({"connection": "close", "x-request-id": request_id})
    lines = [f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}"]
    lines += [f"{name}: {value}" for name, value in response.headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + response.body
