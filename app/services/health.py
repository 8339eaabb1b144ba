"""Whether the service can do its work, and how much it has to do."""

import asyncio
from dataclasses import dataclass

from app.context import Context
from app.db import jobs
from app.db.database import DatabaseUnavailable

PROBE_SECONDS = 4
"""Probes and scrapes give up early, so they are answered sooner than the database's deadline."""


@dataclass(frozen=True)
class JobFigures:
    depth: dict[str, int]
    outcomes: dict[str, jobs.JobTotals]


async def check_ready(context: Context) -> None:
    """Raises a 503 if the database does not answer, or the data folder cannot be written."""
    await read_figures(context)
    await asyncio.to_thread(context.files.check_writable)


async def read_figures(context: Context) -> JobFigures:
    """Raises a 503 if the database does not answer."""
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            return await asyncio.to_thread(_read_figures, context)
    except TimeoutError:
        raise DatabaseUnavailable.for_now() from None


def _read_figures(context: Context) -> JobFigures:
    with context.database.connect() as connection:
        return JobFigures(jobs.depth(connection), jobs.read_totals(connection))
