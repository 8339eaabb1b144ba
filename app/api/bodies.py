"""Request bodies as the routes see them: decompressed, and within their limits.

Each body has a size limit of its own, and all the bodies in flight share a budget.
"""

import asyncio
import io
import zlib
from dataclasses import dataclass

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.api.policy import Body
from app.errors import Refusal
from app.settings import MIB, Settings
from models_core.errors import quote

OPTIONS_BYTES = MIB
SMALL_BYTES = 64 << 10
"""A body of this size is outside the budget, so that small requests answer while it is spent."""
FORM_TEXT_BYTES = 4 * MIB
WRITE_BATCH_BYTES = MIB
UPLOAD_MEMORY_BYTES = FORM_TEXT_BYTES + WRITE_BATCH_BYTES
"""The most of an upload that is ever in memory. The rest is on disk."""
PACKED_SLICE_BYTES = 32 << 10
INFLATED_CHUNK_BYTES = 256 << 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def read_body(receive: Receive) -> bytes:
    message = await receive()
    if message["type"] == "http.request" and not message.get("more_body"):
        whole: bytes = message.get("body", b"")
        return whole
    # A BytesIO gives up its buffer with no copy, where a join would hold the body twice.
    with io.BytesIO() as buffer:
        while message["type"] == "http.request":
            buffer.write(message.get("body", b""))
            if not message.get("more_body"):
                return buffer.getvalue()
            message = await receive()
    raise ClientDisconnect


@dataclass(frozen=True)
class _SizeLimit:
    bytes: int
    advice: str

    def check(self, size: int) -> None:
        if size > self.bytes:
            detail = f"The body is over the limit of {self.bytes:,} bytes{self.advice}"
            raise Refusal(413, "body_too_large", detail)


@dataclass
class _Budget:
    """Bytes that the bodies of one API process share."""

    bytes: int
    source: str
    used: int = 0


@dataclass
class _Share:
    """What one body holds of a budget. It pays as it arrives, so a mere promise holds nothing."""

    budget: _Budget
    most: int
    held: int = 0

    def check(self, size: int) -> None:
        """A body that is alone always fits, whatever the budget."""
        others = self.budget.used - self.held
        if others and others + min(size, self.most) > self.budget.bytes:
            detail = (
                f"The bodies in flight are at their limit of {self.budget.bytes:,} bytes "
                f"({self.budget.source}). Try again shortly."
            )
            raise Refusal(503, "server_busy", detail, retry_after=1)

    def resize(self, size: int) -> None:
        size = min(size, self.most)
        self.budget.used += size - self.held
        self.held = size


class MeteredBody:
    """A `receive` that refuses once the body passes its own limit or a shared budget."""

    def __init__(self, receive: Receive, limit: _SizeLimit, shares: list[_Share]) -> None:
        self._receive = receive
        self._limit = limit
        self._shares = shares
        self._size = 0

    async def __call__(self) -> Message:
        message = await self._receive()
        self._size += len(message.get("body", b""))
        self.check(self._size)
        if self._size > SMALL_BYTES:
            for share in self._shares:
                share.resize(self._size)
        return message

    def check(self, size: int) -> None:
        self._limit.check(size)
        if size > SMALL_BYTES:
            for share in self._shares:
                share.check(size)

    def release(self) -> None:
        """Gives the bytes back to the budgets. It is safe to call twice."""
        for share in self._shares:
            share.resize(0)


class BodyLimits:
    def __init__(self, settings: Settings) -> None:
        table = _SizeLimit(
            settings.max_body_bytes,
            " (LINSERVE_MAX_BODY_BYTES). Send fewer rows at a time, or upload a file to train on.",
        )
        options = _SizeLimit(OPTIONS_BYTES, " for a route that takes no table.")
        self._limits = {
            Body.OPTIONS: options if options.bytes < table.bytes else table,
            Body.TABLE: table,
            Body.UPLOAD: _SizeLimit(settings.max_upload_bytes, " (LINSERVE_MAX_UPLOAD_BYTES)."),
        }
        self._always_fits = min(SMALL_BYTES, *(limit.bytes for limit in self._limits.values()))
        self._memory = _Budget(settings.max_in_flight_bytes, "LINSERVE_MAX_IN_FLIGHT_BYTES")
        self._disk = _Budget(2 * settings.max_upload_bytes, "twice LINSERVE_MAX_UPLOAD_BYTES")

    def meter(
        self, receive: Receive, kind: Body, headers: dict[bytes, bytes]
    ) -> MeteredBody | None:
        """None for a body too small to need it. A declared length is judged before any is read."""
        length = headers.get(b"content-length")
        encoding = headers.get(b"content-encoding", b"identity").lower()
        if length is not None and int(length) <= self._always_fits and encoding == b"identity":
            return None
        limit = self._limits[kind]
        if encoding in (b"gzip", b"deflate"):
            # Compressed bytes have the same limit, as any number of them may inflate to nothing.
            receive = _Inflater(MeteredBody(receive, limit, []))
        elif encoding != b"identity":
            detail = f"Content-Encoding {quote(encoding.decode('latin-1'))} is not gzip or deflate."
            raise Refusal(415, "unsupported_media_type", detail)
        if kind is Body.UPLOAD:
            shares = [_Share(self._memory, UPLOAD_MEMORY_BYTES), _Share(self._disk, limit.bytes)]
        else:
            shares = [_Share(self._memory, limit.bytes)]
        body = MeteredBody(receive, limit, shares)
        body.check(int(length or 0))
        return body


class _Inflater:
    """Gives a compressed body in small pieces, so a bomb meets the limit before it fills memory."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._pending = memoryview(b"")
        self._more = True

    async def __call__(self) -> Message:
        if self._pending:
            # Other requests get a turn between the pieces.
            await asyncio.sleep(0)
        else:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                return message
            self._pending = memoryview(message.get("body", b""))
            self._more = message.get("more_body", False)
        body = self._inflate()
        more = self._more or bool(self._pending)
        if not more and not self._stream.eof:
            raise Refusal(400, "invalid_encoding", "The compressed body is cut short.")
        return {"type": "http.request", "body": body, "more_body": more}

    def _inflate(self) -> bytes:
        if self._stream.eof and self._pending:
            # A gzip body may be several members, end to end.
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        # zlib copies whatever it leaves unread, so it is given only a slice at a time.
        packed = self._pending[:PACKED_SLICE_BYTES]
        try:
            body = self._stream.decompress(packed, INFLATED_CHUNK_BYTES)
        except zlib.error:
            detail = "The body is not compressed in the way that its Content-Encoding says."
            raise Refusal(400, "invalid_encoding", detail) from None
        unread = self._stream.unused_data or self._stream.unconsumed_tail
        self._pending = self._pending[len(packed) - len(unread) :]
        return body
