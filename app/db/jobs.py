"""The queue of jobs, for the API and for trainers. Each function joins the caller's transaction.

A claim raises the job's attempt number and takes a lease. Every later write names that number (the
fence), so a trainer that has lost its job changes nothing, however late it wakes.
"""

import math
import os
import time
from bisect import bisect_left
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import ValidationError
from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Select,
    Update,
    and_,
    bindparam,
    delete,
    func,
    insert,
    or_,
    select,
    text,
    update,
)

from app.db.schema import UNFINISHED, Now, Status, datasets, job_datasets, job_totals, jobs
from app.settings import Settings
from app.tracing import tracing

if TYPE_CHECKING:
    from models_core.records import Progress

Setback = Literal["crashes", "interruptions"]
"""A crash is the job's own doing. An interruption comes from outside, or may have."""

DURATION_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, math.inf)

# SQLite and PostgreSQL spell this alike, though SQLAlchemy has a construct for each.
_COUNT = text(
    "INSERT INTO job_totals (status, up_to_seconds, jobs, seconds) "
    "VALUES (:status, :bound, 1, :seconds) "
    "ON CONFLICT (status, up_to_seconds) DO UPDATE "
    "SET jobs = job_totals.jobs + 1, seconds = job_totals.seconds + excluded.seconds"
)
# Statements that every job runs are built once, since building one costs more than running it.
_UNFINISHED_AMONG = select(jobs.c.id).where(
    jobs.c.id.in_(bindparam("ids", expanding=True)), jobs.c.status.in_(UNFINISHED)
)
_COUNT_QUEUED = select(func.count()).where(jobs.c.status == "queued")
_FENCE = and_(
    jobs.c.id == bindparam("job_id"),
    jobs.c.attempt == bindparam("attempt_number"),
    jobs.c.status == "running",
)
_ENDING = (
    update(jobs)
    .values(finished_at=Now(), trainer=None, progress=None)
    .returning(jobs.c.started_at, jobs.c.finished_at)
)
_END_IF_UNFINISHED = _ENDING.where(jobs.c.id == bindparam("job_id"), jobs.c.status.in_(UNFINISHED))
_IS_CURRENT = select(jobs.c.number).where(_FENCE)
_END = _ENDING.where(_FENCE)
_DATASETS_OF_JOB = (
    select(job_datasets.c.role, *datasets.c["id", "profile", "positional"])
    .outerjoin_from(job_datasets, datasets, job_datasets.c.dataset_id == datasets.c.id)
    .where(job_datasets.c.job_id == bindparam("job_id"))
)


class JobFailure(NamedTuple):
    code: str
    detail: str


@dataclass(frozen=True)
class StoredJob:
    """How far a job has come. A model and a scoring each share their job's ID, and extend this."""

    id: str
    status: Status
    created_at: float
    started_at: float | None
    finished_at: float | None
    error_code: str | None
    error_detail: str | None
    progress_json: str | None

    @property
    def error(self) -> JobFailure | None:
        return JobFailure(self.error_code, self.error_detail or "") if self.error_code else None

    @property
    def progress(self) -> "Progress | None":
        from models_core.records import Progress  # It loads NumPy, which a trainer does without.

        if self.status == "running" and self.progress_json is not None:
            with suppress(ValidationError):  # The next heartbeat replaces it.
                return Progress.model_validate_json(self.progress_json)
        return None


class QueueSignal:
    """Tells this machine's trainers of a new job, through a folder's modification time.

    That costs a microsecond to read. A trainer that misses it finds the job at its next poll.
    """

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.data_dir.absolute() / "trainers"
        self._last_seen = 0

    def send(self) -> None:
        """Call this after the job is committed."""
        now = time.time_ns()
        with suppress(OSError):
            os.utime(self.folder, ns=(now, now))

    def has_arrived(self) -> bool:
        """Tells whether a signal was sent since the last call."""
        before = self._last_seen
        with suppress(OSError):
            self._last_seen = self.folder.stat().st_mtime_ns
        return self._last_seen != before


def add(
    connection: Connection,
    job_id: str,
    kind: str,
    request: str,
    datasets: Mapping[str, str],
    *,
    is_small: bool = False,
) -> None:
    """Queues a job. `datasets` gives the ID of each dataset that it needs, by role."""
    row = {"id": job_id, "kind": kind, "request": request, "is_small": is_small}
    connection.execute(insert(jobs), row | {"trace_context": tracing.current_context()})
    for role, dataset_id in datasets.items():
        link_dataset(connection, job_id, role, dataset_id)


def link_dataset(connection: Connection, job_id: str, role: str, dataset_id: str) -> None:
    row = {"job_id": job_id, "role": role, "dataset_id": dataset_id}
    connection.execute(insert(job_datasets), row)


def cancel(connection: Connection, job_id: str) -> bool:
    """Returns False if the job had already ended. Its trainer finds out through the fence."""
    return _end(connection, _END_IF_UNFINISHED, "cancelled", job_id=job_id)


def remove(connection: Connection, job_id: str) -> None:
    """Cancels the job first, so that it is counted."""
    cancel(connection, job_id)
    connection.execute(delete(jobs).where(jobs.c.id == job_id))


def unfinished(connection: Connection, ids: Collection[str]) -> set[str]:
    return set(connection.scalars(_UNFINISHED_AMONG, {"ids": list(ids)}))


def count_queued(connection: Connection) -> int:
    return connection.scalar(_COUNT_QUEUED) or 0


def depth(connection: Connection) -> dict[str, int]:
    """Counts the queued jobs and the running ones."""
    rows = connection.execute(
        select(jobs.c.status, func.count())
        .where(jobs.c.status.in_(UNFINISHED))
        .group_by(jobs.c.status)
    )
    return dict.fromkeys(UNFINISHED, 0) | dict(rows.all())


def that_needs(connection: Connection, dataset_id: str) -> tuple[str, str] | None:
    """Finds the kind and the ID of an unfinished job that uses this dataset."""
    row = connection.execute(
        select(jobs.c.kind, jobs.c.id)
        .join(job_datasets)
        .where(job_datasets.c.dataset_id == dataset_id, jobs.c.status.in_(UNFINISHED))
        .limit(1)
    ).first()
    return (row.kind, row.id) if row else None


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
    trace_context: str | None = None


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
        return Job(attempt, row.request, by_role, row.trace_context)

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
            .returning(*jobs.c["id", "kind", "attempt", "request", "trace_context"])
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
    return _end(connection, _END, "ready", **_fence(attempt))


def fail(connection: Connection, attempt: Attempt, code: str, detail: str) -> bool:
    return _end(connection, _END, "failed", **_fence(attempt), error_code=code, error_detail=detail)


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


@dataclass(frozen=True)
class JobTotals:
    """The jobs that ever ended in one status, deleted ones included."""

    seconds: float
    buckets: list[tuple[float, int]]
    """Each of DURATION_BUCKETS, with how many jobs ran no longer."""

    @property
    def count(self) -> int:
        _, within_infinity = self.buckets[-1]
        return within_infinity


def read_totals(connection: Connection) -> dict[str, JobTotals]:
    """Gives the totals of ready, failed and cancelled jobs."""
    stored = connection.execute(select(job_totals)).all()

    def of(status: str) -> JobTotals:
        rows = [row for row in stored if row.status == status]
        buckets = [
            (bound, sum(row.jobs for row in rows if row.up_to_seconds <= bound))
            for bound in DURATION_BUCKETS
        ]
        return JobTotals(sum(row.seconds for row in rows), buckets)

    return {status: of(status) for status in ("ready", "failed", "cancelled")}


def _end(connection: Connection, statement: Update, status: Status, **parameters: object) -> bool:
    """Ends a job and counts it. Returns False if none matches."""
    row = connection.execute(statement, {"status": status, **parameters}).first()
    if row is None:
        return False
    seconds = 0 if row.started_at is None else max(row.finished_at - row.started_at, 0)
    bound = DURATION_BUCKETS[bisect_left(DURATION_BUCKETS, seconds)]
    connection.execute(_COUNT, {"status": status, "bound": bound, "seconds": seconds})
    return True


def _fence(attempt: Attempt) -> dict[str, object]:
    """Gives the parameters of _FENCE."""
    return {"job_id": attempt.job_id, "attempt_number": attempt.number}


def _write(connection: Connection, attempt: Attempt, **values: Any) -> bool:
    statement = update(jobs).where(_FENCE).values(values)
    return connection.execute(statement, _fence(attempt)).rowcount == 1
