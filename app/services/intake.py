"""From a file or a request's rows to a checked Parquet file.

A large text file is read while it still arrives. The form's options may follow its file, so that
reading is a guess, which counts only if they stay the same.

The readers are imported on use: they load Arrow, which a process that only scores never needs.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from app.context import Context, run_to_the_end
from app.documents import parse_json
from app.errors import Refusal
from app.flushing import flush
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError
from models_core.spec import Spec
from models_core.spec_checks import check_spec

if TYPE_CHECKING:
    from app.tables.readers.cells import Batch

LARGE_REQUEST_BYTES = 1 << 20
MOST_OPTION_BYTES = 64 << 10
"""The options are parsed on the event loop."""

_READ_FROM_THE_END = (b"PAR1", b"PK\x03\x04")


@dataclass(frozen=True)
class EarlyTable:
    """What came of reading a file as it arrived, for no training in particular."""

    read: ReadOptions
    path: Path
    outcome: DatasetProfile | DataError | Refusal


@dataclass(frozen=True)
class Upload:
    path: Path
    filename: str
    digest: str
    """The file's SHA-256, in hexadecimal."""
    early: EarlyTable | None = None


@dataclass(frozen=True)
class Staged:
    """A table that is read and profiled, and not yet in the store."""

    path: Path
    profile: DatasetProfile
    name: str | None = None
    positional: bool = False
    upload: Path | None = None
    """The file as it was sent, if that is to be stored too."""


def stage_upload(
    upload: Upload, read: ReadOptions, settings: Settings, spec: Spec | None = None
) -> Staged:
    destination, profile = _table_of(upload, read, settings, spec)
    profile.sha256 = upload.digest
    if spec is not None:
        return Staged(destination, profile, upload.filename or None)
    profile.kept_upload = upload.filename
    return Staged(destination, profile, upload.filename or None, upload=upload.path)


def _table_of(
    upload: Upload, read: ReadOptions, settings: Settings, spec: Spec | None
) -> tuple[Path, DatasetProfile]:
    if (early := upload.early) and early.read == read:
        if isinstance(early.outcome, DatasetProfile):
            return early.path, early.outcome
        # A training may have no use for the column that is in doubt.
        if spec is None or early.outcome.code != "ambiguous_number":
            raise early.outcome
    from app.tables.store.ingest import ingest_file

    path = upload.path.with_name("table.parquet")
    return path, ingest_file(upload.path, upload.filename, path, read, settings, spec)


def parse_training_body(source: Path, settings: Settings) -> tuple[Any, "list[Batch]"]:
    """Gives the JSON. From a large one, `rows` are taken out as batches, for `ingest_batches`."""
    if source.stat().st_size >= LARGE_REQUEST_BYTES:
        from app.tables.readers.json_files import split_request

        with source.open("rb") as body:
            if parts := split_request(body, settings):
                return parts
    return parse_json(source.read_bytes(), settings.max_json_depth), []


def checked_spec(spec: Spec, profile: DatasetProfile, settings: Settings) -> Spec:
    """Makes every check that needs no pass over the rows."""
    from app.tables.store.dataset import check_columns, column_profiles, with_sentinels

    spec = check_spec(spec, column_profiles(profile, spec), settings.limits, rows=profile.rows)
    check_columns(profile, spec)
    return with_sentinels(profile, spec)


def check_test_set(spec: Spec, profile: DatasetProfile, test_profile: DatasetProfile) -> None:
    """Refuses a `validation.dataset_id` that lacks the target, or has an unreadable column."""
    from app.tables.scoring_input.datasets import validation_loaders

    try:
        # Making the loaders checks the columns, and opens no file.
        validation_loaders("", test_profile, profile, spec)
    except DataError as error:
        raise DataError(error.code, f"In `validation.dataset_id`: {error.detail}") from None


class EarlyReading:
    """Use it as a context, inside that of the upload's folder."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._work: asyncio.Task[EarlyTable | None] | None = None
        self._read: ReadOptions | None = None

    def begin(self, path: Path, filename: str, fields: Mapping[str, bytearray], size: int) -> None:
        """`fields` are those that have come so far, and `size` is what the file may grow to."""
        self._read = _announced(fields, self._context.settings.max_json_depth)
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


def _announced(fields: Mapping[str, bytearray], max_depth: int) -> ReadOptions | None:
    """The form's `read`, or that in its `spec`. The route refuses faulty ones in its own time."""
    if sum(map(len, fields.values())) > MOST_OPTION_BYTES:
        return None
    texts = (bytes(fields.get(name, b"").strip()) or b"{}" for name in ("read", "spec"))
    try:
        read, spec = (parse_json(text, max_depth) for text in texts)
        return ReadOptions.model_validate(read or spec.get("read", {}))
    except (Refusal, ValueError, AttributeError):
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
