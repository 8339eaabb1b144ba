"""The claim loop: takes one job at a time, and keeps its lease while a fitter computes."""

import signal
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from app.errors import Refusal
from app.logs import log
from app.processes import lifecycle
from app.processes.child import Allowance, Watchdog, describe_exit
from app.settings import Settings
from app.storage.attempts import Attempt, Job, Queue
from app.storage.files import DatasetFiles
from app.storage.queue_signal import QueueSignal
from app.trainer.claims import Claims, log_fields
from app.trainer.handle import Fitter
from app.trainer.kinds import all_kinds
from app.trainer.lease import Lease
from app.trainer.messages import (
    MOST_IDLE_BYTES,
    Crashed,
    Failed,
    HandedBack,
    Interrupted,
    Outcome,
    Task,
    TaskDataset,
)

_TICK_SECONDS = 0.02
_POLL_SECONDS = 0.25
_KEEN_SECONDS = 2
_RESTART_SECONDS = 3


class Lane(ABC):
    """A claim loop and its fitter. A subclass says which jobs it takes, and what they may use."""

    def __init__(
        self,
        settings: Settings,
        claims: Claims,
        queue: Queue,
        allowance: Allowance,
        warm_up_file: Path,
    ) -> None:
        self.fitter: Fitter | None = None
        self.job_began_at: float | None = None
        self._settings = settings
        self._claims = claims
        self._queue = queue
        self._allowance = allowance
        self._warm_up_file = warm_up_file
        self._files = DatasetFiles(settings)
        self._signal = QueueSignal(settings)
        self._job_ended_at = time.monotonic()

    @property
    def is_ready(self) -> bool:
        return self.fitter is not None and self.fitter.is_ready

    def run(self) -> None:
        """Returns after a stop signal, having handed back the job in hand."""
        try:
            while not lifecycle.stopping.is_set():
                self._take_turn()
        finally:
            if self.fitter is not None:
                self.fitter.close()

    @abstractmethod
    def _take_turn(self) -> None:
        """Runs one job, or waits for a moment."""

    @abstractmethod
    def _past_limit(self, limit: Literal["time", "memory"]) -> Outcome:
        """Says what becomes of a job that passed its allowance."""

    def _live_fitter(self) -> Fitter:
        """Starts a fitter if there is none, or if the last one has ended."""
        if self.fitter is not None:
            code = self.fitter.exit_code
            if code is None:
                return self.fitter
            if code != -signal.SIGKILL and not self.fitter.has_started:
                log.error("fitter_not_started", cause=describe_exit(code))
                lifecycle.stopping.wait(_RESTART_SECONDS)
        self.fitter = Fitter(self._warm_up_file)
        return self.fitter

    def _work_if_any(self, fitter: Fitter) -> bool:
        # A job claimed before the fitter is ready would only wait, and be charged with any kill.
        job = self._claims.take(self._queue, can_work=fitter.is_ready)
        if job is not None:
            self.job_began_at = time.monotonic()
            self._work(fitter, job)
            self.job_began_at, self._job_ended_at = None, time.monotonic()
        return job is not None

    def _rest(self, was_ready: bool) -> None:
        """Waits for the next poll, unless a job is signalled or the fitter's state changes."""
        until = time.monotonic() + _POLL_SECONDS
        # Jobs tend to come in runs, so the signal is watched more keenly just after one.
        is_keen = time.monotonic() - self._job_ended_at < _KEEN_SECONDS
        while time.monotonic() < until and self.is_ready == was_ready:
            if lifecycle.stopping.is_set() or self._signal.has_arrived():
                return
            time.sleep(_TICK_SECONDS / 8 if is_keen else _TICK_SECONDS)

    def _work(self, fitter: Fitter, job: Job) -> None:
        attempt, began = job.attempt, time.monotonic()
        log.info("job_started", **log_fields(attempt), fitter=fitter.pid)
        with ExitStack() as until_settled:
            task = self._prepare(job, until_settled)
            outcome = self._watch(fitter, attempt, task) if isinstance(task, Task) else task
            event = self._claims.settle(attempt, outcome)
        details: dict[str, object] = {"seconds": round(time.monotonic() - began, 3)}
        if isinstance(outcome, Failed | Crashed):
            details["code"] = outcome.code
        log.info(event, **log_fields(attempt), **details)
        if fitter.resident_bytes > MOST_IDLE_BYTES:
            fitter.close()  # This is the one sure way to give memory back.

    def _prepare(self, job: Job, until_settled: ExitStack) -> Task | Outcome:
        """Gives the fitter's task, or the outcome of an attempt that cannot begin."""
        attempt, kind = job.attempt, all_kinds()[job.attempt.kind]
        request, folder = job.request, None
        try:
            if kind.prepare:
                with self._claims.database.connect() as connection:
                    request = kind.prepare(connection, job.request)
            if kind.writes_files:
                folder = until_settled.enter_context(self._files.scratch())
        except Refusal as refusal:
            may_pass = refusal.status >= 500
            return (Crashed if may_pass else Failed)(refusal.code, refusal.detail)
        except Exception as error:  # One bad job must not end the trainer.
            log.error("job_not_prepared", error, **log_fields(attempt))
            return Crashed("job_crashed", "The job met an internal error, which is in the log.")
        datasets = {
            role: TaskDataset(self._files.url(dataset.id), dataset.profile, dataset.positional)
            for role, dataset in job.datasets.items()
        }
        return Task(attempt.job_id, attempt.kind, request, datasets, folder)

    def _watch(self, fitter: Fitter, attempt: Attempt, task: Task) -> Outcome:
        lease = Lease(self._claims.database, attempt, self._settings.lease_seconds)
        with Watchdog(fitter, self._allowance) as watchdog:
            fitter.begin(task)
            outcome = self._await_outcome(fitter, lease)
        if watchdog.exceeded:
            fitter.close()
            # While the database hangs, a job may end in time and its idle fitter still be killed.
            if isinstance(outcome, Interrupted | HandedBack):
                return self._past_limit(watchdog.exceeded)
        if isinstance(outcome, Interrupted) and lifecycle.stopping.is_set():
            return HandedBack()
        return outcome

    def _await_outcome(self, fitter: Fitter, lease: Lease) -> Outcome:
        while (outcome := fitter.outcome(_TICK_SECONDS)) is None:
            if lifecycle.stopping.is_set():
                fitter.close()
                return HandedBack()
            if not self._claims.keep(lease, fitter.progress):
                fitter.abandon()
                return HandedBack()  # The job is no longer ours, so the fence will ignore this.
        return outcome
