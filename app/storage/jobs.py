"""The queue. A model's row is its job, and each function here is part of the caller's transaction.

A claim raises the row's attempt number and takes a lease. Every later write names that number, so
a trainer that has lost its job changes nothing, however late it wakes.
"""

import math
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, and_, func, insert, or_, select, update

from app.storage.database import upsert
from app.storage.schema import UNFINISHED, Now, Status, datasets, documents, job_totals, models

DURATION_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, math.inf)

Setback = Literal["crashes", "interruptions"]
"""A crash is the job's own doing. An interruption comes from outside, or may have."""

# Built once, as an idle trainer asks several times a second.
_DUE_STATUSES = (
    select(models.c.status)
    .where(models.c.status.in_(UNFINISHED), models.c.due_at <= Now())
    .distinct()
)


@dataclass(frozen=True)
class Attempt:
    model_id: str
    number: int


@dataclass(frozen=True)
class Job:
    attempt: Attempt
    spec: str
    dataset_id: str
    profile: str
    positional: bool


@dataclass(frozen=True)
class Outcomes:
    """The jobs that ever ended in one status, deleted ones included."""

    seconds: float
    buckets: list[tuple[float, int]]
    """Each of DURATION_BUCKETS, with how many jobs ran no longer."""

    @property
    def count(self) -> int:
        return self.buckets[-1][1]


def due_statuses(connection: Connection) -> set[str]:
    """Has `queued` if a job waits, and `running` if a lease has run out. It takes no lock."""
    return set(connection.scalars(_DUE_STATUSES))


def claim(connection: Connection, trainer: str, lease_seconds: float) -> Job | None:
    oldest = (
        select(models.c.number)
        .where(models.c.status == "queued", models.c.due_at <= Now())
        .order_by(models.c.due_at, models.c.number)
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    row = connection.execute(
        update(models)
        .where(models.c.number == oldest.scalar_subquery())
        .values(
            status="running",
            attempt=models.c.attempt + 1,
            trainer=trainer,
            started_at=Now(),
            due_at=Now() + lease_seconds,
        )
        .returning(models.c.id, models.c.attempt, models.c.spec, models.c.dataset_id)
    ).first()
    if row is None:
        return None
    attempt = Attempt(row.id, row.attempt)
    dataset = connection.execute(
        select(datasets.c.profile, datasets.c.positional).where(datasets.c.id == row.dataset_id)
    ).first()
    if dataset is None:
        fail(connection, attempt, "dataset_missing", "The dataset is gone. Send the data again.")
        return None
    return Job(attempt, row.spec, row.dataset_id, dataset.profile, dataset.positional)


def lapsed(connection: Connection, dead_trainers: Collection[str] = ()) -> list[Attempt]:
    """Running jobs whose lease has ended or whose trainer is known to be dead, locked."""
    over = or_(models.c.due_at <= Now(), models.c.trainer.in_(dead_trainers))
    rows = connection.execute(
        select(models.c.id, models.c.attempt)
        .where(models.c.status == "running", over)
        .with_for_update(skip_locked=True)
    )
    return [Attempt(*row) for row in rows]


def holds(connection: Connection, attempt: Attempt) -> bool:
    """False once the job is cancelled, deleted or given to another trainer."""
    return connection.scalar(select(models.c.number).where(_fence(attempt))) is not None


def heartbeat(
    connection: Connection, attempt: Attempt, lease_seconds: float, progress: str | None
) -> bool:
    return _write(connection, attempt, due_at=Now() + lease_seconds, progress=progress)


def finish(connection: Connection, attempt: Attempt, document: str) -> bool:
    if not _end(connection, _fence(attempt), "ready"):
        return False
    connection.execute(insert(documents).values(model_id=attempt.model_id, document=document))
    return True


def fail(connection: Connection, attempt: Attempt, code: str, detail: str) -> bool:
    return _end(connection, _fence(attempt), "failed", error_code=code, error_detail=detail)


def cancel(connection: Connection, model_id: str) -> bool:
    """False if the job had already ended. Its trainer finds out through `holds`."""
    unfinished = and_(models.c.id == model_id, models.c.status.in_(UNFINISHED))
    return _end(connection, unfinished, "cancelled")


def hand_back(connection: Connection, attempt: Attempt, delay: float | None = None) -> bool:
    """To the job's old place in the queue or, with a delay, to the back."""
    due_at = models.c.created_at if delay is None else Now() + delay
    cleared = {"trainer": None, "started_at": None, "progress": None}
    return _write(connection, attempt, status="queued", due_at=due_at, **cleared)


def count_setback(connection: Connection, attempt: Attempt, kind: Setback) -> int | None:
    """How many of this kind the job has now had, or None if the attempt is over."""
    counter = models.c[kind]
    count: int | None = connection.scalar(
        update(models).where(_fence(attempt)).values({counter: counter + 1}).returning(counter)
    )
    return count


def depth(connection: Connection) -> dict[str, int]:
    """How many jobs are queued, and how many running."""
    rows = connection.execute(
        select(models.c.status, func.count())
        .where(models.c.status.in_(UNFINISHED))
        .group_by(models.c.status)
    )
    return dict.fromkeys(UNFINISHED, 0) | dict(rows.all())


def outcomes(connection: Connection) -> dict[str, Outcomes]:
    """For ready, failed and cancelled."""
    totals = connection.execute(select(job_totals)).all()

    def of(status: str) -> Outcomes:
        rows = [row for row in totals if row.status == status]
        buckets = [
            (bound, sum(row.jobs for row in rows if row.up_to_seconds <= bound))
            for bound in DURATION_BUCKETS
        ]
        return Outcomes(sum(row.seconds for row in rows), buckets)

    return {status: of(status) for status in ("ready", "failed", "cancelled")}


def _fence(attempt: Attempt) -> ColumnElement[bool]:
    return and_(
        models.c.id == attempt.model_id,
        models.c.attempt == attempt.number,
        models.c.status == "running",
    )


def _write(connection: Connection, attempt: Attempt, **values: Any) -> bool:
    return connection.execute(update(models).where(_fence(attempt)).values(values)).rowcount == 1


def _end(connection: Connection, which: ColumnElement[bool], status: Status, **values: str) -> bool:
    row = connection.execute(
        update(models)
        .where(which)
        .values(status=status, finished_at=Now(), trainer=None, progress=None, **values)
        .returning(models.c.started_at, models.c.finished_at)
    ).first()
    if row is None:
        return False
    seconds = 0 if row.started_at is None else max(row.finished_at - row.started_at, 0)
    bound = DURATION_BUCKETS[bisect_left(DURATION_BUCKETS, seconds)]
    connection.execute(
        upsert(connection, job_totals)
        .values(status=status, up_to_seconds=bound, jobs=1, seconds=seconds)
        .on_conflict_do_update(
            index_elements=job_totals.primary_key.columns,
            set_={"jobs": job_totals.c.jobs + 1, "seconds": job_totals.c.seconds + seconds},
        )
    )
    return True
