"""A trainer: claims jobs one at a time, and keeps each one's lease while its fitter computes."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from app.logs import log
from app.processes import lifecycle
from app.settings import MIB, Settings
from app.storage import jobs
from app.storage.database import Database, DatabaseUnavailable
from app.storage.files import DatasetFiles
from app.storage.jobs import Attempt, Job
from app.storage.locked_folders import abandoned, locked_folder
from app.storage.queue_signal import QueueSignal
from app.trainer.child import Fitter
from app.trainer.lease import Lease
from app.trainer.messages import Crashed, Failed, Interrupted, Outcome, Task
from app.trainer.outcomes import record

_TICK_SECONDS = 0.02
_POLL_SECONDS = 0.25
_KEEN_SECONDS = 2
_MOST_IDLE_BYTES = 600 * MIB


def run_trainer(settings: Settings) -> None:
    """Returns after a stop signal, having handed back the job in hand."""
    for number in lifecycle.STOP_SIGNALS:
        signal.signal(number, lifecycle.begin_stopping)
    bell = QueueSignal(settings)
    with locked_folder(bell.folder) as folder, closing(Database(settings)) as database:
        Trainer(settings, database, bell, folder).run()


class Trainer:
    """Its folder's name is its ID, and the folder's lock shows its neighbours that it is alive."""

    def __init__(
        self, settings: Settings, database: Database, bell: QueueSignal, folder: Path
    ) -> None:
        self._settings = settings
        self._database = database
        self._bell = bell
        self._folder = folder
        self._files = DatasetFiles(settings)
        self._fitter = Fitter(folder)
        self._in_outage = False
        self._worked_at = -math.inf

    def run(self) -> None:
        log.info("trainer_started", trainer=self._folder.name)
        try:
            while not lifecycle.stopping.is_set():
                self._replace_dead_fitter()
                if job := self._next_job():
                    self._work(job)
                    self._worked_at = time.monotonic()
                else:
                    self._rest()
        finally:
            self._fitter.kill()

    def _replace_dead_fitter(self) -> None:
        if (code := self._fitter.exit_code) is None:
            return
        if code != -signal.SIGKILL and not self._fitter.has_started:
            log.error("fitter_not_started", cause=lifecycle.describe_exit(code))
            time.sleep(3)
        self._fitter = Fitter(self._folder)

    def _next_job(self) -> Job | None:
        # A job claimed sooner would only wait, and be charged with any kill meanwhile.
        can_work = self._fitter.has_started
        with self._riding_out_outages():
            for dead in abandoned(self._folder.parent):
                self._requeue_lapsed(dead.name)
            with self._database.connect() as connection:
                due = jobs.due_statuses(connection)
            if "running" in due:
                self._requeue_lapsed()
            if due and can_work and self._fitter.exit_code is None:
                with self._database.begin() as connection:
                    return jobs.claim(connection, self._folder.name, self._settings.lease_seconds)
        return None

    def _requeue_lapsed(self, *dead_trainers: str) -> None:
        with self._database.begin() as connection:
            events = {
                attempt: record(connection, self._settings, attempt, Interrupted())
                for attempt in jobs.lapsed(connection, dead_trainers)
            }
        for attempt, event in events.items():
            log.warning(event, model_id=attempt.model_id, attempt=attempt.number, cause="lapsed")

    def _rest(self) -> None:
        until, had_started = time.monotonic() + _POLL_SECONDS, self._fitter.has_started
        # Jobs tend to come in runs, so the bell is watched more keenly just after one.
        is_keen = time.monotonic() - self._worked_at < _KEEN_SECONDS
        while time.monotonic() < until and self._fitter.has_started == had_started:
            if lifecycle.stopping.is_set() or self._bell.has_rung():
                return
            time.sleep(_TICK_SECONDS / 8 if is_keen else _TICK_SECONDS)

    def _work(self, job: Job) -> None:
        attempt, began = job.attempt, time.monotonic()
        about = {"model_id": attempt.model_id, "attempt": attempt.number}
        log.info("job_started", **about, fitter=self._fitter.pid)
        url = self._files.url(job.dataset_id)
        task = Task(attempt.model_id, job.spec, job.profile, url, job.positional)
        outcome = self._watch(attempt, task)
        if lifecycle.stopping.is_set() and isinstance(outcome, Interrupted):
            outcome = None
        event = self._store(attempt, outcome)
        details: dict[str, object] = {"seconds": round(time.monotonic() - began, 3)}
        if isinstance(outcome, Failed | Crashed):
            details["code"] = outcome.code
        log.info(event, **about, **details)
        if self._fitter.resident_bytes > _MOST_IDLE_BYTES:
            self._fitter.kill()  # The one sure way to give memory back.

    def _watch(self, attempt: Attempt, task: Task) -> Outcome | None:
        """The task's outcome; or None if it was stopped, for a shutdown or as no longer ours."""
        fitter, lease = self._fitter, Lease(self._database, attempt, self._settings.lease_seconds)
        began, idle_bytes = time.monotonic(), fitter.resident_bytes
        fitter.begin(task)
        while (outcome := fitter.outcome(_TICK_SECONDS)) is None:
            excess = self._excess(time.monotonic() - began, fitter.resident_bytes - idle_bytes)
            if excess or lifecycle.stopping.is_set():
                fitter.kill()
                return excess
            if not self._keep(lease):
                fitter.abandon()
                return None
        return outcome

    def _excess(self, seconds: float, used_bytes: int) -> Failed | None:
        if seconds > (most_seconds := self._settings.max_job_seconds):
            return Failed(
                "time_limit",
                f"The fit ran past the limit of {most_seconds:g} seconds. "
                "Ask for fewer iterations or terms, or raise LINSERVE_MAX_JOB_SECONDS.",
            )
        if used_bytes > (most_bytes := self._settings.max_job_bytes):
            return Failed(
                "memory_limit",
                f"The fit needed more than the limit of {most_bytes.human_readable()} of memory. "
                "Ask for fewer terms or classes, or raise LINSERVE_MAX_JOB_BYTES.",
            )
        return None

    def _keep(self, lease: Lease) -> bool:
        """In an outage the fit goes on: the fence will decide whether its result counts."""
        if lease.is_due:
            with self._riding_out_outages():
                return lease.keep(self._fitter.progress)
        return True

    def _store(self, attempt: Attempt, outcome: Outcome | None) -> str:
        """Keeps trying, as long as the database is down, rather than lose a finished fit."""
        while True:
            with self._riding_out_outages(), self._database.begin() as connection:
                if outcome is not None:
                    return record(connection, self._settings, attempt, outcome)
                return "job_handed_back" if jobs.hand_back(connection, attempt) else "job_lost"
            if lifecycle.stopping.is_set():
                return "job_lost"
            time.sleep(_POLL_SECONDS)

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
