"""The queue, as trainers see it. Each function is part of the caller's transaction.

A claim raises the job's attempt number and takes a lease. Every later write names that number (the
fence), so a trainer that has lost its job changes nothing, however late it wakes.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Select,
    Update,
    and_,
    bindparam,
    or_,
    select,
    update,
)

from app.storage.jobs import end, ending
from app.storage.schema import UNFINISHED, Now, datasets, job_datasets, jobs

Setback = Literal["crashes", "interruptions"]
"""A crash is the job's own doing. An interruption comes from outside, or may have."""

_FENCE = and_(
    jobs.c.id == bindparam("job_id"),
    jobs.c.attempt == bindparam("attempt_number"),
    jobs.c.status == "running",
)
# Statements that every job runs are built once, since building one costs more than running it.
_IS_CURRENT = select(jobs.c.number).where(_FENCE)
_END = ending(_FENCE)
_DATASETS_OF_JOB = (
    select(job_datasets.c.role, *datasets.c["id", "profile", "positional"])
    .outerjoin_from(job_datasets, datasets, job_datasets.c.dataset_id == datasets.c.id)
    .where(job_datasets.c.job_id == bindparam("job_id"))
)


@dataclass(frozen=True)
class Attempt:
    job_id: str
    kind: str
    number: int


@dataclass(frozen=True)
class JobDataset:
    id: str
    profile: str
    positional: bool


@dataclass(frozen=True)
class Job:
    attempt: Attempt
    request: str
    datasets: dict[str, JobDataset]
    """Each dataset that the job needs, by role."""


class Queue:
    """The jobs that one claim loop may take. Its statements are built once, as it asks often."""

    def __init__(self, kinds: Collection[str], *, only_small: bool = False) -> None:
        self._kinds = kinds
        self._only_small = only_small

    def due_statuses(self, connection: Connection) -> set[str]:
        """Holds `queued` if a job waits, and `running` if a lease has run out. It takes no lock."""
        return set(connection.scalars(self._due_statuses))

    def claim(self, connection: Connection, trainer: str, lease_seconds: float) -> Job | None:
        """Takes the job that has been due longest."""
        terms = {"claimant": trainer, "lease_seconds": lease_seconds}
        row = connection.execute(self._claim, terms).first()
        if row is None:
            return None
        attempt = Attempt(row.id, row.kind, row.attempt)
        needed = connection.execute(_DATASETS_OF_JOB, {"job_id": row.id}).all()
        if any(dataset.id is None for dataset in needed):
            detail = "The dataset is gone. Send the data again."
            fail(connection, attempt, "dataset_missing", detail)
            return None
        by_role = {role: JobDataset(*columns) for role, *columns in needed}
        return Job(attempt, row.request, by_role)

    def lapsed(self, connection: Connection, dead_trainers: Collection[str] = ()) -> list[Attempt]:
        """Locks the running jobs whose lease has ended, or whose trainer is known to be dead."""
        is_over = or_(jobs.c.due_at <= Now(), jobs.c.trainer.in_(dead_trainers))
        rows = connection.execute(
            select(jobs.c.id, jobs.c.kind, jobs.c.attempt)
            .where(jobs.c.status == "running", jobs.c.kind.in_(self._kinds), is_over)
            .with_for_update(skip_locked=True)
        )
        return [Attempt(*row) for row in rows]

    @cached_property
    def _is_due(self) -> ColumnElement[bool]:
        is_due = and_(jobs.c.due_at <= Now(), jobs.c.kind.in_(self._kinds))
        return and_(is_due, jobs.c.is_small) if self._only_small else is_due

    @cached_property
    def _due_statuses(self) -> Select[Any]:
        return select(jobs.c.status).where(jobs.c.status.in_(UNFINISHED), self._is_due).distinct()

    @cached_property
    def _claim(self) -> Update:
        oldest = (
            select(jobs.c.number)
            .where(jobs.c.status == "queued", self._is_due)
            .order_by(jobs.c.due_at, jobs.c.number)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        return (
            update(jobs)
            .where(jobs.c.number == oldest.scalar_subquery())
            .values(
                status="running",
                attempt=jobs.c.attempt + 1,
                trainer=bindparam("claimant"),
                started_at=Now(),
                due_at=Now() + bindparam("lease_seconds", type_=Double),
            )
            .returning(*jobs.c["id", "kind", "attempt", "request"])
        )


def is_current(connection: Connection, attempt: Attempt) -> bool:
    """Returns False once the job is cancelled, deleted or given to another trainer."""
    return connection.scalar(_IS_CURRENT, _fence(attempt)) is not None


def heartbeat(
    connection: Connection, attempt: Attempt, lease_seconds: float, progress: str | None
) -> bool:
    return _write(connection, attempt, due_at=Now() + lease_seconds, progress=progress)


def finish(connection: Connection, attempt: Attempt) -> bool:
    """Store the job's result in the same transaction, and only if this returns True."""
    return end(connection, _END, "ready", **_fence(attempt))


def fail(connection: Connection, attempt: Attempt, code: str, detail: str) -> bool:
    return end(connection, _END, "failed", **_fence(attempt), error_code=code, error_detail=detail)


def hand_back(connection: Connection, attempt: Attempt, delay: float | None = None) -> bool:
    """Returns the job to its old place in the queue or, with a delay, to the back."""
    due_at = jobs.c.created_at if delay is None else Now() + delay
    cleared = {"trainer": None, "started_at": None, "progress": None}
    return _write(connection, attempt, status="queued", due_at=due_at, **cleared)


def mark_as_large(connection: Connection, attempt: Attempt) -> bool:
    return _write(connection, attempt, is_small=False)


def count_setback(connection: Connection, attempt: Attempt, setback: Setback) -> int | None:
    """Returns how many of these the job has now had, or None if the attempt is over."""
    counter = jobs.c[setback]
    statement = update(jobs).where(_FENCE).values({counter: counter + 1}).returning(counter)
    count: int | None = connection.scalar(statement, _fence(attempt))
    return count


def _fence(attempt: Attempt) -> dict[str, object]:
    """Gives the parameters of _FENCE."""
    return {"job_id": attempt.job_id, "attempt_number": attempt.number}


def _write(connection: Connection, attempt: Attempt, **values: Any) -> bool:
    statement = update(jobs).where(_FENCE).values(values)
    return connection.execute(statement, _fence(attempt)).rowcount == 1
