"""Jobs of any kind, as the API sees them. `attempts` has the trainers' side.

Each function is part of the caller's transaction.
"""

from collections.abc import Collection, Mapping

from sqlalchemy import (
    ColumnElement,
    Connection,
    Update,
    and_,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from app.storage import job_totals
from app.storage.schema import UNFINISHED, Now, Status, job_datasets, jobs

# Built once, as a waiting request asks up to 250 times a second.
_UNFINISHED_AMONG = select(jobs.c.id).where(
    jobs.c.id.in_(bindparam("ids", expanding=True)), jobs.c.status.in_(UNFINISHED)
)
_COUNT_QUEUED = select(func.count()).where(jobs.c.status == "queued")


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
    connection.execute(insert(jobs), row)
    for role, dataset_id in datasets.items():
        link_dataset(connection, job_id, role, dataset_id)


def link_dataset(connection: Connection, job_id: str, role: str, dataset_id: str) -> None:
    row = {"job_id": job_id, "role": role, "dataset_id": dataset_id}
    connection.execute(insert(job_datasets), row)


def cancel(connection: Connection, job_id: str) -> bool:
    """Returns False if the job had already ended. Its trainer finds out through the fence."""
    return end(connection, _END_IF_UNFINISHED, "cancelled", job_id=job_id)


def remove(connection: Connection, job_id: str) -> None:
    """Cancels the job first, so that it is counted."""
    cancel(connection, job_id)
    connection.execute(delete(jobs).where(jobs.c.id == job_id))


def ending(which: ColumnElement[bool]) -> Update:
    """Builds the statement, for `end`, that ends the one job which matches."""
    return (
        update(jobs)
        .where(which)
        .values(finished_at=Now(), trainer=None, progress=None)
        .returning(jobs.c.started_at, jobs.c.finished_at)
    )


_END_IF_UNFINISHED = ending(and_(jobs.c.id == bindparam("job_id"), jobs.c.status.in_(UNFINISHED)))


def end(connection: Connection, statement: Update, status: Status, **parameters: object) -> bool:
    """Ends a job and counts it. Returns False if none matches."""
    row = connection.execute(statement, {"status": status, **parameters}).first()
    if row is None:
        return False
    seconds = 0 if row.started_at is None else max(row.finished_at - row.started_at, 0)
    job_totals.count(connection, status, seconds)
    return True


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
