"""Request bodies as the routes see them: within their size limit, and decompressed."""

import asyncio
import zlib
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.api.policy import Body
from app.errors import Refusal
from app.settings import Settings
from models_core.errors import quote

INFLATED_CHUNK_BYTES = 1 << 18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
# Apart from the threads that wait for the database, as scoring must outlast an outage.
_JOINER = ThreadPoolExecutor(1)


async def read_body(receive: Receive) -> bytes:
    chunks = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            break
    if len(chunks) <= 16:
        return b"".join(chunks)
    # A large join lets go of the GIL, so a thread spares the loop the whole copy.
    return await asyncio.get_running_loop().run_in_executor(_JOINER, b"".join, chunks)


def bounded(
    receive: Receive, kind: Body, headers: dict[bytes, bytes], settings: Settings
) -> Receive:
    """A `receive` that keeps to the limit. A declared length is judged before any is read."""
    setting = "max_upload_bytes" if kind is Body.UPLOAD else "max_body_bytes"
    limit: int = getattr(settings, setting)
    length = headers.get(b"content-length")
    if length is None:
        receive = _counted(receive, limit, setting)
    elif int(length) > limit:
        raise _too_large(limit, setting)
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding == b"identity":
        return receive
    if encoding not in (b"gzip", b"deflate"):
        detail = f"Content-Encoding {quote(encoding.decode('latin-1'))} is not gzip or deflate."
        raise Refusal(415, "unsupported_media_type", detail)
    return _counted(_Inflater(receive), limit, setting)


def _too_large(limit: int, setting: str) -> Refusal:
    detail = f"The body is over the limit of {limit:,} bytes (LINSERVE_{setting.upper()})."
    if setting == "max_body_bytes":
        detail += " Send fewer rows at a time, or upload a file to train on."
    return Refusal(413, "body_too_large", detail)


def _counted(receive: Receive, limit: int, setting: str) -> Receive:
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit, setting)
        return message

    return counting


class _Inflater:
    """Gives a compressed body in small pieces, so a bomb meets the limit before it fills memory."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._pending = b""
        self._more = True

    async def __call__(self) -> Message:
        if self._pending:
            await asyncio.sleep(0)
        else:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                return message
            self._pending, self._more = message.get("body", b""), message.get("more_body", False)
        body = self._inflate()
        more = self._more or bool(self._pending)
        if not more and not self._stream.eof:
            raise Refusal(400, "invalid_encoding", "The compressed body is cut short.")
        return {"type": "http.request", "body": body, "more_body": more}

    def _inflate(self) -> bytes:
        if self._stream.eof and self._pending:
            # A gzip body may be several members, end to end.
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            body = self._stream.decompress(self._pending, INFLATED_CHUNK_BYTES)
        except zlib.error:
            detail = "The body is not compressed in the way that its Content-Encoding says."
            raise Refusal(400, "invalid_encoding", detail) from None
        self._pending = self._stream.unused_data or self._stream.unconsumed_tail
        return body
