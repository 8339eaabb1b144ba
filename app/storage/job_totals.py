"""A histogram of the jobs that have ended, by status and running time, for /metrics."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from sqlalchemy import Connection, select, text

from app.storage.schema import Status, job_totals

DURATION_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, math.inf)

# SQLite and PostgreSQL spell this alike, though SQLAlchemy has a construct for each.
_COUNT = text(
    "INSERT INTO job_totals (status, up_to_seconds, jobs, seconds) "
    "VALUES (:status, :bound, 1, :seconds) "
    "ON CONFLICT (status, up_to_seconds) DO UPDATE "
    "SET jobs = job_totals.jobs + 1, seconds = job_totals.seconds + excluded.seconds"
)


@dataclass(frozen=True)
class Totals:
    """The jobs that ever ended in one status, deleted ones included."""

    seconds: float
    buckets: list[tuple[float, int]]
    """Each of DURATION_BUCKETS, with how many jobs ran no longer."""

    @property
    def count(self) -> int:
        _, within_infinity = self.buckets[-1]
        return within_infinity


def count(connection: Connection, status: Status, seconds: float) -> None:
    bound = DURATION_BUCKETS[bisect_left(DURATION_BUCKETS, seconds)]
    connection.execute(_COUNT, {"status": status, "bound": bound, "seconds": seconds})


def read(connection: Connection) -> dict[str, Totals]:
    """Gives the totals of ready, failed and cancelled jobs."""
    stored = connection.execute(select(job_totals)).all()

    def of(status: str) -> Totals:
        rows = [row for row in stored if row.status == status]
        buckets = [
            (bound, sum(row.jobs for row in rows if row.up_to_seconds <= bound))
            for bound in DURATION_BUCKETS
        ]
        return Totals(sum(row.seconds for row in rows), buckets)

    return {status: of(status) for status in ("ready", "failed", "cancelled")}
