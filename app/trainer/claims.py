"""A trainer's dealings with the database, which ride out its outages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.logs import log
from app.processes import lifecycle
from app.settings import Settings
from app.storage.attempts import Attempt, Job, Queue
from app.storage.database import Database, DatabaseUnavailable
from app.storage.locked_folders import abandoned
from app.trainer.kinds import all_kinds
from app.trainer.lease import Lease
from app.trainer.messages import Crashed, Interrupted, Outcome
from app.trainer.outcomes import Event, record

_RETRY_SECONDS = 0.25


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
