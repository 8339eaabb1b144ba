"""From a received file to a checked Parquet file. This may run in a helper process.

The readers are imported on use: they load Arrow, which a process that only scores never needs.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from app.errors import Refusal
from app.services.documents import parse_json, validated
from app.services.idempotency import RequestKey
from app.services.requests import TrainingRequest
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError
from models_core.schema.checks import check_spec
from models_core.schema.spec import Spec


@dataclass(frozen=True)
class Upload:
    path: Path
    filename: str
    digest: str
    """The file's SHA-256, in hexadecimal."""


@dataclass(frozen=True)
class Staged:
    """A table that is read and profiled, and not yet in the store."""

    path: Path
    profile: DatasetProfile
    name: str | None = None
    positional: bool = False
    upload: Path | None = None
    """The file as it was sent, if that is to be stored too."""


@dataclass(frozen=True)
class Order:
    """A training request whose data has been read, and which is yet to be queued."""

    name: str | None
    spec: Spec
    data: Staged | str
    """A table of its own, or a dataset's ID."""


def stage_upload(
    upload: Upload, read: ReadOptions, settings: Settings, spec: Spec | None = None
) -> Staged:
    from app.tables.store.ingest import ingest_file

    destination = upload.path.with_name("table.parquet")
    profile = ingest_file(upload.path, upload.filename, destination, read, settings, spec)
    profile.sha256 = upload.digest
    if spec is not None:
        upload.path.unlink()
        return Staged(destination, profile, upload.filename or None)
    profile.kept_upload = upload.filename
    return Staged(destination, profile, upload.filename or None, upload=upload.path)


def identify_json(source: Path, key: str, settings: Settings) -> RequestKey:
    return RequestKey.of(key, "train", parse_json(source.read_bytes(), settings.max_json_depth))


def read_order(source: Path, settings: Settings) -> Order:
    request = validated(TrainingRequest, parse_json(source.read_bytes(), settings.max_json_depth))
    spec = request.spec()
    check_spec(spec, None, settings.limits)
    if request.dataset_id is not None:
        return Order(request.name, spec, request.dataset_id)
    staged = _stage_rows(request, spec, source, settings)
    with source.open("rb") as body:
        staged.profile.sha256 = hashlib.file_digest(body, "sha256").hexdigest()
    return Order(request.name, spec, staged)


def _stage_rows(request: TrainingRequest, spec: Spec, source: Path, settings: Settings) -> Staged:
    from app.tables.store.ingest import ingest_arrays, ingest_rows

    count, limit = len(request.rows or request.X or []), settings.max_request_rows
    if count > limit:
        detail = (
            f"The request has {count:,} rows, over the limit of {limit:,} "
            "(LINSERVE_MAX_REQUEST_ROWS). Upload them as a file."
        )
        raise Refusal(413, "too_many_rows", detail)
    destination = source.with_name("table.parquet")
    if request.rows is not None:
        return Staged(destination, ingest_rows(request.rows, destination, settings, spec))
    profile = ingest_arrays(request.X or [], request.y or [], destination, settings, spec)
    return Staged(destination, profile, positional=True)


def checked_spec(spec: Spec, profile: DatasetProfile, settings: Settings) -> Spec:
    """Makes every check that needs no pass over the rows."""
    from app.tables.store.dataset import check_columns, column_profiles

    spec = check_spec(spec, column_profiles(profile, spec), settings.limits, rows=profile.rows)
    check_columns(profile, spec)
    return spec


def check_test_set(spec: Spec, profile: DatasetProfile, test_profile: DatasetProfile) -> None:
    """Refuses a `validation.dataset_id` that lacks the target, or has an unreadable column."""
    from app.tables.scoring_input.datasets import validation_loaders

    try:
        # Making the loaders checks the columns, and opens no file.
        validation_loaders("", test_profile, profile, spec)
    except DataError as error:
        raise DataError(error.code, f"In `validation.dataset_id`: {error.detail}") from None
