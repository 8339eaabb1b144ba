"""A trainer claims jobs, and keeps each one's lease while a child process, its fitter, computes."""

import json
import math
import signal
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import Empty
from queue import Queue as ThreadQueue
from typing import Literal

from app.db.database import Database
from app.db.files import DatasetFiles, locked_folder
from app.db.jobs import Attempt, Job, Queue, QueueSignal
from app.errors import Refusal
from app.jobs.claims import Claims, Lease, log_fields
from app.jobs.kinds import all_kinds
from app.jobs.messages import (
    MOST_IDLE_BYTES,
    Abandon,
    Compile,
    Compiled,
    Crashed,
    Failed,
    HandedBack,
    Interrupted,
    Outcome,
    Progressed,
    Started,
    Task,
    TaskDataset,
)
from app.logs import log
from app.processes import lifecycle
from app.processes.child import Allowance, ChannelClosed, ConnectedChild, Watchdog, describe_exit
from app.settings import MIB, Settings
from app.tracing import tracing

EXPRESS_SECONDS = 5
EXPRESS_BYTES = 256 * MIB
_LONG_JOB_SECONDS = 0.1
_LULL_SECONDS = 1
_WAKE_SECONDS = 0.1
_ABANDON_SECONDS = 0.5
_TICK_SECONDS = 0.02
_POLL_SECONDS = 0.25
_KEEN_SECONDS = 2
_RESTART_SECONDS = 3


def run_trainer(settings: Settings) -> None:
    """Returns after a stop signal, having handed back the jobs in hand."""
    for number in lifecycle.STOP_SIGNALS:
        signal.signal(number, lifecycle.begin_stopping)
    tracing.configure()
    trainers_folder = QueueSignal(settings).folder
    with locked_folder(trainers_folder) as folder, closing(Database(settings)) as database:
        log.info("trainer_started", trainer=folder.name)
        main = MainLane(settings, Claims(settings, database, folder), folder)
        with ThreadPoolExecutor(2) as threads:
            runs = [threads.submit(lane.run) for lane in (main, main.express)]
            # Handlers run only in this thread, which a signal to another thread does not wake.
            while not wait(runs, _WAKE_SECONDS, FIRST_COMPLETED).done:
                pass
            lifecycle.begin_stopping()  # If one lane has raised, the other must end too.
        for run in runs:
            run.result()


class Fitter(ConnectedChild):
    """Threads do the talking, so that a child that is slow or stuck never delays a heartbeat."""

    def __init__(self, warm_up_file: Path) -> None:
        super().__init__("fitter", warm_up_file)
        self.has_started = False
        self.is_compiling = False
        self.has_compiled_all = False
        self.progress: str | None = None
        self._outcomes: ThreadQueue[Outcome] = ThreadQueue()
        # If a message cannot be sent, the listener reports why.
        self._sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_ready(self) -> bool:
        """Whether it would start on a task at once."""
        return self.has_started and not self.is_compiling and self.exit_code is None

    def begin(self, task: Task) -> None:
        self.progress = None
        self._sender.submit(self.channel.send, task)

    def compile_next(self) -> None:
        self.is_compiling = True
        self._sender.submit(self.channel.send, Compile())

    def abandon(self) -> None:
        """Asks the task to stop, which keeps the process warm, and kills it only if it does not."""
        self._sender.submit(self.channel.send, Abandon())
        if self.outcome(_ABANDON_SECONDS) is None:
            self.close()

    def outcome(self, timeout: float) -> Outcome | None:
        try:
            return self._outcomes.get(timeout=timeout)
        except Empty:
            return None

    def _listen(self) -> None:
        with suppress(ChannelClosed):
            while True:
                self._take(self.channel.receive())
        code = self.wait() or 0
        if code == -signal.SIGKILL:
            self._outcomes.put(Interrupted())
        else:
            detail = f"The job's process ended: {describe_exit(code)}."
            self._outcomes.put(Crashed("job_crashed", detail))

    def _take(self, message: Started | Compiled | Progressed | Outcome) -> None:
        match message:
            case Started():
                self.has_started = True
            case Compiled():
                self.has_compiled_all = message.was_last
                self.is_compiling = False
                if message.was_last:
                    log.info("fitter_warm")
            case Progressed():
                self.progress = message.progress
            case _:
                self._outcomes.put(message)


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
        parent = json.loads(job.trace_context or "{}")
        with tracing.span(attempt.kind, "CONSUMER", parent) as span, ExitStack() as until_settled:
            task = self._prepare(job, until_settled)
            outcome = self._watch(fitter, attempt, task) if isinstance(task, Task) else task
            event = self._claims.settle(attempt, outcome)
            details: dict[str, object] = {"seconds": round(time.monotonic() - began, 3)}
            if isinstance(outcome, Failed | Crashed):
                span["error.type"] = details["code"] = outcome.code
            span |= {f"linserve.{name}": value for name, value in log_fields(attempt).items()}
            span["linserve.outcome"] = event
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


class MainLane(Lane):
    """Runs jobs of any size, in order of arrival. When idle, it has its fitter compile."""

    def __init__(self, settings: Settings, claims: Claims, folder: Path) -> None:
        allowance = Allowance(settings.max_job_seconds, settings.max_job_bytes)
        super().__init__(settings, claims, Queue(all_kinds()), allowance, folder / "main.parquet")
        self.express = ExpressLane(settings, claims, folder, self)

    @property
    def is_blocked(self) -> bool:
        """Whether a job that arrived now might wait for long."""
        began = self.job_began_at or math.inf
        return not self.is_ready or time.monotonic() - began > _LONG_JOB_SECONDS

    def _take_turn(self) -> None:
        fitter = self._live_fitter()
        was_ready = fitter.is_ready
        if self._work_if_any(fitter):
            return
        # Compiling takes seconds, so it waits until the express lane can take small jobs meanwhile.
        in_lull = time.monotonic() - self._job_ended_at > _LULL_SECONDS
        if was_ready and in_lull and self.express.is_ready and not fitter.has_compiled_all:
            fitter.compile_next()
        else:
            self._rest(was_ready)

    def _past_limit(self, limit: Literal["time", "memory"]) -> Outcome:
        if limit == "time":
            return Failed(
                "time_limit",
                f"The job ran past the limit of {self._settings.max_job_seconds:g} seconds. "
                "Ask for fewer iterations, terms or rows, or raise LINSERVE_MAX_JOB_SECONDS.",
            )
        most = self._settings.max_job_bytes.human_readable()
        return Failed(
            "memory_limit",
            f"The job needed more than the limit of {most} of memory. "
            "Ask for fewer terms or classes, or raise LINSERVE_MAX_JOB_BYTES.",
        )


class ExpressLane(Lane):
    """Runs small jobs while the main lane is blocked.

    Smallness is a guess that is made when a job is queued. The allowance makes a wrong guess cheap:
    the job goes back to its place in the queue, for a main lane.
    """

    def __init__(self, settings: Settings, claims: Claims, folder: Path, main: MainLane) -> None:
        allowance = Allowance(
            seconds=settings.max_job_seconds,
            added_bytes=min(settings.max_job_bytes, EXPRESS_BYTES),
            busy_seconds=EXPRESS_SECONDS,
        )
        queue = Queue(all_kinds(), only_small=True)
        super().__init__(settings, claims, queue, allowance, folder / "express.parquet")
        self._main = main

    def _take_turn(self) -> None:
        # The first fitter starts alone, so that the first job does not wait for two to load.
        if self.fitter is not None or self._main.is_ready:
            fitter = self._live_fitter()
            was_ready = fitter.is_ready
            if self._main.is_blocked:
                if not self._work_if_any(fitter):
                    self._rest(was_ready)
                return
        lifecycle.stopping.wait(_LONG_JOB_SECONDS / 2)

    def _past_limit(self, limit: Literal["time", "memory"]) -> Outcome:
        return HandedBack(proved_large=True)
