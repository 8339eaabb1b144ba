"""The life cycle that models and scorings share: admission, waiting, cancelling and refusals."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, TypeVar

from sqlalchemy import Connection

from app.context import Context
from app.db import idempotency, jobs
from app.db.database import DatabaseUnavailable
from app.db.idempotency import MadeColumn, RequestKey
from app.db.jobs import QueueSignal, StoredJob
from app.db.schema import UNFINISHED, new_id
from app.errors import Refusal
from app.logs import log
from app.processes.lifecycle import stopping

SMALL_CELLS = 200_000
"""A job on a table of this size may pass a long one in the queue."""
SHORTEST_PAUSE = 0.004
LONGEST_PAUSE = 0.1

Stored = TypeVar("Stored", bound=StoredJob)
Find = Callable[[Connection, str], Stored]
"""Reads a model or a scoring by its name, or raises the 404."""


def check_admission(context: Context, key: str | None) -> None:
    """Refuses before the body is read, if the queue is full and this cannot be a retry."""
    with context.database.connect() as connection:
        if key is None or not idempotency.is_used(connection, key):
            _check_room(connection, context.settings.max_queue)


def submit(
    context: Context,
    request_key: RequestKey,
    column: MadeColumn,
    add: Callable[[Connection, str], None],
    find: Find[Stored],
) -> Stored:
    """Accepts a job in one commit, or finds the one that the same request made before.

    `add` writes the job and what it will make, under the ID that it is given.
    """
    with context.database.exclusive() as connection:
        if earlier := request_key.earlier(connection):
            return find(connection, earlier)
        _check_room(connection, context.settings.max_queue)
        add(connection, job_id := new_id())
        request_key.record(connection, column, job_id)
        stored = find(connection, job_id)
    QueueSignal(context.settings).send()
    return stored


def cancel(context: Context, name: str, find: Find[Stored]) -> Stored:
    """Stops the job, unless it has ended."""
    with context.database.exclusive() as connection:
        # Finding it first keeps one kind's route from cancelling a job of another kind.
        job_id = find(connection, name).id
        jobs.cancel(connection, job_id)
        return find(connection, job_id)


def no_result(
    stored: StoredJob, noun: Literal["model", "scoring"], *, with_cause: bool = True
) -> Refusal:
    """Says why a job that is not ready has nothing to give."""
    path, is_model = f"/{noun}s/{stored.id}", noun == "model"
    if stored.status in UNFINISHED:
        code = "model_not_ready" if is_model else "scoring_not_ready"
        detail = f"The {noun} is still {stored.status}. GET {path}?wait=60 waits for it."
        return Refusal(409, code, detail, retry_after=1)
    work = "The model's training" if is_model else "The scoring"
    if stored.status == "cancelled":
        detail = f"{work} was cancelled. Send it again."
    elif with_cause:
        detail = f"{work} failed: {stored.error_detail}"
    else:
        detail = f"{work} failed ({stored.error_code}). GET {path} says why."
    return Refusal(409, "model_failed" if is_model else "scoring_failed", detail)


class Waiting:
    """Holds replies until jobs end. One poll serves every waiter, and none holds a thread."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiters: dict[asyncio.Event, str] = {}
        self._arrival = asyncio.Event()
        self._newest = 0.0

    async def until_finished(
        self, stored: Stored, seconds: float, read: Callable[[Context, str], Stored]
    ) -> Stored:
        """Reads the model or scoring again when its job ends, or when the time is up."""
        if not seconds or stored.status not in UNFINISHED:
            return stored
        ended = asyncio.Event()
        self._waiters[ended] = stored.id
        self._newest = time.monotonic()
        self._arrival.set()
        try:
            await _wait(ended, seconds)
        finally:
            del self._waiters[ended]
        # The job is safely stored. An error now would have its client send it again.
        with suppress(DatabaseUnavailable):
            return await asyncio.to_thread(read, self._context, stored.id)
        return stored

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


def _check_room(connection: Connection, limit: int) -> None:
    if jobs.count_queued(connection) >= limit:
        detail = f"{limit:,} jobs are already queued (LINSERVE_MAX_QUEUE). Try again later."
        raise Refusal(429, "queue_full", detail, retry_after=5)


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
