"""From a received file to a checked Parquet file. This may run in a helper process.

The readers are imported on use: they load Arrow, which a process that only scores never needs.
"""

from dataclasses import dataclass
from pathlib import Path

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError
from models_core.schema.checks import check_spec
from models_core.schema.spec import Spec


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
