"""Queries on scorings. A scoring's status, times, progress and options are those of its job."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection, delete, func, insert, select

from app.db.jobs import StoredJob
from app.db.schema import UNFINISHED, jobs, scorings
from models_core.errors import Notice

Format = Literal["csv", "parquet"]


class ResultFile(BaseModel):
    size: int
    crc32: int


class ScoringResult(BaseModel):
    id: str
    """Names its files. Each attempt has its own, so a late one cannot write over another's."""
    rows: int
    columns: list[str]
    warnings: list[Notice]
    files: dict[Format, ResultFile]


@dataclass(frozen=True)
class StoredScoring(StoredJob):
    request: str
    model_id: str
    dataset_id: str
    result_json: str | None

    @cached_property
    def result(self) -> ScoringResult | None:
        return ScoringResult.model_validate_json(self.result_json) if self.result_json else None


_WITH_JOBS = scorings.join(jobs, jobs.c.id == scorings.c.id)
_COLUMNS = select(
    *jobs.c["id", "status", "created_at", "started_at", "finished_at"],
    *jobs.c["error_code", "error_detail", "progress", "request"],
    *scorings.c["model_id", "dataset_id", "result"],
).select_from(_WITH_JOBS)


def find(connection: Connection, scoring_id: str) -> StoredScoring | None:
    row = connection.execute(_COLUMNS.where(scorings.c.id == scoring_id)).first()
    return StoredScoring(*row) if row else None


def page(
    connection: Connection, filters: Mapping[str, str], limit: int, offset: int
) -> tuple[list[StoredScoring], int]:
    """Gives the newest first, and how many match in all."""
    conditions = [
        (jobs if column == "status" else scorings).c[column] == value
        for column, value in filters.items()
    ]
    query = _COLUMNS.where(*conditions).order_by(scorings.c.number.desc())
    found = [StoredScoring(*row) for row in connection.execute(query.limit(limit).offset(offset))]
    total = connection.scalar(select(func.count()).select_from(_WITH_JOBS).where(*conditions))
    return found, total or 0


def that_needs(connection: Connection, model_id: str) -> str | None:
    """Finds the ID of an unfinished scoring by this model."""
    needs = (scorings.c.model_id == model_id, jobs.c.status.in_(UNFINISHED))
    query = select(scorings.c.id).select_from(_WITH_JOBS).where(*needs).limit(1)
    scoring_id: str | None = connection.scalar(query)
    return scoring_id


def add(connection: Connection, scoring_id: str, model_id: str, dataset_id: str) -> None:
    """Add its job in the same transaction."""
    row = {"id": scoring_id, "model_id": model_id, "dataset_id": dataset_id}
    connection.execute(insert(scorings), row)


def remove(connection: Connection, scoring_id: str) -> str | None:
    """Gives the ID of its result. Remove its job first, so that none can arrive meanwhile."""
    statement = delete(scorings).where(scorings.c.id == scoring_id)
    result_id: str | None = connection.scalar(statement.returning(scorings.c.result_id))
    return result_id
