"""Whether the service can do its work, and how much it has to do."""

import asyncio
from dataclasses import dataclass

from app.services.context import Context
from app.storage import jobs
from app.storage.database import DatabaseUnavailable

PATIENCE_SECONDS = 4


@dataclass(frozen=True)
class JobFigures:
    depth: dict[str, int]
    outcomes: dict[str, jobs.Outcomes]


async def check_ready(context: Context) -> JobFigures:
    """Raises the outage, if any. A database that hangs is as much down as one that refuses."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await asyncio.to_thread(_read_figures, context)
    except TimeoutError:
        detail = "The database does not answer. Try again shortly."
        raise DatabaseUnavailable(503, "database_unavailable", detail, 1) from None


def _read_figures(context: Context) -> JobFigures:
    with context.database.connect() as connection:
        return JobFigures(jobs.depth(connection), jobs.outcomes(connection))
