"""Reads a large text file while it is being uploaded.

The form's options may follow its file, so this is a guess. It counts only if they stay the same.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import orjson

from app.errors import Refusal
from app.flushing import flush
from app.services.context import Context
from app.services.intake import EarlyTable, Upload
from app.services.threads import run_to_the_end
from app.settings import Settings
from app.tables.options import ReadOptions
from models_core.errors import DataError

MOST_OPTION_BYTES = 64 << 10
"""The options are parsed on the event loop."""

_READ_FROM_THE_END = (b"PAR1", b"PK\x03\x04")


class EarlyReading:
    """Use it as a context, inside that of the upload's folder."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._work: asyncio.Task[EarlyTable | None] | None = None
        self._read: ReadOptions | None = None

    def begin(self, path: Path, filename: str, fields: Mapping[str, bytearray], size: int) -> None:
        """`fields` are those that have come so far, and `size` is what the file may grow to."""
        self._read = _announced(fields)
        if self._read is not None:
            pool, settings = self._context.pool, self._context.settings
            reading = pool.follow(size, _read_arriving, path, filename, self._read, settings)
            self._work = asyncio.create_task(reading)

    async def finish(self, upload: Upload, read: ReadOptions, *, is_kept: bool = False) -> Upload:
        """Gives the upload with its table, if that was read with these options.

        An upload that `is_kept` goes to the disk while the reading goes on.
        """
        if self._work and read == self._read:
            await asyncio.to_thread(_end_of(upload.path).touch)
            if is_kept:
                await run_to_the_end(flush, upload.path)
            # If the helper was stopped or its write failed, the ordinary reading has the last word.
            with suppress(Refusal, OSError):
                return replace(upload, early=await self._work)
        await self._stop()
        return upload

    async def _stop(self) -> None:
        if self._work:
            self._work.cancel()
            await asyncio.gather(self._work, return_exceptions=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()


def _announced(fields: Mapping[str, bytearray]) -> ReadOptions | None:
    """The form's `read`, or that in its `spec`. The route refuses faulty ones in its own time."""
    if sum(map(len, fields.values())) > MOST_OPTION_BYTES:
        return None
    read, spec = (fields.get(name, b"").strip() or b"{}" for name in ("read", "spec"))
    try:
        return ReadOptions.model_validate(orjson.loads(read) or orjson.loads(spec).get("read", {}))
    except (ValueError, AttributeError):
        return None


def _end_of(path: Path) -> Path:
    return path.with_suffix(".ended")


def _read_arriving(
    path: Path, filename: str, read: ReadOptions, settings: Settings
) -> EarlyTable | None:
    from app.tables.store.ingest import ingest_file

    with path.open("rb") as file:
        if file.read(4) in _READ_FROM_THE_END:
            return None
    destination = path.with_name("early.parquet")
    try:
        profile = ingest_file(path, filename, destination, read, settings, ended=_end_of(path))
    except (DataError, Refusal) as error:
        return EarlyTable(read, destination, error)
    return EarlyTable(read, destination, profile)
