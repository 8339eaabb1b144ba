"""Whether the service can do its work, and how much it has to do."""

from dataclasses import dataclass

from app.services.context import Context
from app.storage import jobs
from app.storage.database import DatabaseUnavailable


@dataclass(frozen=True)
class JobFigures:
    depth: dict[str, int]
    outcomes: dict[str, jobs.Outcomes]


def check_database(context: Context) -> None:
    """Raises the outage, if there is one. It reads a real table, as `SELECT 1` would not."""
    with context.database.connect() as connection:
        jobs.depth(connection)


def job_figures(context: Context) -> JobFigures | None:
    """None in an outage, which is when the other metrics matter most."""
    try:
        with context.database.connect() as connection:
            return JobFigures(jobs.depth(connection), jobs.outcomes(connection))
    except DatabaseUnavailable:
        return None
