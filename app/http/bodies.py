"""Request bodies as the routes see them: decompressed, within their limits, and on disk if large.

Each body has a size limit of its own, and all the bodies in flight share a budget.
"""

import asyncio
import hashlib
import io
import zlib
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fastapi import Request
from pydantic import Field
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.context import Context, run_to_the_end
from app.documents import Schema, parse_json, validated
from app.errors import Refusal
from app.http.policy import Body
from app.services.intake import EarlyReading, Upload
from app.services.requests import NAME_LENGTH
from app.settings import MIB, Settings
from app.tables.readers.limits import LARGE_BYTES
from models_core.errors import quote
from models_core.options import Strict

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
_HOW_TO_SEND = "Send the file as multipart/form-data, as `curl -F file=@data.csv` does."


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


async def read_json(request: Request, schema: type[Schema]) -> Schema:
    """Reads and checks a small JSON body, on the event loop."""
    max_depth = request.app.state.context.settings.max_json_depth
    return validated(schema, parse_json(await read_body(request.receive), max_depth))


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


class FileForm(Strict):
    """Documents a form, and names its fields."""

    file: str = Field(json_schema_extra={"format": "binary"})
    """CSV, TSV, JSON, JSON Lines, Parquet or xlsx. The text formats may be gzipped."""


@asynccontextmanager
async def scratch(request: Request, context: Context) -> AsyncIterator[Path]:
    """A temporary folder for the request's body."""
    async with context.scratch() as folder:
        yield folder
    # The reply may now wait long for a job, with the body gone.
    if body := request.scope["metered_body"]:
        body.release()


async def receive_json(request: Request, folder: Path) -> Path:
    # `curl -d` calls its body a form, so only what is surely not JSON is refused.
    if request.headers.get("content-type", "").lower().startswith(("multipart/", "text/")):
        detail = "Send this body as application/json. Tables in files go to POST /models/upload."
        raise Refusal(415, "unsupported_media_type", detail)
    return await receive_file(request, folder)


async def receive_file(request: Request, folder: Path) -> Path:
    """Stores the whole body."""
    path = folder / "body"
    with path.open("wb") as file:
        async for batch in _batches(request.stream()):
            await run_to_the_end(_write_each, file.write, batch)
    return path


async def receive_form(
    request: Request, folder: Path, schema: type[FileForm], early: EarlyReading | None = None
) -> tuple[Upload, dict[str, str]]:
    """Stores the part named `file`, and also returns the other fields that are not blank."""
    media_type, options = parse_options_header(request.headers.get("content-type"))
    # Given no file, HTTP libraries send the rest of the form URL-encoded, or send nothing.
    if media_type.lower() in (b"", b"application/x-www-form-urlencoded"):
        raise _no_file()
    if media_type.lower() != b"multipart/form-data":
        raise Refusal(415, "unsupported_media_type", _HOW_TO_SEND)
    path = folder / "upload"
    with path.open("wb") as file:
        form = _FormParser(file, schema.model_fields)
        try:
            parser = form.parser(options.get(b"boundary", b""))
            async for batch in _batches(request.stream()):
                await run_to_the_end(_write_each, parser.write, batch)
                if early and form.file_bytes >= LARGE_BYTES and not form.is_complete:
                    await run_to_the_end(file.flush)
                    size = int(request.headers.get("content-length", form.file_bytes))
                    early.begin(path, form.filename or "", form.values, size)
                    early = None
        except FormParserError:
            raise _malformed("The multipart body does not follow its boundary.") from None
    if not form.is_complete:
        raise _malformed("The multipart body ends before its closing boundary.")
    if form.filename is None:
        raise _no_file()
    try:
        texts = {name: value.decode() for name, value in form.values.items() if value.strip()}
    except UnicodeDecodeError:
        raise _malformed("A form field is not UTF-8 text.") from None
    return Upload(path, form.filename, form.hash.hexdigest()), texts


async def _batches(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    async for chunk in chunks:
        batch.append(chunk)
        size += len(chunk)
        # The stream's last chunk is empty.
        if size >= WRITE_BATCH_BYTES or not chunk:
            yield batch
            batch, size = [], 0


def _write_each(write: Callable[[bytes], object], batch: list[bytes]) -> None:
    for chunk in batch:
        write(chunk)


def _no_file() -> Refusal:
    return Refusal(422, "invalid_request", f"`file` is required. {_HOW_TO_SEND}")


def _malformed(detail: str) -> Refusal:
    return Refusal(400, "invalid_multipart", detail)


class _FormParser:
    """Starlette's parser spools the file to /tmp first, and accepts a body that is cut short."""

    def __init__(self, file: BinaryIO, fields: Collection[str]) -> None:
        self.values: dict[str, bytearray] = {}
        self.filename: str | None = None
        self.hash = hashlib.sha256()
        self.file_bytes = 0
        self.is_complete = False
        self._file, self._fields = file, fields
        self._header_name = self._header_value = self._disposition = b""
        self._part = ""

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._add_to_header_name,
                "on_header_value": self._add_to_header_value,
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_to_part,
                "on_end": self._end,
            },
        )

    def _add_to_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _add_to_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = self._header_value
        self._header_name = self._header_value = b""

    def _begin_part(self) -> None:
        options = parse_options_header(self._disposition)[1]
        self._disposition = b""
        name = self._part = options.get(b"name", b"").decode(errors="replace")
        if name in self.values:
            raise Refusal(422, "invalid_request", f"The form has {quote(name)} more than once.")
        if name == "file":
            self.filename = options.get(b"filename", b"").decode(errors="replace")[-NAME_LENGTH:]
        elif name not in self._fields:
            known = ", ".join(f"`{field}`" for field in self._fields)
            detail = f"{quote(name)} is not a field of this form, which takes {known}."
            if "algorithm" in self._fields:
                detail += " Other options go in `spec`, as JSON."
            raise Refusal(422, "invalid_request", detail)
        self.values[name] = bytearray()

    def _add_to_part(self, data: bytes, start: int, end: int) -> None:
        piece = memoryview(data)[start:end]
        if self._part == "file":
            self.file_bytes += self._file.write(piece)
            self.hash.update(piece)
            return
        self.values[self._part] += piece
        if sum(map(len, self.values.values())) > FORM_TEXT_BYTES:
            detail = f"`{self._part}` is over the limit of {FORM_TEXT_BYTES:,} bytes in all."
            raise Refusal(413, "body_too_large", detail)

    def _end(self) -> None:
        self.is_complete = True
