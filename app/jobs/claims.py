"""A trainer's claims, leases and retries, which ride out the database's outages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from sqlalchemy import Connection

from app.db import jobs
from app.db.database import Database, DatabaseUnavailable
from app.db.files import abandoned
from app.db.jobs import Attempt, Job, Queue
from app.jobs.kinds import all_kinds
from app.jobs.messages import Crashed, Failed, Finished, HandedBack, Interrupted, Outcome
from app.logs import log
from app.processes import lifecycle
from app.settings import Settings

_CHECK_SECONDS = 0.25
_PROGRESS_SECONDS = 0.5
_RETRY_SECONDS = 0.25
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60
_KILLED = Crashed("job_crashed", "The job was killed or lost, perhaps for lack of memory.")

Event = Literal["job_ready", "job_failed", "job_requeued", "job_handed_back", "job_lost"]


class Lease:
    """It is read often, to notice a cancel, and written seldom, as a write locks all of SQLite."""

    def __init__(self, database: Database, attempt: Attempt, seconds: float) -> None:
        self._database = database
        self._attempt = attempt
        self._seconds = seconds
        self._checked_at = self._renewed_at = time.monotonic()
        self._progress: str | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._checked_at >= min(_CHECK_SECONDS, self._seconds / 4)

    def keep(self, progress: str | None) -> bool:
        """Returns False once the job is no longer this attempt's."""
        now = self._checked_at = time.monotonic()
        age = now - self._renewed_at
        has_news = progress != self._progress and (
            age >= _PROGRESS_SECONDS or self._progress is None
        )
        if not has_news and age < self._seconds / 4:
            with self._database.connect() as connection:
                return jobs.is_current(connection, self._attempt)
        with self._database.begin() as connection:
            is_current = jobs.heartbeat(connection, self._attempt, self._seconds, progress)
        self._renewed_at, self._progress = now, progress
        return is_current


def record(connection: Connection, settings: Settings, attempt: Attempt, outcome: Outcome) -> Event:
    """This is safe to repeat after a commit whose fate is unknown, as every write is fenced."""
    match outcome:
        case Finished():
            if not jobs.finish(connection, attempt):
                return "job_lost"
            all_kinds()[attempt.kind].store(connection, attempt.job_id, outcome.result)
            return "job_ready"
        case Failed():
            is_current = jobs.fail(connection, attempt, outcome.code, outcome.detail)
            return "job_failed" if is_current else "job_lost"
        case HandedBack():
            if outcome.proved_large:
                jobs.mark_as_large(connection, attempt)
            return "job_handed_back" if jobs.hand_back(connection, attempt) else "job_lost"
        case Crashed() | Interrupted():
            return _record_setback(connection, settings, attempt, outcome)


class Claims:
    """Claims jobs, keeps their leases and records their outcomes, for all lanes of one trainer.

    The name of the trainer's folder is its ID, and the folder's lock shows that it is alive.
    """

    def __init__(self, settings: Settings, database: Database, folder: Path) -> None:
        self.database = database
        self._settings = settings
        self._folder = folder
        self._in_hand: set[Attempt] = set()
        self._in_outage = False

    def take(self, queue: Queue, *, can_work: bool) -> Job | None:
        """Requeues the jobs of lost trainers, then claims the next job if `can_work`."""
        with self._riding_out_outages():
            for dead in abandoned(self._folder.parent):
                self._requeue_lapsed(queue, dead.name)
            with self.database.connect() as connection:
                due = queue.due_statuses(connection)
            if "running" in due:
                self._requeue_lapsed(queue)
            if due and can_work:
                with self.database.begin() as connection:
                    job = queue.claim(connection, self._folder.name, self._settings.lease_seconds)
                if job:
                    self._in_hand.add(job.attempt)
                return job
        return None

    def keep(self, lease: Lease, progress: str | None) -> bool:
        """In an outage the job goes on: the fence will decide whether its result counts."""
        if lease.is_due:
            with self._riding_out_outages():
                return lease.keep(progress)
        return True

    def settle(self, attempt: Attempt, outcome: Outcome) -> Event:
        """Records the outcome. It keeps trying while the database is down, to lose no work."""
        try:
            return self._record(attempt, outcome)
        except Exception as error:  # A result that cannot be stored must not end the trainer.
            log.error("result_not_stored", error, **log_fields(attempt))
            detail = "The job's result could not be stored. The log says why."
            return self._record(attempt, Crashed("job_crashed", detail))
        finally:
            self._in_hand.discard(attempt)

    def _record(self, attempt: Attempt, outcome: Outcome) -> Event:
        while True:
            with self._riding_out_outages(), self.database.begin() as connection:
                return record(connection, self._settings, attempt, outcome)
            if lifecycle.stopping.is_set():
                return "job_lost"
            time.sleep(_RETRY_SECONDS)

    def _requeue_lapsed(self, queue: Queue, *dead_trainers: str) -> None:
        with self.database.begin() as connection:
            # After an outage, this trainer's own leases have lapsed too, but their jobs still run.
            events = {
                attempt: record(connection, self._settings, attempt, Interrupted())
                for attempt in queue.lapsed(connection, dead_trainers)
                if attempt not in self._in_hand
            }
        for attempt, event in events.items():
            log.warning(event, **log_fields(attempt), cause="lapsed")

    @contextmanager
    def _riding_out_outages(self) -> Iterator[None]:
        """Ends the block early if the database is down, and logs each outage once."""
        try:
            yield
        except DatabaseUnavailable as error:
            if not self._in_outage:
                log.warning("database_unavailable", reason=error.reason)
            self._in_outage = True
        else:
            if self._in_outage:
                log.info("database_recovered")
            self._in_outage = False


def log_fields(attempt: Attempt) -> dict[str, object]:
    return {all_kinds()[attempt.kind].id_field: attempt.job_id, "attempt": attempt.number}


def _record_setback(
    connection: Connection, settings: Settings, attempt: Attempt, outcome: Crashed | Interrupted
) -> Event:
    """Sends the job to the back of the queue, or fails it once it has had too many of the kind.

    A kill is seldom the job's doing, so a job may have more of them than of crashes. They need a
    limit all the same: the kernel kills a job that takes all of the machine's memory.
    """
    is_crash = isinstance(outcome, Crashed)
    count = jobs.count_setback(connection, attempt, "crashes" if is_crash else "interruptions")
    if count is None:
        return "job_lost"
    if count >= (settings.max_attempts if is_crash else settings.max_interruptions):
        cause = outcome if isinstance(outcome, Crashed) else _KILLED
        jobs.fail(connection, attempt, cause.code, f"{cause.detail} Attempts made: {count}.")
        return "job_failed"
    delay = min(_FIRST_RETRY_SECONDS * 4 ** (count - 1), _LONGEST_RETRY_SECONDS) if is_crash else 0
    jobs.hand_back(connection, attempt, delay)
    return "job_requeued"
