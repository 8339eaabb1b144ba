"""Settings, each read from the environment variable LINSERVE_ plus its name in capitals."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from models_core.options import Limits

MIB = 1 << 20
GIB = 1 << 30


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _as_prefix(path: str) -> str:
    """With a slash before it and none after, so that any route can follow it."""
    steps = [step for step in path.split("/") if step]
    # It goes into headers and pages unescaped.
    if not all(re.fullmatch(r"[A-Za-z0-9_~@-][A-Za-z0-9_~@.-]*", step) for step in steps):
        raise ValueError("give a path such as /ml/linserve, in letters, digits and _~@.-")
    return "".join(f"/{step}" for step in steps)


Keys = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split_commas)]
Names = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Bytes = Annotated[ByteSize, Field(gt=0)]
RootPath = Annotated[str, AfterValidator(_as_prefix)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LINSERVE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("linserve-data")
    database_url: SecretStr | None = None
    dataset_url: str | None = None
    dask_scheduler: str | None = None
    cluster_min_rows: int = Field(100_000, ge=0)
    cluster_wait_seconds: PositiveFloat = 10
    database_timeout_seconds: PositiveFloat = 4
    threads: PositiveInt | None = None

    api_keys: Keys = []
    predict_keys: Keys = []
    metrics_keys: Keys = []
    allowed_hosts: Names = []
    root_path: RootPath = ""
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    lease_seconds: PositiveFloat = 10
    max_attempts: PositiveInt = 3
    max_interruptions: PositiveInt = 8
    cache_bytes: Bytes = ByteSize(256 * MIB)

    monitor: bool = True
    monitor_days: int = Field(30, ge=1, le=3_660)
    journal_sync: bool = False

    max_body_bytes: Bytes = ByteSize(256 * MIB)
    max_upload_bytes: Bytes = ByteSize(8 * GIB)
    max_in_flight_bytes: Bytes = ByteSize(320 * MIB)
    max_journal_bytes: Bytes = ByteSize(2 * GIB)
    client_timeout_seconds: PositiveFloat = 30
    max_json_depth: PositiveInt = 32
    max_request_rows: PositiveInt = 1_000_000
    max_reply_bytes: Bytes = ByteSize(256 * MIB)
    max_columns: PositiveInt = 5_000
    max_name_length: PositiveInt = 1_000
    max_sheet_cells: PositiveInt = 100_000_000
    max_classes: PositiveInt = Limits.classes
    max_terms: PositiveInt = Limits.terms
    max_queue: PositiveInt = 1_000
    max_job_seconds: PositiveFloat = 3_600
    max_job_bytes: Bytes = ByteSize(4 * GIB)
    max_helper_seconds: PositiveFloat = 60
    max_helper_bytes: Bytes = ByteSize(2 * GIB)

    @property
    def all_keys(self) -> list[SecretStr]:
        """The keys of every kind. With none, the server is open."""
        return [*self.api_keys, *self.predict_keys, *self.metrics_keys]

    @property
    def limits(self) -> Limits:
        return Limits(classes=self.max_classes, terms=self.max_terms)
