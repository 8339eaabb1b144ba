"""Holds replies until jobs end. One poll serves every waiter, and none holds a thread."""

import asyncio
import time
from contextlib import suppress

from app.context import Context
from app.db import jobs
from app.db.database import DatabaseUnavailable
from app.db.models import StoredModel
from app.db.schema import UNFINISHED
from app.logs import log
from app.processes.lifecycle import stopping
from app.services.models import read_model

SHORTEST_PAUSE = 0.004
LONGEST_PAUSE = 0.1


class Waiting:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiters: dict[asyncio.Event, str] = {}
        self._arrival = asyncio.Event()
        self._newest = 0.0

    async def until_finished(self, stored: StoredModel, seconds: float) -> StoredModel:
        """Gives the model when its job ends or the time is up, whichever is first."""
        if not seconds or stored.status not in UNFINISHED:
            return stored
        await self.until_job_ends(stored.id, seconds)
        # The job is safely stored. An error now would have its client send it again.
        with suppress(DatabaseUnavailable):
            return await asyncio.to_thread(read_model, self._context, stored.id)
        return stored

    async def until_job_ends(self, job_id: str, seconds: float) -> None:
        """Waits at most that long for a job of any kind."""
        ended = asyncio.Event()
        self._waiters[ended] = job_id
        self._newest = time.monotonic()
        self._arrival.set()
        try:
            await _wait(ended, seconds)
        finally:
            del self._waiters[ended]

    async def poll(self) -> None:
        while True:
            # Looking after a tenth of the time waited so far adds at most a tenth to any job.
            pause = min(max((time.monotonic() - self._newest) / 10, SHORTEST_PAUSE), LONGEST_PAUSE)
            await _wait(self._arrival, pause if self._waiters else None)
            self._arrival.clear()
            try:
                await self._wake_the_finished()
            except DatabaseUnavailable:
                pass
            except Exception as error:  # Were this task to end, every later wait would run out.
                log.error("wait_poll_failed", error)

    async def _wake_the_finished(self) -> None:
        waiters = dict(self._waiters)
        unfinished = await asyncio.to_thread(self._unfinished, set(waiters.values()))
        for ended, job_id in waiters.items():
            if job_id not in unfinished:
                ended.set()

    def _unfinished(self, ids: set[str]) -> set[str]:
        if stopping.is_set():
            # Every waiter gets its answer now, so that none delays a shutdown.
            return set()
        with self._context.database.connect() as connection:
            return jobs.unfinished(connection, ids)


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
