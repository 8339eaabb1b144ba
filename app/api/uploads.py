"""Request bodies that go to disk once, as they arrive, in bounded memory."""

import hashlib
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import BinaryIO

from fastapi import Request
from pydantic import Field
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from app.api.bodies import FORM_TEXT_BYTES, WRITE_BATCH_BYTES
from app.errors import Refusal
from app.services.context import Context
from app.services.early_reading import EarlyReading
from app.services.intake import Upload
from app.services.labels import NAME_LENGTH
from app.services.threads import run_to_the_end
from app.tables.readers.limits import LARGE_BYTES
from models_core.errors import quote
from models_core.records.options import Strict

_HOW_TO_SEND = "Send the file as multipart/form-data, as `curl -F file=@data.csv` does."


class FileForm(Strict):
    """Documents a form, and names its fields."""

    file: str = Field(json_schema_extra={"format": "binary"})
    """CSV, TSV, JSON, JSON Lines, Parquet or xlsx. The text formats may be gzipped."""


@asynccontextmanager
async def scratch(request: Request, context: Context) -> AsyncIterator[Path]:
    """A temporary folder for the request's body."""
    # Removing a large file takes too long for the event loop.
    stack = ExitStack()
    try:
        yield await run_to_the_end(stack.enter_context, context.files.scratch())
    except BaseException as error:
        # The folder's own manager turns an OSError into a refusal that names the disk's fault.
        await run_to_the_end(stack.__exit__, type(error), error, error.__traceback__)
        raise
    await run_to_the_end(stack.close)
    # The reply may now wait long for a job, with the body gone.
    if body := request.scope["metered_body"]:
        body.release()


async def receive_json(request: Request, folder: Path) -> Path:
    # `curl -d` calls its body a form, so only what is surely not JSON is refused.
    if request.headers.get("content-type", "").lower().startswith(("multipart/", "text/")):
        detail = "Send this body as application/json. Tables in files go to POST /models/upload."
        raise Refusal(415, "unsupported_media_type", detail)
    path = folder / "body.json"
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
        form = _Form(file, schema.model_fields)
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


class _Form:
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
